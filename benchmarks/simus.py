"""PyMUST's SIMUS, driven by our acquisitions, as an independent simulator."""

from typing import Any

import numpy as np
import pymust

import usjax


def parameters(acquisition: usjax.Acquisition, attenuation: float = 0.0) -> Any:
    probe, param = acquisition.probe, pymust.utils.Param()
    param.fc, param.fs = probe.center_frequency, acquisition.sampling_frequency
    param.c = float(acquisition.sound_speed)
    param.Nelements, param.pitch, param.width = probe.elements, probe.pitch, probe.width
    param.bandwidth, param.radius, param.attenuation = 100 * probe.bandwidth, np.inf, attenuation
    return param


def echoes(
    points: np.ndarray,
    amplitudes: np.ndarray,
    acquisition: usjax.Acquisition,
    samples: int,
    attenuation: float = 0.0,
    **options: Any,
) -> np.ndarray:
    """`(transmit, element, sample)` RF at 4 samples a cycle, timed as in `as_timed`."""
    delays = acquisition.transmits.arrival(acquisition.probe.positions) / acquisition.sound_speed
    settings = pymust.utils.Options()
    settings.update(options)
    channels = np.zeros((*delays.shape, samples), np.float32)
    for record, late in zip(channels, delays, strict=True):
        x, z = points.T[:, None]
        _, spectrum = pymust.simus(
            x, z, amplitudes[None], (late - late.min())[None], parameters(acquisition, attenuation), settings
        )
        # Its own RF is the first half of this, which loses echoes if `FrequencyStep` is above 1.
        rf = np.fft.irfft(spectrum.conj(), axis=0)
        record[:, : len(rf)] = rf[:samples].T
    return channels


def as_timed(acquisition: usjax.Acquisition) -> usjax.Acquisition:
    first = acquisition.transmits.arrival(acquisition.probe.positions).min(axis=1)
    return acquisition.replace(start_time=first / acquisition.sound_speed)


def pulse(acquisition: usjax.Acquisition) -> usjax.simulation.Pulse:
    """SIMUS's pulse as a point returns it in a plane wave, which its line sources tilt by 1 / √(if)."""
    param, rate = parameters(acquisition), 8 * acquisition.probe.center_frequency
    omega = 2 * np.pi * np.fft.rfftfreq(512, 1 / rate)
    spectrum = np.conj(param.getPulseSpectrumFunction()(omega)) * param.getProbeFunction()(omega) ** 2
    return usjax.simulation.Pulse(np.fft.fftshift(np.fft.irfft(spectrum / np.sqrt(1j * omega + 1))), rate)
