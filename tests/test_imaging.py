import jax
import numpy as np
import pytest

import usjax
from usjax.normalization import depth_profile

GRID = usjax.Grid(x=np.linspace(-0.01, 0.01, 200), z=np.linspace(0.002, 0.04, 400))


def test_envelope_and_bmode_of_a_pulse():
    z = np.arange(-100, 100)[:, None] * np.ones((1, 3))
    shape = 7 * np.exp(-((z / 20) ** 2))
    np.testing.assert_allclose(usjax.envelope(shape * np.cos(z)), shape, atol=1e-4)
    np.testing.assert_allclose(usjax.envelope(shape * np.exp(1j * z)), shape, atol=1e-4)
    frames = np.stack([shape * np.cos(z), 1e-3 * shape * np.cos(z)])
    expected = np.maximum(20 * np.log10(shape / 7), -40)
    np.testing.assert_allclose(usjax.bmode(frames, dynamic_range=40), [expected, expected], atol=0.01)
    assert usjax.bmode(frames, reference=0.7).max() == pytest.approx(20, abs=1e-3)
    assert np.isfinite(usjax.bmode(np.zeros((4, 4)))).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda image: usjax.envelope(image[0]), r"\(\.\.\., z, x\)"),
        (lambda image: usjax.bmode(image, dynamic_range=-60), "above 0"),
        (lambda image: usjax.bmode(image, reference=np.ones(4)), r"broadcast to \(4, 3\)"),
        (lambda image: usjax.scan_convert(image + 0j, usjax.PolarGrid([0.0], [0.01])), "envelope"),
        (lambda image: usjax.scan_convert(image, usjax.PolarGrid([0.0], [0.01])), "sector has shape"),
    ],
)
def test_bad_images_are_refused_with_the_fix_under_jit(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jax.jit(call)(np.ones((4, 3)))


def test_the_default_grid_spans_the_aperture_and_the_record_without_aliasing():
    acquisition = usjax.Acquisition(
        usjax.Probe.preset("L7-4"), usjax.PlaneWaves([0.0]), 20e6, start_time=1e-5
    )
    grid = usjax.default_grid(acquisition, 1001)
    np.testing.assert_allclose([*grid.x[[0, -1]], *grid.z[[0, -1]]], [-0.018923, 0.018923, 0.0077, 0.0462])
    assert np.diff(grid.x).max() <= acquisition.wavelength / 4
    assert np.diff(grid.z).max() <= acquisition.wavelength / 8


@pytest.mark.parametrize(
    ("probe", "waves", "apex", "half_angle"),
    [
        ("C5-2v", usjax.PlaneWaves([0.0]), -49.57e-3, 63.5 * 508e-6 / 49.57e-3),
        ("P4-2v", usjax.DivergingWaves([[0, -5e-3]]), 0, np.pi / 4),
        ("P4-2v", usjax.FocusedWaves([[-0.03, 0.04], [0.03, 0.04]], 0.019), 0, np.arctan(0.75)),
        ("P4-2v", usjax.PlaneWaves([-0.6, 0, 0.6]), 0, 0.6),
    ],
)
def test_the_default_grid_is_a_sector_where_the_waves_fan_out(probe, waves, apex, half_angle):
    grid = usjax.default_grid(usjax.Acquisition(usjax.Probe.preset(probe), waves, 12e6), 1000)
    np.testing.assert_allclose([grid.apex, *grid.angles[[0, -1]]], [apex, -half_angle, half_angle], atol=1e-5)


def test_the_default_grid_holds_the_foci_of_a_trapezoid_and_of_a_narrow_fan():
    linear, angles = usjax.Probe.preset("L7-4"), np.linspace(-0.3, 0.3, 128)
    foci = linear.positions + 0.02 * np.stack([np.sin(angles), np.cos(angles)], axis=1)
    trapezoid = usjax.Acquisition(linear, usjax.FocusedWaves(foci, 8e-3, linear.positions), 20e6)
    np.testing.assert_allclose(usjax.default_grid(trapezoid, 1000).x[[0, -1]], linear.positions[[0, -1], 0])

    box = usjax.FocusedWaves([[0.02, 0.05], [0.03, 0.05]], 0.019)
    angles = usjax.default_grid(usjax.Acquisition(usjax.Probe.preset("P4-2v"), box, 12e6), 1000).angles
    assert 0 < angles[0] < box.directions.min() and box.directions.max() < angles[-1] < np.pi / 4


def test_scan_conversion_puts_each_value_in_its_place():
    sector = usjax.PolarGrid(np.linspace(-0.3, 0.6, 90), np.linspace(0.03, 0.08, 100), apex=-0.025)
    converted, grid = usjax.scan_convert(np.moveaxis(sector.points(), -1, 0), sector, fill=np.nan)
    x, z = np.meshgrid(grid.x, grid.z)
    angle, radius = np.arctan2(x, z + 0.025), np.hypot(x, z + 0.025)
    inside = (angle > -0.299) & (angle < 0.599) & (radius > 0.0301) & (radius < 0.0799)
    np.testing.assert_allclose(converted[:, inside], [x[inside], z[inside]], atol=1e-5)
    assert np.isnan(converted[:, (angle < -0.301) | (radius > 0.0801)]).all()


def test_normalisation_brings_other_speckle_to_0_db_everywhere():
    rng = np.random.default_rng(0)
    gain = 50 * np.exp(-20 * GRID.z[:, None]) * (1 + 10 * GRID.x[None])
    speckle = gain * (rng.standard_normal((24, *GRID.shape)) + 1j * rng.standard_normal((24, *GRID.shape)))
    decibels = 20 * np.log10(
        np.abs(speckle[4:] / np.asarray(usjax.normalization_map(iter(speckle[:4]), GRID)))
    )
    assert np.abs(decibels.mean(axis=(0, 2))).max() < 0.5
    assert np.abs(decibels.mean(axis=(0, 1))).max() < 0.5
    own = 20 * np.log10(np.abs(speckle / np.asarray(depth_profile(speckle, GRID))))
    assert np.abs(own[:, 60:-60].mean(axis=(0, 2))).max() < 0.5


def test_the_default_grid_starts_where_the_earliest_record_does():
    probe = usjax.Probe.preset("L7-4")
    acquisition = usjax.Acquisition(probe, usjax.SingleElements(probe.positions[[0, 64]]), 20e6)
    assert usjax.default_grid(acquisition, 1000).z[0] == pytest.approx(3 * acquisition.wavelength)
