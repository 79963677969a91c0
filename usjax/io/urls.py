"""Objects in a bucket, with the methods of `pathlib.Path`. fsspec is imported when one is first used."""

import contextlib
import dataclasses
import datetime
import errno
import logging
import os
import posixpath
import re
import urllib.parse
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, TypeAlias

from usjax._core.extras import require
from usjax._core.records import Record

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem as FileSystem
else:  # Local paths must not cost its import.
    FileSystem = object

_CLIENTS = {"gs": {"gcsfs": "gcsfs"}, "s3": {"s3fs": "s3fs"}, "memory": {}}
_URL = re.compile(r"(?P<scheme>[A-Za-z][A-Za-z0-9+.-]+)://(?P<rest>.*)", re.DOTALL)
_THROUGH_PATHLIB = re.compile(r"^(gs|gcs|s3|memory):/(?!/)|^(file):(?=/[^/])")
"""`pathlib.Path("gs://bucket")` drops a slash. Nobody means a local folder named `gs:`."""
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
"""The error numbers of a full disk, a spent quota and a limit on file size."""


class BucketError(OSError):
    """A bucket is missing, denies access or cannot be reached. The message is one line that names the URL."""

    def __str__(self) -> str:
        return f"{self.filename}: {self.strerror}"


@dataclasses.dataclass(frozen=True)
class Listed:
    """What a bucket says of one object.

    Attributes:
        size: In bytes.
        modified: When it was written, in seconds on the server's clock.
        version: Changes whenever the content does.
    """

    size: int
    modified: float
    version: str


@dataclasses.dataclass(frozen=True, order=True)
class Url:
    """An object, or a folder of objects, in a bucket. `locate` makes one.

    It is not `os.PathLike`, so `open`, h5py and Orbax refuse it, and cannot mistake it for a local name.
    An object is written whole or not at all. A folder exists for as long as an object is in it.
    Nothing is cached between calls. A failed request raises `BucketError`, and is never mistaken for
    a missing file.

    Attributes:
        scheme: `gs`, `s3`, or `memory` for tests.
        key: The bucket's name, and the path within it.
    """

    scheme: str
    key: str

    def __str__(self) -> str:
        return f"{self.scheme}://{self.key}"

    def __truediv__(self, name: str | PurePosixPath) -> "Url":
        return Url(self.scheme, posixpath.normpath(f"{self.key}/{name}"))

    @property
    def name(self) -> str:
        return PurePosixPath(self.key).name

    @property
    def stem(self) -> str:
        return PurePosixPath(self.key).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.key).suffix

    @property
    def parent(self) -> "Url":
        """The folder that holds it. A bucket is its own parent."""
        return Url(self.scheme, posixpath.dirname(self.key) or self.key)

    def with_name(self, name: str) -> "Url":
        return self.parent / name

    def with_suffix(self, suffix: str) -> "Url":
        return self.with_name(self.stem + suffix)

    def resolve(self) -> "Url":
        return self

    def expanduser(self) -> "Url":
        return self

    def mkdir(self, parents: bool = False, exist_ok: bool = False) -> None:
        """Do nothing: a folder appears with its first object."""

    def exists(self) -> bool:
        return self._type() is not None

    def is_file(self) -> bool:
        return self._type() == "file"

    def is_dir(self) -> bool:
        return self._type() == "directory"

    def iterdir(self) -> Iterator["Url"]:
        with self._client() as client:
            keys = {key.strip("/") for key in client.ls(self.key, detail=False)}
        return (Url(self.scheme, key) for key in sorted(keys - {self.key}))

    def listed(self) -> Listed:
        """The size, time and version of this one object."""
        with self._client() as client:
            return _listed(client.info(self.key))

    def files(self) -> dict[str, Listed]:
        """Every object in this folder and below, by its relative name. A missing folder has none."""
        try:
            with self._client() as client:
                found = client.find(self.key, detail=True)
        except FileNotFoundError:
            return {}
        prefix = f"{self.key}/"
        return {
            key.lstrip("/").removeprefix(prefix): _listed(info)
            for key, info in sorted(found.items())
            # Web consoles mark a folder with an empty object whose name ends in a slash.
            if key.lstrip("/").startswith(prefix) and info["type"] == "file" and not key.endswith("/")
        }

    def read_bytes(self) -> bytes:
        with self._client() as client:
            return bytes(client.cat_file(self.key))

    def read_text(self, encoding: str = "utf-8") -> str:
        return self.read_bytes().decode(encoding)

    def write_bytes(self, data: bytes) -> None:
        with self._client() as client:
            client.pipe_file(self.key, data)

    def write_text(self, data: str, encoding: str = "utf-8") -> None:
        self.write_bytes(data.encode(encoding))

    def download(self, file: Path) -> None:
        """Copy this object to a local file. `local_copy` also checks and keeps the result."""
        with self._client() as client:
            client.get_file(self.key, str(file))

    def upload(self, file: Path) -> None:
        """Replace this object with a local file."""
        file.stat()  # Its absence must not be taken for the bucket's.
        with self._client() as client:
            client.put_file(str(file), self.key)

    def replace(self, target: "Url") -> None:
        """Move this object within its cloud: the server copies it over `target`, and then it is deleted."""
        with self._client() as client:
            client.cp_file(self.key, target.key)
        self.unlink()

    def unlink(self, missing_ok: bool = False) -> None:
        """Delete this object. S3 does not say whether there was one."""
        with contextlib.suppress(*[FileNotFoundError] * missing_ok), self._client() as client:
            client.rm_file(self.key)

    def _type(self) -> str | None:
        try:  # fsspec's own `exists` and `isfile` answer False when the connection drops.
            with self._client(find_bucket=False) as client:
                return client.info(self.key)["type"]
        except FileNotFoundError:
            return None

    @contextlib.contextmanager
    def _client(self, find_bucket: bool = True) -> Iterator[FileSystem]:
        """The fsspec filesystem. Whatever it raises inside the block becomes one line."""
        bucket = self.key.partition("/")[0]
        if self.scheme not in _CLIENTS or not bucket:
            raise BucketError(
                errno.EINVAL,
                "give a local path, file:///path, gs://bucket/path or s3://bucket/path",
                str(self),
            )
        require(f"{self.scheme}:// (the cloud extra)", **_CLIENTS[self.scheme])
        try:
            client = _filesystem(self.scheme)
            yield client
        except FileNotFoundError as error:
            if find_bucket and self.scheme != "memory" and _lacks(client, bucket):
                raise BucketError(errno.ENXIO, f"there is no bucket named {bucket}", str(self)) from error
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self)) from error
        except Exception as error:  # Each client has exceptions of its own, with no common base.
            if isinstance(error, OSError) and error.errno in NO_ROOM:
                raise
            raise BucketError(*_explained(error), str(self)) from error


Location: TypeAlias = Path | Url
PathLike: TypeAlias = str | os.PathLike | Url


def locate(place: PathLike) -> Location:
    """A `pathlib.Path` for a local path or a `file://` URL, and otherwise a `Url`. Nothing is opened.

    >>> print(locate("gs://bucket/runs/") / "first", locate("file:///data/my%20scan.mat"))
    gs://bucket/runs/first /data/my scan.mat
    """
    if isinstance(place, Url):
        return place
    if not (url := _URL.fullmatch(_THROUGH_PATHLIB.sub(r"\1\2://", os.fspath(place)))):
        return Path(place)
    scheme, rest = url["scheme"].lower(), url["rest"]
    scheme = "gs" if scheme == "gcs" else scheme
    if scheme == "file" and rest.startswith(("/", "localhost/")):
        return Path(urllib.parse.unquote(rest.removeprefix("localhost")))
    is_bucket = scheme in _CLIENTS and rest.strip("/")
    return Url(scheme, posixpath.normpath(rest.strip("/")) if is_bucket else rest)


def _filesystem(scheme: str) -> FileSystem:
    """fsspec keeps one for each process, and takes credentials and endpoints from the environment."""
    import fsspec

    options: dict[str, object] = {"use_listings_cache": False}  # Others write to the bucket too.
    if scheme == "gs":
        import aiohttp

        # Left alone, gcsfs waits for ever on a dead connection, and logs a traceback before it raises.
        options["requests_timeout"] = aiohttp.ClientTimeout(sock_connect=15, sock_read=60)
        if (logger := logging.getLogger("gcsfs")).level == logging.NOTSET:
            logger.setLevel(logging.CRITICAL)
    return fsspec.filesystem(scheme, **options)


def _lacks(client: FileSystem, bucket: str) -> bool:
    try:
        client.info(bucket)
    except Exception as error:  # We may be allowed to read its objects, and not to ask about the bucket.
        return isinstance(error, FileNotFoundError)
    return False


def _explained(error: Exception) -> tuple[int, str]:
    """The error number and the cause of a client's exception."""
    said = " ".join(str(error).split())[:200] or type(error).__name__
    kinds = " ".join(kind.__name__ for kind in type(error).__mro__)
    if (
        isinstance(error, PermissionError)
        or getattr(error, "code", None) in (401, 403)
        or getattr(error, "status", None) in (401, 403)
        or said.startswith("Forbidden")
        or re.search("Credential|GoogleAuth", kinds)
    ):
        return errno.EACCES, f"access is denied: check your credentials and the bucket's permissions ({said})"
    if re.search("Connect|Timeout|Payload|Incomplete|HTTPClient", kinds):
        return errno.ECONNABORTED, f"the connection failed: check the network, and try again ({said})"
    return errno.EIO, f"the request failed ({said})"


def _listed(info: Record) -> Listed:
    """From what s3fs, gcsfs or fsspec's memory gives."""
    when = next(info[name] for name in ("LastModified", "mtime", "created") if info.get(name))
    seconds = when.timestamp() if isinstance(when, datetime.datetime) else float(when)
    return Listed(int(info["size"]), seconds, str(info.get("ETag") or info.get("generation") or seconds))
