"""The correlations of filtered images, taken a band of rows at a time so that those are never held whole."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Complex, Inexact

from usjax._core.platforms import by_platform
from usjax.doppler import ensembles
from usjax.doppler.remnant import Remnant

T = TypeVar("T")
_FEWEST_ROWS = 8


def of_blood(
    function: Callable[[Complex[Array, "frame row x"]], T],
    images: Complex[Array, "frame z x"],
    matrix: Inexact[Array, "frame frame"],
    left: Remnant | None,
) -> T:
    """`function` of the images after the filter's `matrix`, less what that has `left` of the tissue.

    It must give arrays that end in the images' shape, and a row of them may depend only on that row and the
    next.
    """
    frames, rows, columns = images.shape

    def in_bands(pixels: int) -> T:
        height = min(max(pixels // columns, _FEWEST_ROWS), rows)

        def of_band(start: Array | int) -> T:
            band = functools.partial(
                jax.lax.dynamic_slice_in_dim, start_index=start, slice_size=height, axis=-2
            )
            blood = ensembles.times(matrix, band(images).reshape(frames, -1)).reshape(frames, height, columns)
            return function(
                blood if left is None else blood - left.term[:, None, None] * band(left.image)[None]
            )

        def fill(results: T, start: Array) -> tuple[T, None]:
            put = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=start, axis=-2)
            return jax.tree.map(put, results, of_band(start)), None

        shapes = jax.eval_shape(of_band, 0)
        blank = jax.tree.map(lambda each: jnp.zeros((*each.shape[:-2], rows, columns), each.dtype), shapes)
        # Each band's last row lacks the next, so the following band does it again.
        starts = jnp.array([*range(0, rows - height, max(height - 1, 1)), rows - height])
        return jax.lax.scan(fill, blank, starts)[0]

    return by_platform(
        cpu=lambda: in_bands(ensembles.CPU_PIXELS), accelerator=lambda: in_bands(ensembles.ACCELERATOR_PIXELS)
    )
