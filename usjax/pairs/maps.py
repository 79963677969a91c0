"""One acquisition, and the acquisitions or the file that a dataset's two normalisation maps come from."""

import dataclasses
import functools
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from usjax.acquisition import Acquisition
from usjax.geometry import Grid
from usjax.io.locations import locate
from usjax.io.pairs import load_maps
from usjax.pairs.images import simulated_speckle

LEVEL_FRAMES = 16
OPTIONS = "`maps` FILE, such as another dataset's setup.h5, or `maps` simulated"


@dataclasses.dataclass(frozen=True)
class Item:
    """One acquisition.

    Attributes:
        labels: Its `name`, and its other features besides the images.
        stamp: JSON that changes with its channel data.
        read: Gives `(transmit, element, sample)` data and its `Acquisition`, or raises `FileError` if the
            file is corrupt. Beam must be able to pickle it.
        splits: For each config, the splits that it is in. It is stored in the first split of the first.
        has_offsets: Whether what `read` gives is still to be levelled, as `usjax.load` would have done.
    """

    labels: Mapping[str, Any]
    stamp: str | int | None
    read: Callable[[], tuple[np.ndarray, Acquisition]]
    splits: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    has_offsets: bool = False


@dataclasses.dataclass(frozen=True)
class Maps:
    """Either the maps are `given`, or they are the mean of `speckle`.

    Attributes:
        origin: Which, in words.
        tissue: Training examples that set the level of simulated speckle, which has no scanner's units.
    """

    origin: str
    speckle: Sequence[Item] = ()
    tissue: Sequence[Item] = ()
    given: Sequence[np.ndarray] = ()

    def stamp(self) -> list[int]:
        return [zlib.crc32(each.tobytes()) for each in self.given]


def chosen(
    option: str,
    frames: int,
    examples: Sequence[Item],
    acquisition: Acquisition,
    grid: Grid,
    samples: int,
) -> Maps:
    """The maps in the file that `option` names, or if it is `simulated`, those of `frames` of speckle."""
    if option != "simulated":
        return Maps(f"the file {locate(option).name}", given=load_maps(option, grid))
    read = functools.partial(simulated_speckle, acquisition, grid, samples)
    speckle = [Item({"name": f"speckle-{n}"}, samples, functools.partial(read, n)) for n in range(frames)]

    def trained_on(item: Item) -> int:
        return sum("train" in splits for splits in item.splits.values())

    most = max(map(trained_on, examples))  # So that no held-out image sets the level, if that can be helped.
    training = [item for item in examples if trained_on(item) == most]
    tissue = training[:: -(-len(training) // LEVEL_FRAMES)]
    return Maps(
        f"{frames} frames of simulated speckle, at the level of {len(tissue)} images", speckle, tissue
    )
