"""Spectral Doppler: the spread of velocities in a gate, over time."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from usjax._core.arguments import ArrayInput, Number, whole
from usjax.doppler import ensembles
from usjax.doppler.color import checked_nyquist

LEAST_FRAMES = 4


class Spectrogram(NamedTuple):
    """Doppler spectra over time.

    Attributes:
        power: Each spectrum sums to the mean power in its window.
        velocities: Of the bins, in m/s and positive towards the probe. They rise from `−nyquist`.
        frames: The middle of each window, counted in frames.
    """

    power: Float[Array, "*batch time velocity"]
    velocities: Float[Array, " velocity"]
    frames: Float[Array, " time"]


def spectrogram(
    images: ArrayInput, nyquist: Number, *, window: int | None = None, step: int | None = None
) -> Spectrogram:
    """The power spectrum along slow time under a sliding Hann window, averaged over the pixels of a gate.

    Args:
        images: `(..., frame, z, x)`: the gate's pixels, such as `blood[:, 40:48, 60:64]`.
        nyquist: From `nyquist_velocity`.
        window: In frames. By default half of them, and at most 64. Each is padded to twice its length.
        step: The frames from one window to the next. By default an eighth of a window.

    >>> approaching = jnp.exp(0.5j * jnp.pi * jnp.arange(32)).reshape(32, 1, 1)
    >>> power, velocities, _ = spectrogram(approaching, nyquist=0.6)
    >>> round(velocities[power[0].argmax()].item(), 3)
    0.3
    """
    array = ensembles.checked(images, "a spectrogram", LEAST_FRAMES)
    frames = array.shape[-3]
    if window is None:
        window = max(LEAST_FRAMES, min(64, frames // 2))
    window = whole("window", window, LEAST_FRAMES, frames)
    step = max(1, window // 8) if step is None else whole("step", step, 1)
    return _spectrogram(array, checked_nyquist(nyquist), window, step)


@functools.partial(jax.jit, static_argnames=("window", "step"))
def _spectrogram(images: Array, nyquist: Number, window: int, step: int) -> Spectrogram:
    starts, hann = np.arange(0, images.shape[-3] - window + 1, step), np.hanning(window + 2)[None, 1:-1]
    taper = jnp.asarray(hann / np.sqrt(2 * window * np.sum(hann**2)), images.real.dtype)

    def one(frames: Array) -> Array:
        traces = frames.reshape(len(frames), -1).T

        def spectrum(start: Array) -> Array:
            spectra = jnp.fft.fft(taper * jax.lax.dynamic_slice_in_dim(traces, start, window, 1), 2 * window)
            return jnp.fft.fftshift(jnp.mean(spectra.real**2 + spectra.imag**2, axis=0))

        return jax.lax.map(spectrum, jnp.asarray(starts))

    power = ensembles.for_each(one, (images,), axes=images.ndim - 3)
    return Spectrogram(
        power, nyquist * jnp.arange(-window, window) / window, jnp.asarray(starts + (window - 1) / 2)
    )
