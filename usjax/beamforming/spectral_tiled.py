"""f-k migration in the order that suits a CPU: one wave at a time, onto the tiles that it covers."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Complex, Float, Inexact, Int

from usjax._core.numerics import added, take
from usjax._core.platforms import isolated
from usjax._core.pytree import is_concrete
from usjax._core.sharding import varying_like
from usjax._core.units import Values
from usjax.acquisition import Acquisition
from usjax.beamforming import fourier
from usjax.beamforming.layout import Layout
from usjax.beamforming.migration import Amplitude, Source, element_column, source, wave_spectrum
from usjax.beamforming.tiles import Tiling, where_needed
from usjax.beamforming.tuning import Tuning

_TILE = 2**15


def image_spectrum(
    channels: Inexact[Array, "transmit element sample"],
    acquisition: Acquisition,
    amplitudes: list[Amplitude],
    layout: Layout,
    tuning: Tuning,
) -> tuple[list[Complex[Array, "strip row column"]], int]:
    """The sum over waves for each of the `amplitudes`, in strips of rows, and the number of its first column.

    Derivatives take the whole plane as one tile, since the transpose of each tile sweeps a whole table.
    """
    shape = len(layout.rows), len(layout.columns)
    tiling = Tiling.of(shape, math.prod(shape) if tuning.differentiated else _TILE, aspect=3)
    (down, across), (height, width) = tiling.counts, tiling.size
    spare = across * width - len(layout.columns)
    rows = range(layout.rows.start, layout.rows.start + down * height)
    columns = range(layout.columns.start - spare * tuning.mirrored, layout.columns.stop + spare)
    angles = jnp.asarray(acquisition.angles)

    @jax.checkpoint
    def add_waves(spectrum: list[Array], waves: Int[Array, " wave"]) -> tuple[list[Array], None]:
        tables = [wave_spectrum(channels, wave, acquisition, layout) for wave in waves]
        sine, cosine = jnp.sin(angles[waves[0]]), jnp.cos(angles[waves[0]])

        def migrate(row: Array | int, column: Array | int) -> list[list[Array]]:
            points = row + jnp.arange(height)[:, None], column + jnp.arange(width)[None]
            return _migrate(tables, sine, cosine, *points, amplitudes, acquisition, layout)

        def add_tile(tile: Array, spectrum: list[Array]) -> list[Array]:
            row, column = corners[tile]
            for parts, left in zip(migrate(row, column), (column, 1 - width - column), strict=False):
                corner = jnp.stack([row - rows.start, left - columns.start])
                spectrum = [_add_at(term, corner, part) for term, part in zip(spectrum, parts, strict=True)]
            return spectrum

        if tuning.differentiated:
            return jax.tree.map(jnp.add, spectrum, migrate(rows.start, columns.start)[0]), None
        corners, needed = _cover(tiling, columns, sine, cosine, acquisition, layout)
        return where_needed(add_tile, needed, spectrum), None

    steps = _pairs(angles) if tuning.mirrored else np.arange(len(angles))[:, None]
    blank = varying_like(jnp.zeros((len(rows), len(columns)), jnp.result_type(channels, 1j)), channels)
    spectrum, _ = jax.lax.scan(add_waves, [blank] * len(amplitudes), steps)
    return [term.reshape(down, height, -1) for term in spectrum], columns.start


def can_mirror(angles: Float[Values, " transmit"], layout: Layout) -> bool:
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
    amplitudes: list[Amplitude],
    acquisition: Acquisition,
    layout: Layout,
) -> list[list[Complex[Array, "row column"]]]:
    """A wave's part of the image's spectrum on a tile, for each of the `amplitudes`.

    A second table is that of the opposite wave, and its parts are for the tile's mirror image.
    """
    period, Kx, Kz = layout.element_length, column / layout.width, row / layout.depth_period
    places = [element_column(side * column, layout) for side in (1, -1)[: len(tables)]]

    def locate() -> tuple[Source, list[Array]]:
        found = source(Kx, Kz, sine, cosine, amplitudes, acquisition, layout)
        return found, [found.row * period + place for place in places]

    def read(table: Array, first: Array) -> list[Array]:
        taps = list(enumerate(fourier.taps(found.fraction.ravel())))
        parts = table.ravel().real, table.ravel().imag
        return [
            added(tap * take(part, first.ravel() + step * period) for step, tap in taps) for part in parts
        ]

    def weigh(value: list[Array], weight: Array) -> Array:
        (real, imag), cos, sin = (part.reshape(weight.shape) for part in value), found.cosine, found.sine
        return jax.lax.complex((real * cos - imag * sin) * weight, (real * sin + imag * cos) * weight)

    # XLA vectorises these stages only when they are apart, with real and imaginary parts apart too.
    found, firsts = isolated(locate)
    values = isolated(lambda: list(map(read, tables, firsts)))
    parts = [[weigh(value, weight) for weight in found.weights] for value in values]
    return [parts[0], *([part[:, ::-1] for part in opposite] for opposite in parts[1:])]
