"""A vessel with a known flow, under moving tissue."""

import dataclasses
import math
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Bool, Float, Inexact

from usjax._core.arguments import ArrayInput, instance, positive, static_number, whole
from usjax._core.units import FRAME_RATE, LENGTH, POSITION
from usjax.acquisition import Acquisition, check_acquisition
from usjax.beamforming.aperture import Aperture
from usjax.beamforming.inverse import Measurement
from usjax.beamforming.planning import Plan
from usjax.beamforming.tuning import tuning_for
from usjax.beamforming.upsampling import SMOOTH
from usjax.geometry import Points
from usjax.simulation.rf.echoes import amplify

_DENSITY = 3.0
"""Scatterers in a square wavelength."""
_TISSUE_MOTION = (0.5, -1.0)
"""Its `(x, z)` velocity at the vessel's centre, in units of `tissue_velocity`."""


@dataclasses.dataclass(frozen=True)
class Vessel:
    """A straight vessel with the profile `peak_velocity · (1 − (r / radius)^exponent)`, in SI units.

    The tissue around it sways: it is compressed against the probe, so its speed grows with depth, and sheared
    at half that speed. The vessel stays where it is, so the flow at each pixel is known.

    Attributes:
        depth: Of its axis, at `x = 0`.
        radius: Of the lumen.
        angle: Of the flow, from +x towards the probe.
        peak_velocity: On the axis, on average over time.
        exponent: 2 is parabolic, and more is blunter.
        pulsatility: The flow is multiplied by `1 + pulsatility · sin(2π · heart_rate · t)`.
        heart_rate: In hertz, of the pulse and of the tissue's sway.
        tissue_db: The tissue's echogenicity above the blood's. None leaves the tissue out.
        tissue_velocity: Towards the probe, at the vessel's depth and at time 0, when it is fastest.
    """

    depth: float = 20e-3
    radius: float = 3e-3
    angle: float = math.radians(30)
    peak_velocity: float = 0.2
    exponent: float = 2.0
    pulsatility: float = 0.0
    heart_rate: float = 1.2
    tissue_db: float | None = 40.0
    tissue_velocity: float = 5e-3

    def __post_init__(self) -> None:
        LENGTH.number("depth", self.depth)
        LENGTH.number("radius", self.radius)
        positive("exponent", self.exponent)
        positive("heart_rate", self.heart_rate)
        most = {
            "angle": math.pi,
            "peak_velocity": 20,
            "pulsatility": 10,
            "tissue_db": 120,
            "tissue_velocity": 1,
        }
        for name, limit in most.items():
            if not abs(static_number(name, getattr(self, name) or 0)) <= limit:
                raise ValueError(f"{name} must lie within ±{limit:.3g}, not {getattr(self, name)}")

    def contains(self, points: ArrayInput) -> Bool[np.ndarray, "..."]:
        """Whether each of the `(..., 2)` points, such as `grid.points()`, is in the lumen."""
        return np.asarray(abs(self._coordinates(points)[..., 1]) < self.radius)

    def velocity(self, points: ArrayInput, time: float = 0.0) -> Float[np.ndarray, "... 2"]:
        """The blood's `(vx, vz)` at `(..., 2)` points, which is 0 outside the lumen."""
        pulse = 1 + self.pulsatility * math.sin(2 * math.pi * self.heart_rate * time)
        return pulse * self._speed(self._coordinates(points)[..., 1])[..., None] * self._axes[0]

    @property
    def _axes(self) -> Float[np.ndarray, "2 2"]:
        """Along the flow, and across it."""
        cosine, sine = math.cos(self.angle), math.sin(self.angle)
        return np.array([[cosine, -sine], [sine, cosine]])

    def _coordinates(self, points: ArrayInput) -> Float[np.ndarray, "... 2"]:
        return (POSITION.array("points", points) - [0, self.depth]) @ self._axes.T

    def _speed(self, offsets: np.ndarray) -> np.ndarray:
        return np.asarray(
            self.peak_velocity * (1 - np.minimum(abs(offsets) / self.radius, 1) ** self.exponent)
        )


def simulate_vessel(
    vessel: Vessel,
    acquisition: Acquisition,
    samples: int,
    *,
    frames: int,
    frame_rate: float,
    noise_db: float | None = -20.0,
    seed: int = 0,
) -> Inexact[np.ndarray, "frame transmit element sample"]:
    """The channel data of a Doppler ensemble, from scatterers that move between one wave and the next.

    Args:
        vessel: The flow and the tissue. They fill the record's depth, under the whole array.
        acquisition, samples: As in `usjax.simulate`, whose ideal model gives the echoes.
        frames: How many.
        frame_rate: In hertz. The waves of a frame are spread evenly over its period.
        noise_db: The level of electronic noise, relative to the RMS of the blood's echoes. None for none.
        seed: The same seed gives the same data.
    """
    frame = vessel_frames(vessel, acquisition, samples, frame_rate, noise_db, seed)
    return np.stack([frame(index) for index in range(whole("frames", frames, 1))])


def vessel_frames(
    vessel: Vessel,
    acquisition: Acquisition,
    samples: int,
    frame_rate: float,
    noise_db: float | None,
    seed: int,
) -> Callable[[int], Inexact[np.ndarray, "transmit element sample"]]:
    """`simulate_vessel`, as a function that makes any one frame."""
    instance("vessel", vessel, Vessel, "a usjax.simulation.Vessel")
    check_acquisition(acquisition)
    waves, rng = len(acquisition.transmits), np.random.default_rng(whole("seed", seed, 0, 2**32 - 1))
    period, wavelength = 1 / FRAME_RATE.number("frame_rate", frame_rate), float(acquisition.wavelength)
    end = acquisition.start_times.max() + whole("samples", samples, 1) / acquisition.sampling_frequency
    half_width = float(np.abs(acquisition.probe.positions[:, 0]).max()) + 4 * wavelength
    low, high = np.array([[-half_width, 2 * wavelength], [half_width, end * acquisition.sound_speed / 2]])
    if not low[1] < vessel.depth < high[1]:
        raise ValueError(f"the vessel must lie within the record, which is {1e3 * high[1]:.3g} mm deep")

    def scattered(low: np.ndarray, high: np.ndarray) -> Float[np.ndarray, "point 2"]:
        return rng.uniform(low, high, (math.ceil(_DENSITY * np.prod(high - low) / wavelength**2), 2))

    # Blood that leaves one end of the vessel enters the other, and both ends are out of sight.
    reach = math.hypot(half_width, max(vessel.depth, high[1] - vessel.depth)) + 8 * wavelength
    cells = scattered(-(corner := np.array([reach, vessel.radius])), corner)
    speeds, strengths = vessel._speed(cells[:, 1]), rng.normal(size=len(cells))
    tissue = scattered(low, high)
    tissue = tissue[~vessel.contains(tissue)] if vessel.tissue_db is not None else tissue[:0]
    echogenicity = 10 ** ((vessel.tissue_db or 0) / 20) * rng.normal(size=len(tissue))
    sway = vessel.tissue_velocity * tissue[:, 1:] / vessel.depth * _TISSUE_MOTION

    # Each count of scatterers is compiled anew, so silent ones round it up, by an eighth at most.
    count = len(cells) + len(tissue)
    silent = -count % (1 << max(count.bit_length() - 4, 0))

    # An echo that drifted past an end of the record would vanish at once, and flash through any filter.
    probe, rate = acquisition.probe, acquisition.sampling_frequency
    margin = math.ceil(3 * rate / (probe.center_frequency * probe.bandwidth))
    longer = acquisition.replace(start_time=acquisition.start_time - margin / rate)
    # The usual interpolation errs at −52 dB, and for moving tissue that error looks like fast, bright blood.
    plan = Plan("das", Aperture(), samples + 2 * margin, tuning=tuning_for()._replace(splines=(SMOOTH,)))

    def echoes(wave: int, time: float, tissue_gain: float = 1.0) -> np.ndarray:
        turning = 2 * math.pi * vessel.heart_rate
        flowed = time + vessel.pulsatility * (1 - math.cos(turning * time)) / turning
        along = (cells[:, 0] + speeds * flowed + reach) % (2 * reach) - reach
        blood = np.stack([along, cells[:, 1]], axis=1) @ vessel._axes + [0, vessel.depth]
        in_view = np.clip(np.minimum(blood - low, high - blood).min(axis=1) / (2 * wavelength), 0, 1)
        places = np.vstack([blood, tissue + sway * math.sin(turning * time) / turning])
        points = Points(np.pad(places, [(0, silent), (0, 0)], mode="edge"))
        reflectivity = np.concatenate([strengths * in_view, tissue_gain * echogenicity, np.zeros(silent)])
        model = Measurement(longer.select(wave), points, plan.samples, plan)
        return np.asarray(model.forward(reflectivity.reshape(points.shape)))[0, :, margin:-margin]

    blood_alone = None if noise_db is None else np.stack([echoes(0, 0.0, tissue_gain=0.0)] * waves)

    def frame(index: int) -> np.ndarray:
        channels = np.stack([echoes(wave, (index + wave / waves) * period) for wave in range(waves)])
        if blood_alone is None:
            return channels
        key = jax.random.fold_in(jax.random.key(seed), index)
        noisy = amplify(jax.numpy.asarray(blood_alone), acquisition, key, noise_db, 0.0)
        return channels + (np.asarray(noisy) - blood_alone)

    return frame
