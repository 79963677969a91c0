"""Elementwise pieces of the inner loops, written so that XLA vectorises them on a CPU."""

import functools
from collections.abc import Callable, Iterable
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Complex, Float, Int, Shaped
from numpy.polynomial import Chebyshev, Polynomial


def take(table: Shaped[Array, "row *lane"], rows: Int[Array, "..."]) -> Shaped[Array, "..."]:
    """`table[rows]` with no bounds check: the caller has clipped the rows."""
    return table.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


def added(arrays: Iterable[Array]) -> Array:
    """The sum of a few arrays, which XLA fuses more readily than a sum over their stack."""
    return functools.reduce(jnp.add, arrays)


def polynomial(
    function: Callable[[np.ndarray], np.ndarray], degree: int, end: float = 1.0
) -> Callable[[Array], Array]:
    """A NumPy `function` on [0, end] as a polynomial of low degree."""
    *lower, highest = Chebyshev.interpolate(function, degree, (0, end)).convert(kind=Polynomial).coef.tolist()

    def horner(x: Array) -> Array:
        total = cast(Array, highest)
        for coefficient in reversed(lower):
            total = total * x + coefficient
        return total

    return horner


def chebyshev(function: Callable[[Array], Array], degree: int) -> Callable[[Array], Array]:
    """A JAX `function` on [0, 1] as a series that is stable at any degree, and differentiable in what
    the function closes over."""
    nodes = np.pi * (np.arange(degree + 1) + 0.5) / (degree + 1)
    values = function(jnp.asarray((1 + np.cos(nodes)) / 2))
    basis = 2 / (degree + 1) * np.cos(np.outer(np.arange(degree + 1), nodes))
    coefficients = list(jnp.dot(basis, values, precision="highest"))

    def clenshaw(x: Array) -> Array:
        x = 4 * x - 2
        last, before = coefficients[-1], 0.0
        for coefficient in coefficients[-2:0:-1]:
            last, before = x * last + (coefficient - before), last
        return (x * last + coefficients[0]) / 2 - before

    return clenshaw


def phasor(turns: Float[Array, "*shape"]) -> Complex[Array, "*shape"]:
    """`exp(2πi · turns)` to 1e-4. XLA's own sine is twenty times slower on a CPU."""
    turns = turns - jnp.round(turns)
    cosine, sinc = _circle()
    return jax.lax.complex(cosine(turns**2), turns * sinc(turns**2))


@functools.cache
def _circle() -> tuple[Callable[[Array], Array], Callable[[Array], Array]]:
    return (
        polynomial(lambda square: np.cos(2 * np.pi * np.sqrt(square)), 4, 0.25),
        polynomial(lambda square: 2 * np.pi * np.sinc(2 * np.sqrt(square)), 4, 0.25),
    )


def divisible(length: int) -> int:
    """`length`, rounded up so that XLA's CPU threads can share it evenly. Otherwise loops run far slower."""
    unit = 8 if length >= 64 else 2 if length >= 8 else 1
    return -(-length // unit) * unit


def fast_length(least: float) -> int:
    """The smallest even length with no prime factor above 5 that is at least `least`."""
    odd = (3**threes * 5**fives for threes in range(4) for fives in range(3))
    return min(factor << max(1, (int(np.ceil(least / factor)) - 1).bit_length()) for factor in odd)
