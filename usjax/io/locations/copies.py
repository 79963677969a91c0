"""Local copies of what is in a bucket, for readers that need a real file or folder."""

import contextlib
import errno
import functools
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from usjax.io.errors import FileError, reading
from usjax.io.locations.environment import positive_number
from usjax.io.urls import NO_ROOM, BucketError, Listed, PathLike, Url, locate

CACHE_GB = 20.0
_DOWNLOADS_AT_ONCE = 8


def local_copy(place: PathLike, *, only: Callable[[str], bool] | None = None) -> Path:
    """Return a local path unchanged. For a URL, return the path of a cached copy, which must not be changed.

    Each call asks the bucket whether the copy is current. Copies are kept in `~/.cache/usjax/buckets`.
    Past `USJAX_CACHE_GB`, the least recently used are deleted. An open file stays readable, but
    call this again before you reopen it. Threads and processes may call it at once.

    Args:
        only: Whether one of a folder's files, by its relative name, has to be copied. By default all do.

    Raises:
        FileNotFoundError: If nothing is at the URL.
        BucketError: If the download fails. No part of it is ever returned.
    """
    url = locate(place)
    if isinstance(url, Path):
        return url
    files = _contents(url, only)
    versions = [(name, each.size, each.version) for name, each in files.items()]
    sizes = {name: each.size for name, each in files.items()}
    return cached(str(url), versions, sizes, functools.partial(_download, url, files)) / url.name


def cached(url: str, version: object, sizes: Mapping[str, int], download: Callable[[Path], object]) -> Path:
    """The cache's folder for one version of what is at `url`.

    Args:
        version: Its `repr` changes whenever the content does.
        sizes: The bytes in each of the folder's files, by relative name.
        download: Writes those files in the folder that it is given, unless the cache has them.
    """
    import filelock

    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "usjax" / "buckets"
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)  # Recordings may name patients.
    entry = cache / hashlib.sha256(repr((url, version)).encode()).hexdigest()[:32]
    with filelock.FileLock(_lock_of(entry)):
        if not entry.is_dir() or not all(_has_size(entry / name, size) for name, size in sizes.items()):
            _make_room(entry, sum(sizes.values()))
            _fill(entry, url, download)
        os.utime(entry)
    return entry


def local_file(place: PathLike) -> Path:
    """The `local_copy` of what should be a file. A folder that is named by mistake comes back empty."""
    return local_copy(place, only=lambda name: False)


@contextlib.contextmanager
def reading_copy(place: PathLike, *, only: Callable[[str], bool] | None = None) -> Iterator[Path]:
    """Yield the `local_copy`, within `usjax.io.reading`. Errors name the URL, and never the copy."""
    with reading(place):
        copy = local_copy(place, only=only)
        try:
            yield copy
        except FileError as error:
            url, file = locate(place), error.path
            if isinstance(url, Url) and isinstance(file, Path) and file.is_relative_to(copy):
                raise FileError(url / file.relative_to(copy).as_posix(), error.cause) from error
            raise


def _contents(url: Url, only: Callable[[str], bool] | None = None) -> dict[str, Listed]:
    """The objects to copy, by names that start with `url.name`."""
    if not url.is_dir():
        return {url.name: url.listed()}
    files = {f"{url.name}/{name}": each for name, each in url.files().items() if not only or only(name)}
    if outside := [name for name in files if ".." in name.split("/")]:
        raise BucketError(errno.EINVAL, f"holds {outside[0]}, which is not a valid file name", str(url))
    return files


def _download(url: Url, files: Mapping[str, Listed], draft: Path) -> None:
    from concurrent.futures import ThreadPoolExecutor

    def fetch(name: str) -> None:
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        Url(url.scheme, url.key.removesuffix(url.name) + name).download(draft / name)
        if not _has_size(draft / name, files[name].size):
            raise BucketError(errno.EIO, "was cut short, or changed while it was read: try again", str(url))

    if not files:
        (draft / url.name).mkdir(exist_ok=True)
    with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
        list(pool.map(fetch, files))
    if not files.items() <= _contents(url).items():
        raise BucketError(errno.EIO, "changed while it was read: try again", str(url))


def _fill(entry: Path, url: str, download: Callable[[Path], object]) -> None:
    """Make a folder of the cache, whole or not at all."""
    draft = entry.with_suffix(".draft")
    try:
        draft.mkdir(exist_ok=True)
        download(draft)
        shutil.rmtree(entry, ignore_errors=True)
        draft.rename(entry)
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        cause = f"there is no room for a copy in {entry.parent}: set XDG_CACHE_HOME to another folder"
        raise BucketError(error.errno, cause, url) from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _make_room(entry: Path, size: int) -> None:
    """Drop the copies asked for longest ago, until `size` more bytes fit the limit and the disk."""
    import filelock

    kept = []
    for other in entry.parent.iterdir():
        with contextlib.suppress(FileNotFoundError):  # Another process is making room too.
            if other.is_dir():
                held = sum(file.stat().st_size for file in other.rglob("*") if file.is_file())
                kept.append((other.stat().st_mtime, other, held))
    limit = positive_number("USJAX_CACHE_GB", CACHE_GB) * 1e9
    excess = max(sum(held for *_, held in kept) - limit, -shutil.disk_usage(entry.parent).free) + size
    for _, other, held in sorted(kept):
        if excess <= 0:
            break
        is_locked = _lock_of(other) == _lock_of(entry)
        lock = contextlib.nullcontext() if is_locked else filelock.FileLock(_lock_of(other), blocking=False)
        with contextlib.suppress(filelock.Timeout), lock:  # One that is being downloaded stays.
            shutil.rmtree(other, ignore_errors=True)
            excess -= held


def _lock_of(entry: Path) -> Path:
    """Entries share 256 lock files, which never have to be deleted."""
    return entry.with_name(f"{entry.name[:2]}.lock")


def _has_size(file: Path, size: int) -> bool:
    return file.is_file() and file.stat().st_size == size
