from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.signal import hilbert

import usjax
from tests.io import scenes
from tests.reference import error_db, huygens, point_echoes
from tests.rounding import rounded
from usjax._core.platforms import assuming
from usjax.simulation import (
    Physics,
    Pulse,
    Reverberation,
    point_phantom,
    random_physics,
    random_probe,
    tissue_phantom,
)
from usjax.simulation.rf import angular_spectrum, propagation, scanning

PROBE = usjax.Probe.linear(elements=32, pitch=2.4e-4, center_frequency=5e6, bandwidth=0.6)
ACQUISITION = usjax.Acquisition(PROBE, usjax.PlaneWaves([0.0, 0.2]), 20e6, start_time=[0, -1e-6])
POINTS, AMPLITUDES = np.array([[1e-3, 11e-3], [-2e-3, 7e-3], [3e-3, 9e-3]]), np.array([1, -0.5, 2])
PHANTOM, SAMPLES = point_phantom(POINTS, AMPLITUDES), 448


def simulate(physics, acquisition=ACQUISITION, **options):
    return np.asarray(usjax.simulate(PHANTOM, acquisition, SAMPLES, physics=physics, **options))


@pytest.mark.parametrize(("method", "limit"), [("das", -42), ("spectral", -32)])
def test_both_methods_give_huygens_sum_with_every_flaw(method, limit):
    rng = np.random.default_rng(0)
    physics = Physics(
        attenuation=0.7,
        sound_speed=1495,
        aberration=rng.normal(0, 2e-8, 32),
        sensitivity=rng.uniform(0.8, 1.2, 32) * (np.arange(32) != 5),
    )
    channels = simulate(physics, method=method)
    assert error_db(channels, huygens(ACQUISITION, physics, POINTS, AMPLITUDES, SAMPLES)) < limit
    assert not channels[:, 5].any()


@pytest.mark.parametrize(
    ("method", "format", "values"),
    [("das", "tf32", 2**27), ("das", "bfloat16", 2**13), ("spectral", "bfloat16", 2**22)],
)
def test_an_accelerator_gives_the_cpus_sum_whole_or_in_parts(method, format, values, monkeypatch):
    for module in propagation, angular_spectrum:
        monkeypatch.setattr(module, "ACCELERATOR_VALUES", values)
    with rounded(format):
        found = simulate(Physics(), method=method)
    assert error_db(found, simulate(Physics(), method=method)) < -80


@pytest.mark.parametrize("method", ["das", "spectral"])
def test_only_a_cpu_loops_over_frequencies_and_tiles(method):
    def echoes(reflectivity):
        phantom = usjax.Phantom(reflectivity, PHANTOM.grid)
        return usjax.simulate(phantom, ACQUISITION, SAMPLES, physics=Physics(), method=method)

    def loops(*platforms):
        exported = jax.export.export(run, platforms=platforms)(PHANTOM.reflectivity)
        return exported.mlir_module().count("stablehlo.while")

    run = jax.jit(echoes)
    assert loops("cpu") == 2
    assert loops("cuda", "tpu") == (method == "das")  # That one is over chunks of scatterers.


@pytest.mark.parametrize(
    ("platform", "scatterers", "waves", "method"),
    [
        ("cpu", 3, 1, "das"),
        ("cpu", 3000, 1, "spectral"),
        ("gpu", 3000, 1, "das"),
        ("gpu", 3000, 87, "spectral"),
    ],
)
def test_auto_chooses_by_the_platforms_costs(platform, scatterers, waves, method, monkeypatch):
    chosen = []
    monkeypatch.setattr(propagation, "direct", lambda drive, *_: chosen.append("das") or drive)
    monkeypatch.setattr(scanning, "angular", lambda drive, *_: chosen.append("spectral") or drive)
    acquisition = usjax.Acquisition(PROBE, usjax.PlaneWaves(np.linspace(0, 0.2, waves)), 20e6)
    with assuming(platform):
        scanning.scatter(point_phantom(np.resize(POINTS, (scatterers, 2))), acquisition, SAMPLES, Physics())
    assert chosen == [method]


def test_a_point_returns_the_pulse_after_spreading_and_then_the_edge_waves():
    wide = usjax.Probe.linear(elements=128, pitch=1e-4, center_frequency=5e6, bandwidth=0.6)
    acquisition, depth = usjax.Acquisition(wide, usjax.PlaneWaves([0.0]), 20e6), 8e-3
    echo = np.asarray(usjax.simulate(point_phantom([[0, depth]]), acquisition, 400, physics=Physics()))[0, 64]
    main = point_echoes(acquisition, 400, [0, depth])[0, 64] * np.sqrt(acquisition.wavelength / depth)
    assert error_db(echo[:222], main[:222]) < -35
    late = np.abs(hilbert(echo - main))
    assert late.argmax() == pytest.approx((depth + np.hypot(depth, 6.4e-3)) / 1540 * 20e6, abs=1)
    assert -30 < 20 * np.log10(late.max() / np.abs(hilbert(main)).max()) < -15


@pytest.mark.parametrize("name", ["linear-plane", "linear-diverging", "linear-single", "convex-plane"])
def test_it_agrees_with_files_that_simus_wrote(name):
    recording = usjax.load(Path(scenes.__file__).parent / "fixtures" / f"simus-{name}.mat")
    acquisition, theirs = recording.acquisition, recording.channels[0]
    physics = Physics(pulse=Pulse.of(acquisition.probe, cycles=1, order=np.log(126) / np.log(2 / 0.75)))
    ours = usjax.simulate(point_phantom([scenes.POINT]), acquisition, theirs.shape[-1], physics=physics)
    # Its line sources turn the phase by a constant, and tilt the spectrum a little.
    ours, theirs = hilbert(np.asarray(ours)), hilbert(theirs)
    assert abs(np.vdot(ours, theirs)) / np.linalg.norm(ours) / np.linalg.norm(theirs) > 0.98


def test_reverberation_repeats_each_channel_and_time_gain_follows_noise():
    gains = np.linspace(-0.3, 0.3, 32)[:, None]
    plain, repeated = simulate(Physics()), simulate(Physics(reverberation=Reverberation([1e-6], gains)))
    assert error_db(repeated[..., 20:], plain[..., 20:] + gains * plain[..., :-20]) < -45
    noisy = {"key": jax.random.key(0), "noise_db": -10}
    expected = usjax.signal.time_gain(simulate(Physics(), **noisy), ACQUISITION, 0.5)
    assert error_db(simulate(Physics(time_gain=0.5), **noisy), expected) < -80


def test_scatterers_move_between_transmits():
    step = np.array([[[1e-4, 4e-5], [0, -6e-5], [0, 0]]])
    expected = [
        huygens(ACQUISITION, Physics(), POINTS + (n - 0.5) * step[0], AMPLITUDES, SAMPLES)[n]
        for n in range(2)
    ]
    assert error_db(simulate(Physics(motion=step)), np.array(expected)) < -42


def test_iq_samples_are_the_demodulated_rf():
    iq = ACQUISITION.replace(demodulation_frequency=5e6)
    expected, _ = usjax.signal.demodulate(simulate(Physics()), ACQUISITION)
    assert error_db(simulate(Physics(), iq), expected) < -45


def test_the_gradient_in_the_reflectivity_is_the_transpose():
    def overlap(reflectivity):
        phantom = usjax.Phantom(reflectivity, PHANTOM.grid)
        return (
            usjax.simulate(phantom, ACQUISITION, SAMPLES, physics=Physics(), method="spectral") * echoes
        ).sum()

    echoes = simulate(Physics())
    value, gradient = jax.value_and_grad(overlap)(PHANTOM.reflectivity)
    assert np.vdot(gradient, PHANTOM.reflectivity) == pytest.approx(float(value), rel=0.02)


def test_a_measured_pulse_is_timed_and_scaled_by_its_peak():
    time = np.arange(300) / 50e6 - 2.013e-6
    sigma = np.sqrt(8 * np.log(2)) / (2 * np.pi * 0.6 * 5e6)
    waveform = 37 * np.exp(-(time**2) / (2 * sigma**2)) * np.cos(2 * np.pi * 5e6 * time)
    assert error_db(simulate(Physics(pulse=Pulse(waveform, 50e6))), simulate(Physics())) < -35


def test_random_probes_span_their_ranges_and_scenes_follow_their_keys():
    probes = [random_probe(jax.random.key(seed)) for seed in range(200)]
    found = np.array(
        [[p.pitch * p.center_frequency / 1540, p.elements, p.center_frequency / 1e6] for p in probes]
    )
    np.testing.assert_allclose(
        [found.min(axis=0), found.max(axis=0)], [[0.4, 64, 2], [2, 256, 25]], rtol=0.05
    )
    grid = usjax.Grid([-6e-3, 6e-3], [1e-3, 15e-3])
    first, again, other = (tissue_phantom(jax.random.key(seed), grid, 3e-4) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first.reflectivity, again.reflectivity)
    assert first.grid.shape == other.grid.shape and not np.allclose(first.reflectivity, other.reflectivity)
    assert (np.abs(first.grid.positions - [0, 8e-3]) < [6.1e-3, 7.1e-3]).all()
    flaws = [random_physics(jax.random.key(seed), ACQUISITION) for seed in range(60)]
    assert 0 < np.mean([(each.sensitivity == 0).any() for each in flaws]) < 0.5


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (lambda: Physics(attenuation=50), "dB/m"),
        (lambda: Physics(aberration=30.0), "microseconds"),
        (lambda: Pulse(np.zeros(9), 20e6), "not all of them zero"),
        (lambda: simulate(Physics(sensitivity=np.ones(7))), "each of the 32 elements"),
        (lambda: simulate(Physics(motion=np.zeros((5, 2)))), r"shape \(2,\) or \(1, 3, 2\)"),
        (lambda: simulate(Physics(), method="exact"), "'auto', 'spectral' or 'das'"),
        (lambda: usjax.simulate(point_phantom([[0, 1.4]]), ACQUISITION, 10**6, physics=Physics()), "limit"),
    ],
)
def test_mistakes_are_named(job, message):
    with pytest.raises(ValueError, match=message):
        job()
