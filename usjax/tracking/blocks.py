"""Block matching, as in Shiri et al.: each node alone, from frame to frame, in whole pixels."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Real


@functools.partial(jax.jit, static_argnames=("window", "search"))
def match_blocks(
    frames: Real[Array, "frame row column"], nodes: Float[Array, "node 2"], window: int, search: int
) -> tuple[Float[Array, "frame node 2"], Float[Array, "frame node"]]:
    """Positions, and the normalised correlation of each step's best match within ±`search` pixels."""
    margin, last = window // 2 + search, np.array([frames.shape[1:]]) - 1
    start = jnp.clip(jnp.round(nodes).astype(int), 0, last)

    def padded(frame: Array) -> Array:
        return jnp.pad(frame.astype(jnp.float32), margin, "edge")

    def match(before: Array, after: Array, centre: Array) -> tuple[Array, Array]:
        block = jax.lax.dynamic_slice(before, centre + search, (window, window))
        scores = _correlations(block, jax.lax.dynamic_slice(after, centre, (window + 2 * search,) * 2))
        shifts = np.indices(scores.shape).reshape(2, -1).T - search
        best = jnp.argmax(scores.ravel() - 1e-6 * np.abs(shifts).sum(axis=1))  # A tie stays put.
        return jnp.asarray(shifts)[best], scores.ravel()[best]

    def step(state: tuple[Array, Array], frame: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        (before, centres), after = state, padded(frame)
        shifts, scores = jax.vmap(match, (None, None, 0))(before, after, centres)
        centres = jnp.clip(centres + shifts, 0, last)
        return (after, centres), (nodes + (centres - start), jnp.clip(scores, 0, 1))

    positions, scores = jax.lax.scan(step, (padded(frames[0]), start), frames[1:])[1]
    return jnp.concatenate([nodes[None], positions]), jnp.pad(scores, ((1, 0), (0, 0)), constant_values=1)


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
