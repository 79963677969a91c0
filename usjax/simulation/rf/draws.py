"""Random probes, pulses, aberration and reverberation. Stored datasets depend on the order of the draws."""

import dataclasses
import math

import jax
import numpy as np
import scipy
from jax import Array

from usjax.acquisition import Acquisition
from usjax.geometry import Probe
from usjax.simulation.rf.physics import Physics, Pulse, Reverberation


def generator(key: Array) -> np.random.Generator:
    """NumPy's random numbers from a JAX key, for scenes whose parts vary in number."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def random_probe(key: Array) -> Probe:
    """A linear array of 64 to 256 elements at 2 to 25 MHz, with a pitch of 0.4 to 2 wavelengths."""
    rng = generator(key)
    frequency = log_uniform(rng, 2e6, 25e6)
    pitch = log_uniform(rng, 0.4, 2) * 1540 / frequency
    return Probe.linear(
        elements=16 * round(log_uniform(rng, 60, 264) / 16),
        pitch=pitch,
        width=pitch * rng.uniform(0.75, 0.97),
        center_frequency=frequency,
        bandwidth=rng.uniform(0.55, 0.95),
    )


def random_pulse(key: Array, probe: Probe) -> Pulse:
    """A burst of a half to three cycles, up to 12% off the probe's centre frequency."""
    rng = generator(key)
    offset = rng.uniform(0.88, 1.12)
    tuned = dataclasses.replace(probe, center_frequency=offset * probe.center_frequency)
    return Pulse.of(tuned, log_uniform(rng, 0.5, 3), rng.uniform(2.5, 5), probe.center_frequency)


def random_physics(key: Array, acquisition: Acquisition) -> Physics:
    """Random attenuation, sound speed error, aberration, element gains and reverberation, with no motion."""
    rng, probe = generator(key), acquisition.probe
    period, pitch = 1 / probe.center_frequency, probe.pitch / acquisition.wavelength

    def screen(wavelengths: float, *shape: int) -> np.ndarray:
        """Unit noise along the array, correlated over so many wavelengths."""
        noise = rng.standard_normal((probe.elements, *shape))
        smooth = scipy.ndimage.gaussian_filter1d(noise, wavelengths / pitch, axis=0)
        return smooth / np.sqrt(np.mean(smooth**2))

    lags = 2 + 2 * (np.arange(20) + rng.uniform(-0.5, 0.5, 20) * (np.arange(20) < 19))  # In periods.
    decay = np.exp(-lags / rng.uniform(8, 40))
    repeats = screen(log_uniform(rng, 0.2, 6), len(lags)) * decay / np.linalg.norm(decay)
    alive = rng.random(probe.elements) > rng.choice([0, 0.01, 0.04], p=[0.6, 0.3, 0.1])
    attenuation = rng.uniform(0, 0.8)
    return Physics(
        attenuation=attenuation,
        time_gain=attenuation * rng.uniform(0.6, 1.1),
        sound_speed=acquisition.sound_speed * (1 + np.clip(rng.normal(0, 0.015), -0.04, 0.04)),
        aberration=period * 0.12 * rng.random() ** 2 * screen(rng.uniform(2, 10)),
        sensitivity=alive * 10 ** (rng.uniform(0, 0.8) * screen(0.1) / 20),
        reverberation=Reverberation(period * lags, repeats * 10 ** (rng.uniform(-38, -9) / 20)),
    )


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))
