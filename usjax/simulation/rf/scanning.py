"""A scan, step by step: the elements fire, the phantom scatters, and the channels record."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Complex, Float, Inexact

from usjax._core.limits import MAX_SAMPLES
from usjax._core.numerics import phasor
from usjax._core.platforms import Platform, on_platform_of, possible_platforms
from usjax._core.pytree import is_concrete
from usjax.acquisition import Acquisition
from usjax.beamforming.layout import UNIFORM_ARRAY, has_uniform_array
from usjax.geometry import DelayedWaves, FocusedWaves, SingleElements
from usjax.simulation.rf import propagation
from usjax.simulation.rf.angular_spectrum import Cell, angular
from usjax.simulation.rf.phantoms import Phantom
from usjax.simulation.rf.physics import Physics

_NEPERS = 100 / 1e6 * math.log(10) / 20
"""Per metre and hertz, in 1 dB/(cm·MHz)."""


class Field(NamedTuple):
    """The sound at the elements' faces, for a pulse whose spectrum is flat."""

    frequencies: Float[np.ndarray, " bin"]
    spectra: Complex[Array, "bin transmit element"]

    def select(self, transmits: Any) -> "Field":
        return Field(self.frequencies, self.spectra[:, np.atleast_1d(transmits)])


def scatter(
    phantom: Phantom, acquisition: Acquisition, samples: int, physics: Physics, method: str = "auto"
) -> Field:
    """Fire every transmit into the phantom. Of `physics`, TGC and reverberation play no part yet."""
    if not is_concrete(acquisition, phantom.grid):
        raise TypeError("simulating with physics reads the geometry: close over it instead of tracing it")
    physics, unit = physics.settled(acquisition), float(acquisition.wavelength)
    points = np.asarray(phantom.grid.points(), float).reshape(-1, 2)
    reflectivity, waves = phantom.reflectivity.ravel(), len(acquisition.transmits)
    motion = _motion(physics, phantom)
    travel = np.abs(motion).max(axis=0) * (waves - 1) / 2
    box = np.stack([points.min(axis=0) - travel, points.max(axis=0) + travel])
    # The methods need different frequencies, so under a trace the choice is made for the default device.
    (platform,) = possible_platforms(reflectivity if is_concrete(reflectivity) else ())
    break_even = _break_even(platform, transmits=1 if motion.any() else waves)
    method = _method(method, acquisition, box, len(points), break_even)

    # Sizes allow for any speed near the acquisition's, so that similar scenes share compiled code.
    slowest = min(physics.sound_speed, 0.96 * float(acquisition.sound_speed))
    (delays, fires), probe = _firing(acquisition), acquisition.probe
    frequencies = _frequencies(
        acquisition, samples, physics, delays, _paths(acquisition, box, method), slowest
    )
    _check_size(len(frequencies) * max(fires.size, samples))
    wavenumbers, width = frequencies * unit / physics.sound_speed, probe.width / unit
    recorded = np.max(acquisition.start_times + samples / acquisition.sampling_frequency - delays.min(axis=1))
    heard = 0 if method == "quick" else recorded * float(acquisition.sound_speed)
    cell = None if method == "das" else _cell(acquisition, box, heard, frequencies[[0, -1]] * unit / slowest)

    def fire(chosen: slice, places: np.ndarray) -> Array:
        weights = fires[chosen] * physics.sensitivity * probe.pitch / unit
        drive = _drive(
            frequencies, weights, delays[chosen] + physics.aberration, _decay(physics) * delays[chosen]
        )

        def direct(strengths: Array) -> Array:
            elements = probe.positions / unit, probe.normals, width
            return propagation.direct(drive, wavenumbers, places / unit, strengths, *elements)

        @jax.custom_jvp
        def spectral(strengths: Array) -> Array:
            return angular(drive, wavenumbers, (places - probe.positions[0]) / unit, strengths, width, cell)

        spectral.defjvps(lambda change, *_: direct(change))  # Its own transpose would scatter into the table.
        with on_platform_of(reflectivity):
            return spectral(reflectivity) if cell else direct(reflectivity)

    if not motion.any():
        return Field(frequencies, fire(slice(None), points))
    each = [fire(slice(n, n + 1), points + (n - (waves - 1) / 2) * motion) for n in range(waves)]
    return Field(frequencies, jnp.concatenate(each, axis=1))


def record(
    field: Field, acquisition: Acquisition, samples: int, physics: Physics
) -> Inexact[Array, "transmit element sample"]:
    """The samples of a field, before noise and time-gain compensation (TGC).

    An echo that took a time t has lost exp(−attenuation · f · c · t), whatever its path. So attenuation
    belongs to the transform from frequency to time.
    """
    physics, frequencies = physics.settled(acquisition), field.frequencies
    pulse = physics.pulse.spectrum(frequencies) * (frequencies[1] - frequencies[0])  # type: ignore[union-attr]
    # A point comes back as the pulse itself, times its element's directivity over √(distance / λ).
    pulse /= np.sqrt(1j * frequencies * float(acquisition.wavelength) / physics.sound_speed)
    gain = (
        pulse[:, None] * physics.sensitivity * np.exp(-2j * np.pi * np.outer(frequencies, physics.aberration))
    )
    if repeats := physics.reverberation:
        gain *= 1 + np.exp(-2j * np.pi * np.outer(frequencies, repeats.delays)) @ repeats.gains.T
    rates = 2j * np.pi * (frequencies - acquisition.carrier) - _decay(physics) * frequencies
    starts = np.exp(np.outer(rates, np.asarray(acquisition.start_times)))
    is_iq = acquisition.demodulation_frequency is not None
    return _sample(field.spectra, gain, starts, rates / acquisition.sampling_frequency, samples, is_iq)


@functools.partial(jax.jit, static_argnums=(4, 5))
def _sample(spectra: Array, gain: Array, starts: Array, rates: Array, samples: int, is_iq: bool) -> Array:
    exponents = jnp.outer(rates, jnp.arange(samples))
    basis = jnp.exp(exponents.real) * phasor(exponents.imag / (2 * np.pi))
    spectra = spectra * gain[:, None] * starts[..., None]
    product = functools.partial(jnp.einsum, "fte,fs->tes", precision="highest")
    if is_iq:
        return product(spectra, basis)
    return product(spectra.real, basis.real) - product(spectra.imag, basis.imag)


@jax.jit
def _drive(frequencies: Array, weights: Array, delays: Array, spared: Array) -> Array:
    """`record` counts losses from time zero, so an element that fires later is `spared` their first part."""
    frequencies = frequencies[:, None, None]
    return weights[None] * jnp.exp(frequencies * spared[None]) * phasor(-frequencies * delays[None])


def _decay(physics: Physics) -> float:
    """In nepers per cycle."""
    return physics.attenuation * _NEPERS * physics.sound_speed


def _firing(
    acquisition: Acquisition,
) -> tuple[Float[np.ndarray, "wave element"], Bool[np.ndarray, "wave element"]]:
    """When each element fires for each transmit, and whether."""
    waves, positions = acquisition.transmits, np.asarray(acquisition.probe.positions)
    if isinstance(waves, DelayedWaves):
        return np.asarray(waves.paths / acquisition.sound_speed, float), np.asarray(waves.firing)
    delays = np.asarray(waves.arrival(positions) / acquisition.sound_speed, float)
    if isinstance(waves, SingleElements):
        distance = np.linalg.norm(positions[None] - np.asarray(waves.sources)[:, None], axis=-1)
        return delays, distance == distance.min(axis=1, keepdims=True)
    if isinstance(waves, FocusedWaves):
        distance = np.linalg.norm(positions[None] - np.asarray(waves.origins)[:, None], axis=-1)
        return delays, distance <= np.asarray(waves.apertures)[:, None] / 2 + acquisition.probe.pitch / 100
    return delays, np.ones(delays.shape, bool)


def _motion(physics: Physics, phantom: Phantom) -> Float[np.ndarray, "point 2"]:
    motion = np.zeros(2) if physics.motion is None else physics.motion
    if motion.shape not in {(2,), (*phantom.grid.shape, 2)}:
        raise ValueError(f"motion must have shape (2,) or {(*phantom.grid.shape, 2)}, not {motion.shape}")
    return motion.reshape(-1, 2)


def _method(
    method: str, acquisition: Acquisition, box: np.ndarray, scatterers: int, break_even: float
) -> str:
    if method not in ("auto", "quick", "spectral", "das"):
        raise ValueError(f"method must be 'quick', 'auto', 'spectral' or 'das', not {method!r}")
    needed = None if has_uniform_array(acquisition) else UNIFORM_ARRAY
    needed = needed or ("scatterers in front of the array" if box[0, 1] < 0 else None)
    if needed and method in ("spectral", "quick"):
        raise ValueError(f"the {method} method needs {needed}: use method='auto'")
    span = (_offset(acquisition, box) + 1.5 * box[1, 1]) / acquisition.wavelength
    faster = scatterers * acquisition.probe.elements > break_even * span**2
    return method if method != "auto" else "spectral" if faster and not needed else "das"


def _break_even(platform: Platform, transmits: int) -> float:
    """The scatterers × elements at which both methods take as long, over the scene's span² in wavelengths.

    A CPU's figure is measured. An accelerator's is modelled in picoseconds, from an H100's peak rates.
    """
    if platform == "cpu":
        return 4
    # For one transmit, the direct sum forms each value of the field twice, in 80 instructions. For more, it
    # stores the value, reads it twice, and takes 16 operations for each transmit.
    direct = 2.4 if transmits == 1 else 8 + 0.32 * transmits
    return 20 * 10 / direct  # There are 20 span² pairs of plane waves, and each reads 32 bytes of the table.


def _cell(acquisition: Acquisition, box: np.ndarray, heard: float, band: Float[np.ndarray, " 2"]) -> Cell:
    """So wide that the scatterers' copies lie past 56°, and within a path of `heard` metres, past 79°."""
    unit = float(acquisition.wavelength)
    top, bottom = 8 * (np.floor(box[:, 1] / unit / 8) + np.arange(2))
    gap = max(1.5 * bottom, min(0.82 * heard / unit, 5.1 * bottom), 64)
    sizes = acquisition.probe.pitch / unit, _offset(acquisition, box) / unit + gap, top, bottom, *band
    cell = Cell.around(*map(float, sizes))
    _check_size(max(cell.elements**2, int(8 * cell.waves * cell.highest / cell.step)))
    return cell


def _check_size(values: int) -> None:
    if values > MAX_SAMPLES:
        raise ValueError(
            f"this scan would hold {values:,} values at once, past the limit of {MAX_SAMPLES:,}: use a "
            "shallower phantom, a shorter record or fewer transmits. Are the positions in metres?"
        )


def _offset(acquisition: Acquisition, box: np.ndarray) -> float:
    """The furthest that a scatterer lies to the side of an element."""
    return np.abs(np.subtract.outer(box[:, 0], np.asarray(acquisition.probe.positions)[:, 0])).max()


def _paths(acquisition: Acquisition, box: np.ndarray, method: str) -> float:
    """The longest way from an element to a scatterer and back."""
    depth = np.abs(np.subtract.outer(box[:, 1], np.asarray(acquisition.probe.positions)[:, 1])).max()
    there = math.hypot(_offset(acquisition, box), depth)
    # The scatterers' copies echo too, until the waves fade out: at 79° the path is 6.2 times the depth.
    return {"das": 2 * there, "spectral": 6.2 * depth, "quick": min(2 * there, 3.5 * depth)}[method]


def _frequencies(
    acquisition: Acquisition, samples: int, physics: Physics, delays: np.ndarray, path: float, speed: float
) -> Float[np.ndarray, " bin"]:
    """Those of the pulse that the samples can hold, so close that no echo wraps round into the record."""
    pulse: Any = physics.pulse
    center, starts = acquisition.probe.center_frequency, np.asarray(acquisition.start_times)
    late = physics.reverberation.delays.max() if physics.reverberation else 0
    duration = pulse.duration() + max(4 * np.abs(physics.aberration).max(), 2 / center)
    first, last = delays.min(axis=1), delays.max(axis=1) + path / speed + late
    span = np.maximum(last - starts, starts + samples / acquisition.sampling_frequency - first).max()
    step = center / (32 * math.ceil((span + duration) * center / 32))
    (low, high), (lowest, highest) = pulse.band(), acquisition.band
    bins = np.arange(math.floor(max(low, lowest) / step) + 1, math.ceil(min(high, highest) / step))
    if len(bins) < 2:
        raise ValueError(
            f"the pulse has nothing between {lowest:g} and {highest:g} Hz, which the samples hold"
        )
    return step * bins
