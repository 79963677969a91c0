"""The sum of `angular_spectrum` in programs of fixed shapes, which serve every linear array, pulse and scene.

`angular_spectrum` compiles for each array, which on a GPU takes far longer than a scene does. Here the
elements meet the plane waves through matrix products, so their places are data. That is more arithmetic, but
a thousand probes compile no more than one. A CPU cannot afford that arithmetic. It rounds the array and the
medium's period to a few sizes, and takes the tiled sum of `angular_spectrum` as it is.

Lengths are in wavelengths, and times in periods.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Complex, Float, Int

from usjax._core.numerics import added, phasor, take
from usjax._core.platforms import assuming, isolated, possible_platforms
from usjax.simulation.rf.angular_spectrum import (
    TILE,
    Cell,
    Packed,
    Parts,
    Waves,
    echoes_of,
    spectrum_of,
    spread,
    spreading_shape,
    sum_of_tiles,
)
from usjax.simulation.rf.conditions import Conditions

quick_jit = functools.partial(
    jax.jit, compiler_options={"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
)
"""Leaves a GPU's matrix products to cuBLAS. Tuning them would take longer than all their runs."""

_FADE = 0.07  # In the sine of a plane wave's angle.
_DEAF = 0.15  # An element's directivity, below which the medium's distant copies may be heard.
_SCATTERERS = 2**18  # At a time.
_BINS = 256  # That a CPU turns into samples at a time.
_NEIGHBOURS = 4  # Bins that a CPU sums at a time, since they read nearly the same part of the table.
_WAVES = 1024  # A CPU widens the table by so many at a time.
_ELEMENTS = 64  # A CPU pads arrays to a multiple of so many.


class Capacity(NamedTuple):
    """The fixed shapes. A scene that needs more gets its periodic copies closer than is ideal."""

    elements: int = 256
    samples: int = 1568
    bins: int = 1792
    waves: tuple[int, ...] = (640, 896, 1152, 1408, 1792, 2432)
    """A frequency takes the fewest plane waves that hold all that propagate. The last is an odd × 128."""
    together: int = 32
    """Frequencies at a time."""

    @property
    def cell(self) -> Cell:
        """Scenes are stretched to fit it. Its table has about twice as many columns as there are waves."""
        most = self.waves[-1]
        return Cell(1.0, most // 2, -most / 8, most / 8, 0.0, 1.0)


class _Scan(NamedTuple):
    """All that the compiled programs know of a scene."""

    frequencies: Float[Array, " bin"]
    pulse: Complex[Array, " bin"]
    positions: Float[Array, " element"]
    sensitivity: Float[Array, " element"]
    aberration: Float[Array, " element"]
    sines: Float[Array, " transmit"]
    repeat_delays: Float[Array, " repeat"]
    repeat_gains: Float[Array, "repeat element"]
    times: Float[Array, " sample"]
    numbers: Float[Array, " 9"]


def channels_of(
    scatterers: Float[np.ndarray, "scatterer 3"],
    conditions: Conditions,
    positions: Float[np.ndarray, " element"],
    angles: Float[np.ndarray, " transmit"],
    times: Float[np.ndarray, " sample"],
    steepest: float,
    capacity: Capacity,
) -> Float[Array, "transmit padded_element sample"]:
    """The echoes of plane waves, with attenuation and TGC, padded with silent elements.

    Args:
        scatterers: The x, z and amplitude of each.
        conditions: The pulse, the elements and the medium.
        positions: Of the elements in x, evenly spaced.
        angles: Of the transmits.
        times: Of each channel's samples, from when its own element fired.
        steepest: The sine of the angle by which waves have faded out.
        capacity: The compiled shapes. A CPU pads to fewer elements.
    """
    cell, (low, high) = capacity.cell, conditions.band
    x, z, amplitudes = scatterers.T
    top, bottom, highest = z.min(), z.max(), high / conditions.sound_speed
    # The medium repeats in x and the record in time. Echoes of the copies must fade out or miss the record.
    audible = min(steepest, _steepest_audible(conditions, times[-1]))
    secant = 1 / math.sqrt(1 - (audible - _FADE / 4) ** 2)
    gap = min(bottom, times[-1] / (1 + secant)) * secant * audible
    offset = max(x.max() - positions[0], positions[-1] - x.min())
    longest, pitch = (capacity.waves[-1] - 2) / (2 * highest * steepest), positions[1] - positions[0]
    period = min(offset + max(gap, 32), longest)
    if on_cpu := possible_platforms() == ("cpu",):
        # Its sum needs a period of whole tiles of pitches, and the first element at the origin.
        tiles = math.ceil(period / (TILE * pitch))
        period, x = tiles * TILE * pitch, x - positions[0]
        lacking = max(2 * highest * steepest * period + 2 - cell.waves, 0)
        cell = cell._replace(elements=cell.elements + _WAVES // 2 * math.ceil(lacking / _WAVES))
        elements = _ELEMENTS * math.ceil(len(positions) / _ELEMENTS)
        capacity = capacity._replace(elements=min(elements, capacity.elements))
    duration = max((1 + secant) * bottom - times[0], times[-1] - 2 * top) + conditions.lingering
    step = max(1 / duration, (high - low) / (capacity.bins - 1))
    frequencies = low + step * np.arange(capacity.bins)
    count = math.ceil((high - low) / step)

    stretch = highest / cell.highest  # Of z, so that the band just fills the table.
    if (bottom - top) * stretch > cell.bottom - cell.top:
        raise ValueError(f"a scene {bottom - top:.0f} wavelengths tall is too tall for {capacity}")
    points = np.stack([x * (cell.period / period), (z - (top + bottom) / 2) * stretch, amplitudes], dtype="f")
    grid = _zeros(spreading_shape(cell), jnp.float32)
    for first in range(0, len(x), _SCATTERERS):
        some = np.resize(points[:, first : first + _SCATTERERS].T, (_SCATTERERS, 3))
        some[len(x) - first :, 2] = 0
        grid = _spread(grid, some, cell)

    def padded(values: np.ndarray) -> np.ndarray:
        return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, capacity.elements - len(positions))])

    # A point comes back as the pulse itself, times its element's directivity over √distance.
    pulse = conditions.spectrum(frequencies) * step / np.sqrt(1j * frequencies / conditions.sound_speed)
    pulse *= pitch / period**2
    medium = conditions.sound_speed, conditions.attenuation, conditions.time_gain
    numbers = (
        period,
        (top + bottom) / 2,
        stretch * cell.step,
        steepest,
        conditions.width,
        conditions.obliquity,
    )
    each = map(padded, (positions, conditions.sensitivity, conditions.aberration))
    repeats = conditions.repeat_delays, padded(conditions.repeat_gains)
    fields = frequencies, pulse, *each, np.sin(angles), *repeats, times, np.array([*numbers, *medium])
    scan = _Scan(*jax.device_put(fields))
    if on_cpu:
        return _channels_on_cpu(grid, scan, count, tiles * TILE, cell)
    return _channels_on_accelerator(
        grid, scan, 2 * frequencies[:count] / conditions.sound_speed * steepest * period, capacity
    )


def _steepest_audible(conditions: Conditions, time: float) -> float:
    """The sine, 0.75 at least, beyond which the elements are deaf to echoes that have taken so long.

    A scene's cost grows about as the cube of that angle's secant.
    """
    k, sines = np.linspace(*conditions.band, 32), np.linspace(0.75, 1, 26)
    power = np.abs(conditions.spectrum(k)) ** 2 * np.exp(-2 * conditions.attenuation * k * time)
    directivity = np.sinc(conditions.width * np.outer(k, sines)) * (1 - sines**2) ** (
        conditions.obliquity / 2
    )
    is_heard = np.average(directivity**2, axis=0, weights=power) > _DEAF**2
    return float(sines[is_heard].max(initial=sines[0]))


def _channels_on_cpu(grid: Float[Array, "z x"], scan: _Scan, count: int, pitches: int, cell: Cell) -> Array:
    """From the first `count` bins, in a medium that repeats after so many `pitches`."""
    with assuming("cpu"):
        spectra = _scatter_by_tiles(_packed_table(grid, cell), scan, jnp.int32(count), pitches)

    def part(first: int) -> Array:
        some = slice(first, first + _BINS)
        return _sample(
            spectra[some], scan._replace(frequencies=scan.frequencies[some], pulse=scan.pulse[some])
        )

    return added(map(part, range(0, count, _BINS)))


def _channels_on_accelerator(
    grid: Float[Array, "z x"], scan: _Scan, needed: Float[np.ndarray, " bin"], capacity: Capacity
) -> Array:
    """From the first bins, each of which has `needed` plane waves."""
    table, count = _table(grid, capacity.cell), len(needed)
    # The count of bins done stays on the device, so that the loop copies nothing to it.
    state = (
        _zeros((capacity.bins, 2, len(scan.sines), capacity.elements), jnp.float32),
        jax.device_put(np.int32(0)),
    )
    for first in range(0, count, capacity.together):
        most = needed[min(first + capacity.together, count) - 1]
        waves = next(each for each in capacity.waves if each >= most)
        state = _scatter(state, table, scan, waves, capacity.together)
    return _sample(state[0], scan)


_zeros = quick_jit(jnp.zeros, static_argnums=(0, 1))


@functools.partial(quick_jit, static_argnums=1)
def _table(grid: Float[Array, "z x"], cell: Cell) -> Float[Array, "Kx Kz 2"]:
    spectrum = spectrum_of(grid, cell)
    return jnp.stack([spectrum.real, spectrum.imag], axis=-1)


@functools.partial(jax.jit, static_argnums=1)
def _packed_table(grid: Float[Array, "z x"], cell: Cell) -> Packed:
    return Packed.of(isolated(lambda: spectrum_of(grid, cell)))


@functools.partial(quick_jit, static_argnums=2, donate_argnums=0)
def _spread(
    grid: Float[Array, "z x"], scatterers: Float[Array, "point 3"], cell: Cell
) -> Float[Array, "z x"]:
    return spread(grid, scatterers[:, :2], scatterers[:, 2], cell)


def complex_product(
    left: Float[Array, "*batch 2 row inner"], real: Float[Array, "*batch inner column"], imag: Array
) -> Float[Array, "*batch 2 row column"]:
    """Of matrices held as real and imaginary parts, which a GPU's tensor cores multiply."""
    rows = jax.lax.collapse(left, -3, -1)
    first, second = ((rows @ part).reshape(*left.shape[:-1], -1) for part in (real, imag))
    parts = first[..., 0, :, :] - second[..., 1, :, :], first[..., 1, :, :] + second[..., 0, :, :]
    return jnp.stack(parts, axis=-3)


def parts_of(values: Complex[Array, "*batch row column"]) -> Float[Array, "*batch 2 row column"]:
    return jnp.stack([values.real, values.imag], axis=-3)


def _plane_waves(
    scan: _Scan, frequency: Float[Array, ""], across: Float[Array, "*wave"]
) -> tuple[Float[Array, "*wave"], Float[Array, "*wave"]]:
    """An element's directivity for the waves whose Kx is `across`, and their Kz."""
    steepest, width, obliquity, speed = scan.numbers[3:7]
    k = frequency / speed
    down = jnp.sqrt(jnp.maximum(k**2 - across**2, 1e-4))
    fade = jnp.clip((steepest - jnp.abs(across) / k) / _FADE, 0, 1)
    return jnp.sinc(width * across) * (down / k) ** (obliquity - 1) * fade**2 * (3 - 2 * fade), down


def _drive(scan: _Scan, frequency: Float[Array, ""]) -> Complex[Array, "transmit element"]:
    delays = scan.sines[:, None] * scan.positions[None] + scan.aberration[None]
    return scan.sensitivity[None] * phasor(-frequency * delays)


@functools.partial(jax.jit, static_argnums=3)
def _scatter_by_tiles(
    table: Packed, scan: _Scan, count: Int[Array, ""], pitches: int
) -> Float[Array, "bin 2 transmit element"]:
    """The spectra that the elements hear in the first `count` bins, from the waves that have not faded."""
    (period, middle, step, steepest, _, _, speed, *_), (rows, columns) = scan.numbers, table.words.shape
    # Of this cell, only the period and the number of waves matter.
    cell = Cell(1.0, pitches, 0.0, 1.0, 0.0, (rows // 2 - 2) / (2 * pitches))
    orders = np.arange(cell.waves).reshape(-1, TILE) - cell.waves // 2

    def half_at(frequency: Array, tiles: Array) -> Parts:
        directivity, down = _plane_waves(scan, frequency, orders / period)
        wave = directivity * phasor(-middle * down)
        waves = Waves(wave.real, wave.imag, jnp.minimum(down / step, columns / 2 - 1))
        return sum_of_tiles(table, waves, tiles, cell)

    def hear(inputs: tuple[Array, Parts]) -> Array:
        frequency, half = inputs
        return echoes_of(lambda _: half, cell, (frequency, isolated(_drive, scan, frequency)))

    def fill(group: Array, spectra: Array) -> Array:
        frequencies = jax.lax.dynamic_slice_in_dim(scan.frequencies, group * _NEIGHBOURS, _NEIGHBOURS)
        reach = jnp.ceil(steepest * frequencies[-1] / speed * period / TILE - 0.5).astype(jnp.int32)
        side = 2 * jnp.minimum(reach, cell.reach) + 1
        halves = jax.vmap(half_at, (0, None))(frequencies, side * (side + 1) // 2)
        heard = parts_of(jax.lax.map(hear, (frequencies, halves))) * pitches**2
        return jax.lax.dynamic_update_slice_in_dim(spectra, heard, group * _NEIGHBOURS, 0)

    blank = jnp.zeros((len(scan.frequencies), 2, len(scan.sines), len(scan.positions)), jnp.float32)
    return jax.lax.fori_loop(0, -(-count // _NEIGHBOURS), fill, blank)


@functools.partial(quick_jit, static_argnums=(3, 4), donate_argnums=0)
def _scatter(
    state: tuple[Float[Array, "bin 2 transmit element"], Int[Array, ""]],
    table: Float[Array, "Kx Kz 2"],
    scan: _Scan,
    waves: int,
    together: int,
) -> tuple[Array, Array]:
    """Fill in the next few bins, with the spectra that the elements hear."""
    (spectra, first), (period, middle, step, *_) = state, scan.numbers
    orders = jnp.arange(waves) - waves // 2
    across, (rows, columns, _) = orders / period, table.shape

    def at(frequency: Array) -> Array:
        directivity, down = jax.lax.optimization_barrier(_plane_waves(scan, frequency, across))

        place = jnp.minimum((down[:, None] + down[None]) / step, columns - 2)
        below = place.astype(jnp.int32)
        index, fraction = (orders[:, None] + orders[None] + rows // 2) * columns + below, place - below
        # The real and imaginary parts lie side by side, so one pass over the table reads both.
        low, high = take(table.reshape(-1, 2), index), take(table.reshape(-1, 2), index + 1)
        matrix = (low + fraction[..., None] * (high - low)).reshape(waves, 2 * waves)

        drive = _drive(scan, frequency)
        coupling = directivity[None] * phasor(scan.positions[:, None] * across[None] - middle * down[None])
        real, imag = coupling.real, coupling.imag
        sent = complex_product(parts_of(drive), real, imag)
        first, second = (sent.reshape(-1, waves) @ matrix).reshape(2, -1, waves, 2)
        scattered = jnp.stack([first[..., 0] - second[..., 1], first[..., 1] + second[..., 0]])
        return complex_product(scattered, real.T, imag.T)

    heard = jax.vmap(at)(jax.lax.dynamic_slice_in_dim(scan.frequencies, first, together))
    return jax.lax.dynamic_update_slice_in_dim(spectra, heard, first, 0), first + together


@quick_jit
def _sample(spectra: Float[Array, "bin 2 transmit element"], scan: _Scan) -> Array:
    """An echo that took a time t has lost exp(−attenuation · f · t), whatever its path."""
    frequencies, (*_, attenuation, time_gain) = scan.frequencies[:, None], scan.numbers
    repeats = phasor(-frequencies * scan.repeat_delays[None]) @ scan.repeat_gains.astype(jnp.complex64)
    gain = scan.pulse[:, None] * scan.sensitivity[None] * (1 + repeats)
    early = scan.sines[:, None] * scan.positions[None] - scan.aberration[None]
    heard = jax.lax.complex(spectra[:, 0], spectra[:, 1]) * gain[:, None]
    heard *= phasor(frequencies[..., None] * early[None])
    times = scan.times[None]
    basis = jnp.exp((time_gain - attenuation * frequencies) * times) * phasor(frequencies * times)
    return jnp.einsum("fpte,fps->tes", parts_of(heard), jnp.stack([basis.real, -basis.imag], axis=1))
