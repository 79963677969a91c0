"""Optional dependencies."""

import importlib.util


def require(purpose: str, **packages: str) -> None:
    """Refuse `purpose` unless each module is there. Each keyword is a module, and its value the name on PyPI.

    The command names the packages and not our extra, so it works however usjax was installed.

    >>> require("tuning", no_such_module="some-package", math="math")
    Traceback (most recent call last):
    ImportError: a package is missing for tuning: pip install some-package
    """
    if missing := [package for module, package in packages.items() if not importlib.util.find_spec(module)]:
        raise ImportError(f"a package is missing for {purpose}: pip install {' '.join(missing)}")
