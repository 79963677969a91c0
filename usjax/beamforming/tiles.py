"""Cutting a plane into equal rectangles, so that the inner loops work in cache and skip empty parts."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Shaped

from usjax._core.numerics import divisible

T = TypeVar("T")


class Tiling(NamedTuple):
    """A plane of `shape`, as `counts` tiles of `size`. Each is a pair for rows and columns."""

    shape: tuple[int, int]
    counts: tuple[int, int]
    size: tuple[int, int]

    @classmethod
    def of(cls, shape: tuple[int, ...], pixels: int, aspect: float = 1.0) -> "Tiling":
        """Tiles of at most about `pixels`, and `aspect` times as wide as high where the plane allows."""
        rows, columns = shape
        across = math.ceil(columns / max(math.sqrt(pixels * aspect), pixels / rows))
        width = math.ceil(columns / across)
        height = math.ceil(rows / math.ceil(rows / max(1, pixels // width)))
        height, width = (height, divisible(width)) if rows == 1 else (divisible(height), width)
        return cls((rows, columns), (math.ceil(rows / height), math.ceil(columns / width)), (height, width))

    def split(self, plane: Shaped[Array, "row column lane"]) -> Shaped[Array, "tile pixel lane"]:
        """The tiles, with the last row and column repeated to fill them."""
        (down, across), (height, width) = self.counts, self.size
        spare = [(0, down * height - self.shape[0]), (0, across * width - self.shape[1]), (0, 0)]
        blocks = jnp.pad(plane, spare, mode="edge").reshape(down, height, across, width, -1)
        return blocks.swapaxes(1, 2).reshape(down * across, height * width, -1)

    def join(self, tiles: Shaped[Array, "tile pixel *lane"]) -> Shaped[Array, "row column *lane"]:
        (down, across), (height, width), lanes = self.counts, self.size, tiles.shape[2:]
        blocks = tiles.reshape(down, across, height, width, *lanes).swapaxes(1, 2)
        return blocks.reshape(down * height, across * width, *lanes)[: self.shape[0], : self.shape[1]]


def where_needed(step: Callable[[Array, T], T], needed: Bool[Array, " index"], state: T) -> T:
    """Apply `step(index, state)` at each index that is `needed`, under one loop."""

    def maybe(index: Array, state: T) -> T:
        return jax.lax.cond(needed[index], step, lambda _, same: same, index, state)

    return jax.lax.fori_loop(0, len(needed), maybe, state)
