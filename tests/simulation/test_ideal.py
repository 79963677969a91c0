import jax
import numpy as np
import pytest

import usjax
from tests.reference import error_db, point_echoes
from usjax.simulation import point_phantom, random_phantom, uniform_phantom

PROBE = usjax.Probe.linear(elements=32, pitch=3e-4, center_frequency=5e6)
CONVEX = usjax.Probe.convex(elements=32, pitch=3e-4, radius=0.02, center_frequency=5e6)
ACQUISITION = usjax.Acquisition(PROBE, usjax.PlaneWaves([0.0]), 20e6)
GRID = usjax.default_grid(ACQUISITION, 600)


@pytest.mark.parametrize(
    "acquisition",
    [
        ACQUISITION.replace(transmits=usjax.PlaneWaves([0.2]), start_time=2e-6),
        ACQUISITION.replace(probe=CONVEX, transmits=usjax.DivergingWaves([[1e-3, -0.02]])),
        ACQUISITION.replace(transmits=usjax.SingleElements(PROBE.positions[[2, 20]])),
        ACQUISITION.replace(transmits=usjax.FocusedWaves([[0, 8e-3]], 9e-3)),
    ],
)
def test_points_give_their_closed_form_echoes(acquisition):
    points, amplitudes = [[1e-3, 14e-3], [-0.3e-3, 5e-3]], np.array([1.0, -0.5])
    channels = usjax.simulate(point_phantom(points, amplitudes), acquisition, 600)
    assert error_db(channels, point_echoes(acquisition, 600, points, amplitudes)) < -40


def test_speckle_is_rayleigh_and_noise_has_its_level():
    phantom = uniform_phantom(jax.random.key(0), GRID)
    clean = usjax.simulate(phantom, ACQUISITION, 600)
    envelope = np.asarray(usjax.envelope(usjax.beamform(clean, ACQUISITION, GRID)))[200:-100, 30:-30]
    assert envelope.mean() / envelope.std() == pytest.approx(1.91, abs=0.12)
    noisy = usjax.simulate(phantom, ACQUISITION, 600, key=jax.random.key(1), noise_db=-20)
    assert error_db(noisy, clean) == pytest.approx(-20, abs=0.01)


def test_a_pitch_of_one_wavelength_makes_grating_lobes():
    def far_haze(elements):
        probe = usjax.Probe.linear(
            elements=elements, pitch=9.6e-3 / elements, width=1e-4, center_frequency=5e6
        )
        acquisition = ACQUISITION.replace(probe=probe)
        channels = usjax.simulate(point_phantom([[-4e-3, 8e-3]]), acquisition, 600)
        return usjax.bmode(usjax.beamform(channels, acquisition, GRID))[:, GRID.x > 2e-3].max()

    assert far_haze(32) > far_haze(96) + 6


def test_random_phantoms_differ_and_span_a_wide_range():
    phantoms = np.stack([random_phantom(jax.random.key(seed), GRID).reflectivity for seed in range(8)])
    np.testing.assert_array_equal(phantoms[0], random_phantom(jax.random.key(0), GRID).reflectivity)
    assert abs(np.corrcoef(np.sign(phantoms[:2]).reshape(2, -1))[0, 1]) < 0.02
    levels = 10 * np.log10((phantoms[:, :576, :120].reshape(8, 72, 8, 30, 4) ** 2).mean(axis=(2, 4)))
    assert np.ptp(np.percentile(levels, [1, 99])) > 55


PHASED = usjax.Probe.linear(elements=32, pitch=2.5e-4, center_frequency=3e6)
STEERING = np.radians(np.linspace(-30, 30, 7))


@pytest.mark.parametrize(
    "waves",
    [
        usjax.PlaneWaves(STEERING),
        usjax.DivergingWaves(-8e-3 * np.stack([np.sin(STEERING), np.cos(STEERING)], axis=1)),
    ],
)
def test_the_side_of_a_sector_is_as_bright_as_its_middle_with_an_f_number(waves):
    acquisition, angles = usjax.Acquisition(PHASED, waves, 12e6), np.radians([0, 35])
    phantom = point_phantom(0.025 * np.stack([np.sin(angles), np.cos(angles)], axis=1))
    channels = usjax.simulate(phantom, acquisition, 500)
    grid = usjax.PolarGrid(angles, np.linspace(0.024, 0.026, 21))
    middle, side = np.abs(usjax.beamform(channels, acquisition, grid, f_number=1.5, analytic=True)).max(0)
    assert abs(20 * np.log10(side / middle)) < 1
