"""Forms that XLA compiles into one GPU kernel. `benchmarks.h100` shows whether it still does."""

import jax
from jax import Array
from jax.experimental.layout import Layout, with_layout_constraint
from jaxtyping import Inexact, Int

from usjax._core.platforms import assumed


def fused_sum(terms: Inexact[Array, "..."], axes: tuple[int, ...]) -> Inexact[Array, "..."]:
    """The sum over `axes`, with neighbouring threads along the last axis.

    XLA would rather put them along the summed axes, where their reads of a table are far apart.
    """
    if assumed() == "gpu":
        terms = with_layout_constraint(terms, Layout(tuple(range(terms.ndim))))
    return terms.sum(axes)


def consecutive(
    table: Inexact[Array, " row"], first: Int[Array, "*shape"], count: int
) -> list[Inexact[Array, "*shape"]]:
    """`table[first + n]` for each `n` below `count`. With a gather for each, XLA would store `first`."""
    dimensions = jax.lax.GatherDimensionNumbers((first.ndim,), (), (0,))
    rows = jax.lax.gather(table, first[..., None], dimensions, (count,), mode="promise_in_bounds")
    return [rows[..., n] for n in range(count)]
