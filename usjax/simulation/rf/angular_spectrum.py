"""The sum of `propagation` over plane waves, for an evenly spaced linear array, in the same units.

The medium is made periodic in x, so the waves have Kx = order / period. The wave (a, kz) scatters into
(b, kz′) by the scatterers' spectrum at (a + b, kz + kz′). So the cost hardly depends on how many scatterers
there are, or how many transmits.

The array cannot tell apart waves 1 / pitch apart. They add up in one row of the scattering matrix, and make
the grating lobes. That matrix is symmetric, so only half of the pairs of waves are summed.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Complex, Float, Int, UInt32

from usjax._core.batches import map_in_groups
from usjax._core.numerics import fast_length, phasor, take
from usjax._core.platforms import by_platform, isolated
from usjax._core.sharding import varying_like
from usjax._core.units import Values
from usjax.beamforming import fourier
from usjax.simulation.rf.propagation import ACCELERATOR_VALUES, Spectra

Parts: TypeAlias = tuple[Float[Array, "_ _"], Float[Array, "_ _"]]
"""A matrix's real and imaginary parts. A CPU vectorises their arithmetic, and not that of complex numbers."""


class Packed(NamedTuple):
    """A complex table in half precision, good to −70 dB, of which a CPU reads both parts in one word."""

    words: UInt32[Array, "_ _"]
    unit: Float[Array, ""]

    @classmethod
    def of(cls, table: Complex[Array, "_ _"]) -> "Packed":
        unit = jnp.maximum(jnp.maximum(jnp.abs(table.real), jnp.abs(table.imag)).max() / 2**15, 1e-30)
        real, imag = (
            (part / unit).astype(jnp.float16).view(jnp.uint16).astype(jnp.uint32)
            for part in (table.real, table.imag)
        )
        return cls(real << 16 | imag, unit)

    def between(self, at: Int[Array, "a b"], fraction: Float[Array, "a b"]) -> Parts:
        """Linear interpolation from each entry `at` to the next."""

        def part(words: Array) -> Array:
            return words.astype(jnp.uint16).view(jnp.float16).astype(jnp.float32)

        low, high = isolated(lambda: [take(self.words.ravel(), at + step) for step in (0, 1)])
        real, imag = ((part(low >> bits), part(high >> bits)) for bits in (16, 0))
        return jax.tree.map(lambda a, b: self.unit * (a + fraction * (b - a)), *zip(real, imag, strict=True))


Table: TypeAlias = Complex[Array, "_ _"] | Parts | Packed

TILE = 128
_FINENESS = 4  # Table steps per Nyquist step in Kz. Linear interpolation then errs by −42 dB.
_GRAZING = (0.93, 0.995)  # Over these sines the waves fade out, or they would cross many periods in x.


class Cell(NamedTuple):
    """One period of the medium in x, and the part of the scatterers' spectrum that the pulse can see."""

    pitch: float
    elements: int
    """The period in pitches: a whole number of tiles."""
    top: float
    bottom: float
    lowest: float
    highest: float
    """The wavenumbers rise evenly, and are no greater than those from `lowest` to `highest`."""

    @classmethod
    def around(
        cls, pitch: float, period: float, top: float, bottom: float, lowest: float, highest: float
    ) -> "Cell":
        """With a period of at least `period`."""
        return cls(pitch, TILE * math.ceil(period / (pitch * TILE)), top, bottom, lowest, highest)

    @property
    def period(self) -> float:
        return self.pitch * self.elements

    @property
    def reach(self) -> int:
        """How many tiles of plane waves there are to each side of the middle one."""
        return math.ceil(self.highest * self.period / TILE - 0.5)

    @property
    def waves(self) -> int:
        return (2 * self.reach + 1) * TILE

    @property
    def step(self) -> float:
        """Of the table, in Kz."""
        return 1 / (_FINENESS * (self.bottom - self.top))

    @property
    def columns(self) -> int:
        """Of the table."""
        return math.ceil(2 * self.highest / self.step) + 2

    def tiles(self) -> tuple[np.ndarray, np.ndarray]:
        """The pairs of tiles on and below the diagonal, in order of the wavenumber that reaches each."""
        pairs = np.stack(np.tril_indices(2 * self.reach + 1), axis=-1) - self.reach
        pairs = pairs[np.abs(pairs).max(axis=-1).argsort(kind="stable")]
        return pairs, (np.abs(pairs).max(axis=-1) - 0.5) * TILE / (self.period * _GRAZING[1])


class Waves(NamedTuple):
    """Plane waves of one frequency, with their complex amplitudes at the cell's middle depth."""

    real: Float[Array, "*wave"]
    imag: Float[Array, "*wave"]
    place: Float[Array, "*wave"]
    """Kz, in steps of the table."""

    def row(self, index: Array) -> "Waves":
        return Waves(*(each[index] for each in self))


@functools.partial(jax.jit, static_argnames="cell")
def angular(
    drive: Spectra,
    wavenumbers: Float[Values, " bin"],
    points: Float[Values, "point 2"],
    reflectivity: Float[Values, " point"],
    width: Float[Values, ""],
    cell: Cell,
) -> Spectra:
    """What `propagation.direct` gives, for an array whose first element is at the origin."""
    blank = jnp.zeros(spreading_shape(cell))
    spectrum = spectrum_of(spread(blank, jnp.asarray(points), jnp.asarray(reflectivity), cell), cell)

    def on_cpu() -> Array:
        table = spectrum.real, spectrum.imag
        half_at = functools.partial(_sum_by_tiles, table, width, cell)
        return jax.lax.map(functools.partial(echoes_of, half_at, cell), (wavenumbers, drive))

    def on_accelerator() -> Array:
        # Frequencies at which the array folds up the waves equally often are taken together.
        reaches = _GRAZING[1] * cell.period * np.linspace(cell.lowest, cell.highest, len(drive))
        folds, bands = np.ceil(2 * (reaches + 1) / cell.elements).astype(int), []
        for count, first, bins in zip(*np.unique(folds, return_index=True, return_counts=True), strict=True):
            half_at = functools.partial(_sum_by_folds, spectrum, width, cell, int(count))
            band = wavenumbers[first : first + bins], drive[first : first + bins]
            rows = (math.comb(count + 1, 2) + 2) * cell.elements + 3 * drive.shape[
                1
            ]  # Terms, sums and drive.
            most = ACCELERATOR_VALUES // (rows * cell.elements)
            bands.append(map_in_groups(functools.partial(echoes_of, half_at, cell), band, most))
        return jnp.concatenate(bands)

    return by_platform(cpu=on_cpu, accelerator=on_accelerator)


def echoes_of(
    half_at: Callable[[Array], Parts], cell: Cell, inputs: tuple[Array, Array]
) -> Complex[Array, "transmit element"]:
    """From one frequency's wavenumber and drive. The scattering matrix is `half_at(k)` plus its transpose.

    Its row r holds the waves whose order is r − `TILE` / 2, give or take a multiple of `cell.elements`.
    """
    k, weights = inputs
    transmits, elements = weights.shape
    shift = np.exp(-1j * np.pi * TILE * np.arange(elements) / cell.elements)[None]
    sent = jnp.fft.ifft(weights * shift, cell.elements)
    sent, half = jnp.concatenate([sent.real, sent.imag]), half_at(k)
    first, second = (
        jnp.matmul(sent, part + part.T, precision="highest").reshape(2, transmits, -1) for part in half
    )
    heard = jax.lax.complex(first[0] - second[1], first[1] + second[0])
    return jnp.fft.ifft(heard)[:, :elements] * (shift / cell.pitch**2)


def _plane_waves(orders: Int[np.ndarray, "*wave"], k: Array, width: Values, cell: Cell) -> Waves:
    """Those that an element sends, and hears. Beyond grazing they have no amplitude."""
    across = orders / cell.period
    directivity, down = jnp.sinc(width * across), jnp.sqrt(jnp.maximum(k**2 - across**2, 0))
    fade = jnp.clip((_GRAZING[1] - np.abs(across) / k) / (_GRAZING[1] - _GRAZING[0]), 0, 1)
    wave = fade**2 * (3 - 2 * fade) * directivity * phasor(-down * (cell.top + cell.bottom) / 2)
    return Waves(wave.real, wave.imag, down / cell.step)


def _add_scattering(
    total: Parts, table: Table, orders: Int[Array, "a b"], a: Waves, b: Waves, share: Array
) -> Parts:
    """total + share · amplitude(a) · amplitude(b) · spectrum(a + b), for each wave of `a` and each of `b`.

    `orders` holds the sums of theirs.
    """
    rows, columns = jax.tree.leaves(table)[0].shape

    def locate() -> tuple[Array, Array]:
        place = a.place[:, None] + b.place[None]
        below = place.astype(jnp.int32)
        return (orders + rows // 2) * columns + below, place - below

    def interpolate(values: Array) -> Array:
        low, high = take(values.ravel(), at), take(values.ravel(), at + 1)
        return low + fraction * (high - low)

    # A CPU vectorises these stages only when they are apart.
    at, fraction = isolated(locate)
    if isinstance(table, Packed):
        spectrum: Array | Parts = table.between(at, fraction)
    else:
        spectrum = isolated(lambda: jax.tree.map(interpolate, table))
    real, imag = (spectrum.real, spectrum.imag) if isinstance(spectrum, Array) else spectrum
    cos_a, sin_a = share * a.real[:, None], share * a.imag[:, None]
    cos, sin = cos_a * b.real[None] - sin_a * b.imag[None], cos_a * b.imag[None] + sin_a * b.real[None]
    return total[0] + real * cos - imag * sin, total[1] + real * sin + imag * cos


def _sum_by_tiles(table: Table, width: Values, cell: Cell, k: Array) -> Parts:
    """For a CPU: one tile of pairs at a time, which stays in the cache, and only the tiles that propagate."""
    waves = _plane_waves(np.arange(cell.waves).reshape(-1, TILE) - cell.waves // 2, k, width, cell)
    return sum_of_tiles(table, waves, (k > cell.tiles()[1]).sum(), cell)


def sum_of_tiles(table: Table, waves: Waves, count: Int[Array, ""], cell: Cell) -> Parts:
    """Half of the scattering matrix, from the first `count` of `cell.tiles`. A row of `waves` is a tile."""
    pairs, _ = cell.tiles()
    middle = np.add.outer(np.arange(TILE), np.arange(TILE)) - TILE

    def add_tile(index: Array, half: Parts) -> Parts:
        a, b = jnp.asarray(pairs)[index]
        corner = [tile * TILE % cell.elements for tile in (a, b)]
        old = jax.tree.map(lambda part: jax.lax.dynamic_slice(part, corner, (TILE, TILE)), half)
        sides = waves.row(a + cell.reach), waves.row(b + cell.reach)
        new = _add_scattering(old, table, middle + (a + b) * TILE, *sides, jnp.where(a == b, 0.5, 1.0))
        return jax.tree.map(lambda part, tile: jax.lax.dynamic_update_slice(part, tile, corner), half, new)

    zeros = varying_like(jnp.zeros((cell.elements, cell.elements)), table)
    return jax.lax.fori_loop(0, count, add_tile, (zeros, zeros))


def _sum_by_folds(table: Table, width: Values, cell: Cell, folds: int, k: Array) -> Parts:
    """For an accelerator: one sum over every pair of the `folds` waves that share a row, and a column."""
    size, first = cell.elements, -folds * cell.elements // 2
    orders = first + (np.arange(size) - TILE // 2 - first) % size + size * np.arange(folds)[:, None]
    # The barrier keeps each wave's root and sines out of the sum, which would repeat them for each pair.
    waves = jax.lax.optimization_barrier(_plane_waves(orders, k, width, cell))
    held = jnp.asarray(np.clip(orders, -cell.waves // 2, cell.waves // 2 - 1))  # The others are silent.
    zeros = jnp.zeros((size, size))

    def term(a: Array, b: Array) -> Array:
        sums, share = held[a][:, None] + held[b][None], jnp.where(a == b, 0.5, 1.0)
        return jax.lax.complex(
            *_add_scattering((zeros, zeros), table, sums, waves.row(a), waves.row(b), share)
        )

    half = jax.lax.optimization_barrier(jax.vmap(term)(*map(jnp.asarray, np.tril_indices(folds))).sum(axis=0))
    return half.real, half.imag


def spreading_shape(cell: Cell) -> tuple[int, int]:
    """Of the grid that `spread` adds to."""
    columns, length = _fft_lengths(cell)
    return length // _FINENESS + 2 * fourier.TAPS, columns


def _fft_lengths(cell: Cell) -> list[int]:
    return [fast_length(2 * fourier.OVERSAMPLING * most) for most in (cell.waves, cell.columns)]


def spread(
    grid: Float[Array, "z x"],
    points: Float[Array, "point 2"],
    reflectivity: Float[Array, " point"],
    cell: Cell,
) -> Float[Array, "z x"]:
    """Add scatterers to the grid from which `spectrum_of` takes their spectrum."""
    (rows, columns), length = grid.shape, _fft_lengths(cell)[1]
    depth = (points[:, 1] - (cell.top + cell.bottom) / 2) * cell.step
    x, z = points[:, 0] / cell.period * columns, depth * length + rows // 2
    column, row = jnp.floor(x).astype(jnp.int32), jnp.floor(z).astype(jnp.int32)
    weight = reflectivity / jnp.sinc(depth) ** 2  # Undoes the droop of linear interpolation.
    along, down = (jnp.stack(fourier.taps(fraction)) for fraction in (x - column, z - row))
    steps = np.arange(-1, fourier.TAPS - 1)[:, None]
    at = (row[None] + steps)[:, None] * columns + ((column[None] + steps) % columns)[None]
    values = (weight[None] * down)[:, None] * along[None]
    return grid.ravel().at[at.ravel()].add(values.ravel()).reshape(rows, columns)


def spectrum_of(grid: Float[Array, "z x"], cell: Cell) -> Complex[Array, "Kx Kz"]:
    """Σ reflectivity · exp(−2πi (Kx x + Kz z)), with z from the cell's middle, by FFTs."""
    (rows, columns), length = grid.shape, _fft_lengths(cell)[1]
    orders, bins = np.arange(-cell.waves, cell.waves), np.arange(cell.columns)
    half = fourier.padded_fft(jnp.fft.rfft(grid)[:, : cell.waves + 1].T, length)
    table = jnp.concatenate([half[:0:-1, -bins].conj(), half[:-1, bins]])
    centring = phasor(jnp.asarray(bins * (rows // 2) / length % 1))
    gain = fourier.compensation(jnp.asarray(bins / length)) * centring
    return table * fourier.compensation(jnp.asarray(orders / columns))[:, None] * gain[None]
