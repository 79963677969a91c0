"""Checking, listing and removing a folder, on a disk or in a bucket."""

import contextlib
import os
import secrets
import shutil
import tempfile
from pathlib import Path

from usjax.io.errors import FileError, unwritable
from usjax.io.urls import PathLike, Url, locate


def check_writable(folder: PathLike) -> None:
    """Refuse a folder that we could not create or write in, by trying. Nothing is left behind.

    Raises:
        FileError: If it is a file or read-only, or its bucket is missing, denies access or cannot be reached.
        ImportError: If the bucket's client is not installed.
    """
    place = locate(folder)
    try:
        if isinstance(place, Url):
            nearest: object = place
            if not (is_file := place.is_file()):
                (probe := place / f".usjax-{secrets.token_hex(6)}").write_bytes(b"probe")
                probe.unlink(missing_ok=True)
        else:
            nearest = existing = next(each for each in (place, *place.parents) if os.path.lexists(each))
            if not (is_file := existing.is_file()):
                tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise unwritable(place, error) from error
    if is_file:
        raise FileError(str(nearest), "is a file, where a folder is needed: choose another name")


def check_bucket(place: PathLike) -> None:
    """Raise `BucketError` if `place` is in a missing bucket, which `exists` takes for a missing file."""
    if isinstance(url := locate(place), Url):
        with contextlib.suppress(FileNotFoundError):
            url.iterdir()


def file_sizes(folder: PathLike) -> dict[str, int]:
    """The bytes in each file in `folder` and below, by its relative name. A missing folder has none."""
    place = locate(folder)
    if isinstance(place, Url):
        return {name: each.size for name, each in place.files().items()}
    sizes = {}
    for parent, _, names in os.walk(place):
        for file in (Path(parent, name) for name in names):
            with contextlib.suppress(FileNotFoundError):  # Another process has just deleted it.
                sizes[file.relative_to(place).as_posix()] = file.stat().st_size
    return dict(sorted(sizes.items()))


def remove(place: PathLike) -> None:
    """Delete a file, or a folder with all that it holds. A missing one is no error."""
    path = locate(place)
    if isinstance(path, Url):
        for name in path.files():
            (path / name).unlink(missing_ok=True)
        if path.is_file():
            path.unlink(missing_ok=True)
    elif path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
