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

from usjax._core.platforms import isolated
from usjax.acquisition import Acquisition
from usjax.beamforming import fourier
from usjax.beamforming.aperture import Aperture, element_factor, fit_over_angles
from usjax.beamforming.frames import in_batches
from usjax.beamforming.layout import Layout
from usjax.beamforming.numerics import phasor, take
from usjax.beamforming.tiles import Tiling, where_needed
from usjax.beamforming.tuning import Tuning
from usjax.geometry import Grid
from usjax.pytree import is_concrete

_TILE = 2**15


def spectral_sum(
    channels: Inexact[Array, "transmit element sample"],
    acquisition: Acquisition,
    grid: Grid,
    aperture: Aperture,
    layout: Layout,
    tuning: Tuning,
) -> Complex[Array, "z x"]:
    """The analytic image of one frame."""
    shape = len(layout.rows), len(layout.columns)
    tiling = Tiling.of(shape, _TILE if tuning.tiled else math.prod(shape), aspect=3)
    (down, across), (height, width) = tiling.counts, tiling.size
    spare = across * width - len(layout.columns)
    rows = range(layout.rows.start, layout.rows.start + down * height)
    columns = range(layout.columns.start - spare * tuning.mirrored, layout.columns.stop + spare)
    amplitudes = _amplitudes(acquisition, aperture)
    angles = jnp.asarray(acquisition.angles)

    def table_of(wave: Array) -> Array:
        signals = jnp.take(channels, wave, 0, fill_value=0)
        start_time, angle = (
            jnp.take(values, wave, mode="clip") for values in (acquisition.start_times, angles)
        )
        return _table(signals, start_time, jnp.sin(angle), acquisition, layout)

    @jax.checkpoint
    def add_waves(spectrum: list[Array], waves: Array) -> tuple[list[Array], None]:
        tables = [table_of(wave) for wave in waves]
        sine, cosine = jnp.sin(angles[waves[0]]), jnp.cos(angles[waves[0]])

        def migrate(row: Any, column: Any) -> list[list[Array]]:
            points = row + jnp.arange(height)[:, None], column + jnp.arange(width)[None]
            return _migrate(tables, sine, cosine, *points, amplitudes, acquisition, layout)

        def add_tile(tile: Array, spectrum: list[Array]) -> list[Array]:
            row, column = corners[tile]
            for parts, left in zip(migrate(row, column), (column, 1 - width - column), strict=False):
                corner = jnp.stack([row - rows.start, left - columns.start])
                spectrum = [_add_at(term, corner, part) for term, part in zip(spectrum, parts, strict=True)]
            return spectrum

        if not tuning.tiled:
            return jax.tree.map(jnp.add, spectrum, migrate(rows.start, columns.start)[0]), None
        corners, needed = _cover(tiling, columns, sine, cosine, acquisition, layout)
        return where_needed(add_tile, needed, spectrum), None

    steps = _pairs(angles) if tuning.mirrored else np.arange(len(angles))[:, None]
    blank = jnp.zeros((len(rows), len(columns)), jnp.result_type(channels, 1j))
    spectrum, _ = jax.lax.scan(add_waves, [blank] * len(amplitudes), steps, unroll=tuning.waves)
    one_sided = 1 if jnp.iscomplexobj(channels) else 2
    scale = acquisition.sound_speed / (acquisition.sampling_frequency * layout.width * layout.depth_period)
    strips = [term.reshape(down, height, -1) for term in spectrum]
    image = _image(strips, columns.start, acquisition, grid, layout, tuning)
    return image * (one_sided * scale * (1 + 1j) / math.sqrt(2))


def can_mirror(angles: Any, layout: Layout) -> bool:
    """Whether the angles are known to come in opposite pairs, and enough of them to repay the compilation.

    The wave at −θ has the same geometry at (−Kx, Kz) as the wave at θ has at (Kx, Kz).
    """
    if not is_concrete(angles) or len(angles) < 8 or layout.columns[0] != -layout.columns[-1]:
        return False
    ordered = np.sort(np.asarray(angles))
    return bool(np.abs(ordered + ordered[::-1]).max() < 1e-6)


def _pairs(angles: Float[Array, " transmit"]) -> Int[Array, "pair 2"]:
    """Each wave with its opposite. That of a lone wave at 0 lies past the end, and is silent."""
    order, half = jnp.argsort(angles), len(angles) // 2
    opposites = jnp.append(order[:half], len(angles))[: len(angles) - half]
    return jnp.stack([order[half:][::-1], opposites], axis=1)


def _add_at(plane: Array, corner: Int[Array, " 2"], part: Array) -> Array:
    dimensions = jax.lax.ScatterDimensionNumbers((0, 1), (), (0, 1))
    return jax.lax.scatter_add(plane, corner, part, dimensions, mode="promise_in_bounds")


def _image(
    spectrum: list[Complex[Array, "strip row column"]],
    first_column: int,
    acquisition: Acquisition,
    grid: Grid,
    layout: Layout,
    tuning: Tuning,
) -> Complex[Array, "z x"]:
    """Transform each term back, in strips that stay in the cache, and add them with their powers of z."""
    x = (grid.x / layout.pitch + (acquisition.probe.elements - 1) / 2) / layout.element_length
    depth = jnp.maximum(grid.z, 1e-12)

    def along_z(columns: Complex[Array, "x term row"]) -> Any:
        terms = fourier.fourier_series(columns, layout.rows.start, grid.z / layout.depth_period)
        ratio = 1j / jnp.maximum(depth, acquisition.wavelength)
        return sum(terms[:, n] * (jnp.sqrt(depth) * ratio**n)[None] for n in range(len(spectrum)))

    along_x = jax.jit(lambda strip: fourier.fourier_series(strip, first_column, x))
    lines = jnp.stack([jax.lax.map(along_x, term) for term in spectrum]).reshape(len(spectrum), -1, len(x))
    return in_batches(along_z, lines.transpose(2, 0, 1), tuning.lines).T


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


def _cover(
    tiling: Tiling,
    columns: range,
    sine: Float[Array, ""],
    cosine: Float[Array, ""],
    acquisition: Acquisition,
    layout: Layout,
) -> tuple[Int[Array, "tile 2"], Bool[Array, " tile"]]:
    """Tiles over a wave's spectrum, which is the top frequency's disc cut to φ within ±90°.

    Returns each tile's first row and column, and whether it is needed.
    """
    (down, across), (height, width) = tiling.counts, tiling.size
    rows = layout.rows.start + height * np.arange(down)[:, None]
    bottom, top = rows / layout.depth_period, (rows + height - 1) / layout.depth_period
    k = acquisition.band[1] / acquisition.sound_speed
    half_chord = jnp.sqrt(jnp.maximum(k**2 - (jnp.clip(k * cosine, bottom, top) - k * cosine) ** 2, 0))
    left = jnp.maximum(k * sine - half_chord, top * (sine - 1) / cosine) * layout.width
    right = jnp.minimum(k * sine + half_chord, top * (sine + 1) / cosine) * layout.width
    count = jnp.minimum(jnp.ceil((right - left) / width), across).astype(int)
    first = jnp.clip(jnp.ceil(left).astype(int), columns.start, columns.stop - count * width)
    places = np.arange(across)[None]
    corners = jnp.stack(jnp.broadcast_arrays(rows, first + width * places), axis=-1)
    return corners.reshape(-1, 2), (count > places).ravel()


def _migrate(
    tables: list[Complex[Array, "frequency element"]],
    sine: Float[Array, ""],
    cosine: Float[Array, ""],
    row: Int[Array, "row 1"],
    column: Int[Array, "1 column"],
    amplitudes: list[Callable[[Array, Array], Array]],
    acquisition: Acquisition,
    layout: Layout,
) -> list[list[Complex[Array, "row column"]]]:
    """A wave's part of the image's spectrum on a tile, for each term of the kernel's expansion.

    A second table is that of the opposite wave, and its parts are for the tile's mirror image.
    """
    speed, carrier = acquisition.sound_speed, acquisition.carrier
    low, high = (edge / speed for edge in acquisition.band)
    period, bins_per_hertz = layout.element_length, layout.time_length / acquisition.sampling_frequency
    first_bin = _bins(acquisition, layout).start

    def axes() -> tuple[Array, Array, list[Array]]:
        # The transform over elements repeats in Kx, and its copies are the grating lobes.
        places = [(side * column) % period for side in (1, -1)[: len(tables)]]
        return column / layout.width, row / layout.depth_period, places

    def locate() -> Any:
        along = jnp.maximum(Kx * sine + Kz * cosine, 1e-3)
        k = (Kx**2 + Kz**2) / (2 * along)
        kz = Kz - k * cosine
        inside = (kz > 1e-3) & (k >= low) & (k <= high)
        scale = jnp.where(inside, jnp.sqrt(jnp.maximum(kz, 1e-3)), 0) / along
        weights = [scale * amplitude(jnp.clip(kz / k, 1e-3, 1), k) for amplitude in amplitudes]
        position = (jnp.clip(k, low, high) * speed - carrier) * bins_per_hertz - first_bin
        below = position.astype(jnp.int32)
        turn = phasor(-k * (sum(layout.paths) / 2))
        firsts = [(below - 1) * period + place for place in places]
        return firsts, position - below, (turn.real, turn.imag), weights

    def read(table: Array, first: Array) -> list[Any]:
        taps = list(enumerate(fourier.taps(fraction.ravel())))
        parts = table.ravel().real, table.ravel().imag
        return [sum(tap * take(part, first.ravel() + step * period) for step, tap in taps) for part in parts]

    def weigh(value: list[Array], weight: Array) -> Array:
        real, imag = (part.reshape(weight.shape) for part in value)
        return jax.lax.complex((real * cos - imag * sin) * weight, (real * sin + imag * cos) * weight)

    # XLA vectorises these stages only when they are apart, with real and imaginary parts apart too.
    Kx, Kz, places = isolated(axes)
    firsts, fraction, (cos, sin), weights = isolated(locate)
    values = isolated(lambda: list(map(read, tables, firsts)))
    parts = [[weigh(value, weight) for weight in weights] for value in values]
    return [parts[0], *([part[:, ::-1] for part in opposite] for opposite in parts[1:])]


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
