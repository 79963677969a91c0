"""The bytes of a file, read within bounds."""

import io
import shutil
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from typing import cast

from usjax._core.limits import MAX_HELD_BYTES, MAX_TEXT_BYTES, MAX_UNPACKED_BYTES
from usjax.io.errors import PathLike
from usjax.io.locations import local_file

BLOCK = 2**20


class KeptOpen:
    """A file that stays open for as long as an array refers to it."""

    def __init__(self, file: io.BufferedIOBase) -> None:
        self.fileno, self.flush, self.seek, self.tell = file.fileno, file.flush, file.seek, file.tell
        self.read, self.write = file.read, file.write
        weakref.finalize(self, file.close)


def first_bytes(path: PathLike) -> bytes:
    """Enough of a file to tell its format. A pipe or a device, which might never end, is refused."""
    path = local_file(path)
    if path.exists() and not path.is_file():
        raise ValueError("is not a regular file")
    with path.open("rb") as file:
        if not (head := file.read(132)):
            raise ValueError("is empty")
    return head


def read_text(path: PathLike, saved_as: str) -> str:
    with local_file(path).open("rb") as file:
        content = file.read(MAX_TEXT_BYTES + 1)
    if len(content) > MAX_TEXT_BYTES:
        raise ValueError(f"is past the limit of {MAX_TEXT_BYTES:,} bytes of text")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"is not UTF-8 text: save it as {saved_as}") from None


def inflated(
    file: KeptOpen | io.BufferedIOBase, size: int, window_bits: int = zlib.MAX_WBITS
) -> Iterator[bytes]:
    """What the next `size` bytes of `file` unpack to, a block at a time."""
    inflater = zlib.decompressobj(window_bits)
    for done in range(0, size, BLOCK):
        packed = file.read(min(BLOCK, size - done))
        while block := inflater.decompress(packed, BLOCK):
            packed = inflater.unconsumed_tail
            yield block


def open_member(archive: zipfile.ZipFile, name: str) -> zipfile.ZipExtFile:
    """`zipfile` bounds a read only for the two usual methods, and then only if it is given a size."""
    entry = archive.getinfo(name)
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or entry.flag_bits & 1:
        raise ValueError(f"{name} is encrypted, or packed by a method other than deflate: zip it again")
    return cast(zipfile.ZipExtFile, archive.open(entry))


def read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    check_held(size := archive.getinfo(name).file_size)
    with open_member(archive, name) as member:
        return member.read(size)


def check_held(size: float) -> None:
    if size > MAX_HELD_BYTES:
        raise ValueError(f"is past the limit of {MAX_HELD_BYTES:,} bytes that are unpacked at once")


def check_unpacked(size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise ValueError(
            f"unpacks to {size:,} bytes, past the limit of {MAX_UNPACKED_BYTES:,}: save it as HDF5 "
            "(MATLAB's -v7.3), which is read a frame at a time"
        )
    if size > shutil.disk_usage(folder := tempfile.gettempdir()).free:
        raise ValueError(f"is too large to unpack in {folder}: set TMPDIR to another folder")
