"""MATLAB files as users of MUST and PyMUST save them: an array, and a struct of parameters."""

import re

import numpy as np

from usjax.io.contents import Contents
from usjax.io.frames import Frames, arrange, concatenate
from usjax.io.tree import Stored, Tree

NAME = "MUST"


def parts(tree: Tree) -> list[str]:
    """The structs of parameters."""
    return [
        name
        for name in tree.ordered()
        if isinstance(entry := tree.get(name), Tree) and {"fs", "pitch"} <= set(map(str.lower, entry.names))
    ]


def read(tree: Tree, part: str) -> Contents:
    """Time zero is the first element's firing, and IQ phase is counted from it."""
    # MUST ignores the case of fields, and scripts often save the delays beside the struct.
    keys = {name.lower(): name for name in tree.names}
    keys |= {name.lower(): f"{part}/{name}" for name in tree[part].names}

    def field(*names: str) -> np.ndarray | None:
        return next((tree.optional(keys[name]) for name in names if name in keys), None)

    if (rx_delay := field("rxdelay")) is not None and rx_delay.any():
        raise ValueError("has receive delays (RXdelay), which are not supported")
    if (elements := field("elements")) is not None and elements.ndim == 2 and np.ptp(elements[-1]):
        raise ValueError("is from a matrix array, which is not supported")
    delays = field("txdelay", "txdelays", "txdel", "delays", "dels")
    angles = field("txangle") if delays is None else None
    channels = _channels(tree, _data_name(tree, part), delays, angles)
    if (count := field("nelements")) is not None and count.item() != channels.shape[2]:
        raise ValueError(f"Nelements is {count.item():g}, but the data has {channels.shape[2]} channels")

    pitch, width, kerf, bandwidth = field("pitch"), field("width"), field("kerf"), field("bandwidth")
    apodizations = field("txapodization")
    if delays is not None and apodizations is not None and apodizations.size == channels.shape[2]:
        apodizations = np.tile(apodizations.ravel(), (channels.shape[1], 1))
    return Contents(
        channels,
        sampling_frequency=field("fs"),
        center_frequency=field("fc"),
        sound_speed=field("c"),
        pitch=pitch,
        radius=field("radius"),
        width=pitch - kerf if width is None and kerf is not None and pitch is not None else width,
        bandwidth=None if bandwidth is None else bandwidth / 100,
        angles=angles,
        delays=delays,
        apodizations=apodizations,
        start_time=field("t0"),
        time_zero="first_firing",
        prf=field("prf"),
    )


def _channels(tree: Tree, name: str, delays: np.ndarray | None, angles: np.ndarray | None) -> Frames:
    """A third axis holds waves if the delays or angles count several, and otherwise frames."""
    if isinstance(cells := tree[name], Tree):
        pieces = [arrange(cells.stored(cell), ["sample", "element"]) for cell in cells.ordered()]
        elements = pieces[0].shape[2]
    else:
        elements = cells.shape[1]
    waves = delays.size // elements if delays is not None else 1 if angles is None else angles.size
    if isinstance(cells, Tree):
        return concatenate(pieces, "transmit" if waves > 1 else "frame")
    later = ["transmit", "frame"] if waves > 1 or len(cells.shape) > 3 else ["frame"]
    return arrange(tree.stored(name), ["sample", "element", *later][: len(cells.shape)])


def _data_name(tree: Tree, part: str) -> str:
    """The one array named like `RF`, or else like `IQ`, or else the only table or stack of them."""
    entries = {name: tree.get(name) for name in tree.names if not re.search("del|apod", name, re.IGNORECASE)}
    names = [
        name
        for name, entry in entries.items()
        if (isinstance(entry, Stored) and len(entry.shape) > 1 and min(entry.shape[:2]) > 1)
        or (isinstance(entry, Tree) and isinstance(entry.get("1"), Stored))
    ]
    if len(parts(tree)) > 1:  # RF2 goes with param2.
        names = [name for name in names if re.findall(r"\d+", name) == re.findall(r"\d+", part)]
    for prefix in ("rf", "iq", ""):
        if found := [name for name in names if name.lower().startswith(prefix)]:
            if len(found) > 1:
                raise ValueError(f"holds several arrays ({', '.join(found)}): pick one in a descriptor")
            return found[0]
    raise ValueError(f"holds no (sample, element) array that goes with {part}: name one in a descriptor")
