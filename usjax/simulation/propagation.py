"""Single scattering in two dimensions, one frequency at a time, by either of two methods.

Lengths are in wavelengths and wavenumbers in cycles per wavelength. An element of width w, driven at
wavenumber k, makes the field h = √(ik / r) · cos φ · sinc(k w sin φ) · exp(−2πi k r), and hears with the
same h. Both methods return Σ reflectivity · (Σ drive · h) · h, summed over scatterers and firing elements.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Complex, Float

from usjax._core.platforms import isolated
from usjax.beamforming import fourier
from usjax.beamforming.numerics import fast_length, phasor, take
from usjax.quantities import Values

_CHUNK = 512
_TILE = 128
_FINENESS = 4  # Table steps per Nyquist step in Kz. Linear interpolation then errs by −42 dB.
_GRAZING = (0.93, 0.995)  # Over these sines the waves fade out, or they would cross many periods in x.


@jax.jit
def direct(
    drive: Complex[Array, "bin transmit element"],
    wavenumbers: Float[Values, " bin"],
    points: Float[Values, "point 2"],
    reflectivity: Float[Values, " point"],
    positions: Float[Values, "element 2"],
    normals: Float[Values, "element 2"],
    width: Any,
) -> Complex[Array, "bin transmit element"]:
    """The sum as it is written, for any array. Its cost is scatterers × elements × frequencies."""
    size = min(_CHUNK, len(points))
    padding = -len(points) % size
    points, reflectivity = jnp.pad(points, [(0, padding), (0, 0)]), jnp.pad(reflectivity, (0, padding))

    @jax.checkpoint
    def add_chunk(total: Array, chunk: tuple[Array, Array]) -> tuple[Array, None]:
        x, z = (chunk[0][None, :, axis] - positions[:, axis, None] for axis in (0, 1))
        distance = jnp.sqrt(x**2 + z**2 + 1e-12)
        sine = jnp.abs(x * normals[:, 1:] - z * normals[:, :1]) / distance + 1e-6
        cosine = jnp.maximum(x * normals[:, :1] + z * normals[:, 1:], 0) / distance
        scale = cosine / (jnp.sqrt(jnp.maximum(distance, 0.25)) * jnp.pi * width * sine)

        def at_frequency(inputs: tuple[Array, Array]) -> Array:
            k, weights = inputs
            field = isolated(lambda: scale * phasor(k * width * sine / 2).imag * phasor(-k * distance))
            scattered = jnp.matmul(weights, field, precision="highest") * chunk[1][None]
            return 1j / k * jnp.matmul(scattered, field.T, precision="highest")

        return total + jax.lax.map(at_frequency, (wavenumbers, drive)), None

    chunks = points.reshape(-1, size, 2), reflectivity.reshape(-1, size)
    return jax.lax.scan(add_chunk, jnp.zeros_like(drive), chunks)[0]


class Cell(NamedTuple):
    """One period of the medium in x, and the part of the scatterers' spectrum that the pulse can see."""

    pitch: float
    elements: int
    """The period in pitches: a whole number of tiles."""
    top: float
    bottom: float
    wavenumber: float
    """The highest."""

    @classmethod
    def around(cls, pitch: float, period: float, top: float, bottom: float, wavenumber: float) -> "Cell":
        """With a period of at least `period`."""
        return cls(pitch, _TILE * math.ceil(period / (pitch * _TILE)), top, bottom, wavenumber)

    @property
    def period(self) -> float:
        return self.pitch * self.elements

    @property
    def reach(self) -> int:
        """How many tiles of plane waves there are to each side of the middle one."""
        return math.ceil(self.wavenumber * self.period / _TILE - 0.5)

    @property
    def waves(self) -> int:
        return (2 * self.reach + 1) * _TILE

    @property
    def step(self) -> float:
        """Of the table, in Kz."""
        return 1 / (_FINENESS * (self.bottom - self.top))

    def tiles(self) -> tuple[np.ndarray, np.ndarray]:
        """The pairs of tiles on and below the diagonal, in order of the wavenumber that reaches each."""
        pairs = np.stack(np.tril_indices(2 * self.reach + 1), axis=-1) - self.reach
        pairs = pairs[np.abs(pairs).max(axis=-1).argsort(kind="stable")]
        return pairs, (np.abs(pairs).max(axis=-1) - 0.5) * _TILE / (self.period * _GRAZING[1])


@functools.partial(jax.jit, static_argnames="cell")
def angular(
    drive: Complex[Array, "bin transmit element"],
    wavenumbers: Float[Values, " bin"],
    points: Float[Values, "point 2"],
    reflectivity: Float[Values, " point"],
    width: Any,
    cell: Cell,
) -> Complex[Array, "bin transmit element"]:
    """The sum over plane waves, for a linear array whose first element is at the origin.

    The wave (a, kz) scatters into (b, kz′) by the scatterers' spectrum at (a + b, kz + kz′). So the cost
    hardly depends on how many scatterers there are, or how many transmits.
    """
    spectrum = _spectrum(jnp.asarray(points), jnp.asarray(reflectivity), cell)
    table = isolated(lambda: (spectrum.real, spectrum.imag))
    elements = drive.shape[-1]
    shift = np.exp(-1j * np.pi * _TILE * np.arange(elements) / cell.elements)[None]

    def at_frequency(inputs: tuple[Array, Array]) -> Array:
        k, weights = inputs
        sent = jnp.fft.ifft(weights * shift, cell.elements)
        sent = jnp.concatenate([sent.real, sent.imag])
        first, second = (
            jnp.matmul(sent, part, precision="highest").reshape(2, len(weights), -1)
            for part in _scattering_matrix(table, k, width, cell)
        )
        heard = jax.lax.complex(first[0] - second[1], first[1] + second[0])
        return jnp.fft.ifft(heard)[:, :elements] * (shift / cell.pitch**2)

    return jax.lax.map(at_frequency, (wavenumbers, drive))


def _scattering_matrix(table: tuple[Array, Array], k: Array, width: Any, cell: Cell) -> list[Array]:
    """From each plane wave to each other, in real and imaginary parts.

    The array cannot tell apart waves 1 / pitch apart. They add up here, and make the grating lobes.
    """
    pairs, least = cell.tiles()
    across = (np.arange(cell.waves).reshape(-1, _TILE) - cell.waves // 2) / cell.period
    diagonals = np.add.outer(np.arange(_TILE), np.arange(_TILE)).ravel()

    def waves() -> tuple[Array, Array, Array]:
        down = jnp.sqrt(jnp.maximum(k**2 - across**2, 0))
        fade = jnp.clip((_GRAZING[1] - np.abs(across) / k) / (_GRAZING[1] - _GRAZING[0]), 0, 1)
        wave = fade**2 * (3 - 2 * fade) * directivity * phasor(-down * (cell.top + cell.bottom) / 2)
        return wave.real, wave.imag, down / cell.step

    def add_tile(index: Array, matrix: list[Array]) -> list[Array]:
        a, b = jnp.asarray(pairs)[index] + cell.reach
        corner = [(tile - cell.reach) * _TILE % cell.elements for tile in (a, b)]

        def locate() -> tuple[Array, Array]:
            place = (places[a][:, None] + places[b][None]).ravel()
            below = place.astype(jnp.int32)
            return (diagonals + (a + b) * _TILE) * table[0].shape[1] + below, place - below

        def read(part: Array) -> Array:
            low, high = take(part.ravel(), at), take(part.ravel(), at + 1)
            return (low + fraction * (high - low)).reshape(_TILE, _TILE)

        def turn() -> list[Array]:
            cos_a, sin_a = (jnp.where(a == b, 0.5, 1) * part[a][:, None] for part in (cosines, sines))
            cos = cos_a * cosines[b][None] - sin_a * sines[b][None]
            sin = cos_a * sines[b][None] + sin_a * cosines[b][None]
            return [old[0] + real * cos - imag * sin, old[1] + real * sin + imag * cos]

        # XLA vectorises these stages only when they are apart.
        at, fraction = isolated(locate)
        real, imag = isolated(lambda: tuple(map(read, table)))
        old = [jax.lax.dynamic_slice(part, corner, (_TILE, _TILE)) for part in matrix]
        return [
            jax.lax.dynamic_update_slice(*pair, corner) for pair in zip(matrix, isolated(turn), strict=True)
        ]

    directivity = jnp.sinc(width * across)
    cosines, sines, places = isolated(waves)
    lower = jax.lax.fori_loop(0, (k > least).sum(), add_tile, [jnp.zeros((cell.elements, cell.elements))] * 2)
    return isolated(lambda: [part + part.T for part in lower])


def _spectrum(
    points: Float[Array, "point 2"], reflectivity: Float[Array, " point"], cell: Cell
) -> Complex[Array, "Kx Kz"]:
    """Σ reflectivity · exp(−2πi (Kx x + Kz z)), with z from the cell's middle, by spreading and FFTs."""
    orders = np.arange(-cell.waves, cell.waves)
    bins = np.arange(math.ceil(2 * cell.wavenumber / cell.step) + 2)
    columns, length = (fast_length(2 * fourier.OVERSAMPLING * most) for most in (cell.waves, len(bins)))
    rows = length // _FINENESS + 2 * fourier.TAPS
    depth = (points[:, 1] - (cell.top + cell.bottom) / 2) * cell.step
    x, z = points[:, 0] / cell.period * columns, depth * length + rows // 2
    column, row = jnp.floor(x).astype(jnp.int32), jnp.floor(z).astype(jnp.int32)
    weight = reflectivity / jnp.sinc(depth) ** 2  # Undoes the droop of linear interpolation.
    along, down = (jnp.stack(fourier.taps(fraction)) for fraction in (x - column, z - row))
    steps = np.arange(-1, fourier.TAPS - 1)[:, None]
    at, values = isolated(
        lambda: (
            (row[None] + steps)[:, None] * columns + ((column[None] + steps) % columns)[None],
            (weight[None] * down)[:, None] * along[None],
        )
    )
    spread = jnp.zeros(rows * columns).at[at.ravel()].add(values.ravel()).reshape(rows, columns)
    half = fourier.padded_fft(jnp.fft.rfft(spread)[:, : cell.waves + 1].T, length)
    table = jnp.concatenate([half[:0:-1, -bins].conj(), half[:-1, bins]])
    centring = phasor(jnp.asarray(bins * (rows // 2) / length % 1))
    gain = fourier.compensation(jnp.asarray(bins / length)) * centring
    return table * fourier.compensation(jnp.asarray(orders / columns))[:, None] * gain[None]
