"""The Ultrasound File Format of the UltraSound ToolBox (USTB)."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from usjax._core.arguments import whole
from usjax._core.limits import MAX_COUNT
from usjax.io.channels.contents import Contents
from usjax.io.channels.readers.uff_waves import with_waves
from usjax.io.channels.stored_samples import AXES, arrange
from usjax.io.containers.tree import Tree

NAME = "UFF"
_SEARCHED = 5000


def parts(tree: Tree) -> list[str]:
    """A channel-data group may have any name, and may sit in a folder or a list.

    Its fields identify it, because reading its `class` from a damaged file can hang the HDF5 library.
    """
    if tree.is_matlab:  # USTB writes plain HDF5, and the search would open every struct of a workspace.
        return []
    groups = dict(_groups(tree))
    complete = [
        key for key, names in groups.items() if {"data", "sequence", "probe"} <= names and "scan" not in names
    ]
    if complete:
        return complete
    for key, names in groups.items():
        if {"unique_waves", "probes"} <= names:
            raise ValueError(
                "is in the draft v0.3 of UFF, and only USTB's own UFF is read: give a descriptor"
            )
        if "scan" not in names and {"initial_time", "modulation_frequency"} <= names:
            missing = [name for name in ("data", "sequence", "probe") if name not in names]
            if len(missing) == 1:
                raise ValueError(f"is UFF whose channel data {key!r} has no {missing[0]}")
    if any({"scan", "data"} <= names and f"{key}/scan/x" in tree for key, names in groups.items()):
        raise ValueError("is UFF that holds beamformed images, and no channel data")
    return []


def read(tree: Tree, part: str) -> Contents:
    group = tree.group(part)
    sequence = group.group("sequence")
    waves = [sequence] if "source" in sequence.names else [*map(sequence.group, sequence.ordered())]
    if not waves:
        raise ValueError(f"is UFF whose channel data {part!r} has an empty sequence")
    data, (positions, width) = group.stored("data"), _elements(group.group("probe"))
    # MATLAB drops the last axes if they have one entry, and we see the axes in reverse.
    frames_only = len(data.shape) == 3 and len(waves) == 1
    contents = Contents(
        arrange(data, ("frame", "element", "sample") if frames_only else AXES[-len(data.shape) :]),
        sampling_frequency=group.array("sampling_frequency"),
        center_frequency=group.number("pulse/center_frequency", 0.0) or None,
        demodulation_frequency=group.number("modulation_frequency", 0.0),
        sound_speed=group.optional("sound_speed"),
        positions=positions,
        width=width or None,
        bandwidth=group.number("pulse/fractional_bandwidth", 0.0) or None,
        start_time=group.optional("initial_time"),
        prf=group.number("PRF", 0.0) or group.number("prf", 0.0) or None,
    )
    if contents.channels.shape[1] != len(waves):
        raise ValueError(f"its sequence has {len(waves)} waves, but its data {contents.channels.shape[1]}")
    return with_waves(contents, waves, positions[:, [0, 2]], group.number("sound_speed", 1540.0))


def _groups(tree: Tree) -> Iterator[tuple[str, set[str]]]:
    """The groups down to the third level, outside any that holds data, with the names in each."""
    allowance = iter(range(_SEARCHED))  # Links may form cycles.

    def search(tree: Tree, prefix: str, depth: int) -> Iterator[tuple[str, set[str]]]:
        for name, _ in zip(tree.ordered()[: _SEARCHED if not prefix else 1000], allowance, strict=False):
            if isinstance(group := tree.get(name), Tree):
                yield prefix + name, set(group.names)
                if depth and not {"scan", "sequence"} & set(group.names):
                    yield from search(group, f"{prefix}{name}/", depth - 1)

    return search(tree, "", 2)


def _elements(probe: Tree) -> tuple[Float[np.ndarray, "element 3"], float]:
    """Their positions and width. USTB lays out a linear or curvilinear array from its count and pitch."""
    if "geometry" not in probe and "pitch" in probe:
        count, pitch, radius = int(probe.number("N")), probe.number("pitch"), probe.number("radius", 0.0)
        x = (np.arange(whole("N", count, 1, MAX_COUNT)) - (count - 1) / 2) * pitch
        z = np.zeros(count)
        if radius:  # Its pitch is the chord between neighbours.
            turn = x / pitch * 2 * np.arcsin(pitch / 2 / radius)
            x, z = radius * np.sin(turn), radius * (np.cos(turn) - 1)
        return np.stack([x, 0 * x, z], axis=1), probe.number("element_width", pitch)
    geometry = probe.array("geometry")  # Rows of x, y, z, azimuth, elevation, width and height.
    if geometry.ndim != 2 or 7 not in geometry.shape:
        raise ValueError(f"probe/geometry must have shape (7, element), but has {geometry.shape}")
    geometry = geometry if len(geometry) == 7 else geometry.T
    return geometry[:3].T, float(np.median(geometry[5]))
