"""Training: one loop, one checkpoint format and one input pipeline for every `Task`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
