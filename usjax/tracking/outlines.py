"""The last step: where speckle has told little, draw the tissue's outlines onto those of the first frame.

Real speckle can fade within a frame or two. The fused tracks then stray, but walls keep their shape.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from usjax.tracking.registration import CELL, blur, compare, enlarge, halve, solve, warp

_PENALTIES = np.array([6e-3, 0.04, 0.4, 0.2], np.float32)  # On derivatives of order 0 to 3.
_POOR = 0.27  # The regional chance of being lost at which outlines get their whole weight.


def align_outlines(
    first: Float[Array, "canvas_row canvas_column"],
    now: Float[Array, "canvas_row canvas_column"],
    moved: Float[Array, "2 row column"],
    confidence: Float[Array, "row column"],
    last: Float[Array, "2 row column"],
    smoothness: Array,
) -> Float[Array, "2 row column"]:
    """A correction to `moved`, from two textures. It starts from the `last` frame's correction."""
    match = compare(
        halve(first), warp(halve(now.astype(jnp.float32)), enlarge((moved + last) / 2, CELL)), 2.5
    )
    # A mean that is weighted by the confidence itself leaves out blood, and what is out of view.
    squares, total = blur(jnp.stack([confidence**2, confidence]), 5.0)
    doubt = jnp.clip((1 - squares / (total + 1e-3)) / _POOR, 0, 1) ** 5
    trust = jnp.clip((match.correlation + 0.1) / 0.7, 0, 1) ** 2 / (1.5 - match.correlation**2)
    return 2 * solve(match, 12 * doubt * trust, last / 2, smoothness * _PENALTIES)
