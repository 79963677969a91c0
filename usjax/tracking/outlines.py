"""The last step: where speckle has told little, draw the tissue's outlines onto those of the first frame.

Real speckle can fade within a frame or two. The fused tracks then stray, but walls keep their shape.
A smooth flow also rounds off a wall's thickening, which shows at the edge between tissue and blood.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from usjax.tracking.registration import CELL, Match, blur, compare, enlarge, halve, moments, pool, solve, warp

_PENALTIES = np.array([6e-3, 0.04, 0.4, 0.2], np.float32)  # On derivatives of order 0 to 3.
_POOR = 0.27  # The regional chance of being lost at which outlines get their whole weight.
_EDGE_PENALTIES = np.array([2e-3, 0.012, 1.2, 0], np.float32)
_BLOCKS = 2  # Along a cell's side.
_RESTORED = 0.25  # The share by which smoothing has cut an edge's motion against its surroundings.
_SURROUNDINGS = 8.0  # In cells.
_EDGE = 0.08  # The relative change of shade across a cell from which there is an edge.
_SHADES, _SPECKLE = 30.0, 1.5  # The weights of each, where they disagree.


def align_outlines(
    first: Float[Array, "canvas_row canvas_column"],
    now: Float[Array, "canvas_row canvas_column"],
    moved: Float[Array, "2 row column"],
    confidence: Float[Array, "row column"],
    last: Float[Array, "2 row column"],
    smoothness: Array,
) -> tuple[Float[Array, "2 row column"], Float[Array, "row column"]]:
    """A correction to `moved`, which starts from the `last` frame's, and the two textures' correlation."""
    match = compare(
        halve(first), warp(halve(now.astype(jnp.float32)), enlarge((moved + last) / 2, CELL)), 2.5
    )
    # A mean that is weighted by the confidence itself leaves out blood, and what is out of view.
    squares, total = blur(jnp.stack([confidence**2, confidence]), 5.0)
    doubt = jnp.clip((1 - squares / (total + 1e-3)) / _POOR, 0, 1) ** 5
    trust = jnp.clip((match.correlation + 0.1) / 0.7, 0, 1) ** 2 / (1.5 - match.correlation**2)
    return 2 * solve(match, 12 * doubt * trust, last / 2, smoothness * _PENALTIES), match.correlation


def shading(
    cover: Float[Array, "block_row block_column"], grey: Float[Array, "block_row block_column"]
) -> Float[Array, "block_row block_column"]:
    """From 0 in blood to 1 in bright tissue, whatever the gain. `grey` has been multiplied by `cover`."""
    grey = jnp.maximum(grey, 0)
    mean = grey.sum() / cover.sum()
    return jnp.tanh(grey / (cover + 1e-3) / (1.6 * mean + 1e-6))


def align_edges(
    first: Float[Array, "2 block_row block_column"],
    now: Float[Array, "block_row block_column"],
    moved: Float[Array, "2 row column"],
    correlation: Float[Array, "row column"],
    smoothness: Array,
) -> Float[Array, "2 row column"]:
    """`moved`, corrected across the edges of two `shading`s, as far as the textures' `correlation` is lost.

    `first` also holds the share of each block that is in view.
    """
    shades, cover = first
    cells = pool(jnp.stack([shades * cover, cover]), _BLOCKS)
    total, coverage = blur(cells, 0.8)
    normal = jnp.stack(jnp.gradient(jnp.log(total / (coverage + 1e-3) + 0.05)))
    normal *= jax.lax.rsqrt((normal**2).sum(axis=0, keepdims=True) + _EDGE**2)
    across = (normal * (moved - blur(moved, _SURROUNDINGS))).sum(axis=0)
    lost = 1 - correlation**3
    moved += normal * (_RESTORED * cells[1] * lost * across)[None]

    later, shown = warp(jnp.stack([now.astype(jnp.float32), cover]), enlarge(moved / CELL, _BLOCKS))
    sums = moments(shades, later, _BLOCKS)
    weight = _SHADES * lost * pool(jnp.minimum(cover, shown), _BLOCKS) ** 8
    held = np.array([1, 0, 1], np.float32)[:, None, None] * _SPECKLE * correlation[None] ** 2
    match = Match(weight[None] * sums[:3] + held, weight[None] * sums[3:5], correlation)
    ones, still = jnp.ones_like(weight), jnp.zeros_like(moved)
    return moved + CELL * solve(match, ones, still, smoothness * _EDGE_PENALTIES)
