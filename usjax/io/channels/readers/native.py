"""Our own channel data, as `usjax.io.save` writes it."""

import dataclasses

from usjax.io.channels.contents import Contents
from usjax.io.channels.stored_samples import AXES, arrange
from usjax.io.containers.tree import Tree
from usjax.io.outputs import hdf5

NAME = "usjax"


def parts(tree: Tree) -> list[str]:
    return ["channels"] if tree.text("format") in (hdf5.CHANNELS, hdf5.IMAGES) else []


def read(tree: Tree, part: str) -> Contents:
    hdf5.check_format(tree, hdf5.CHANNELS, hdf5.CHANNELS_VERSION)
    fields = {field.name for field in dataclasses.fields(Contents)} - {"channels"}
    values: dict = {"offset": 0, "fit_delays": False} | {
        name: tree.array(name) for name in tree.names if name in fields
    }
    return Contents(arrange(tree.stored(part), AXES), **values)
