"""The clutter filters that are fixed in advance. Each is one real matrix along slow time."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Complex, Float

from usjax._core.arguments import ArrayInput, positive, whole
from usjax._core.units import FRAME_RATE
from usjax.doppler import ensembles


def polynomial_filter(images: ArrayInput, degree: int | None = None) -> Complex[Array, "*batch frame z x"]:
    """Subtract from each pixel the polynomial in slow time that fits it best.

    Args:
        images: `(..., frame, z, x)`, analytic or IQ.
        degree: 0 removes the mean. By default an eighth of the number of frames, which cuts off at about a
            tenth of the Nyquist limit.

    >>> drifting = jnp.arange(8.0).reshape(8, 1, 1) + 0j
    >>> bool(abs(polynomial_filter(drifting, 1)).max() < 1e-5)
    True
    """
    array = ensembles.checked(images, "the polynomial filter")
    return _applied(polynomial_matrix(array.shape[-3], degree), array)


def highpass_filter(
    images: ArrayInput, cutoff: float, frame_rate: float, *, order: int = 4
) -> Complex[Array, "*batch frame z x"]:
    """Filter along slow time with no delay, by the gain `1 / (1 + (sin πf₀T / sin πfT)^(2 · order))`.

    That is a Butterworth filter run forwards and backwards. It is computed as what Whittaker's smoother
    leaves, so it needs no initial state and drops no frames: polynomials of a degree below `order` vanish
    right up to both ends.

    Args:
        images: `(..., frame, z, x)`, analytic or IQ.
        cutoff: f₀, the Doppler frequency at which the gain is −6 dB, in hertz.
        frame_rate: 1 / T, in hertz.
        order: From 1 to 4.
    """
    array = ensembles.checked(images, "the high-pass filter")
    return _applied(highpass_matrix(array.shape[-3], cutoff, frame_rate, order), array)


def polynomial_matrix(frames: int, degree: int | None) -> Float[np.ndarray, "frame frame"]:
    ensembles.check_filterable(frames)
    return _regression(frames, frames // 8 if degree is None else whole("degree", degree, 0, frames - 2))


def highpass_matrix(
    frames: int, cutoff: float, frame_rate: float, order: int = 4
) -> Float[np.ndarray, "frame frame"]:
    ensembles.check_filterable(frames)
    order, rate = whole("order", order, 1, 4), FRAME_RATE.number("frame_rate", frame_rate)
    if (share := positive("cutoff", cutoff) / rate) >= 0.5:
        raise ValueError(f"a cutoff of {cutoff:g} Hz must lie below half the frame rate, {rate / 2:g} Hz")
    return _highpass(frames, share, order)


@functools.lru_cache(4)
def _regression(frames: int, degree: int) -> Float[np.ndarray, "frame frame"]:
    """The polynomials are made orthogonal one by one, since those of high degree are nearly dependent."""
    times, basis = np.linspace(-1, 1, frames), np.full((1, frames), frames**-0.5)
    for _ in range(degree):
        raised = times * basis[-1]
        raised -= basis @ raised @ basis
        basis = np.vstack([basis, raised / np.linalg.norm(raised)])
    return np.eye(frames) - basis.T @ basis


@functools.lru_cache(4)
def _highpass(frames: int, cutoff: float, order: int) -> Float[np.ndarray, "frame frame"]:
    _, values, modes = np.linalg.svd(np.diff(np.eye(frames), order, axis=0), full_matrices=False)
    gains = values**2 / (values**2 + (2 * np.sin(np.pi * cutoff)) ** (2 * order))
    return modes.T * gains @ modes


@jax.jit
def _applied(matrix: Array, images: Array) -> Array:
    def one(frames: Array, matrix: Array) -> Array:
        return ensembles.transformed(matrix, frames.reshape(len(frames), -1)).reshape(frames.shape)

    return ensembles.for_each(one, (images,), jnp.asarray(matrix, images.real.dtype), axes=images.ndim - 3)
