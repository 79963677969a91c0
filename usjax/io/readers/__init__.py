"""One module for each format: its `NAME`, whether a file `matches`, and how to `read` its `Contents`."""

from usjax.io.contents import Contents
from usjax.io.errors import FileError, PathLike
from usjax.io.readers import must, native
from usjax.io.tree import Tree

READERS = (native, must)


class UnknownLayoutError(FileError):
    """The file opens, but no reader knows its layout."""


def read(tree: Tree, path: PathLike, describe: PathLike | None) -> tuple[str, Contents]:
    """The name of the file's format, and its contents."""
    for reader in READERS:
        if reader.matches(tree):
            return reader.NAME, reader.read(tree)
    raise UnknownLayoutError(
        path, "holds no channel data in a known layout. `usjax info` prints a descriptor to fill in for it"
    )
