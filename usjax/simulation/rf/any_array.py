"""The sum of `angular_spectrum` in programs of fixed shapes, which serve every linear array, pulse and scene.

`angular_spectrum` compiles for each array, which on a GPU takes far longer than a scene does. Here the
elements meet the plane waves through matrix products, so their places are data. That is more arithmetic, but
a thousand probes compile no more than one. Lengths are in wavelengths, and times in periods.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Complex, Float, Int

from usjax._core.numerics import phasor, take
from usjax.simulation.rf.angular_spectrum import Cell, spectrum_of, spread, spreading_shape
from usjax.simulation.rf.conditions import Conditions

quick_jit = functools.partial(
    jax.jit, compiler_options={"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
)
"""Leaves a GPU's matrix products to cuBLAS. Tuning them would take longer than all their runs."""

_FADE = 0.07  # In the sine of a plane wave's angle.
_SCATTERERS = 2**18  # At a time.


class Capacity(NamedTuple):
    """The fixed shapes. A scene that needs more gets its periodic copies closer than is ideal."""

    elements: int = 256
    samples: int = 1792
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
        capacity: The compiled shapes.
    """
    cell, (low, high) = capacity.cell, conditions.band
    x, z, amplitudes = scatterers.T
    top, bottom, highest = z.min(), z.max(), high / conditions.sound_speed
    # The medium repeats in x and the record in time. Echoes of the copies must fade out or miss the record.
    secant = 1 / math.sqrt(1 - (steepest - _FADE / 4) ** 2)
    gap = min(bottom, times[-1] / (1 + secant)) * secant * steepest
    offset = max(x.max() - positions[0], positions[-1] - x.min())
    period = min(offset + max(gap, 32), (capacity.waves[-1] - 2) / (2 * highest * steepest))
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
    table = _table(grid, cell)

    def padded(values: np.ndarray) -> np.ndarray:
        return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, capacity.elements - len(positions))])

    # A point comes back as the pulse itself, times its element's directivity over √distance.
    pulse = conditions.spectrum(frequencies) * step / np.sqrt(1j * frequencies / conditions.sound_speed)
    pulse *= (positions[1] - positions[0]) / period**2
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
    # The count of bins done stays on the device, so that the loop copies nothing to it.
    state = (
        _zeros((capacity.bins, 2, len(angles), capacity.elements), jnp.float32),
        jax.device_put(np.int32(0)),
    )
    for first in range(0, count, capacity.together):
        needed = 2 * frequencies[min(first + capacity.together, count) - 1] / conditions.sound_speed
        waves = next(each for each in capacity.waves if each >= needed * steepest * period)
        state = _scatter(state, table, scan, waves, capacity.together)
    return _sample(state[0], scan)


_zeros = quick_jit(jnp.zeros, static_argnums=(0, 1))


@functools.partial(quick_jit, static_argnums=1)
def _table(grid: Float[Array, "z x"], cell: Cell) -> Float[Array, "Kx Kz 2"]:
    spectrum = spectrum_of(grid, cell)
    return jnp.stack([spectrum.real, spectrum.imag], axis=-1)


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


@functools.partial(quick_jit, static_argnums=(3, 4), donate_argnums=0)
def _scatter(
    state: tuple[Float[Array, "bin 2 transmit element"], Int[Array, ""]],
    table: Float[Array, "Kx Kz 2"],
    scan: _Scan,
    waves: int,
    together: int,
) -> tuple[Array, Array]:
    """Fill in the next few bins, with the spectra that the elements hear."""
    (spectra, first), (period, middle, step, steepest, width, obliquity, speed, *_) = state, scan.numbers
    orders = jnp.arange(waves) - waves // 2
    across, (rows, columns, _) = orders / period, table.shape

    def at(frequency: Array) -> Array:
        k = frequency / speed
        down = jnp.sqrt(jnp.maximum(k**2 - across**2, 1e-4))
        fade = jnp.clip((steepest - jnp.abs(across) / k) / _FADE, 0, 1)
        directivity = jnp.sinc(width * across) * (down / k) ** (obliquity - 1) * fade**2 * (3 - 2 * fade)
        directivity, down = jax.lax.optimization_barrier((directivity, down))

        place = jnp.minimum((down[:, None] + down[None]) / step, columns - 2)
        below = place.astype(jnp.int32)
        index, fraction = (orders[:, None] + orders[None] + rows // 2) * columns + below, place - below
        # The real and imaginary parts lie side by side, so one pass over the table reads both.
        low, high = take(table.reshape(-1, 2), index), take(table.reshape(-1, 2), index + 1)
        matrix = (low + fraction[..., None] * (high - low)).reshape(waves, 2 * waves)

        delays = scan.sines[:, None] * scan.positions[None] + scan.aberration[None]
        drive = scan.sensitivity[None] * phasor(-frequency * delays)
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
