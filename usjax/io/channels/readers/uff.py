"""The Ultrasound File Format of the UltraSound ToolBox (USTB)."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from usjax.io.channels.contents import Contents
from usjax.io.channels.stored_samples import AXES, arrange
from usjax.io.containers.tree import Tree

NAME = "UFF"
_PLANE, _SPHERICAL, _PHOTOACOUSTIC = 0, 1, 2
_SEARCHED = 5000
_ON_ARRAY = (-1e-3, 1e-6)
"""The depths at which USTB takes a source for an element of the array."""


def parts(tree: Tree) -> list[str]:
    """A channel-data group may have any name, and may sit in a folder or a list.

    Its fields identify it, because reading its `class` from a damaged file can hang the HDF5 library.
    """
    allowance = iter(range(_SEARCHED))  # Links may form cycles.

    def search(tree: Tree, depth: int) -> Iterator[str]:
        for name, _ in zip(tree.ordered()[:100], allowance, strict=False):
            if isinstance(group := tree.get(name), Tree) and "scan" not in group.names:
                if {"data", "sequence", "probe"} <= set(group.names):
                    yield name
                elif depth:
                    yield from (f"{name}/{inner}" for inner in search(group, depth - 1))

    return list(search(tree, 2))


def read(tree: Tree, part: str) -> Contents:
    """A wave's `delay` is the time on our clock at which the file's starts, IQ phase included."""
    group = tree[part]
    sequence = group["sequence"]
    waves = [sequence] if "source" in sequence.names else [sequence[name] for name in sequence.ordered()]
    geometry = group.array("probe/geometry")  # Rows of x, y, z, azimuth, elevation, width and height.
    if geometry.ndim != 2 or len(geometry) != 7:
        raise ValueError(f"probe/geometry must have shape (7, element), but has {geometry.shape}")

    data, modulation = group.stored("data"), group.number("modulation_frequency", 0.0)
    frames_only = len(data.shape) == 3 and len(waves) == 1
    axes = ("frame", "element", "sample") if frames_only else AXES[-len(data.shape) :]
    speed = group.optional("sound_speed")
    return Contents(
        arrange(data, axes),
        sampling_frequency=group.array("sampling_frequency"),
        center_frequency=group.number("pulse/center_frequency", 0.0) or None,
        demodulation_frequency=modulation,
        sound_speed=speed,
        positions=geometry[:3].T,
        width=np.median(geometry[5]) or None,
        bandwidth=group.number("pulse/fractional_bandwidth", 0.0) or None,
        start_time=group.optional("initial_time"),
        prf=group.number("PRF", 0.0) or group.number("prf", 0.0) or None,
        **_waves(waves, geometry[:3].T),
    )


def _waves(waves: list[Tree], elements: np.ndarray) -> dict[str, Any]:
    def column(key: str, default: float = 0.0) -> np.ndarray:
        return np.array([wave.number(key, default) for wave in waves])

    def points(key: str) -> np.ndarray:
        azimuth = column(f"{key}/azimuth")
        return (column(f"{key}/distance") * np.array([np.sin(azimuth), np.cos(azimuth)])).T

    kinds, distances, delays = column("wavefront", _SPHERICAL), column("source/distance"), column("delay")
    if (kinds == _PHOTOACOUSTIC).any():
        raise ValueError("holds photoacoustic data, which is not supported")
    if np.abs(column("source/elevation")).max() > 1e-6:
        raise ValueError("has waves steered in elevation: 3-D sequences are not supported")
    plane = (kinds == _PLANE) | np.isinf(distances)
    if plane.all():
        return {"angles": column("source/azimuth"), "clock_zero": delays}
    if plane.any():
        raise ValueError("mixes plane and spherical waves, which is not supported")

    sources = points("source")
    if (sources[:, 1] <= _ON_ARRAY[1]).all():
        # USTB has such an element fire at +d/c, as if it were a focus. We have it fire at −d/c.
        lead = np.where(sources[:, 1] < _ON_ARRAY[0], 0, 2 * distances / column("sound_speed", 1540.0))
        return {"sources": sources, "clock_zero": delays - lead}
    fields = {"foci": sources, "origins": points("origin"), "clock_zero": delays}
    weights = [wave.optional("apodization/apodization_vector") for wave in waves]
    fired = [elements[row.ravel() != 0] for row in weights if row is not None and row.size == len(elements)]
    if len(fired) == len(waves):
        fields["origins"] = np.array([each[len(each) // 2, [0, 2]] for each in fired])
        fields["apertures"] = np.array([np.ptp(each[:, 0]) for each in fired])
    return fields
