"""Delay-and-sum of plane waves on a linear array, computed in the image's spectrum.

Seen from its own firing, every element back-projects with the same kernel, so the sum over elements is a
convolution in x. Wavenumbers are in cycles per metre: k = f / c for the wave, (kx, kz) for the returning
echo, at angle φ, and (Kx, Kz) = (kx + k sin θ, kz + k cos θ) for the image. docs/beamforming.md derives the
weights.
"""

import math
import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Complex, Float, Inexact

from usjax.acquisition import Acquisition
from usjax.beamforming import fourier
from usjax.beamforming.aperture import Aperture, element_factor, fit_over_angles
from usjax.beamforming.frames import slots
from usjax.beamforming.layout import Layout
from usjax.beamforming.numerics import phasor, take
from usjax.beamforming.tiles import Tiling
from usjax.geometry import Grid

_BATCH_BYTES = 2 ** int(os.environ.get("BB", 26))
_TILE = 2 ** int(os.environ.get("TT", 15))


def spectral_sum(
    channels: Inexact[Array, "transmit element sample"],
    acquisition: Acquisition,
    grid: Grid,
    aperture: Aperture,
    layout: Layout,
    *,
    tiled: bool,
) -> Complex[Array, "z x"]:
    """The analytic image of one frame. If `tiled`, the empty parts of its spectrum are skipped."""
    shape = len(layout.rows), len(layout.columns)
    tiling = Tiling.of(shape, _TILE if tiled else math.prod(shape), aspect=3)
    corners = np.indices(tiling.counts).reshape(2, -1).T * np.array([tiling.size])
    corners += np.array([[layout.rows.start, layout.columns.start]])
    width = layout.element_length * layout.pitch
    amplitudes = _amplitudes(acquisition, aperture)

    # Waves go in batches, so that the image's spectrum passes through memory once for each batch.
    table_bytes = 8 * len(_bins(acquisition, layout)) * layout.element_length
    batches = slots(len(channels), _BATCH_BYTES // table_bytes if tiled else 1)
    angles = jnp.asarray(acquisition.transmits.angles)  # type: ignore[attr-defined]

    @jax.checkpoint
    def add_batch(spectrum: list[Array], batch: Array) -> tuple[list[Array], None]:
        waves = jnp.minimum(batch, len(channels) - 1)
        sines, cosines = jnp.sin(angles[waves]), jnp.cos(angles[waves])
        tables = _tables(channels[waves], sines, acquisition.start_times[waves], acquisition, layout)

        def add_tile(tile: tuple[Array, list[Array]]) -> list[Array]:
            corner, terms = tile
            down, across = np.indices(tiling.size).reshape(2, -1)
            column = corner[1] + across
            Kx, Kz = column / width, (corner[0] + down) / layout.depth_period
            column = column % layout.element_length
            wanted = (batch == waves) & _occupied(Kx[0], Kx[-1], Kz[0], Kz[-1], sines, cosines, acquisition)

            def add_wave(index: Array, terms: list[Array]) -> list[Array]:
                def add(terms: list[Array]) -> list[Array]:
                    wave = index, sines[index], cosines[index]
                    parts = _migrate(tables, wave, Kx, Kz, column, amplitudes, acquisition, layout)
                    return [term + part for term, part in zip(terms, parts, strict=True)]

                return jax.lax.cond(wanted[index], add, list, terms) if tiled else add(terms)

            return jax.lax.fori_loop(0, len(waves), add_wave, terms)

        return jax.lax.map(add_tile, (corners, spectrum)), None

    blank = jnp.zeros((len(corners), math.prod(tiling.size)), jnp.result_type(channels, 1j))
    spectrum, _ = jax.lax.scan(add_batch, [blank] * len(amplitudes), batches)

    first_element = -layout.pitch * (acquisition.probe.elements - 1) / 2
    depth = jnp.maximum(grid.z, 1e-12)
    image = 0.0
    for order, term in enumerate(spectrum):
        lines = fourier.fourier_series(
            tiling.join(term), layout.columns.start, (grid.x - first_element) / width
        )
        lines = fourier.fourier_series(lines.T, layout.rows.start, grid.z / layout.depth_period)
        image += lines * (jnp.sqrt(depth) * (1j / jnp.maximum(depth, acquisition.wavelength)) ** order)[None]
    scale = acquisition.sound_speed / (acquisition.sampling_frequency * width * layout.depth_period)
    return (
        jnp.transpose(image)
        * scale
        * np.exp(1j * np.pi / 4).item()
        * (1 if jnp.iscomplexobj(channels) else 2)
    )


def _bins(acquisition: Acquisition, layout: Layout) -> range:
    """The bins of the time transform that span the band, with room for the interpolator."""
    step = acquisition.sampling_frequency / layout.time_length
    low, high = ((edge - (acquisition.demodulation_frequency or 0)) / step for edge in acquisition.band)
    return range(math.floor(low) - fourier.TAPS // 2, math.ceil(high) + fourier.TAPS)


def _tables(
    channels: Inexact[Array, "wave element sample"],
    sines: Float[Array, " wave"],
    start_times: Float[Array, " wave"],
    acquisition: Acquisition,
    layout: Layout,
) -> Complex[Array, "wave frequency column"]:
    """Transform over time, about the middle of `layout.paths`, and then over the elements."""
    speed, rate, probe = acquisition.sound_speed, acquisition.sampling_frequency, acquisition.probe
    firing = sines[:, None] * ((np.arange(probe.elements) - (probe.elements - 1) / 2) * layout.pitch)[None]
    skipped = jnp.floor(((layout.paths.low + firing.min(axis=1)) / speed - start_times) * rate)
    skipped = jnp.clip(skipped, 0, channels.shape[-1] - layout.crop).astype(int)
    channels = jax.vmap(lambda wave, at: jax.lax.dynamic_slice_in_dim(wave, at, layout.crop, 1))(
        channels, skipped
    )
    start_times = start_times + skipped / rate

    first_path = (speed * start_times[:, None] - firing - sum(layout.paths) / 2)[..., None]
    paths = first_path + speed / rate * jnp.arange(layout.crop)[None, None]
    rise = jnp.clip(((layout.paths.high - layout.paths.low) / 2 - jnp.abs(paths)) / layout.ramp, 0, 1)
    gain = rise**2 * (3 - 2 * rise) * fourier.compensation(paths * rate / (speed * layout.time_length))

    bins = np.array(_bins(acquisition, layout))
    carrier = acquisition.demodulation_frequency or 0.0
    k = (carrier + bins * rate / layout.time_length)[None, None] / speed
    spectra = jnp.fft.fft(channels * gain, layout.time_length)[..., bins % layout.time_length]
    spectra *= phasor(carrier * start_times[:, None, None] - k * first_path)
    return jnp.fft.fft(spectra.swapaxes(1, 2), layout.element_length)


def _occupied(
    left: Array,
    right: Array,
    bottom: Array,
    top: Array,
    sines: Float[Array, " wave"],
    cosines: Float[Array, " wave"],
    acquisition: Acquisition,
) -> Bool[Array, " wave"]:
    """Whether a rectangle meets each wave's spectrum: the highest frequency's disc, cut to φ within ±90°."""
    k = acquisition.band[1] / acquisition.sound_speed
    x, z = k * sines, k * cosines
    in_disc = jnp.hypot(jnp.clip(x, left, right) - x, jnp.clip(z, bottom, top) - z) <= k
    return in_disc & (left * cosines <= top * (sines + 1)) & (right * cosines >= top * (sines - 1))


def _migrate(
    tables: Complex[Array, "wave frequency column"],
    wave: tuple[Array, Array, Array],
    Kx: Float[Array, " point"],
    Kz: Float[Array, " point"],
    column: Array,
    amplitudes: list[Callable[[Array, Array], Array]],
    acquisition: Acquisition,
    layout: Layout,
) -> list[Complex[Array, " point"]]:
    """One wave's part of the image's spectrum, for each term of the kernel's expansion."""
    index, sine, cosine = wave
    speed = acquisition.sound_speed
    low, high = (edge / speed for edge in acquisition.band)
    along = jnp.maximum(Kx * sine + Kz * cosine, 1e-3)
    k = (Kx**2 + Kz**2) / (2 * along)
    kz = Kz - k * cosine
    inside = (kz > 1e-3) & (k >= low) & (k <= high)
    root_kz = jnp.where(inside, jnp.sqrt(jnp.maximum(kz, 1e-3)), 0)

    frequency = jnp.clip(k, low, high) * speed - (acquisition.demodulation_frequency or 0)
    position = frequency * (layout.time_length / acquisition.sampling_frequency)
    position -= _bins(acquisition, layout).start
    row = position.astype(jnp.int32)
    # The transform over elements repeats in Kx, and its copies are the grating lobes.
    at = (index * tables.shape[1] + row - 1) * layout.element_length + column
    flat = tables.reshape(-1)

    def interpolate(part: Callable[[Array], Array]) -> Array:
        # Dividing here makes XLA keep each part as one fused loop, which runs twice as fast.
        taps = enumerate(fourier.taps(position - row))
        return (
            sum(tap * take(part(flat), at + step * layout.element_length) for step, tap in taps)
            * root_kz
            / along
        )

    value = jax.lax.complex(interpolate(jnp.real), interpolate(jnp.imag)) * phasor(
        -k * (sum(layout.paths) / 2)
    )
    echo_cosine = jnp.clip(kz / k, 1e-3, 1)
    return [_scale(value, amplitude(echo_cosine, k)) for amplitude in amplitudes]


def _scale(value: Array, factor: Array) -> Array:
    return jax.lax.complex(value.real * factor, value.imag * factor)


def _amplitudes(acquisition: Acquisition, aperture: Aperture) -> list[Callable[[Array, Array], Array]]:
    """The terms of the kernel's stationary-phase expansion in i / z, as functions of cos φ and k.

    A window is not smooth enough for a second term to help.
    """
    if aperture.f_number is not None:
        weight = aperture.weight(acquisition)
        return [lambda cosine, k: weight(jnp.sqrt(1 + 1e-6 - cosine**2), cosine) / cosine]

    def factor(sine: Array) -> Array:
        return element_factor(acquisition, sine)

    def slope(function: Callable[[Array], Array]) -> Callable[[Any], Array]:
        """The derivative in v, where sin φ = tanh v."""
        return lambda sine: jax.jvp(function, (sine,), (1 - sine**2,))[1]

    def correction(sine: Array) -> Array:
        cosine = jnp.sqrt(1 - sine**2 + 0.1 * sine**8)  # The expansion fails at grazing angles.
        return (slope(slope(factor))(sine) - factor(sine) / 4) / (4 * np.pi * cosine)

    first, second = (fit_over_angles(function, acquisition) for function in (factor, correction))
    floor = 0.4 / acquisition.wavelength
    return [
        lambda cosine, k: first(1 - cosine**2),
        lambda cosine, k: second(1 - cosine**2) / jnp.maximum(k, floor),
    ]
