"""What a real probe and real tissue do to the echoes."""

import dataclasses
from typing import Any

import numpy as np
import scipy
from jaxtyping import Complex, Float

from usjax._core.arguments import ArrayInput, Number
from usjax._core.pytree import store
from usjax._core.units import FREQUENCY, POSITION, SPEED, TIME, Quantity
from usjax.acquisition import Acquisition
from usjax.geometry import Probe

ATTENUATION = Quantity("dB/(cm·MHz)", 0, 20, "dB/m")
GAIN = Quantity("times the amplitude", -10, 10, "decibels")


@dataclasses.dataclass(frozen=True, eq=False)
class Pulse:
    """The echo of a point, as a channel records it. Its envelope's peak is at time 0, and scaled to 1."""

    waveform: Float[np.ndarray, " sample"]
    sampling_frequency: float

    def __init__(self, waveform: ArrayInput, sampling_frequency: Number) -> None:
        waveform = np.asarray(waveform, float)
        if waveform.ndim != 1 or not (np.isfinite(waveform).all() and waveform.any()):
            raise ValueError("a pulse's waveform must be one row of finite samples, not all of them zero")
        rate = FREQUENCY.number("the pulse's sampling_frequency", sampling_frequency)
        store(self, waveform=waveform, sampling_frequency=rate)

    @classmethod
    def of(
        cls, probe: Probe, cycles: float = 0.0, order: float = 2.0, frequency: Number | None = None
    ) -> "Pulse":
        """A burst of `cycles` at `frequency`, sent and received by `probe`. By default, an impulse.

        The probe's response is `exp(−|f − fc|^order)`, scaled to its bandwidth: 2 makes it a Gaussian.
        """
        center = probe.center_frequency
        bins = np.fft.rfftfreq(1024, 1 / (8 * center))
        response = 0.5 ** (np.abs(2 * (bins - center) / (probe.bandwidth * center)) ** order)
        burst = np.sinc(cycles * (bins / (frequency or center) - 1))
        return cls(np.fft.fftshift(np.fft.irfft(response * burst)), 8 * center)

    def spectrum(self, frequencies: Float[np.ndarray, " bin"]) -> Complex[np.ndarray, " bin"]:
        """The density, per hertz, of the analytic pulse."""
        count, fine = len(self.waveform), 32
        padded = scipy.signal.hilbert(self.waveform, 2 * count)
        envelope = np.abs(scipy.signal.resample(padded, 2 * fine * count))
        times = (np.arange(count) - envelope.argmax() / fine) / self.sampling_frequency
        transform = np.exp(-2j * np.pi * np.outer(frequencies, times)) @ self.waveform
        held = frequencies < self.sampling_frequency / 2
        return held * 2 * transform / (self.sampling_frequency * envelope.max())

    def band(self) -> tuple[float, float]:
        """The lowest and highest frequency that can be heard."""
        first, last = _heard(np.fft.rfft(self.waveform, 4 * len(self.waveform)))
        step = self.sampling_frequency / (4 * len(self.waveform))
        return (first - 1) * step, (last + 1) * step

    def duration(self) -> float:
        first, last = _heard(self.waveform)
        return (last - first) / self.sampling_frequency


def _heard(values: np.ndarray) -> list[int]:
    """The first and the last value within 45 dB of the peak."""
    return np.flatnonzero(np.abs(values) > np.abs(values).max() * 10 ** (-45 / 20))[[0, -1]].tolist()


@dataclasses.dataclass(frozen=True, eq=False)
class Reverberation:
    """Multiple reflections in the layers under the probe: each channel gets delayed copies of its echoes.

    Attributes:
        delays: The delay of each copy, in seconds.
        gains: The gain of each copy at each element. Equal gains make a ghost image, and random ones clutter.
    """

    delays: Float[np.ndarray, " repeat"]
    gains: Float[np.ndarray, "element repeat"]

    def __init__(self, delays: ArrayInput, gains: ArrayInput) -> None:
        delays = TIME.array("reverberation delays", delays, ("repeat",))
        store(self, delays=delays, gains=GAIN.array("reverberation gains", gains, ("element", len(delays))))


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Physics:
    """The effects that `simulate` models. By default: a perfect probe, in a still medium with no attenuation.

    Attributes:
        pulse: By default a Gaussian of the probe's bandwidth.
        attenuation: In dB/(cm·MHz). It also lowers the pulse's centre frequency with depth.
        time_gain: Time-gain compensation (TGC): the attenuation that it undoes, at the centre frequency.
        sound_speed: The medium's, if not the acquisition's, which still sets the transmit delays.
        aberration: A delay for each element, in seconds, on the way out and again on the way back.
        sensitivity: A gain for each element, both ways. A dead element has 0.
        reverberation: Late repeats of the echoes.
        motion: How far the scatterers move from one transmit to the next: one `(x, z)` in metres, or one
            for each. They pass through the phantom's positions halfway through the sequence.
    """

    pulse: Pulse | None = None
    attenuation: Any = 0.0
    time_gain: Any = 0.0
    sound_speed: Any = None
    aberration: Any = 0.0
    sensitivity: Any = 1.0
    reverberation: Reverberation | None = None
    motion: Any = None

    def __post_init__(self) -> None:
        store(
            self,
            attenuation=ATTENUATION.number("attenuation", self.attenuation),
            time_gain=ATTENUATION.number("time_gain", self.time_gain),
            sound_speed=None if self.sound_speed is None else SPEED.number("sound_speed", self.sound_speed),
            aberration=TIME.array("aberration", self.aberration),
            sensitivity=GAIN.array("sensitivity", self.sensitivity),
            motion=None if self.motion is None else POSITION.array("motion", self.motion),
        )

    def replace(self, **changes: Any) -> "Physics":
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)

    def settled(self, acquisition: Acquisition) -> "Physics":
        """A copy with the defaults that depend on the acquisition filled in."""
        count = acquisition.probe.elements
        sizes = {"aberration": self.aberration.shape, "sensitivity": self.sensitivity.shape}
        sizes |= {"reverberation": self.reverberation.gains.shape[:1]} if self.reverberation else {}
        for name, shape in sizes.items():
            if shape not in {(), (count,)}:
                raise ValueError(f"{name} needs a value for each of the {count} elements, not {shape}")
        return self.replace(
            pulse=self.pulse or Pulse.of(acquisition.probe),
            sound_speed=self.sound_speed or acquisition.sound_speed,
            aberration=np.broadcast_to(self.aberration, count),
            sensitivity=np.broadcast_to(self.sensitivity, count),
        )
