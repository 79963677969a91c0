"""Each command as a function: files in, files out, and a result that says what was written or measured."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
