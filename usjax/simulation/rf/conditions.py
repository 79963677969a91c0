"""Random pulses, elements and media, over all that the enhancer should cope with.

Lengths are in wavelengths and times in periods, of the middle of the band that the probe really sends.
"""

import dataclasses
import math

import numpy as np
import scipy
from jaxtyping import Complex, Float

from usjax.simulation.rf.draws import log_uniform

_NARROWEST = 0.1
"""The least fractional bandwidth of a random pulse."""
_REPEATS = 20


@dataclasses.dataclass(frozen=True, eq=False)
class Conditions:
    """What `Physics` holds, without units, and with a directivity that the probe's data sheet does not give.

    Attributes:
        bandwidth, order: The probe's two-way response is `exp(−|f − 1|^order)`, with this width at −6 dB.
        cycles: Of the burst that drives it.
        phase: Of the pulse under its envelope, in radians.
        band: The lowest and the highest frequency that are recorded.
        width, obliquity: An element's directivity is `sinc(width · k sin φ) · cos φ ** obliquity`.
        sound_speed: The medium's, over the one that the scanner assumes.
        attenuation, time_gain: In nepers a period, at a frequency of 1.
        aberration, sensitivity: Each element's delay and gain, both ways.
        repeat_delays, repeat_gains: The reverberation. Each channel hears its echoes again.
    """

    bandwidth: float
    order: float
    cycles: float
    phase: float
    band: tuple[float, float]
    width: float
    obliquity: float
    sound_speed: float
    attenuation: float
    time_gain: float
    aberration: Float[np.ndarray, " element"]
    sensitivity: Float[np.ndarray, " element"]
    repeat_delays: Float[np.ndarray, " repeat"]
    repeat_gains: Float[np.ndarray, "repeat element"]

    @property
    def lingering(self) -> float:
        """How long an echo lasts."""
        return (
            self.cycles + (2 + self.order) / self.bandwidth + self.repeat_delays[-1] * self.repeat_gains.any()
        )

    def response(self, frequencies: Float[np.ndarray, " bin"]) -> Float[np.ndarray, " bin"]:
        return 0.5 ** (np.abs(2 * (frequencies - 1) / self.bandwidth) ** self.order)

    def spectrum(self, frequencies: Float[np.ndarray, " bin"]) -> Complex[np.ndarray, " bin"]:
        """Of the pulse, with a peak of 1. It fades out at the ends of the band, so that it does not ring."""
        low, high = self.band
        fade = np.clip(np.minimum(frequencies - low, high - frequencies) / (0.12 * (high - low)), 0, 1)
        burst = np.sinc(self.cycles * (frequencies - 1)) * np.exp(1j * self.phase)
        return self.response(frequencies) * burst * fade**2 * (3 - 2 * fade)


def random_conditions(
    rng: np.random.Generator, elements: int, pitch: float, width: float, depth: float, highest: float
) -> Conditions:
    """For an array that looks to `depth`, sampled so as to hold frequencies up to `highest`."""

    def screen(wavelengths: float, *shape: int) -> np.ndarray:
        """Unit noise along the array, correlated over so many wavelengths."""
        noise = rng.standard_normal((*shape, elements))
        smooth = scipy.ndimage.gaussian_filter1d(noise, wavelengths / pitch)
        return smooth / np.sqrt(np.mean(smooth**2))

    bandwidth, order, cycles = rng.uniform(0.5, 1.05), rng.uniform(2, 5), log_uniform(rng, 0.4, 2.2)
    if (length := rng.random()) < 0.11:  # A long burst, as for Doppler.
        cycles = log_uniform(rng, 3, 12)
    elif length < 0.17:
        bandwidth, order = log_uniform(rng, _NARROWEST, 0.42), rng.uniform(2, 3)
    elif length < 0.23:  # A band-pass filter with sharp edges.
        bandwidth, order = log_uniform(rng, 0.15, 0.6), rng.uniform(6, 16)
    reach = bandwidth / 2 * 6.6 ** (1 / order)  # To −40 dB.

    # From none to so much that the middle of a wide band has dropped by a third at `depth`.
    loss_db = rng.choice([0, rng.uniform(0, 30), rng.uniform(30, 75)], p=[0.3, 0.5, 0.2])
    left_db = rng.choice([0, rng.uniform(-12, 15), min(loss_db, 30)], p=[0.25, 0.55, 0.2]) if loss_db else 0
    # The gain is set by what is left of the echoes, which lose less than the middle of their band does.
    sent = np.linspace(max(1 - reach, 0.2), 1 + reach, 64)
    power = (0.5 ** (np.abs(2 * (sent - 1) / bandwidth) ** order) * np.sinc(cycles * (sent - 1))) ** 2
    lost_db = -10 * np.log10(np.average(10 ** (-loss_db * sent / 10), weights=power))
    nepers = math.log(10) / 20 / (2 * depth)

    lags = 2 + 2 * (np.arange(_REPEATS) + rng.uniform(-0.5, 0.5, _REPEATS))
    decay = np.exp(-lags / rng.uniform(8, 40))
    repeats = screen(log_uniform(rng, 0.2, 6), _REPEATS) * (decay / np.linalg.norm(decay))[:, None]
    alive = rng.random(elements) > rng.choice([0, 0.01, 0.04], p=[0.7, 0.22, 0.08])
    is_ideal = rng.random() < 0.3  # As in most simulators.
    narrowing = rng.choice([1, rng.uniform(0.75, 1.3), rng.uniform(0.1, 0.75)], p=[0.4, 0.4, 0.2])
    return Conditions(
        bandwidth=bandwidth,
        order=order,
        cycles=cycles,
        phase=rng.uniform(0, 2 * np.pi),
        band=(max(1 - reach, 0.2), min(1 + reach, 1.8, highest)),
        width=width * narrowing,
        obliquity=rng.choice([1, 0, rng.uniform(0, 2)], p=[0.45, 0.2, 0.35]),
        sound_speed=1 if is_ideal else 1 + np.clip(rng.normal(0, 0.015), -0.04, 0.04),
        attenuation=loss_db * nepers,
        time_gain=max(lost_db - left_db, 0) * nepers,
        aberration=(not is_ideal) * 0.12 * rng.random() ** 2 * screen(rng.uniform(2, 10)),
        sensitivity=np.ones(elements) if is_ideal else alive * 10 ** (rng.uniform(0, 0.8) * screen(0.1) / 20),
        repeat_delays=lags,
        repeat_gains=repeats * (not is_ideal and rng.random() < 0.85) * 10 ** (rng.uniform(-42, -12) / 20),
    )
