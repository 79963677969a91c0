"""Running a few layers over a large image a strip at a time, since fresh memory is slow to touch."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import PyTree

from usjax.models.cpu.tangents import sparse_jvp

STRIP = 2**21
"""About how many values a strip's map of features holds."""
HALO, FEWEST_ROWS = 2, 32
"""How far a stage sees, and the least height that is worth a halo, in rows of the stage's coarsest map."""


def is_large(size: int) -> bool:
    """Whether maps of `size` values fill several strips. Smaller ones are spared the cost of tracing any."""
    return size >= 2 * STRIP


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def in_strips(stage: Callable[..., PyTree], size: int, weights: PyTree, *maps: Array) -> PyTree:
    """`stage(weights, *maps)`, whose maps of features hold `size` values each, in strips of rows.

    Each input and output has its rows first. Every strip has a halo, which is dropped. At the top and
    the bottom the window shifts inwards, so that the stage's own zero padding falls on the image's edge.
    """
    shapes = jax.eval_shape(stage, weights, *maps)
    rows = min(leaf.shape[0] for leaf in jax.tree.leaves((maps, shapes)))
    height = -(-rows // max(min(size // STRIP, rows // FEWEST_ROWS), 1))
    window = height + 2 * HALO
    if window >= rows:
        return stage(weights, *maps)

    def step(index: ArrayLike, outputs: PyTree) -> PyTree:
        start = jnp.minimum(index * height, rows - height)
        top = jnp.clip(start - HALO, 0, rows - window)

        def cut(whole: Array) -> Array:
            scale = len(whole) // rows
            return lax.dynamic_slice_in_dim(whole, scale * top, scale * window)

        def paste(whole: Array, strip: Array) -> Array:
            scale = len(whole) // rows
            kept = lax.dynamic_slice_in_dim(strip, scale * (start - top), scale * height)
            return lax.dynamic_update_slice_in_dim(whole, kept, scale * start, 0)

        return jax.tree.map(paste, outputs, stage(weights, *map(cut, maps)))

    # Filled from the input, since XLA would allocate zeros at the program's start.
    blank = jax.tree.map(lambda leaf: jnp.full(leaf.shape, maps[0].ravel()[0], leaf.dtype), shapes)
    return lax.fori_loop(0, -(-rows // height), step, blank)


@functools.partial(in_strips.defjvp, symbolic_zeros=True)
def _in_strips_jvp(
    stage: Callable[..., PyTree], size: int, primals: tuple, tangents: tuple
) -> tuple[PyTree, PyTree]:
    return sparse_jvp(stage, primals, tangents)  # In one piece, since a gradient keeps every feature anyway.
