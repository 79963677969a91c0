"""f-k migration in the order that suits an accelerator: many waves as one array, and one sum over it."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Complex, Float, Inexact, Int

from usjax._core.numerics import added, take
from usjax._core.sharding import varying_like
from usjax.acquisition import Acquisition
from usjax.beamforming import fourier
from usjax.beamforming.frames import slots
from usjax.beamforming.fusion import fused_sum
from usjax.beamforming.layout import Layout
from usjax.beamforming.migration import Amplitude, element_column, source, wave_spectrum
from usjax.beamforming.tuning import Tuning

_WAVES = 31
"""The most whose spectra are held at once."""


def image_spectrum(
    channels: Inexact[Array, "transmit element sample"],
    acquisition: Acquisition,
    amplitudes: list[Amplitude],
    layout: Layout,
    tuning: Tuning,
) -> tuple[list[Complex[Array, "1 row column"]], int]:
    """The sum over waves for each of the `amplitudes`, as one strip, and the number of its first column."""

    @jax.checkpoint
    def add_waves(spectrum: list[Array], waves: Int[Array, " wave"]) -> tuple[list[Array], None]:
        tables = jax.vmap(lambda wave: wave_spectrum(channels, wave, acquisition, layout))(waves)
        angles = jnp.take(acquisition.angles, waves, mode="clip")[:, None, None]
        sine, cosine, totals = jnp.sin(angles), jnp.cos(angles), []
        for total, amplitude in zip(spectrum, amplitudes, strict=True):
            # If XLA saw that the terms share their interpolation, it would store that for every wave.
            # Writing it out and reading it back takes longer than doing it twice.
            sine, cosine = jax.lax.optimization_barrier((sine, cosine))
            parts = _migrate(tables, sine, cosine, amplitude, acquisition, layout)
            totals.append(total + fused_sum(parts, (0,), tuning))
        return totals, None

    shape = len(layout.rows), len(layout.columns)
    most = min(_WAVES, tuning.terms // layout.image_points, 2 * tuning.scratch // layout.wave_points)
    blank = varying_like(jnp.zeros(shape, jnp.result_type(channels, 1j)), channels)
    spectrum, _ = jax.lax.scan(add_waves, [blank] * len(amplitudes), slots(len(channels), most))
    return [term[None] for term in spectrum], layout.columns.start


def _migrate(
    tables: Complex[Array, "wave frequency element"],
    sine: Float[Array, "wave 1 1"],
    cosine: Float[Array, "wave 1 1"],
    amplitude: Amplitude,
    acquisition: Acquisition,
    layout: Layout,
) -> Complex[Array, "wave row column"]:
    """Each wave's part of the image's spectrum."""
    waves, frequencies, period = tables.shape
    row = layout.rows.start + jnp.arange(len(layout.rows))[None, :, None]
    column = layout.columns.start + jnp.arange(len(layout.columns))[None, None]
    Kx, Kz = column / layout.width, row / layout.depth_period
    found = source(Kx, Kz, sine, cosine, [amplitude], acquisition, layout)
    first = (frequencies * jnp.arange(waves)[:, None, None] + found.row) * period + element_column(
        column, layout
    )
    taps = enumerate(fourier.taps(found.fraction))
    value = added(tap * take(tables.ravel(), first + n * period) for n, tap in taps)
    return value * jax.lax.complex(found.weights[0] * found.cosine, found.weights[0] * found.sine)
