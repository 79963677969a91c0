"""Where a dataset's two normalisation maps come from."""

import dataclasses
import functools
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

import usjax
from tfds_builders.workshop import Item
from usjax.io.containers.opening import open_tree
from usjax.io.errors import reading
from usjax.simulation import uniform_phantom

GAUGE_FRAMES = 16
OPTIONS = "--maps FILE, such as another dataset's setup.h5, or --maps simulated"


@dataclasses.dataclass(frozen=True)
class Maps:
    """Either the maps are `given`, or they are the mean of `speckle`.

    Attributes:
        origin: Which, in words.
        gauge: Training examples that set the level of simulated speckle, which has no scanner's units.
    """

    origin: str
    speckle: Sequence[Item] = ()
    gauge: Sequence[Item] = ()
    given: Sequence[np.ndarray] = ()

    def stamp(self) -> list[int]:
        return [zlib.crc32(each.tobytes()) for each in self.given]


def chosen(
    option: str, frames: int, examples: Sequence[Item], acquisition: Any, grid: usjax.Grid, samples: int
) -> Maps:
    """The maps that `--maps` names: a file, or so many simulated `frames`."""
    if option != "simulated":
        return Maps(f"the file {Path(option).name}", given=_read(Path(option), grid))
    read = functools.partial(_speckle, acquisition, grid, samples)
    speckle = [Item({"name": f"speckle-{n}"}, samples, functools.partial(read, n)) for n in range(frames)]

    def trained_on(item: Item) -> int:
        return sum("train" in splits for splits in item.splits.values())

    most = max(map(trained_on, examples))  # So that no held-out image sets the level, if that can be helped.
    training = [item for item in examples if trained_on(item) == most]
    gauge = training[:: -(-len(training) // GAUGE_FRAMES)]
    return Maps(f"{frames} frames of simulated speckle, at the level of {len(gauge)} images", speckle, gauge)


def _speckle(acquisition: Any, grid: usjax.Grid, samples: int, frame: int) -> tuple[Any, Any]:
    key, _ = jax.random.split(jax.random.fold_in(jax.random.key(0), frame))
    return np.asarray(usjax.simulate(uniform_phantom(key, grid), acquisition, samples)), acquisition


def _read(path: Path, grid: usjax.Grid) -> list[np.ndarray]:
    with reading(path):
        tree = open_tree(path)
        maps = [tree.array(name).astype(np.float32) for name in ("input_map", "target_map")]
        for each in maps:
            if each.shape != grid.shape:
                raise ValueError(f"holds a map of shape {each.shape}, where the images are {grid.shape}")
            if not (np.isfinite(each) & (each > 0)).all():
                raise ValueError("a map must be positive and finite: give amplitudes, not decibels")
        for name in ("x", "z"):
            if name in tree and not np.allclose(tree.array(name).ravel(), getattr(grid, name), 0, 1e-5):
                raise ValueError(
                    f"its maps are for a grid with another {name} axis, in metres, than this one"
                )
    return maps
