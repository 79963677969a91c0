"""Where a dataset's two normalisation maps come from."""

import dataclasses
import functools
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

import usjax
from tfds_builders.workshop import Item
from usjax.io.containers import open_tree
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
    read = functools.partial(simulated, uniform_phantom, acquisition, grid, samples, None)
    speckle = [Item({"name": f"speckle-{n}"}, samples, functools.partial(read, 0, n)) for n in range(frames)]

    def trained_on(item: Item) -> int:
        return sum("train" in splits for splits in item.splits.values())

    most = max(map(trained_on, examples))  # So that no held-out image sets the level, if that can be helped.
    training = [item for item in examples if trained_on(item) == most]
    gauge = training[:: -(-len(training) // GAUGE_FRAMES)]
    return Maps(f"{frames} frames of simulated speckle, at the level of {len(gauge)} images", speckle, gauge)


def simulated(
    draw: Callable, acquisition: Any, grid: usjax.Grid, samples: int, noise_db: Any, seed: int, *path: int
) -> tuple[Any, Any]:
    """The echoes of a phantom that is drawn from the random stream at `path` under `seed`."""
    phantom_key, echo_key = jax.random.split(functools.reduce(jax.random.fold_in, path, jax.random.key(seed)))
    channels = usjax.simulate(draw(phantom_key, grid), acquisition, samples, key=echo_key, noise_db=noise_db)
    return np.asarray(channels), acquisition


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
