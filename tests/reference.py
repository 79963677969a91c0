"""The physics in plain float64 NumPy, sharing no code with the package."""

import numpy as np
import scipy.signal


def error_db(actual, expected):
    error = float(np.linalg.norm(np.asarray(actual) - expected) / np.linalg.norm(expected))
    return 20 * np.log10(error + 1e-300)


def band_limited_noise(rng, shape, center, rate, bandwidth=0.75):
    """Real channel data with a probe's spectrum, fading in and out."""
    frequencies = np.fft.rfftfreq(shape[-1], 1 / rate)
    gain = 0.5 ** (((frequencies - center) / (bandwidth * center / 2)) ** 2)
    noise = np.fft.irfft(np.fft.rfft(rng.standard_normal(shape)) * gain, shape[-1])
    return noise * scipy.signal.windows.tukey(shape[-1], 8 * rate / center / shape[-1])


def outward_path(waves, index, x, z):
    """The distance that a wave travels to (x, z), from when it crosses the origin."""
    if hasattr(waves, "angles"):
        return x * np.sin(waves.angles[index]) + z * np.cos(waves.angles[index])
    if hasattr(waves, "sources"):
        source = waves.sources[index]
        return np.hypot(x - source[0], z - source[1]) - np.hypot(*source)
    focus = waves.foci[index]
    axis = focus - waves.origins[index]
    side = np.sign((x - focus[0]) * axis[0] + (z - focus[1]) * axis[1])
    return np.hypot(*focus) + side * np.hypot(x - focus[0], z - focus[1])


def receive_weight(acquisition, element, x, z, f_number=None, window="tukey"):
    probe = acquisition.probe
    position, normal = probe.positions[element], probe.normals[element]
    angle = np.arctan2(x - position[0], z - position[1]) - np.arctan2(*normal)
    if f_number is None:
        wavelength = acquisition.sound_speed / probe.center_frequency
        return np.maximum(np.cos(angle), 0) * np.sinc(probe.width * np.sin(angle) / wavelength)
    name = {"tukey": ("tukey", 0.25), "rectangular": "boxcar"}.get(window, window)
    table = scipy.signal.get_window(name, 4001, fftbins=False)
    return (np.cos(angle) > 0) * np.interp(
        2 * f_number * np.tan(angle), np.linspace(-1, 1, 4001), table, 0, 0
    )


def delayed_signals(channels, acquisition, x, z, **aperture):
    """(element, *x.shape): each element's weighted analytic signal at its travel time, summed over waves."""
    probe, rate, samples = acquisition.probe, acquisition.sampling_frequency, channels.shape[-1]
    starts = np.broadcast_to(acquisition.start_time, len(channels))
    terms = np.zeros((probe.elements, *np.shape(x)), complex)
    for element, position in enumerate(probe.positions):
        spectrum = np.fft.rfft(channels[:, element], 2 * samples)
        spectrum[:, 1:-1] *= 2
        fine = 32 * np.fft.ifft(spectrum, 64 * samples)[:, : 32 * samples]
        back = np.hypot(x - position[0], z - position[1])
        for index, signal in enumerate(fine):
            time = (outward_path(acquisition.transmits, index, x, z) + back) / acquisition.sound_speed
            terms[element] += np.interp(
                32 * rate * (time - starts[index]), np.arange(len(signal)), signal, 0, 0
            )
        terms[element] *= receive_weight(acquisition, element, x, z, **aperture)
    return terms


def delay_and_sum(channels, acquisition, x, z, **aperture):
    """The analytic image of RF data at the points (x, z)."""
    return delayed_signals(channels, acquisition, x, z, **aperture).sum(axis=0)


def point_echoes(acquisition, samples, points, amplitudes=1.0):
    """Gaussian pulses from (x, z) points in closed form, sampled as the acquisition says."""
    probe, (x, z) = acquisition.probe, np.atleast_2d(points).T
    sigma = np.sqrt(8 * np.log(2)) / (2 * np.pi * probe.bandwidth * probe.center_frequency)
    starts = np.broadcast_to(acquisition.start_time, len(acquisition.transmits))
    times = starts[:, None] + np.arange(samples) / acquisition.sampling_frequency
    echoes = np.zeros((len(starts), probe.elements, samples), complex)
    reach = np.ceil(5 * sigma * acquisition.sampling_frequency).astype(int)
    for index, element in np.ndindex(echoes.shape[:2]):
        back = np.hypot(x - probe.positions[element, 0], z - probe.positions[element, 1])
        delay = (outward_path(acquisition.transmits, index, x, z) + back) / acquisition.sound_speed
        near = np.searchsorted(times[index], delay) + np.arange(-reach, reach + 1)[:, None]
        recorded, near = (near >= 0) & (near < samples), near.clip(0, samples - 1)
        lag = times[index, near] - delay
        pulses = recorded * np.exp(-(lag**2) / (2 * sigma**2) + 2j * np.pi * probe.center_frequency * lag)
        np.add.at(
            echoes[index, element], near, pulses * amplitudes * receive_weight(acquisition, element, x, z)
        )
    if acquisition.demodulation_frequency is None:
        return echoes.real
    return echoes * np.exp(-2j * np.pi * acquisition.demodulation_frequency * times[:, None])


def huygens(acquisition, physics, points, amplitudes, samples, delays=None, length=4096):
    """Every path from an element to a point to an element, each with its own delay and loss, in float64.

    `delays` take the place of the acquisition's waves, with NaN for an element that does not fire.
    """
    probe, physics = acquisition.probe, physics.settled(acquisition)
    f = np.fft.rfftfreq(length, 1 / acquisition.sampling_frequency)[1:, None, None]
    k, unit = f / physics.sound_speed, acquisition.wavelength
    x, z = (points[:, None] - probe.positions).transpose(2, 0, 1)
    r, angle = np.hypot(x, z), np.arctan2(x, z)
    leg = np.cos(angle) * np.sinc(k * probe.width * np.sin(angle)) / np.sqrt(r) * physics.sensitivity
    leg = leg * np.exp(-2j * np.pi * (k * r + f * physics.aberration))
    leg *= 10 ** (-physics.attenuation * f / 1e6 * 100 * r / 20)
    pulse = 0.5 ** ((2 * (f[:, 0] / probe.center_frequency - 1) / probe.bandwidth) ** 2)
    records = []
    for wave, start in enumerate(acquisition.start_times):
        if delays is None:
            firing = outward_path(acquisition.transmits, wave, *probe.positions.T) / acquisition.sound_speed
        else:
            firing = delays[wave]
        drive = np.nan_to_num(np.exp(-2j * np.pi * f * firing))
        field = (probe.pitch * np.sqrt(1j * k) * leg * drive).sum(axis=-1)
        heard = np.einsum("fp,p,fpe->fe", field, amplitudes, np.sqrt(unit) * leg)
        spectrum = np.pad(heard * pulse * np.exp(2j * np.pi * f[:, 0] * start), [(1, 0), (0, 0)])
        records.append(np.fft.irfft(spectrum, axis=0)[:samples].T * length / 2 / pulse.sum())
    return np.array(records)
