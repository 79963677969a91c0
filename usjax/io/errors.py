"""One kind of error for every file that cannot be used."""

import contextlib
import errno
import os
from collections.abc import Iterator

from usjax.io.urls import BucketError, locate
from usjax.io.urls import PathLike as PathLike


class FileError(ValueError):
    """A file cannot be read or written. The message is one line that names it and the cause."""

    def __init__(self, path: PathLike, cause: str) -> None:
        super().__init__(path, cause)
        self.path, self.cause = locate(path), " ".join(cause.split())

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


def unwritable(path: PathLike, error: OSError) -> FileError:
    return FileError(path, f"cannot be written: {_cause(error)}")


def _cause(error: OSError) -> str:
    if isinstance(error, BucketError):
        return str(error.strerror)
    return os.strerror(error.errno).lower() if error.errno else str(error)


def check_version(found: object, known: int, path: PathLike | None = None) -> None:
    """Refuse a stored format that is newer than the `known` one. Within `reading`, no `path` is needed."""
    if not isinstance(found, int | float) or not found >= 1:
        cause = f"has {found!r} as its version, where a number such as {known} belongs"
    elif found > known:
        cause = f"has version {found:g} of the format, and this usjax reads up to {known}: upgrade usjax"
    else:
        return
    raise ValueError(cause) if path is None else FileError(path, cause)


@contextlib.contextmanager
def reading(path: PathLike) -> Iterator[None]:
    """Turn any error in the block into a `FileError` that names `path`. A damaged file can raise anything."""
    try:
        yield
    except FileError:
        raise
    except Exception as error:
        if isinstance(error, BucketError | ImportError):
            cause = _cause(error) if isinstance(error, OSError) else str(error)
        elif isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT):
            cause = "there is no room to unpack it in the temporary folder: set TMPDIR to another"
        elif isinstance(error, OSError) and error.errno:
            cause = _cause(error)
        elif isinstance(error, ValueError | TypeError):
            cause = str(error)
        else:
            cause = f"damaged or cut short ({error or type(error).__name__})"
        raise FileError(path, cause) from error


@contextlib.contextmanager
def concerning(path: PathLike) -> Iterator[None]:
    """Turn a `ValueError` in the block into a `FileError` that names `path`."""
    try:
        yield
    except FileError:
        raise
    except ValueError as error:
        raise FileError(path, str(error)) from error
