"""f-k migration with an F-number, against exact float64 delay-and-sum."""

import dataclasses
import functools

import jax
import numpy as np
import pytest

import usjax
from tests.reference import band_limited_noise, delay_and_sum, error_db, point_echoes
from tests.rounding import rounded
from usjax.beamforming.aperture import Aperture
from usjax.beamforming.planning import repays_compiling, settle

PROBE = usjax.Probe.linear(elements=40, pitch=3e-4, center_frequency=5e6)
ACQUISITION = usjax.Acquisition(PROBE, usjax.PlaneWaves([0.2, -0.1, 0.0]), 20e6, start_time=[0, 1e-6, -1e-6])
GRID = usjax.Grid(x=np.linspace(-7e-3, 5e-3, 23), z=np.linspace(1e-3, 14e-3, 48))
NOISE = band_limited_noise(np.random.default_rng(0), (3, 40, 420), 5e6, 20e6).astype(np.float32)
HANN = {"f_number": 1.2, "window": "hann"}


def exact(channels, acquisition, grid, **aperture):
    return delay_and_sum(channels, acquisition, *np.meshgrid(grid.x, grid.z), **aperture)


def random_job(seed):
    rng = np.random.default_rng(seed)
    frequency, speed = rng.uniform(2e6, 20e6), rng.uniform(1400, 1650)
    wavelength, elements, waves = speed / frequency, int(rng.integers(24, 64)), int(rng.integers(2, 11))
    pitch, depth = wavelength * rng.uniform(0.8, 2), rng.uniform(60, 120)
    acquisition = usjax.Acquisition(
        usjax.Probe.linear(elements=elements, pitch=pitch, center_frequency=frequency),
        usjax.PlaneWaves(rng.uniform(-0.5, 0.5, waves)),
        sampling_frequency=frequency * rng.uniform(3.5, 6),
        start_time=rng.uniform(-10, 10, waves) / frequency,
        sound_speed=speed,
    )
    samples = round(rng.uniform(1.8, 2.6) * depth * acquisition.sampling_frequency / frequency)
    channels = band_limited_noise(rng, (waves, elements, samples), frequency, acquisition.sampling_frequency)
    x = np.linspace(rng.uniform(-0.7, -0.1), rng.uniform(0.1, 0.7), 30) * elements * pitch
    grid = usjax.Grid(x, rng.permutation(np.linspace(3, depth, 80)) * wavelength)
    return (
        channels,
        acquisition,
        grid,
        {"f_number": rng.uniform(0.8, 2.5), "window": ["tukey", "hann"][seed % 2]},
    )


@pytest.mark.optimized
@pytest.mark.parametrize(("seed", "platform"), [(0, "cpu"), (1, "cpu"), (2, "gpu")])
def test_random_geometries_are_exact_at_every_depth(seed, platform):
    channels, acquisition, grid, aperture = random_job(seed)
    plan = usjax.plan(acquisition, grid, channels.shape[-1], method="spectral", platform=platform, **aperture)
    assert plan.stack is not None
    with rounded("bfloat16"):
        image = np.asarray(usjax.beamform(channels, acquisition, grid, analytic=True, plan=plan))
    expected = exact(channels, acquisition, grid, **aperture)
    assert error_db(image, expected) < -44
    for rows in np.split(np.argsort(grid.z), 8)[:7]:  # The last may lie past the record.
        assert error_db(image[rows], expected[rows]) < -40


def test_auto_takes_the_slabs_for_a_compound_and_only_with_a_window_that_fades_out():
    probe, waves = usjax.Probe.preset("L11-4v"), usjax.PlaneWaves(np.radians(np.linspace(-16, 16, 75)))
    acquisition = usjax.Acquisition(probe, waves, 4 * probe.center_frequency)
    grid = usjax.default_grid(acquisition, 1536)
    for platform in ("cpu", "gpu"):
        methods = [
            usjax.plan(acquisition, grid, 1536, f_number=1.75, window=window, platform=platform).method
            for window in ("tukey", "hann", "hamming", "rectangular")
        ]
        assert methods == ["spectral", "spectral", "das", "das"]


def test_a_single_run_takes_the_slabs_only_for_enough_frames():
    acquisition = usjax.Acquisition(
        usjax.Probe.preset("L7-4"), usjax.PlaneWaves(np.linspace(-0.2, 0.2, 5)), 20e6
    )
    job = acquisition, usjax.default_grid(acquisition, 1200), 1200, Aperture(1.5)
    assert [repays_compiling(*job, frames) for frames in (1, 100)] == [False, True]


@pytest.mark.parametrize(
    "options", [{"method": "spectral"}, {"method": "spectral", **HANN}], ids=["whole", "slabs"]
)
def test_float32_samples_give_a_float64_image_under_x64(options):
    with jax.enable_x64(True):
        form = functools.partial(usjax.beamform, acquisition=ACQUISITION, grid=GRID, **options)
        assert jax.eval_shape(form, NOISE).dtype == np.float64


def test_a_window_with_a_step_is_exact_even_when_the_spectral_method_is_asked_for():
    image = usjax.beamform(NOISE, ACQUISITION, GRID, method="spectral", f_number=1.2, window="rectangular")
    assert error_db(image, exact(NOISE, ACQUISITION, GRID, f_number=1.2, window="rectangular").real) < -40


@pytest.mark.parametrize("changes", [{"demodulation_frequency": 4.9e6}, {}], ids=["IQ", "band-pass"])
def test_iq_and_band_pass_samples_give_the_image_of_rf(changes):
    probe = usjax.Probe.linear(elements=40, pitch=3e-4, center_frequency=5e6, bandwidth=0.13)
    rf = usjax.Acquisition(probe, usjax.PlaneWaves([-0.1, 0.2]), 20e6, start_time=[7.03e-6, 8.11e-6])
    grid, point = usjax.Grid(np.linspace(0, 4e-3, 20), np.linspace(12e-3, 16e-3, 30)), [2.3e-3, 14.1e-3]
    slow = rf.replace(sampling_frequency=4e6, **changes)
    image = usjax.beamform(
        point_echoes(slow, 96, point), slow, grid, method="spectral", analytic=True, **HANN
    )
    assert error_db(image, exact(point_echoes(rf, 480, point), rf, grid, **HANN)) < -43


def test_a_plan_serves_any_traced_geometry_within_it_and_no_other():
    plan = usjax.plan(ACQUISITION, GRID, 420, method="spectral", **HANN)
    form = jax.jit(lambda acquisition, grid: usjax.beamform(NOISE, acquisition, grid, plan=plan))
    slower = ACQUISITION.replace(sound_speed=1470.0)
    for z in GRID.z, np.geomspace(14e-3, 1e-3, 48), np.linspace(12e-3, 13e-3, 48):
        grid = usjax.Grid(GRID.x, z)
        assert error_db(form(slower, grid), exact(NOISE, slower, grid, **HANN).real) < -43
    assert np.isnan(form(ACQUISITION.replace(sound_speed=1300.0), GRID)).all()


def test_the_gradient_in_the_data_is_the_adjoint_and_that_in_the_sound_speed_is_exact():
    plan = usjax.plan(ACQUISITION, GRID, 420, method="spectral", **HANN)
    pattern = exact(NOISE, ACQUISITION.replace(sound_speed=1541.0), GRID, **HANN).real

    def match(channels, speed):
        return (
            usjax.beamform(channels, ACQUISITION.replace(sound_speed=speed), GRID, plan=plan) * pattern
        ).sum()

    value, slopes = jax.jit(jax.value_and_grad(match))(NOISE, 1540.0)
    assert np.vdot(slopes, NOISE) == pytest.approx(float(value), rel=1e-4)

    above, below = (
        exact(NOISE, ACQUISITION.replace(sound_speed=c), GRID, **HANN).real for c in (1540.2, 1539.8)
    )
    slope = jax.jit(jax.grad(match, 1))(NOISE, 1540.0)
    assert slope == pytest.approx(((above - below) * pattern).sum() / 0.4, rel=0.02)


@pytest.mark.parametrize("aperture", [{}, HANN], ids=["whole aperture", "F-number"])
def test_an_array_off_the_origin_is_migrated_too(aperture):
    moved = ACQUISITION.replace(
        probe=dataclasses.replace(PROBE, positions=PROBE.positions - np.array([2e-3, 0.6e-3]))
    )
    grid = usjax.Grid(GRID.x, GRID.z[14:])
    image = usjax.beamform(NOISE, moved, grid, method="spectral", **aperture)
    assert error_db(image, exact(NOISE, moved, grid, **aperture).real) < -40


def test_elements_that_did_not_listen_add_nothing_and_the_rest_weigh_alike():
    listened = np.array([np.arange(40) < 28, np.arange(40) >= 12, np.arange(40) % 3 > 0])
    acquisition = ACQUISITION.replace(receive_apertures=listened)
    plan = usjax.plan(acquisition, GRID, 420, method="spectral", **HANN)
    assert plan.stack is not None
    image = usjax.beamform(np.where(listened[..., None], NOISE, np.nan), acquisition, GRID, plan=plan)
    counts = listened.sum(axis=0)
    weighted = NOISE * (listened * counts.mean() / counts)[..., None]
    assert error_db(image, exact(weighted, ACQUISITION, GRID, **HANN).real) < -47


def test_a_plan_for_delay_and_sum_has_no_slabs_until_they_are_asked_for():
    plan = usjax.plan(ACQUISITION, GRID, 420, method="das", **HANN)
    settled = settle(plan, ACQUISITION, GRID, 420, 1, "spectral", Aperture(), None)
    assert plan.stack is None
    assert settled.stack is not None
