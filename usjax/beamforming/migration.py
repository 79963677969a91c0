"""The physics of f-k (Stolt) migration: what one plane wave adds to one point of the image's spectrum.

Wavenumbers are in cycles per metre: k = f / c for the wave, (kx, kz) for the returning echo, at angle φ, and
(Kx, Kz) = (kx + k sin θ, kz + k cos θ) for the image. docs/beamforming.md derives the weights.
`spectral_tiled` and `spectral_fused` differ only in how they order the sum over waves.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Complex, Float, Inexact, Int

from usjax._core.numerics import phasor
from usjax.acquisition import Acquisition
from usjax.beamforming import fourier
from usjax.beamforming.aperture import element_factor, fit_over_angles
from usjax.beamforming.layout import Layout
from usjax.geometry.beams import smoothstep

Amplitude: TypeAlias = Callable[[Array, Array], Array]
"""One term of the receive kernel's spectrum, from cos φ and k."""


class Source(NamedTuple):
    """Where in a wave's spectrum some points of the image's spectrum come from, and with what weights.

    For each term, a point gets `weight · (cosine + i sine) · spectrum(row + fraction)`.
    """

    row: Int[Array, "..."]
    """The first of the frequencies that the interpolator reads."""
    fraction: Float[Array, "..."]
    cosine: Float[Array, "..."]
    sine: Float[Array, "..."]
    weights: list[Float[Array, "..."]]


def source(
    Kx: Float[Array, "..."],
    Kz: Float[Array, "..."],
    sine: Float[Array, "..."],
    cosine: Float[Array, "..."],
    amplitudes: list[Amplitude],
    acquisition: Acquisition,
    layout: Layout,
) -> Source:
    """Stolt's mapping at (Kx, Kz), for a wave whose angle has this `sine` and `cosine`."""
    speed = acquisition.sound_speed
    low, high = (edge / speed for edge in acquisition.band)
    along = jnp.maximum(Kx * sine + Kz * cosine, 1e-3)
    k = (Kx**2 + Kz**2) / (2 * along)
    kz = Kz - k * cosine
    scale = jnp.where((kz > 1e-3) & (k >= low) & (k <= high), jnp.sqrt(jnp.maximum(kz, 1e-3)), 0) / along
    weights = [scale * amplitude(jnp.clip(kz / k, 1e-3, 1), k) for amplitude in amplitudes]

    bins_per_hertz = layout.time_length / acquisition.sampling_frequency
    position = (jnp.clip(k, low, high) * speed - acquisition.carrier) * bins_per_hertz
    position -= frequency_bins(acquisition, layout).start
    below = position.astype(jnp.int32)
    turn = phasor(-k * (sum(layout.paths) / 2))  # The record was transformed about its middle.
    return Source(below - 1, position - below, turn.real, turn.imag, weights)


def element_column(column: Int[Array, "..."], layout: Layout) -> Int[Array, "..."]:
    """The transform over elements repeats in Kx, and its copies are the grating lobes."""
    return column % layout.element_length


def frequency_bins(acquisition: Acquisition, layout: Layout) -> range:
    """The bins of the time transform that span the band, with room for the interpolator."""
    step = acquisition.sampling_frequency / layout.time_length
    low, high = ((edge - acquisition.carrier) / step for edge in acquisition.band)
    return range(math.floor(low) - fourier.TAPS // 2, math.ceil(high) + fourier.TAPS)


def wave_spectrum(
    channels: Inexact[Array, "transmit element sample"],
    wave: Int[Array, ""],
    acquisition: Acquisition,
    layout: Layout,
) -> Complex[Array, "frequency column"]:
    """Transform one wave's signals over time, about the middle of `layout.paths`, and over the elements.

    A `wave` past the last is silent.
    """
    signals = jnp.take(channels, wave, 0, fill_value=0)
    start_time = jnp.take(acquisition.start_times, wave, mode="clip")
    sine = jnp.sin(jnp.take(acquisition.angles, wave, mode="clip"))
    speed, rate = acquisition.sound_speed, acquisition.sampling_frequency
    carrier = acquisition.carrier
    bins = np.array(frequency_bins(acquisition, layout))
    firing = sine * layout.pitch * (np.arange(len(signals)) - (len(signals) - 1) / 2)[:, None]
    skipped = jnp.floor(((layout.paths.low + firing.min()) / speed - start_time) * rate)
    skipped = jnp.clip(skipped, 0, signals.shape[-1] - layout.crop).astype(int)
    start_time = start_time + skipped / rate
    first_path = speed * start_time - firing - sum(layout.paths) / 2
    paths = first_path + speed / rate * jnp.arange(layout.crop)[None]
    rise = smoothstep(((layout.paths.high - layout.paths.low) / 2 - jnp.abs(paths)) / layout.ramp)
    window = rise * fourier.compensation(paths * rate / (speed * layout.time_length))
    windowed = window * jax.lax.dynamic_slice_in_dim(signals, skipped, layout.crop, axis=1)

    spectra = fourier.padded_fft(windowed, layout.time_length)[:, bins % layout.time_length]
    k = (carrier + bins * rate / layout.time_length)[None] / speed
    aligned = spectra * phasor(carrier * start_time - k * first_path)
    return fourier.padded_fft(aligned.T, layout.element_length)


def kernel_amplitudes(acquisition: Acquisition) -> list[Amplitude]:
    """The terms of the kernel's stationary-phase expansion in i / z, as functions of cos φ and k."""

    def factor(sine: Array) -> Array:
        return element_factor(acquisition, sine)

    def slope(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
        """The derivative in v, where sin φ = tanh v."""
        return lambda sine: jax.jvp(function, (sine,), (1 - sine**2,))[1]

    def correction(sine: Array) -> Array:
        cosine = jnp.sqrt(1 - sine**2 + 0.1 * sine**8)  # The expansion fails at grazing angles.
        return (slope(slope(factor))(sine) - factor(sine) / 4) / (4 * np.pi * cosine)

    first, second = (fit_over_angles(function, acquisition) for function in (factor, correction))
    floor = 0.25 / acquisition.wavelength
    return [
        lambda cosine, k: first(1 - cosine**2),
        lambda cosine, k: second(1 - cosine**2) / jnp.maximum(k, floor),
    ]
