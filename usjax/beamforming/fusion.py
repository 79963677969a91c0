"""Forms that XLA compiles into one GPU kernel. `benchmarks.h100` shows whether it still does."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental.layout import Layout, with_layout_constraint
from jaxtyping import Float, Inexact, Int

from usjax._core.numerics import added
from usjax._core.platforms import assumed


def fused_sum(terms: Inexact[Array, "..."], axes: tuple[int, ...]) -> Inexact[Array, "..."]:
    """The sum over `axes`, with neighbouring threads along the last axis.

    XLA would rather put them along the summed axes, where their reads of a table are far apart.
    """
    if assumed() == "gpu":
        terms = with_layout_constraint(terms, Layout(tuple(range(terms.ndim))))
    return terms.sum(axes)


def weighted_rows(
    table: Inexact[Array, " row"], first: Int[Array, "..."], weights: list[Float[Array, "..."]]
) -> Inexact[Array, "..."]:
    """`Σ weights[n] · table[first + n]`, by one gather that is used once. Otherwise XLA stores `first`."""
    dimensions = jax.lax.GatherDimensionNumbers((first.ndim,), (), (0,))
    rows = jax.lax.gather(table, first[..., None], dimensions, (len(weights),), mode="promise_in_bounds")
    if jnp.iscomplexobj(table):  # A real weight would take the real and imaginary parts one at a time.
        weights = [jax.lax.complex(weight, jnp.zeros_like(weight)) for weight in weights]
    return added(weight * rows[..., n] for n, weight in enumerate(weights))
