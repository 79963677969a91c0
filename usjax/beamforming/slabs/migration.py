"""The physics of a slab: what one plane wave adds to one point of its spectrum, for every term of its kernel.

The wavenumbers are those of `usjax.beamforming.migration`.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Complex, Float, Int

from usjax._core.numerics import added, phasor, take
from usjax._core.platforms import isolated
from usjax._core.units import Values
from usjax.beamforming import fourier
from usjax.beamforming.slabs.kernel import Kernel
from usjax.beamforming.slabs.sizes import Record, Slab
from usjax.beamforming.slabs.spectra import middle_time

_FINER, _ENTRIES = 8, 2**23
"""The kernel is read at the nearest k, so its rows are made this much finer, while the entries allow."""


class Waves(NamedTuple):
    """Some waves' angles θ, and their spectra for one slab."""

    sine: Float[Array, "wave 1 1"]
    cosine: Float[Array, "wave 1 1"]
    spectra: Complex[Array, "wave column frequency"]


class _Source(NamedTuple):
    """Where some points come from.

    A point gets `(cosine + i sine) · spectra(start + fraction) · table(entry + between)`, from flat arrays.
    """

    start: Int[Array, "..."]
    fraction: Float[Array, "..."]
    entry: Int[Array, "..."]
    between: Float[Array, "..."]
    cosine: Float[Array, "..."]
    sine: Float[Array, "..."]


class Migration(NamedTuple):
    """All that one slab's waves share. The `table` is its `kernel_table`."""

    record: Record
    slab: Slab
    table: Complex[Array, "k kx term"]
    sound_speed: Float[Values, ""]

    @property
    def terms(self) -> int:
        return self.table.shape[-1]

    def shares(
        self, waves: Waves, row: Int[Array, "1 row 1"], column: Int[Array, "1 1 column"]
    ) -> tuple[Int[Array, "wave point"], list[Complex[Array, "wave point"]]]:
        """What each wave adds to some points: an entry of the table and the next, with these weights."""

        def locate() -> _Source:
            return jax.tree.map(lambda each: each.reshape(len(each), -1), self._locate(waves, row, column))

        def read() -> list[Array]:
            taps, spectra = list(enumerate(fourier.taps(found.fraction))), waves.spectra.ravel()
            parts = spectra.real, spectra.imag
            return [added(tap * take(part, found.start + n) for n, tap in taps) for part in parts]

        def weigh(real: Array, imag: Array) -> list[Array]:
            real, imag = real * found.cosine - imag * found.sine, real * found.sine + imag * found.cosine
            return [
                jax.lax.complex(real * share, imag * share) for share in (1 - found.between, found.between)
            ]

        found = isolated(locate)  # XLA vectorises these stages on a CPU only when they are apart.
        return found.entry, isolated(weigh, *isolated(read))

    def may_reach(
        self, waves: Waves, row: Int[Array, "tile corner"], column: Int[Array, "tile corner"]
    ) -> Bool[Array, " tile"]:
        """False for each tile that lies beyond one side or the other of every wave's spectrum."""
        Kx, Kz, kernel = (
            column[None] / self.record.width,
            row[None] / self.slab.depth_period,
            self.slab.kernel,
        )

        def within(side: int) -> Bool[Array, "wave tile"]:
            k, _ = _on_tangent(Kx, Kz, waves, kernel, side)
            return (side * (Kx - k * waves.sine) - k * kernel.edge <= kernel.spread).any(axis=-1)

        return (within(-1) & within(1)).any(axis=0)

    def _locate(self, waves: Waves, row: Int[Array, "1 row 1"], column: Int[Array, "1 1 column"]) -> _Source:
        record, kernel, (count, period, bins) = self.record, self.slab.kernel, waves.spectra.shape
        Kx = column / record.width
        k, jacobian = _stolt(Kx, row / self.slab.depth_period, waves, kernel)
        frequency, kx = k * self.sound_speed, jnp.abs(Kx - k * waves.sine)

        position = (frequency - record.lowest_frequency) * (bins / record.rate)
        first_bin, in_band = _place(position - 1, bins - fourier.TAPS + 1)
        # The transform over the elements repeats in Kx, and its copies are the grating lobes.
        start = (jnp.arange(count)[:, None, None] * period + column % period) * bins + first_bin.astype(
            jnp.int32
        )

        rows, steps = len(self.table), kernel.kx_steps
        finer = rows / (len(kernel.rows) - 1)
        k_row, tabulated = _place((kernel.row_of(k) - kernel.rows.start) * finer, rows)
        # On the way to the nearest row, keep to the angle kx / k, along which the kernel changes least.
        nearest = kernel.k_of((jnp.floor(k_row) + 0.5) / finer + kernel.rows.start)
        moved = kx + (nearest - k) * jnp.minimum(kx, k * kernel.edge) / (jnp.abs(k) + kernel.fresnel / 3)
        step, _ = _place(moved * (steps / kernel.widest), steps)
        entry = k_row.astype(jnp.int32) * (steps + 1) + step.astype(jnp.int32)

        gain = jnp.where(in_band & tabulated & (kx <= k * kernel.edge + kernel.spread), jacobian, 0)
        turn = phasor(-frequency * middle_time(record, self.slab))
        fraction, between = first_bin - jnp.floor(first_bin), step - jnp.floor(step)
        return _Source(start, fraction, entry, between, gain * turn.real, gain * turn.imag)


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


def _place(position: Float[Array, "..."], count: int) -> tuple[Float[Array, "..."], Bool[Array, "..."]]:
    """A position in a table of `count` intervals, clipped to it, and whether it lay inside."""
    clipped = jnp.clip(position, 0, count - 1e-2)
    return clipped, jnp.abs(clipped - position) <= 1e-2


def _stolt(
    Kx: Float[Array, "..."], Kz: Float[Array, "..."], waves: Waves, kernel: Kernel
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
    Kx: Float[Array, "..."], Kz: Float[Array, "..."], waves: Waves, kernel: Kernel, side: int
) -> tuple[Float[Array, "..."], Float[Array, "..."]]:
    """`_stolt` for echoes that return at the tangent's angle, on the `side` of +x or of −x."""
    sine, cosine = side * math.sin(kernel.tangent_angle), math.cos(kernel.tangent_angle)
    scale = 1 / (1 + waves.cosine * cosine + waves.sine * sine)
    return (Kz * cosine + Kx * sine) * scale, cosine * scale
