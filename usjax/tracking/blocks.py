"""Block matching, as in Shiri et al.: each node alone, from frame to frame, in whole pixels."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Shaped

from usjax._core.pytree import is_concrete
from usjax._core.units import Values
from usjax.tracking.looping import in_batches

BATCH = 64


def match_blocks(
    frames: Shaped[Values, "frame row column"], nodes: Float[Values, "node 2"], window: int, search: int
) -> tuple[Float[Values, "frame node 2"], Float[Values, "frame node"]]:
    """Positions, and the normalised correlation of each step's best match within ±`search` pixels.

    Outside `jit`, windows are cut in NumPy, so cines of any shape and any number of nodes share one kernel.
    """
    xp: Any = np if is_concrete(frames, nodes, jnp.zeros(())) else jnp
    frames, nodes = xp.asarray(frames), xp.asarray(nodes)
    margin, last = window // 2 + search, np.array([frames.shape[1:]]) - 1
    start = xp.clip(xp.round(nodes).astype(int), 0, last)

    def step(state: tuple, frame: Values) -> tuple[tuple, tuple]:
        (before, centres), after = state, xp.pad(frame, margin, "edge")
        match: Callable = _match_known if xp is np else _match_traced
        shifts, scores = match(before, after, centres, window, search)
        centres = xp.clip(centres + shifts, 0, last)
        return (after, centres), (nodes + (centres - start).astype(nodes.dtype), scores)

    state, steps = (xp.pad(frames[0], margin, "edge"), start), []
    if xp is np:
        for frame in frames[1:]:
            state, found = step(state, frame)
            steps.append(found)
        positions, scores = map(np.array, zip(*steps, strict=True))
    else:
        positions, scores = jax.lax.scan(step, state, frames[1:])[1]
    return xp.concatenate([nodes[None], positions]), xp.pad(scores, ((1, 0), (0, 0)), constant_values=1)


def _match_known(
    before: np.ndarray, after: np.ndarray, centres: np.ndarray, window: int, search: int
) -> list[np.ndarray]:
    blocks = np.lib.stride_tricks.sliding_window_view(before, (window,) * 2)
    regions = np.lib.stride_tricks.sliding_window_view(after, (window + 2 * search,) * 2)
    found = [_best(blocks[*(batch + search).T], regions[*batch.T]) for batch in in_batches(centres, BATCH)]
    return [np.concatenate(part)[: len(centres)] for part in zip(*found, strict=True)]


def _match_traced(
    before: Array, after: Array, centres: Array, window: int, search: int
) -> tuple[Array, Array]:
    def cut(frame: Array, corners: Array, size: int) -> Array:
        return jax.vmap(lambda corner: jax.lax.dynamic_slice(frame, corner, (size, size)))(corners)

    return _best(cut(before, centres + search, window), cut(after, centres, window + 2 * search))


@jax.jit
@jax.vmap
def _best(block: Array, region: Array) -> tuple[Array, Array]:
    """The shift from the region's middle that matches the block best, and its correlation."""
    scores = _correlations(block.astype(jnp.float32), region.astype(jnp.float32))
    shifts = np.indices(scores.shape).reshape(2, -1).T - len(scores) // 2
    best = jnp.argmax(scores.ravel() - 1e-6 * np.abs(shifts).sum(axis=1))  # A tie stays put.
    return jnp.asarray(shifts)[best], jnp.clip(scores.ravel()[best], 0, 1)


def _correlations(block: Array, region: Array) -> Array:
    """Pearson's correlation of `block` with each part of `region` of its size."""
    window, size = len(block), len(region)
    block, region = block - block.mean(), region - region.mean()
    spectrum = jnp.fft.rfft2(region) * jnp.fft.rfft2(block, region.shape).conj()
    products = jnp.fft.irfft2(spectrum, region.shape)[: size - window + 1, : size - window + 1]
    lags = np.arange(size)[None] - np.arange(size - window + 1)[:, None]
    box = ((lags >= 0) & (lags < window)).astype(np.float32)
    sums, squares = (
        jnp.einsum("ar,rc,bc->ab", box, x, box, precision="highest") for x in (region, region**2)
    )
    variation = jnp.maximum(squares - sums**2 / window**2, 1e-5 * (region**2).sum())  # Above rounding.
    scale = jnp.sqrt(variation) * jnp.linalg.norm(block)
    return jnp.where(scale > 0, products / jnp.where(scale > 0, scale, 1), 0)
