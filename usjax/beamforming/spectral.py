"""Delay-and-sum of plane waves on a linear array, computed in the image's spectrum.

Seen from its own firing, every element back-projects with the same kernel, so the sum over elements is a
convolution in x. Wavenumbers are in cycles per metre: k = f / c for the wave, (kx, kz) for the returning
echo, at angle φ, and (Kx, Kz) = (kx + k sin θ, kz + k cos θ) for the image. docs/beamforming.md derives the
weights.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Complex, Float, Inexact, Int

from usjax.acquisition import Acquisition
from usjax.beamforming import fourier
from usjax.beamforming.aperture import Aperture, element_factor, fit_over_angles
from usjax.beamforming.frames import in_batches
from usjax.beamforming.layout import Layout
from usjax.beamforming.numerics import phasor, take
from usjax.beamforming.tiles import Tiling
from usjax.fusion import isolated
from usjax.geometry import Grid

_TILE = 2**15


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
    corners = np.indices(tiling.counts).reshape(2, -1) * np.array(tiling.size)[:, None]
    corners += np.array([[layout.rows.start], [layout.columns.start]])
    within = np.indices(tiling.size).reshape(2, -1)
    width = layout.element_length * layout.pitch
    boxes = np.stack([corners, corners + within[:, -1:]]) / np.array([[[layout.depth_period], [width]]])
    amplitudes = _amplitudes(acquisition, aperture)

    @jax.checkpoint
    def add_wave(spectrum: list[Array], wave: tuple[Array, ...]) -> tuple[list[Array], None]:
        signals, start_time, sine, cosine = wave
        table = _table(signals, start_time, sine, acquisition, layout)
        occupied = _occupied(boxes, sine, cosine, acquisition)

        def add_tile(tile: Array, spectrum: list[Array]) -> list[Array]:
            row, column = jnp.asarray(corners)[:, tile, None] + within
            parts = _migrate(table, sine, cosine, row, column, amplitudes, acquisition, layout)
            return [term.at[tile].add(part) for term, part in zip(spectrum, parts, strict=True)]

        def add_if_occupied(tile: Array, spectrum: list[Array]) -> list[Array]:
            return jax.lax.cond(occupied[tile], add_tile, lambda _, same: same, tile, spectrum)

        return jax.lax.fori_loop(0, len(occupied), add_if_occupied if tiled else add_tile, spectrum), None

    angles = acquisition.transmits.angles  # type: ignore[attr-defined]
    waves = channels, acquisition.start_times, jnp.sin(angles), jnp.cos(angles)
    blank = jnp.zeros((corners.shape[1], within.shape[1]), jnp.result_type(channels, 1j))
    spectrum, _ = jax.lax.scan(add_wave, [blank] * len(amplitudes), waves)
    one_sided = 1 if jnp.iscomplexobj(channels) else 2
    scale = acquisition.sound_speed / (acquisition.sampling_frequency * width * layout.depth_period)
    return _image(spectrum, tiling, acquisition, grid, layout) * (one_sided * scale * (1 + 1j) / math.sqrt(2))


def _image(
    spectrum: list[Complex[Array, "tile point"]],
    tiling: Tiling,
    acquisition: Acquisition,
    grid: Grid,
    layout: Layout,
) -> Complex[Array, "z x"]:
    """Transform each term back, in strips that stay in the cache, and add them with their powers of z."""
    x = (grid.x / layout.pitch + (acquisition.probe.elements - 1) / 2) / layout.element_length
    depth = jnp.maximum(grid.z, 1e-12)
    (down, across), (height, width) = tiling.counts, tiling.size

    def along_x(strip: Complex[Array, "across height width"]) -> Array:
        rows = isolated(lambda: strip.swapaxes(0, 1)).reshape(height, -1)
        return fourier.fourier_series(rows, layout.columns.start, x)

    def along_z(columns: Complex[Array, "x term row"]) -> Any:
        terms = fourier.fourier_series(columns, layout.rows.start, grid.z / layout.depth_period)
        ratio = 1j / jnp.maximum(depth, acquisition.wavelength)
        return sum(terms[:, n] * (jnp.sqrt(depth) * ratio**n)[None] for n in range(len(spectrum)))

    lines = [jax.lax.map(along_x, term.reshape(down, across, height, width)) for term in spectrum]
    return in_batches(along_z, jnp.stack(lines).reshape(len(lines), -1, len(x)).transpose(2, 0, 1), 128).T


def _bins(acquisition: Acquisition, layout: Layout) -> range:
    """The bins of the time transform that span the band, with room for the interpolator."""
    step = acquisition.sampling_frequency / layout.time_length
    low, high = ((edge - acquisition.carrier) / step for edge in acquisition.band)
    return range(math.floor(low) - fourier.TAPS // 2, math.ceil(high) + fourier.TAPS)


def _table(
    signals: Inexact[Array, "element sample"],
    start_time: Float[Array, ""],
    sine: Float[Array, ""],
    acquisition: Acquisition,
    layout: Layout,
) -> Complex[Array, "frequency column"]:
    """Transform one wave's signals over time, about the middle of `layout.paths`, and over the elements."""
    speed, rate = acquisition.sound_speed, acquisition.sampling_frequency
    carrier = acquisition.carrier
    bins = np.array(_bins(acquisition, layout))
    firing = sine * layout.pitch * (np.arange(len(signals)) - (len(signals) - 1) / 2)[:, None]
    skipped = jnp.floor(((layout.paths.low + firing.min()) / speed - start_time) * rate)
    skipped = jnp.clip(skipped, 0, signals.shape[-1] - layout.crop).astype(int)
    start_time = start_time + skipped / rate
    first_path = speed * start_time - firing - sum(layout.paths) / 2

    def window() -> Array:
        paths = first_path + speed / rate * jnp.arange(layout.crop)[None]
        rise = jnp.clip(((layout.paths.high - layout.paths.low) / 2 - jnp.abs(paths)) / layout.ramp, 0, 1)
        gain = rise**2 * (3 - 2 * rise) * fourier.compensation(paths * rate / (speed * layout.time_length))
        return gain * jax.lax.dynamic_slice_in_dim(signals, skipped, layout.crop, axis=1)

    spectra = fourier.padded_fft(isolated(window), layout.time_length)[:, bins % layout.time_length]
    k = (carrier + bins * rate / layout.time_length)[None] / speed
    aligned = isolated(lambda: spectra * phasor(carrier * start_time - k * first_path))
    return fourier.padded_fft(aligned.T, layout.element_length)


def _occupied(
    boxes: Float[np.ndarray, "2 2 tile"],
    sine: Float[Array, ""],
    cosine: Float[Array, ""],
    acquisition: Acquisition,
) -> Bool[Array, " tile"]:
    """Whether each tile meets a wave's spectrum: the top frequency's disc, cut to φ within ±90°."""
    (bottom, left), (top, right) = boxes
    k = acquisition.band[1] / acquisition.sound_speed
    x, z = k * sine, k * cosine
    in_disc = jnp.hypot(jnp.clip(x, left, right) - x, jnp.clip(z, bottom, top) - z) <= k
    return in_disc & (left * cosine <= top * (sine + 1)) & (right * cosine >= top * (sine - 1))


def _migrate(
    table: Complex[Array, "frequency column"],
    sine: Float[Array, ""],
    cosine: Float[Array, ""],
    row: Int[Array, " point"],
    column: Int[Array, " point"],
    amplitudes: list[Callable[[Array, Array], Array]],
    acquisition: Acquisition,
    layout: Layout,
) -> list[Complex[Array, " point"]]:
    """One wave's part of the image's spectrum at some points, for each term of the kernel's expansion."""
    speed, carrier = acquisition.sound_speed, acquisition.carrier
    low, high = (edge / speed for edge in acquisition.band)
    period, bins_per_hertz = layout.element_length, layout.time_length / acquisition.sampling_frequency
    first_bin = _bins(acquisition, layout).start

    def locate() -> tuple[Array, Array, tuple[Array, Array], list[Array]]:
        Kx, Kz = column / (period * layout.pitch), row / layout.depth_period
        along = jnp.maximum(Kx * sine + Kz * cosine, 1e-3)
        k = (Kx**2 + Kz**2) / (2 * along)
        kz = Kz - k * cosine
        inside = (kz > 1e-3) & (k >= low) & (k <= high)
        scale = jnp.where(inside, jnp.sqrt(jnp.maximum(kz, 1e-3)), 0) / along
        weights = [scale * amplitude(jnp.clip(kz / k, 1e-3, 1), k) for amplitude in amplitudes]
        position = (jnp.clip(k, low, high) * speed - carrier) * bins_per_hertz - first_bin
        below = position.astype(jnp.int32)
        # The transform over elements repeats in Kx, and its copies are the grating lobes.
        copy = jnp.floor((column + 0.5) / period).astype(jnp.int32)  # An integer remainder is far slower.
        first = (below - 1 - copy) * period + column
        turn = phasor(-k * (sum(layout.paths) / 2))
        return first, position - below, (turn.real, turn.imag), weights

    def read(part: Callable[[Array], Array]) -> Any:
        taps = enumerate(fourier.taps(fraction))
        return sum(tap * take(part(table.ravel()), first + step * period) for step, tap in taps)

    def weigh(weight: Array) -> Array:
        return jax.lax.complex((real * cos - imag * sin) * weight, (real * sin + imag * cos) * weight)

    # XLA vectorises these stages only when they are apart, with real and imaginary parts apart too.
    first, fraction, (cos, sin), weights = isolated(locate)
    real, imag = isolated(lambda: (read(jnp.real), read(jnp.imag)))
    return isolated(lambda: [weigh(weight) for weight in weights])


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
    floor = 0.25 / acquisition.wavelength
    return [
        lambda cosine, k: first(1 - cosine**2),
        lambda cosine, k: second(1 - cosine**2) / jnp.maximum(k, floor),
    ]
