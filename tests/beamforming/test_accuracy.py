"""Both methods against exact float64 delay-and-sum, and against points whose places are known."""

import dataclasses

import numpy as np
import pytest

import usjax
from tests.reference import band_limited_noise, delay_and_sum, error_db, point_echoes
from usjax.beamforming import upsampling

LINEAR = usjax.Probe.linear(elements=45, pitch=3e-4, center_frequency=5e6, bandwidth=0.6)
PHASED = usjax.Probe.linear(elements=45, pitch=1.5e-4, center_frequency=5e6, bandwidth=0.6)
CONVEX = usjax.Probe.convex(elements=45, pitch=3e-4, radius=0.02, center_frequency=5e6, bandwidth=0.6)
POINT = np.array([2.3e-3, 14.1e-3])
OPPOSITES = 0.1 * np.array([3, -1, 0, 4, -2, 1, -4, -3, 2])
"""Enough pairs of angles that the spectral path shares their geometry."""


def random_geometry(seed, angles=None):
    rng = np.random.default_rng(seed)
    frequency, speed = rng.uniform(2e6, 20e6), rng.uniform(1400, 1650)
    wavelength, elements = speed / frequency, int(rng.integers(16, 64))
    pitch = wavelength * [0.45, 0.78, 1.0, 1.4, 2.0][seed % 5]
    angles = rng.uniform(-0.5, 0.5, 2) if angles is None else angles
    acquisition = usjax.Acquisition(
        usjax.Probe.linear(elements=elements, pitch=pitch, center_frequency=frequency),
        usjax.PlaneWaves(angles),
        sampling_frequency=frequency * rng.uniform(3.5, 6),
        start_time=rng.uniform(-10, 10, len(angles)) / frequency,
        sound_speed=speed,
    )
    left, right = np.sort(rng.uniform(-0.9, 0.9, 2)) * elements * pitch
    depths = wavelength * np.geomspace(3, rng.uniform(25, 90), 60)
    shape = len(angles), elements, int(rng.integers(500, 900))
    channels = band_limited_noise(rng, shape, frequency, acquisition.sampling_frequency)
    return channels, acquisition, usjax.Grid(x=np.linspace(left, right, 30), z=depths)


@pytest.mark.optimized
@pytest.mark.parametrize(
    ("seed", "platform", "spline", "angles"),
    [
        (0, "cpu", upsampling.LINEAR, None),
        (2, "gpu", upsampling.CUBIC, None),
        (1, "cpu", upsampling.CUBIC, OPPOSITES),
        (3, "tpu", upsampling.LINEAR, None),
        (4, "cpu", upsampling.SMOOTH, None),
    ],
)
def test_every_variant_of_both_methods_matches_the_exact_sum(seed, platform, spline, angles):
    channels, acquisition, grid = random_geometry(seed, angles)
    plan = usjax.plan(acquisition, grid, channels.shape[-1], platform=platform)
    plan = dataclasses.replace(plan, tuning=plan.tuning._replace(splines=(spline,)))
    exact = delay_and_sum(channels, acquisition, *np.meshgrid(grid.x, grid.z))
    deep = grid.z >= 14 * acquisition.wavelength
    for method in ("das", "spectral"):
        image = np.asarray(
            usjax.beamform(channels, acquisition, grid, method=method, analytic=True, plan=plan)
        )
        assert error_db(image[deep], exact[deep]) < -40
        assert error_db(image[~deep], exact[~deep]) < -25


@pytest.mark.parametrize(("share", "lower"), [(0.001, 1), (0.01, 0.8), (0.1, 0.8)])
def test_on_clipped_samples_auto_is_as_near_the_unclipped_image_as_das(share, lower):
    acquisition, rng = usjax.Acquisition(LINEAR, usjax.PlaneWaves([0.0]), 20e6), np.random.default_rng(0)
    grid = usjax.Grid(np.linspace(-6e-3, 6e-3, 240), np.linspace(5e-3, 18e-3, 600))
    amplitudes = np.append(rng.standard_normal(295), [100] * 5)
    echoes = point_echoes(acquisition, 560, rng.uniform([-6e-3, 3e-3], [6e-3, 19e-3], (300, 2)), amplitudes)
    limit = np.quantile(np.abs(echoes), 1 - share)
    clipped = np.clip(echoes, -lower * limit, limit)
    exact = delay_and_sum(echoes, acquisition, *np.meshgrid(grid.x[::8], grid.z[::8])).real
    auto, das = (
        usjax.beamform(clipped, acquisition, grid, method=name)[::8, ::8] for name in ("auto", "das")
    )
    assert usjax.plan(acquisition, grid, 560).method == "spectral"
    assert error_db(auto, exact) < error_db(das, exact) + 0.1


def test_auto_leaves_wide_elements_to_delay_and_sum():
    def method(wavelengths, bandwidth=0.75):
        probe = usjax.Probe.linear(
            elements=128, pitch=6e-4, width=wavelengths * 308e-6, center_frequency=5e6, bandwidth=bandwidth
        )
        acquisition = usjax.Acquisition(probe, usjax.PlaneWaves([0.0]), 20e6)
        return usjax.plan(acquisition, usjax.default_grid(acquisition, 2000), 2000).method

    assert (method(1.3), method(1.75), method(1.3, bandwidth=0.9)) == ("spectral", "das", "das")


@pytest.mark.optimized
def test_the_papers_geometry_takes_the_spectral_path_and_is_exact():
    rng = np.random.default_rng(0)
    waves = usjax.PlaneWaves(np.radians([-16.34, 0, 16.34]))
    acquisition = usjax.Acquisition(
        usjax.Probe.preset("9L-D"), waves, 250e6 / 12, start_time=-89 * 12 / 250e6
    )
    step = acquisition.wavelength / 8
    grid = usjax.Grid(x=(np.arange(1189) - 594) * step, z=1e-3 + np.arange(1483) * step)
    channels = band_limited_noise(rng, (3, 192, 2133), 5.208e6, 250e6 / 12)
    assert usjax.plan(acquisition, grid, 2133).method == "spectral"
    image = np.asarray(usjax.beamform(channels, acquisition, grid))[::19, ::22]
    exact = delay_and_sum(channels, acquisition, *np.meshgrid(grid.x[::22], grid.z[::19])).real
    assert image.dtype == np.float32
    assert error_db(image[5:], exact[5:]) < -45
    assert error_db(image[:5], exact[:5]) < -30


@pytest.mark.optimized
@pytest.mark.parametrize("window", ["tukey", "hann", "hamming", "rectangular"])
def test_auto_is_exact_with_an_f_number(window):
    channels, acquisition, grid = random_geometry(2)
    x = np.linspace(-1, 1, 150) * 2 * acquisition.probe.positions[-1, 0]  # Several tiles.
    grid = usjax.Grid(x, grid.z)
    exact = delay_and_sum(channels, acquisition, *np.meshgrid(grid.x, grid.z), f_number=1.3, window=window)
    image = usjax.beamform(channels, acquisition, grid, f_number=1.3, window=window)
    assert error_db(image, exact.real) < -40


@pytest.mark.parametrize("method", ["das", "spectral"])
def test_rf_iq_and_band_pass_samples_give_one_image(method):
    probe = usjax.Probe.linear(elements=24, pitch=3e-4, center_frequency=5e6, bandwidth=0.13)
    rf = usjax.Acquisition(probe, usjax.PlaneWaves([-0.1, 0.2]), 20e6, start_time=[7.03e-6, 8.11e-6])
    grid = usjax.Grid(x=np.linspace(0, 4e-3, 20), z=np.linspace(12e-3, 16e-3, 30))
    exact = delay_and_sum(point_echoes(rf, 480, POINT), rf, *np.meshgrid(grid.x, grid.z))
    iq = rf.replace(sampling_frequency=4e6, demodulation_frequency=4.9e6)
    for acquisition in iq, rf.replace(sampling_frequency=20e6 / 3), rf.replace(sampling_frequency=4e6):
        channels = point_echoes(acquisition, int(24e-6 * acquisition.sampling_frequency), POINT)
        analytic = None if acquisition is iq else True
        image = usjax.beamform(channels, acquisition, grid, method=method, analytic=analytic)
        assert error_db(image, exact) < -40


@pytest.mark.parametrize(
    ("probe", "waves"),
    [
        (LINEAR, usjax.PlaneWaves([-0.3, 0.1, 0.2])),
        (CONVEX, usjax.PlaneWaves([-0.3, 0.1, 0.2])),
        (PHASED, usjax.DivergingWaves([[-2e-3, -5e-3], [1e-3, -6e-3], [3e-3, -4e-3]])),
        (CONVEX, usjax.DivergingWaves([[-2e-3, -0.02], [0, -0.02], [4e-3, -0.015]])),
        (PHASED, usjax.FocusedWaves([[1e-3, 9e-3], [1.5e-3, 9e-3], [3.5e-3, 0.02]], 6.6e-3)),
        (
            LINEAR,
            usjax.FocusedWaves(
                [[x, 8e-3] for x in (1e-3, 2e-3, 3e-3)], 5e-3, [[1e-3, 0], [2e-3, 0], [3e-3, 0]]
            ),
        ),
        (
            CONVEX,
            usjax.FocusedWaves([[2e-3, 0.02], [3e-3, 0.02], [4e-3, 0.02]], 8e-3, CONVEX.positions[24:27]),
        ),
        (LINEAR, usjax.SingleElements(LINEAR.positions[[3, 20, 40]])),
        (CONVEX, usjax.SingleElements(CONVEX.positions[[3, 20, 40]])),
    ],
)
def test_every_geometry_finds_a_point(probe, waves):
    acquisition = usjax.Acquisition(probe, waves, 20e6, start_time=5.3e-6)
    channels = point_echoes(acquisition, 400, POINT)
    grid = usjax.PolarGrid(np.linspace(0.04, 0.16, 61), np.linspace(23e-3, 25.5e-3, 81), apex=-0.01)
    image = np.asarray(usjax.beamform(channels, acquisition, grid, analytic=True))
    peak = np.unravel_index(np.abs(image).argmax(), grid.shape)
    assert np.linalg.norm(grid.points()[peak] - POINT) < acquisition.wavelength / 4
    if not isinstance(waves, usjax.FocusedWaves):
        assert error_db(image, delay_and_sum(channels, acquisition, *np.moveaxis(grid.points(), -1, 0))) < -40


def test_a_focused_beam_counts_only_where_it_reaches():
    acquisition = usjax.Acquisition(LINEAR, usjax.FocusedWaves([[0, 0.01]], 5e-3), 20e6)
    channels = band_limited_noise(np.random.default_rng(0), (1, 45, 600), 5e6, 20e6)
    points = np.array([[0.5e-3, 16e-3], [0, 5e-3], [3e-3, 10.5e-3], [4e-3, 16e-3]])
    image = usjax.beamform(channels, acquisition, usjax.Points(points), analytic=True)[0]
    assert error_db(image[:2], delay_and_sum(channels, acquisition, *points[:2].T)) < -40
    np.testing.assert_array_equal(image[2:], 0)


def test_skipping_what_beams_and_apertures_miss_changes_nothing():
    origins = CONVEX.positions[2::8]
    waves = usjax.FocusedWaves(origins + 8e-3 * CONVEX.normals[2::8], 3e-3, origins)
    acquisition = usjax.Acquisition(CONVEX, waves, 20e6)
    channels = band_limited_noise(np.random.default_rng(0), (len(waves), 45, 600), 5e6, 20e6)
    grid = usjax.PolarGrid(np.linspace(-0.6, 0.6, 200), np.linspace(0.021, 0.04, 150), apex=-0.02)
    tiled, whole = (
        usjax.beamform(
            channels, acquisition, grid, plan=usjax.plan(acquisition, grid, 600, f_number=2, platform=name)
        )
        for name in ("cpu", "gpu")
    )
    assert error_db(tiled, np.asarray(whole)) < -80


def test_nothing_comes_from_outside_the_record_or_behind_the_array():
    acquisition = usjax.Acquisition(LINEAR, usjax.PlaneWaves([0.0]), 20e6, start_time=15e-6)
    points = usjax.Points([[0, 2e-3], [0, 0.05], [0, -0.015], [0, 0.0], [0, 0.015]])
    image = usjax.beamform(np.ones((1, 45, 200), np.int16), acquisition, points)[0]
    np.testing.assert_array_equal(image[:4], 0)
    assert image[4] > 20
