import jax
import numpy as np
import pytest
import scipy.signal

import usjax
from tests.reference import error_db, point_echoes
from usjax import signal
from usjax._core.platforms import assuming

PROBE = usjax.Probe.linear(elements=4, pitch=3e-4, center_frequency=5e6, bandwidth=0.2)
RF = usjax.Acquisition(PROBE, usjax.PlaneWaves([0.0, 0.1]), 20e6, start_time=[1.03e-6, 2.31e-6])
BAND_PASS = RF.replace(sampling_frequency=20e6 / 3)
IQ = RF.replace(sampling_frequency=10e6, demodulation_frequency=4.5e6)


def tone(acquisition, frequency):
    times = np.broadcast_to(np.arange(600) / acquisition.sampling_frequency, (2, 4, 600))
    wave = np.exp(2j * np.pi * (frequency - (acquisition.demodulation_frequency or 0)) * times)
    return wave if acquisition.demodulation_frequency else wave.real


@pytest.mark.parametrize("length", [64, 65])
def test_the_analytic_signal_matches_scipy(length):
    data = np.random.default_rng(0).standard_normal((length, 3))
    assert error_db(signal.analytic_signal(data, axis=0), scipy.signal.hilbert(data, axis=0)) < -110


def test_a_taper_removes_the_tails_of_a_pulse_that_fills_the_band():
    impulse = np.eye(1, 400, 200)[0]
    plain, tapered = (np.abs(signal.analytic_signal(impulse, taper=taper)) for taper in (0.0, 0.15))
    assert plain[240:].max() > 0.01
    assert tapered[240:].max() < 1e-3


@pytest.mark.parametrize(("acquisition", "decimation"), [(RF, 1), (RF, 5), (BAND_PASS, 2), (IQ, 2)])
def test_demodulation_gives_the_iq_data_of_the_same_echo(acquisition, decimation):
    channels = point_echoes(acquisition, 400, [1e-3, 8e-3])
    iq, described = signal.demodulate(channels, acquisition, decimation=decimation)
    assert described.demodulation_frequency == 5e6
    assert error_db(iq, point_echoes(described, 400 // decimation, [1e-3, 8e-3])) < -55


@pytest.mark.parametrize("acquisition", [RF, BAND_PASS, IQ])
@pytest.mark.parametrize(("frequency", "gain"), [(4.6e6, 1), (4e6, 0.5), (5.2e6, 0.5), (6.2e6, 0)])
def test_the_band_is_in_acoustic_frequencies_for_every_sampling(acquisition, frequency, gain):
    data = tone(acquisition, frequency)
    filtered = signal.bandpass(data, acquisition, (4e6, 5.2e6))
    np.testing.assert_allclose(filtered[..., 200:400], gain * data[..., 200:400], atol=2e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: signal.bandpass(data, RF, (3, 7)), "in hertz"),
        (lambda data: signal.bandpass(data, RF, 5e6), r"\(low, high\)"),
        (lambda data: signal.bandpass(data, RF, data[0, 0, :2]), "is static"),
        (lambda data: signal.bandpass(data, RF, ("3e6", "7e6")), "must be numbers"),
        (lambda data: signal.bandpass(data, IQ), "real channels"),
        (lambda data: signal.pulse_filter(data + 0j, RF), "demodulation_frequency"),
        (lambda data: signal.demodulate(data.T, RF), "transmit=2, element=4"),
        (lambda data: signal.demodulate(data, RF, decimation=0), "at least 1"),
        (lambda data: signal.time_gain(data[:1], RF), "transmit=2, element=4"),
        (lambda data: signal.time_gain(data, RF, [0.3, 0.5]), "one number"),
        (lambda data: signal.analytic_signal(data + 0j), "must be real"),
        (lambda data: signal.analytic_signal(data > 0), "numbers, not bool"),
    ],
)
def test_bad_arguments_are_refused_with_the_fix_under_jit(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jax.jit(call)(tone(RF, 5e6))


def test_new_data_of_the_same_shape_compiles_nothing():
    def process(data, acquisition):
        filtered = signal.pulse_filter(signal.bandpass(data, acquisition), acquisition)
        return signal.demodulate(signal.time_gain(filtered, acquisition), acquisition)[0]

    first = process(tone(RF, 5e6), RF)
    with jax.no_tracing():
        second = process(2 * tone(RF, 5e6), RF)
    assert error_db(second, 2 * np.asarray(first)) < -100


def test_an_accelerator_filters_every_trace_at_once():
    acquisition = RF.replace(probe=usjax.Probe.preset("L7-4"))
    channels = np.random.default_rng(0).standard_normal((2, 2, 128, 100), np.float32)
    demodulated = jax.jit(lambda channels: signal.demodulate(channels, acquisition, decimation=2)[0])
    with assuming("gpu"):
        at_once = demodulated(channels)
    assert error_db(at_once, np.asarray(demodulated(channels))) < -120
    for platforms in ["cpu"], ["cuda", "tpu"]:
        program = jax.export.export(demodulated, platforms=platforms)(channels).mlir_module()
        assert ("stablehlo.while" in program) == (platforms == ["cpu"])


def test_time_gain_undoes_the_two_way_loss():
    acquisition = RF.replace(start_time=2 * 0.02 / 1540)
    gain = signal.time_gain(np.ones((2, 4, 10), np.int16), acquisition, 0.5)
    np.testing.assert_allclose(20 * np.log10(gain[..., 0]), 0.5 * 5 * 4, rtol=1e-5)


def test_the_centre_frequency_is_found_under_noise_and_an_offset():
    rng = np.random.default_rng(0)
    echoes = point_echoes(
        RF, 800, rng.uniform([-5e-3, 2e-3], [5e-3, 0.03], (3000, 2)), rng.standard_normal(3000)
    )
    data = echoes + echoes.std() * (5 + 0.5 * rng.standard_normal(echoes.shape))
    assert signal.estimate_center_frequency(data, 20e6) == pytest.approx(5e6, rel=0.02)


@pytest.mark.parametrize("noise", [0.0, 0.1])
@pytest.mark.parametrize("fall", [0.0, 1.2e6])
def test_the_centre_frequency_is_that_before_attenuation(fall, noise):
    """Speckle with a Gaussian band, which attenuation lowers in proportion to depth, and then no echoes."""
    rng, times = np.random.default_rng(0), np.arange(2000) / 20e6
    baseband = scipy.ndimage.gaussian_filter1d(rng.normal(size=(64, 2000, 2)), 2.5, axis=1) @ [1, 1j]
    rf = (baseband * np.exp(2j * np.pi * (5e6 * times - fall * times**2 / (2 * times[-1])))).real
    rf = np.pad(rf, [(0, 0), (0, 1000)]) + noise * rf.std() * rng.normal(size=(64, 3000))
    assert signal.estimate_center_frequency(rf, 20e6) == pytest.approx(5e6, rel=0.015)
