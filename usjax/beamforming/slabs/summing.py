"""The sum over waves of each slab's spectrum: by tiles on a CPU, and as whole arrays on an accelerator."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Complex, Inexact, Int

from usjax._core.numerics import added, take
from usjax._core.platforms import isolated
from usjax._core.sharding import varying_like
from usjax.acquisition import Acquisition
from usjax.beamforming.frames import slots
from usjax.beamforming.fusion import fused_sum
from usjax.beamforming.slabs.migration import Migration, Waves
from usjax.beamforming.slabs.spectra import analytic_record, slab_spectrum
from usjax.beamforming.tiles import Tiling, where_needed
from usjax.beamforming.tuning import Tuning

WAVES, _TILE = 8, 3072
"""On a CPU: the waves that are added in one pass, and the points of the spectrum that it covers."""


def image_spectra(
    channels: Inexact[Array, "transmit element sample"],
    acquisition: Acquisition,
    migrations: list[Migration],
    tuning: Tuning,
) -> list[Complex[Array, "_row _column _term"]]:
    """For each slab. Waves are taken in order of angle, so that those of a batch cover the same tiles."""
    record, angles = migrations[0].record, jnp.asarray(acquisition.angles)
    tilings = [_tiling(migration, tuning) for migration in migrations]

    def transform(wave: Int[Array, ""]) -> list[Complex[Array, "column _frequency"]]:
        signals = jnp.take(channels, wave, 0, fill_value=0)  # A wave past the last is silent.
        angle, start_time = (jnp.take(each, wave, mode="clip") for each in (angles, acquisition.start_times))
        analytic = analytic_record(signals, jnp.sin(angle), start_time, acquisition, record)
        return [slab_spectrum(analytic, acquisition, record, migration.slab) for migration in migrations]

    @jax.checkpoint
    def add_waves(totals: list[Array], batch: Int[Array, " wave"]) -> tuple[list[Array], None]:
        spectra = jax.lax.map(transform, batch) if tuning.platform == "cpu" else jax.vmap(transform)(batch)
        angle = jnp.append(angles, angles.max()).at[batch].get(mode="clip")[:, None, None]
        parts = zip(totals, spectra, migrations, tilings, strict=True)
        return [
            _add(total, Waves(jnp.sin(angle), jnp.cos(angle), spectrum), migration, tiling, tuning)
            for total, spectrum, migration, tiling in parts
        ], None

    blanks = [
        jnp.zeros(
            (math.prod(tiling.counts), math.prod(tiling.size), migration.terms), jnp.result_type(channels, 1j)
        )
        for tiling, migration in zip(tilings, migrations, strict=True)
    ]
    held = max(record.coarse * record.element_length, *(blank[..., 0].size for blank in blanks))
    most = min(tuning.scratch // held, tuning.terms // max(blank.size for blank in blanks))
    batches = slots(len(angles), WAVES if _by_tiles(tuning) else most)
    order = jnp.append(jnp.argsort(angles), np.arange(len(angles), batches.size)).reshape(batches.shape)
    totals, _ = jax.lax.scan(add_waves, varying_like(blanks, channels), order)
    return [tiling.join(total) for tiling, total in zip(tilings, totals, strict=True)]


def _by_tiles(tuning: Tuning) -> bool:
    """Derivatives take the whole plane, since the transpose of each tile sweeps a whole table."""
    return tuning.platform == "cpu" and not tuning.differentiated


def _tiling(migration: Migration, tuning: Tuning) -> Tiling:
    shape = len(migration.slab.rows), len(migration.slab.columns)
    return Tiling.of(shape, _TILE if _by_tiles(tuning) else math.prod(shape), aspect=0.8)


def _add(
    total: Complex[Array, "tile point term"],
    waves: Waves,
    migration: Migration,
    tiling: Tiling,
    tuning: Tuning,
) -> Complex[Array, "tile point term"]:
    """Add some waves to one slab's spectrum."""
    slab, (height, width) = migration.slab, tiling.size
    down, across = np.indices(tiling.counts).reshape(2, -1)
    first_rows = jnp.asarray(slab.rows.start + height * down)
    first_columns = jnp.asarray(slab.columns.start + width * across)
    table = migration.table.reshape(-1, migration.terms)

    def terms(
        entry: Int[Array, "*point"], *weights: Complex[Array, "*point"]
    ) -> Complex[Array, "*point term"]:
        return added(weight[..., None] * take(table, entry + n) for n, weight in enumerate(weights))

    def sum_tile(tile: Int[Array, ""] | int) -> Complex[Array, "point term"]:
        row = first_rows[tile] + jnp.arange(height)[None, :, None]
        column = first_columns[tile] + jnp.arange(width)[None, None]
        entry, weights = migration.shares(waves, row, column)
        if _by_tiles(tuning):  # As a list, the waves share one loop over the tile.
            return added(map(terms, entry, *weights))
        # Stored once, and not worked out again for each term. Only the weights are linear in the data.
        entry, weights = jax.lax.optimization_barrier(entry), jax.lax.optimization_barrier(weights)
        return fused_sum(terms(entry, *weights), (0,), tuning)

    if not _by_tiles(tuning):
        return total + sum_tile(0)[None]
    corner_rows = first_rows[:, None] + np.array([[0, 1, 0, 1]]) * (height - 1)
    corner_columns = first_columns[:, None] + np.array([[0, 0, 1, 1]]) * (width - 1)
    needed = migration.may_reach(waves, corner_rows, corner_columns)
    return where_needed(lambda tile, total: total.at[tile].add(isolated(sum_tile, tile)), needed, total)
