"""The sum over waves of each slab's spectrum, for every term of its kernel."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Complex, Float, Inexact, Int

from usjax._core.numerics import added, phasor, take
from usjax._core.platforms import isolated
from usjax._core.sharding import varying_like
from usjax.acquisition import Acquisition
from usjax.beamforming import fourier
from usjax.beamforming.frames import slots
from usjax.beamforming.fusion import fused_sum
from usjax.beamforming.slabs.kernel import Kernel
from usjax.beamforming.slabs.sizes import Record, Slab, Stack
from usjax.beamforming.slabs.spectra import analytic_record, middle_time, slab_spectrum
from usjax.beamforming.tiles import Tiling, where_needed
from usjax.beamforming.tuning import Tuning

WAVES, _TILE = 8, 3072
"""On a CPU: the waves that are added in one pass, and the points of the spectrum that it covers."""
_FINER, _ENTRIES = 8, 2**23
"""The kernel is read at the nearest k, so its rows are made this much finer, while the entries allow."""


class _Waves(NamedTuple):
    """Some waves' angles θ, and their spectra for one slab."""

    sine: Float[Array, "wave 1 1"]
    cosine: Float[Array, "wave 1 1"]
    spectra: Complex[Array, "wave column frequency"]


def kernel_table(kernel: Kernel) -> Complex[Array, "k kx term"]:
    """The kernel's terms, with rows interpolated in k."""
    rows = jax.lax.optimization_barrier(jnp.asarray(kernel.terms().spectrum))  # Or XLA would do it, slowly.
    finer = np.clip(_ENTRIES // rows.size, 3, _FINER)
    fraction, knots = (np.arange(finer) + 0.5) / finer, np.arange(-1, 3)
    cubic = np.vander(fraction, 4) @ np.linalg.inv(np.vander(knots))
    between = added(
        rows[n : n + len(rows) - 3, None] * jnp.asarray(cubic[None, :, n, None, None], rows.real.dtype)
        for n in range(4)
    )
    return between.reshape(-1, *rows.shape[1:])


def image_spectra(
    channels: Inexact[Array, "transmit element sample"],
    acquisition: Acquisition,
    stack: Stack,
    kernel_tables: list[Complex[Array, "_k _kx _term"]],
    tuning: Tuning,
) -> list[Complex[Array, "_row _column _term"]]:
    """For each slab. Waves are taken in order of angle, so that those of a batch cover the same tiles."""
    record, angles = stack.record, jnp.asarray(acquisition.angles)
    tiled = tuning.platform == "cpu" and not tuning.differentiated
    shapes = [(len(slab.rows), len(slab.columns)) for slab in stack.slabs]
    tilings = [Tiling.of(shape, _TILE if tiled else math.prod(shape), aspect=0.8) for shape in shapes]

    def transform(wave: Int[Array, ""]) -> list[Complex[Array, "column _frequency"]]:
        signals = jnp.take(channels, wave, 0, fill_value=0)  # A wave past the last is silent.
        angle, start_time = (jnp.take(each, wave, mode="clip") for each in (angles, acquisition.start_times))
        analytic = analytic_record(signals, jnp.sin(angle), start_time, acquisition, record)
        return [slab_spectrum(analytic, acquisition, record, slab) for slab in stack.slabs]

    @jax.checkpoint
    def add_waves(totals: list[Array], batch: Int[Array, " wave"]) -> tuple[list[Array], None]:
        spectra = jax.lax.map(transform, batch) if tuning.platform == "cpu" else jax.vmap(transform)(batch)
        angle = jnp.take(angles, batch, mode="fill", fill_value=np.nan)
        angle = jnp.where(jnp.isnan(angle), angle[0], angle)[:, None, None]
        add = functools.partial(_add, acquisition, record, tuning, tiled)
        waves = (_Waves(jnp.sin(angle), jnp.cos(angle), each) for each in spectra)
        return list(map(add, totals, waves, stack.slabs, kernel_tables, tilings)), None

    terms = max(
        math.prod(shape) * table.shape[-1] for shape, table in zip(shapes, kernel_tables, strict=True)
    )
    held = max(record.coarse * record.element_length, *map(math.prod, shapes))
    batches = slots(len(angles), WAVES if tiled else min(tuning.scratch // held, tuning.terms // terms))
    order = jnp.append(jnp.argsort(angles), np.arange(len(angles), batches.size)).reshape(batches.shape)
    dtype = jnp.result_type(channels, 1j)
    blanks = [
        varying_like(
            jnp.zeros((math.prod(tiling.counts), math.prod(tiling.size), table.shape[-1]), dtype), channels
        )
        for tiling, table in zip(tilings, kernel_tables, strict=True)
    ]
    totals, _ = jax.lax.scan(add_waves, blanks, order)
    return [tiling.join(total) for tiling, total in zip(tilings, totals, strict=True)]


def _add(
    acquisition: Acquisition,
    record: Record,
    tuning: Tuning,
    tiled: bool,
    total: Complex[Array, "tile point term"],
    waves: _Waves,
    slab: Slab,
    table: Complex[Array, "k kx term"],
    tiling: Tiling,
) -> Complex[Array, "tile point term"]:
    """Add some waves to one slab's spectrum."""
    (down, across), (height, width) = tiling.counts, tiling.size
    rows, columns = np.indices((down, across)).reshape(2, -1)
    rows, columns = slab.rows.start + height * rows, slab.columns.start + width * columns

    def sum_tile(tile: Int[Array, ""] | int) -> Complex[Array, "point term"]:
        row = jnp.asarray(rows)[tile] + jnp.arange(height)[None, :, None]
        column = jnp.asarray(columns)[tile] + jnp.arange(width)[None, None]
        entry, weights = _migrate(row, column, waves, acquisition, record, slab, table.shape)
        lookup = table.reshape(-1, table.shape[-1])

        def terms(entry: Int[Array, "*point"], *weights: Complex[Array, "*point"]) -> Array:
            return added(weight[..., None] * take(lookup, entry + n) for n, weight in enumerate(weights))

        if tiled:  # As a list, the waves share one loop over the tile.
            return added(map(terms, entry, *weights))
        if not tuning.differentiated:  # Stored once, and not worked out again for each term.
            entry, weights = jax.lax.optimization_barrier((entry, weights))
        return fused_sum(terms(entry, *weights), (0,), tuning)

    if not tiled:
        return total + sum_tile(0)[None]
    Kx = (columns[:, None] + np.array([0, 0, 1, 1]) * (width - 1)) / record.width
    Kz = (rows[:, None] + np.array([0, 1, 0, 1]) * (height - 1)) / slab.depth_period
    needed = _may_reach(jnp.asarray(Kx), jnp.asarray(Kz), waves, slab.kernel)
    return where_needed(lambda tile, total: total.at[tile].add(isolated(sum_tile, tile)), needed, total)


def _migrate(
    row: Int[Array, "1 row 1"],
    column: Int[Array, "1 1 column"],
    waves: _Waves,
    acquisition: Acquisition,
    record: Record,
    slab: Slab,
    table_shape: tuple[int, ...],
) -> tuple[Int[Array, "wave point"], list[Complex[Array, "wave point"]]]:
    """What each wave adds to some points of the image's spectrum: an entry of the kernel's table and the
    next, with these weights."""
    kernel, (count, period, frequencies) = slab.kernel, waves.spectra.shape
    Kx, Kz, place = column / record.width, row / slab.depth_period, column % period

    def locate() -> tuple[Array, ...]:
        k, jacobian = _stolt(Kx, Kz, waves, kernel)
        frequency = k * acquisition.sound_speed
        bin, recorded = _place(
            (frequency - record.lowest_frequency) * (frequencies / record.rate) - 1, frequencies - 3
        )
        kx, finer = jnp.abs(Kx - k * waves.sine), table_shape[0] / (len(kernel.rows) - 1)
        k_row, tabulated = _place((kernel.row_of(k) - kernel.rows.start) * finer, table_shape[0])
        # On the way to the nearest row, keep to the angle kx / k, along which the kernel changes least.
        nearest = kernel.k_of((jnp.floor(k_row) + 0.5) / finer + kernel.rows.start)
        moved = kx + (nearest - k) * jnp.minimum(kx, k * kernel.edge) / (jnp.abs(k) + kernel.fresnel / 3)
        offset, _ = _place(moved * ((table_shape[1] - 1) / kernel.widest), table_shape[1] - 1)
        near = kx <= k * kernel.edge + kernel.spread
        turn = phasor(-frequency * middle_time(record, slab))
        gain = jnp.where(recorded & tabulated & near, jacobian, 0)
        start = (jnp.arange(count)[:, None, None] * period + place) * frequencies + bin.astype(jnp.int32)
        entry = k_row.astype(jnp.int32) * table_shape[1] + offset.astype(jnp.int32)
        found = (
            start,
            bin - jnp.floor(bin),
            entry,
            offset - jnp.floor(offset),
            gain * turn.real,
            gain * turn.imag,
        )
        return tuple(each.reshape(count, -1) for each in found)

    def read(start: Array, fraction: Array) -> list[Array]:
        taps, spectra = list(enumerate(fourier.taps(fraction))), waves.spectra.ravel()
        return [
            added(tap * take(part, start + n) for n, tap in taps) for part in (spectra.real, spectra.imag)
        ]

    def weigh(real: Array, imag: Array) -> list[Array]:
        real, imag = real * cosine - imag * sine, real * sine + imag * cosine
        return [jax.lax.complex(real * share, imag * share) for share in (1 - between, between)]

    # XLA vectorises these stages on a CPU only when they are apart.
    start, fraction, entry, between, cosine, sine = isolated(locate)
    return entry, isolated(weigh, *isolated(read, start, fraction))


def _place(position: Float[Array, "..."], count: int) -> tuple[Float[Array, "..."], Bool[Array, "..."]]:
    """A position in a table of `count` intervals, clipped to it, and whether it lay inside."""
    clipped = jnp.clip(position, 0, count - 1e-2)
    return clipped, jnp.abs(clipped - position) <= 1e-2


def _stolt(
    Kx: Float[Array, "..."], Kz: Float[Array, "..."], waves: _Waves, kernel: Kernel
) -> tuple[Float[Array, "..."], Float[Array, "..."]]:
    """The wavenumber k of the echo at (Kx, Kz), and dk / dKz."""
    limit = math.sin(kernel.tangent_angle)
    (left, left_slope), (right, right_slope) = (_on_tangent(Kx, Kz, waves, kernel, side) for side in (-1, 1))
    on_circle = (Kx < right * (waves.sine + limit)) & (Kx > left * (waves.sine - limit))
    inverse = 1 / jnp.maximum(Kx * waves.sine + Kz * waves.cosine, 1e-3)
    k = (Kx**2 + Kz**2) / 2 * inverse
    slope = (Kz - k * waves.cosine) * inverse
    return (
        jnp.where(on_circle, k, jnp.maximum(left, right)),
        jnp.where(on_circle, slope, jnp.where(left > right, left_slope, right_slope)),
    )


def _on_tangent(
    Kx: Float[Array, "..."], Kz: Float[Array, "..."], waves: _Waves, kernel: Kernel, side: int
) -> tuple[Float[Array, "..."], Float[Array, "..."]]:
    """`_stolt` for echoes that return at the tangent's angle, on the `side` of +x or of −x."""
    sine, cosine = side * math.sin(kernel.tangent_angle), math.cos(kernel.tangent_angle)
    scale = 1 / (1 + waves.cosine * cosine + waves.sine * sine)
    return (Kz * cosine + Kx * sine) * scale, cosine * scale


def _may_reach(
    Kx: Float[Array, "tile corner"], Kz: Float[Array, "tile corner"], waves: _Waves, kernel: Kernel
) -> Bool[Array, " tile"]:
    """False for each tile that lies beyond one side or the other of every wave's spectrum."""

    def within(side: int) -> Bool[Array, "wave tile"]:
        k, _ = _on_tangent(Kx[None], Kz[None], waves, kernel, side)
        return (side * (Kx[None] - k * waves.sine) - k * kernel.edge <= kernel.spread).any(axis=-1)

    return (within(-1) & within(1)).any(axis=0)
