"""One module for each format, chosen by a file's content.

Each has a `NAME`, `parts(tree)`, which names the recordings that a file holds in that format, and
`read(tree, part)`, which gives the `Contents` of one.
"""

from usjax.io.channels.contents import Contents
from usjax.io.channels.readers import cubdl, epfl, must, native, picmus, uff, verasonics, zea
from usjax.io.containers.opening import UnknownContainerError, open_tree
from usjax.io.errors import FileError, PathLike

READERS = (native, verasonics, uff, picmus, zea, cubdl, must, epfl)


class UnknownLayoutError(FileError):
    """The file opens, but no reader knows its layout."""


def read(
    path: PathLike, part: str | None, channel_map: verasonics.ChannelMap | None = None
) -> tuple[str, Contents]:
    """The name of the file's format, and the contents of `part`, by default the first."""
    try:
        tree = open_tree(path)
    except UnknownContainerError as error:
        raise UnknownContainerError(
            f"{error}. Raw samples need a descriptor that gives their dtype and shape"
        ) from None
    for reader in READERS:
        if parts := reader.parts(tree):
            part = part and part.strip("/")  # As USTB writes a group's name.
            if part not in (None, *parts):
                raise ValueError(f"has no part {part!r}. It has {', '.join(parts)}")
            part = part or parts[0]
            which = f", part {part} (of {', '.join(parts)})" if len(parts) > 1 else ""
            if reader is verasonics:
                return reader.NAME + which, verasonics.read(tree, part, channel_map)
            return reader.NAME + which, reader.read(tree, part)
    raise UnknownLayoutError(
        path, "holds no channel data in a known layout. `usjax info` prints a descriptor to fill in for it"
    )
