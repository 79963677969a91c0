"""Fourier transforms evaluated between the points of an FFT.

Dividing a signal by the transform of a short kernel, and then interpolating its FFT with that kernel,
gives its Fourier transform anywhere. Four Kaiser–Bessel taps reach about −55 dB.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Complex, Float, Inexact

from usjax._core.numerics import added, fast_length, phasor, polynomial
from usjax._core.units import Values

TAPS = 4
OVERSAMPLING = 1.4
"""The FFT's length over the signal's."""
# This puts the main lobe's edge at the first alias.
_SHAPE = np.pi * np.sqrt((TAPS * (1 - 0.5 / OVERSAMPLING)) ** 2 - 0.8)


def taps(fraction: Float[Array, "*shape"]) -> list[Float[Array, "*shape"]]:
    """The weights of bins `j − 1` to `j + 2` at position `j + fraction`."""
    return [tap(fraction) for tap in _tap_polynomials()]


def compensation(offset: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The gain for a sample that is `offset` FFT lengths from the middle of the signal."""
    end = (0.5 / OVERSAMPLING) ** 2
    return polynomial(lambda square: 1 / _kernel_transform(square), 4, end)(jnp.minimum(offset**2, end))


def padded_fft(
    signal: Inexact[Array, "*batch n"], length: int, start: int = 0
) -> Complex[Array, "*batch length"]:
    """The FFT of `length` zeros that hold the signal from index `start`."""
    zeros = jnp.zeros((*signal.shape[:-1], length), jnp.result_type(signal, 1j))
    return jnp.fft.fft(jax.lax.dynamic_update_slice_in_dim(zeros, signal.astype(zeros.dtype), start, -1))


def fourier_series(
    coefficients: Complex[Array, "*batch harmonic"], first: int, position: Float[Values, " point"]
) -> Complex[Array, "*batch point"]:
    """`Σ coefficients[n] · exp(2πi · (first + n) · position)`, for positions in periods."""
    count = coefficients.shape[-1]
    length, middle = fast_length(OVERSAMPLING * count), count // 2
    gain = compensation((jnp.arange(count) - middle) / length)
    table = padded_fft(coefficients * jnp.broadcast_to(gain, coefficients.shape), length)
    nearest = jnp.floor(position * length)
    bins = nearest[None] + np.arange(-1, TAPS - 1)[:, None]
    turns = (first + middle) * position[None] - middle / length * bins
    weights = jnp.stack(taps(position * length - nearest)) * phasor(turns)
    places = -bins.astype(int) % length
    terms = (
        jax.lax.broadcast_to_rank(weight, table.ndim) * jnp.take(table, place, -1, mode="clip")
        for weight, place in zip(weights, places, strict=True)
    )
    return added(terms)


@functools.cache
def _tap_polynomials() -> list[Callable[[Array], Array]]:
    return [polynomial(lambda f, bin=bin: _kernel(f - bin), 4) for bin in range(-1, TAPS - 1)]  # type: ignore[misc]


def _kernel(distance: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    return np.i0(_SHAPE * np.sqrt(1 - (2 * distance / TAPS) ** 2)) / np.i0(_SHAPE)


def _kernel_transform(offset_squared: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    root = np.sqrt(_SHAPE**2 - (np.pi * TAPS) ** 2 * offset_squared)
    return TAPS * np.sinh(root) / root / np.i0(_SHAPE)
