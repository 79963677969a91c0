"""MATLAB files as users of MUST and PyMUST save them: an array, and a struct of parameters."""

import re
from collections.abc import Iterator

import numpy as np

from usjax.io.channels.contents import Contents
from usjax.io.channels.stored_samples import Frames, arrange, concatenate
from usjax.io.containers.tree import Stored, Tree

NAME = "MUST"
_DELAYS = ("txdelay", "txdelays", "txdel", "delays", "dels")
_ANGLES = ("txangle", "txangles", "tilt", "angles")
_OF_THE_PROBE = ("radius", "width", "kerf", "bandwidth", "elements", "nelements")
"""Taken from the struct alone: a workspace's own `radius` is more likely a cyst's."""


def parts(tree: Tree) -> list[str]:
    """The structs of parameters."""
    return [
        name
        for name in tree.ordered()
        if isinstance(entry := tree.get(name), Tree) and {"fs", "pitch"} <= set(map(str.lower, entry.names))
    ]


def read(tree: Tree, part: str) -> Contents:
    """Time zero is the first element's firing, and IQ phase is counted from it."""
    # MUST ignores the case of fields, and scripts often save the waves beside the struct.
    beside = [name for name in tree.names if name.lower() not in _OF_THE_PROBE]
    keys = [f"{part}/{name}" for name in tree.group(part).names] + beside

    def fields(*names: str) -> Iterator[np.ndarray]:
        named = (key for name in names for key in keys if key.split("/")[-1].lower() == name)
        found = (_numbers(tree, key) for key in named if "/" in key or tree.text(key) is None)
        return (values for values in found if values is not None)

    def field(name: str) -> np.ndarray | None:
        return next(fields(name), None)

    if (rx_delay := field("rxdelay")) is not None and rx_delay.any():
        raise ValueError("has receive delays (RXdelay), which are not supported")
    if (elements := field("elements")) is not None and elements.ndim == 2 and np.ptp(elements[-1]):
        raise ValueError("is from a matrix array, which is not supported")
    channels, waves = _channels(tree, _data_name(tree, part), [*fields(*_DELAYS)], [*fields(*_ANGLES)])
    if (count := field("nelements")) is not None and (count != channels.shape[2]).any():
        raise ValueError(f"Nelements is {count.max():g}, but the data has {channels.shape[2]} channels")

    pitch, width, kerf, bandwidth = field("pitch"), field("width"), field("kerf"), field("bandwidth")
    apodizations = field("txapodization")
    if "delays" in waves and apodizations is not None and apodizations.size == channels.shape[2]:
        apodizations = np.tile(apodizations.ravel(), (channels.shape[1], 1))
    return Contents(
        channels,
        sampling_frequency=field("fs"),
        center_frequency=field("fc"),
        sound_speed=field("c"),
        pitch=pitch,
        radius=radius if (radius := field("radius")) is not None and radius.any() else None,
        width=pitch - kerf if width is None and kerf is not None and pitch is not None else width,
        bandwidth=None if bandwidth is None else bandwidth / 100,
        delays=waves.get("delays"),
        angles=waves.get("angles"),
        apodizations=apodizations,
        start_time=field("t0"),
        time_zero="first_firing",
        prf=field("prf"),
    )


def _numbers(tree: Tree, key: str) -> np.ndarray | None:
    """An array, or the stack of a cell's or a struct array's."""
    if isinstance(cells := tree[key], Tree) and "1" in cells:
        rows = [cells.array(name).ravel() for name in cells.ordered()]
        if len({row.size for row in rows}) > 1:
            raise ValueError(f"the entries of {key} differ in length")
        return np.stack(rows) if rows[0].size else None
    return tree.optional(key)


def _channels(
    tree: Tree, name: str, delays: list[np.ndarray], angles: list[np.ndarray]
) -> tuple[Frames, dict[str, np.ndarray]]:
    """The data and its waves. A third axis holds waves if the delays or angles count several.

    A loop over waves leaves the last one in the struct, so a variable with one for each comes first.
    """
    if isinstance(cells := tree[name], Tree):
        pieces = [arrange(cells.stored(cell), ["sample", "element"]) for cell in cells.ordered()]
        shape: tuple[int, ...] = (pieces[0].shape[3], pieces[0].shape[2], len(pieces))
    else:
        shape = tree.stored(name).shape
    stated = [(each.size // shape[1], {"delays": each}) for each in delays]
    stated += [(each.size, {"angles": each}) for each in angles]
    count, waves = min(stated, key=lambda entry: entry[0] not in shape[2:3], default=(1, {}))
    if isinstance(cells, Tree):
        return concatenate(pieces, "transmit" if count > 1 else "frame"), waves
    later = ["transmit", "frame"] if count > 1 or len(shape) > 3 else ["frame"]
    return arrange(tree.stored(name), ["sample", "element", *later][: len(shape)]), waves


def _data_name(tree: Tree, part: str) -> str:
    """The one array named like `RF`, or else like `IQ`, or else the only table or stack of them."""
    entries = {
        name: tree.get(name)
        for name in tree.names
        if not re.search("del|apod|angle|tilt", name, re.IGNORECASE)
    }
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
