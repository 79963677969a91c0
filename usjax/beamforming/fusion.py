"""Forms that XLA compiles into one GPU kernel. `benchmarks.h100` shows whether it still does."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Inexact, Int

from usjax._core.numerics import added
from usjax.beamforming.tuning import Tuning


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def fused_sum(terms: Inexact[Array, "..."], axes: tuple[int, ...], tuning: Tuning) -> Inexact[Array, "..."]:
    """The sum over `axes`, with one GPU thread for each result, and neighbours along the last axis.

    Given a plain sum, XLA would put neighbouring threads along the summed axes, where their reads of a table
    are far apart. It leaves a sum over a window alone, unless it sees that the window spans those axes. A
    dilation of the last axis changes nothing, and hides that.
    """
    if tuning.platform != "gpu" or tuning.differentiated:
        return terms.sum(axes)
    window = [size if axis in axes else 1 for axis, size in enumerate(terms.shape)]
    dilation = [1] * (terms.ndim - 1) + [2]
    zero, strides = np.zeros((), terms.dtype), [1] * terms.ndim
    sums = jax.lax.reduce_window(terms, zero, jax.lax.add, window, strides, "VALID", window_dilation=dilation)
    return sums.squeeze(axes)


@fused_sum.defjvp
def _fused_sum_jvp(
    axes: tuple[int, ...], tuning: Tuning, primals: tuple, tangents: tuple
) -> tuple[Array, Array]:
    return fused_sum(primals[0], axes, tuning), tangents[0].sum(axes)  # A window's transpose is slow.


def weighted_rows(
    table: Inexact[Array, " row"], first: Int[Array, "..."], weights: list[Float[Array, "..."]]
) -> Inexact[Array, "..."]:
    """`Σ weights[n] · table[first + n]`, by one gather that is used once. Otherwise XLA stores `first`."""
    dimensions = jax.lax.GatherDimensionNumbers((first.ndim,), (), (0,))
    rows = jax.lax.gather(table, first[..., None], dimensions, (len(weights),), mode="promise_in_bounds")
    if jnp.iscomplexobj(table):  # A real weight would take the real and imaginary parts one at a time.
        weights = [jax.lax.complex(weight, jnp.zeros_like(weight)) for weight in weights]
    return added(weight * rows[..., n] for n, weight in enumerate(weights))
