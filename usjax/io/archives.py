"""Files in folders and in zips, here or at a URL, read where they lie."""

import contextlib
import dataclasses
import errno
import posixpath
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from http import HTTPStatus
from pathlib import Path
from typing import IO

import aiohttp
import fsspec
from fsspec.implementations.http import HTTPFileSystem
from fsspec.implementations.local import LocalFileSystem

from usjax.io.containers.streams import check_held, read_member
from usjax.io.errors import FileError, reading
from usjax.io.locations import local_copy, locate
from usjax.io.locations.copies import cached

_STAMPS = ("size", "mtime", "Last-Modified", "LastModified", "updated", "ETag", "etag")
_RARE_STAMPS = ("CRC", "modify")
"""Those of zip:// and ftp://."""
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OverflowError)


@dataclasses.dataclass(frozen=True)
class Member:
    """The file at `path`, or the one `inside` the zip there.

    Attributes:
        name: The part of `path` below the source that it was found in.
        stamp: Changes when the file does.
    """

    filesystem: fsspec.AbstractFileSystem
    path: str
    name: str
    size: int
    stamp: str
    inside: str | None = None

    def __str__(self) -> str:
        return self.path if self.inside is None else f"{self.path}/{self.inside}"

    def read(self) -> bytes:
        with reading(str(self)):
            check_held(self.size)
        with self.opened() as file:
            return file.read() if self.inside is None else read_member(zipfile.ZipFile(file), self.inside)

    @property
    def url(self) -> str:
        """Of the file at `path`. A local one's is its path."""
        return self.path if self._is_local else self.filesystem.unstrip_protocol(self.path)

    @property
    def _is_local(self) -> bool:
        return isinstance(self.filesystem, LocalFileSystem)

    def is_within(self, folder: str) -> bool:
        """Whether it lies in or under a folder, which is a path or a URL."""
        if self._is_local:
            return not is_remote(folder) and Path(self.path).resolve().is_relative_to(
                _local(folder).resolve()
            )
        links = [link for link in folder.split("::") if is_remote(link)]  # As in zip://folder::all.zip.
        return any(
            self.path.startswith(self.filesystem._strip_protocol(link).rstrip("/") + "/") for link in links
        )

    def download(self, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        with _reaching(self.url):
            self.filesystem.get_file(self.path, str(file))
            if self.size and file.stat().st_size != self.size:
                raise OSError("it was cut short, or has changed since it was listed")

    @contextlib.contextmanager
    def on_disk(self) -> Iterator[Path]:
        """The file at `path`, or else its copy in the cache of downloads. Errors name the original."""
        name = posixpath.basename(self.path)

        def download(folder: Path) -> None:
            self.download(folder / name)

        file = (
            Path(self.path)
            if self._is_local
            else cached(self.url, self.stamp, {name: self.size}, download) / name
        )
        try:
            yield file
        except FileError as error:
            if error.path != file:
                raise
            raise FileError(self.url, error.cause) from error

    @contextlib.contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
        """The file at `path`, open to read.

        Damage raises `FileError`. A failing disk or network raises `OSError`, so that `skip_corrupt` never
        drops a sound file.
        """
        try:
            with _reaching(self.path), self.filesystem.open(self.path, block_size=2**16) as file:
                yield file
        except _DAMAGE as error:
            # zipfile takes a failure to fetch the end of the file for damage.
            if isinstance(cause := error.__context__, OSError) and cause.errno != errno.EINVAL:
                raise OSError(f"{self.path} cannot be read: {cause}") from error
            raise FileError(str(self), f"damaged or cut short ({error})") from error


def members(sources: Sequence[str], suffixes: tuple[str, ...]) -> tuple[list[Member], list[FileError]]:
    """The files with these suffixes, in or under the zips and folders `sources`, and the damaged zips."""
    found, damaged = [], []
    for file in (file for source in sources for file in files(source, (*suffixes, ".zip"))):
        if not file.path.lower().endswith(".zip"):
            found.append(file)
            continue
        try:
            with file.opened() as opened:
                entries = zipfile.ZipFile(opened).infolist()
                if min((entry.header_offset for entry in entries), default=0) > 4:  # Past a split marker.
                    raise zipfile.BadZipFile("it ends with the index of one of its members")
        except FileError as error:
            damaged.append(error)
            continue
        found += [
            dataclasses.replace(
                file, size=entry.file_size, stamp=f"{file.stamp} {entry.CRC}", inside=entry.filename
            )
            for entry in entries
            if entry.filename.lower().endswith(suffixes) and not _hidden(entry.filename)
        ]
    return found, damaged


def files(source: str, suffixes: tuple[str, ...] | None) -> list[Member]:
    """The files in or under `source` with these suffixes, or with any, less hidden ones.

    Links are followed.
    """

    def walk(path: str) -> Iterator[str]:
        for entry in filesystem.ls(path, detail=True):
            name = entry["name"]
            if _hidden(name) or name.rstrip("/") == path.rstrip("/"):
                continue
            if entry["type"] == "directory" or (entry.get("islink") and filesystem.isdir(name)):
                # A link to a folder above it would lead round and round.
                if remote or not Path(path).resolve().is_relative_to(Path(name).resolve()):
                    yield from walk(name)
            elif suffixes is None or name.lower().endswith(suffixes):
                yield name

    def member(path: str) -> Member:
        with _reaching(path):
            info = filesystem.info(path if remote else Path(path).resolve())
        stamp = " ".join(str(info.get(key, "")) for key in _STAMPS)
        stamp += "".join(f" {info[key]}" for key in _RARE_STAMPS if key in info)
        return Member(filesystem, path, path.removeprefix(root).lstrip("/"), info["size"] or 0, stamp)

    if not (remote := is_remote(source)):
        filesystem, root = fsspec.filesystem("file"), str(_local(source).absolute())
    elif source.startswith(("http://", "https://")):
        filesystem, root = _WebFiles(), source
    else:
        filesystem, root = fsspec.url_to_fs(source)
        filesystem.invalidate_cache()
    with _reaching(source):
        single = root.lower().endswith(suffixes or ()) if remote else Path(root).is_file()
        paths = [root] if single else sorted(walk(root))
    return list(map(member, paths))


def local_folder(source: str) -> Path:
    """A local folder as it is, or a copy of the folder at any URL, in the cache of downloads.

    The name of the copy's parent is a hash of the URL and of its files' versions, alike on every machine.
    """
    if not is_remote(source):
        return _local(source).expanduser()
    if source.startswith(("gs://", "gcs://", "s3://", "memory://")):
        return local_copy(source)
    found = {f"source/{file.name}": file for file in files(source, None)}
    if outside := [name for name in found if ".." in name.split("/")]:
        raise FileError(source, f"holds {outside[0]}, which is not a valid file name")

    def download(folder: Path) -> None:
        for name, file in found.items():
            file.download(folder / name)

    stamps, sizes = ({name: getattr(file, key) for name, file in found.items()} for key in ("stamp", "size"))
    return cached(source, stamps, sizes, download) / "source"


def is_remote(source: str) -> bool:
    return "://" in source and not source.startswith("file://")


def _local(source: str) -> Path:
    return Path(str(locate(source)))


class _WebFiles(HTTPFileSystem):
    """Learns a file's size by asking for its first byte. Some servers answer HEAD with a length of 0."""

    async def _info(self, url: str, **options: object) -> dict[str, object]:
        session, headers = await self.set_session(), {"Range": "bytes=0-0", "Accept-Encoding": "identity"}
        async with session.get(self.encode_url(url), headers=headers) as answer:
            if answer.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # It has no first byte.
                return {"name": url, "type": "file", "size": 0}
            answer.raise_for_status()
            total = answer.headers.get("Content-Range", "").rpartition("/")[2]
            sends_parts = answer.status == HTTPStatus.PARTIAL_CONTENT
            size = (int(total) if total.isdigit() else None) if sends_parts else answer.content_length
            stamps = {key: answer.headers[key] for key in ("Last-Modified", "ETag") if key in answer.headers}
            return {"name": url, "type": "file", "size": size, "partial": sends_parts, **stamps}


def _hidden(path: str) -> bool:
    return posixpath.basename(path.rstrip("/")).startswith(".")


@contextlib.contextmanager
def _reaching(where: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        cause = error.__cause__ or f"there is no {error.filename or error}"
        raise OSError(f"{where} cannot be read: {cause}") from error
    except (aiohttp.ClientError, OSError) as error:
        raise OSError(f"{where} cannot be read: {error or type(error).__name__}") from error
    except ValueError as error:
        if "range requests" not in str(error) and "streaming HTTP" not in str(error):
            raise
        raise OSError(
            f"the server of {where} cannot send part of a file: download it, or start with simplecache::"
        ) from error
