import jax
import numpy as np
import pytest

import usjax

LINEAR, PHASED, CONVEX = map(usjax.Probe.preset, ["L7-4", "P4-2v", "C5-2v"])
TICK = 4e-9
POINTS = np.random.default_rng(0).uniform([-0.04, 0.002], [0.04, 0.09], (4000, 2))


def fired(probe, paths):
    return usjax.DelayedWaves(probe, TICK * np.round(np.asarray(paths) / 1540 / TICK))


def errors(probe, waves, expected):
    """In wavelengths, wherever a wave counts fully."""
    wavelength = 1540 / probe.center_frequency
    inside = waves.coverage(POINTS, wavelength) > 0.99
    inside &= waves.field(POINTS, wavelength).amplitude < 3  # No ray describes the focal spot.
    assert inside.sum(axis=1).min() > 30
    return np.abs(waves.arrival(POINTS) - expected)[inside] / wavelength


@pytest.mark.parametrize("probe", [LINEAR, PHASED, CONVEX])
@pytest.mark.parametrize(
    "ideal",
    [
        usjax.PlaneWaves([-0.3, 0.0, 0.1]),
        usjax.DivergingWaves([[0, -0.03], [4e-3, -0.02], [0, -0.2]]),
        usjax.FocusedWaves([[0, 0.04], [0.02, 0.035], [-0.1, 0.3]], 0.02),
    ],
)
def test_the_delays_of_an_ideal_wave_give_its_arrival(probe, ideal):
    middle = np.abs(probe.positions[:, 0]) < 0.012
    waves = fired(probe, np.where(middle, ideal.arrival(probe.positions), np.nan))
    assert errors(probe, waves, ideal.arrival(POINTS)).max() < 0.03


def test_a_convex_array_steered_along_its_arc_gives_the_first_arrival():
    radius, sines = 49.57e-3, np.sin(np.radians([-20, -4, 12]))
    waves = fired(CONVEX, np.outer(sines, np.arange(128) * CONVEX.pitch))
    fine = usjax.Probe.convex(elements=1271, pitch=508e-7, radius=radius, center_frequency=3e6).positions
    distances = np.linalg.norm(POINTS[:, None] - fine[None], axis=-1)
    first = [(distances + sine * 508e-7 * np.arange(1271)[None]).min(axis=1) for sine in sines]
    assert errors(CONVEX, waves, first).max() < 0.02
    np.testing.assert_allclose(np.sin(waves.directions), sines, atol=2e-3)


def test_the_order_of_the_elements_does_not_matter():
    paths = np.where(np.arange(128) < 80, -np.hypot(LINEAR.positions[:, 0], 0.03), np.nan)[None]
    backwards = usjax.Probe(LINEAR.positions[::-1], LINEAR.normals, LINEAR.width, LINEAR.center_frequency)
    np.testing.assert_allclose(
        fired(backwards, paths[:, ::-1]).field(POINTS, 3e-4), fired(LINEAR, paths).field(POINTS, 3e-4)
    )


def test_one_element_sends_a_circle_to_every_side():
    waves = fired(LINEAR, [np.where(np.arange(128) == 40, 0, np.nan)])
    path, coverage, _ = waves.field(POINTS, 3e-4)
    np.testing.assert_allclose(path[0], np.linalg.norm(POINTS - LINEAR.positions[40], axis=1), atol=1e-8)
    assert coverage.min() > 0.45


def test_arrival_is_differentiable_in_the_delays():
    def arrival(sine):
        delays = sine * LINEAR.positions[None, :, 0] / 1540
        waves = usjax.DelayedWaves(LINEAR, delays, firing=np.arange(128)[None] > 30)
        return waves.field(np.array([[0.008, 0.02]]), 3e-4).path[0, 0]

    assert jax.jit(jax.grad(arrival))(0.1) == pytest.approx(0.008 - 0.02 * 0.1 / np.sqrt(0.99), rel=0.01)


def test_default_grids_suit_the_sequence():
    def grid(probe, paths):
        return usjax.default_grid(usjax.Acquisition(probe, fired(probe, paths), 20e6), 1000)

    x, angles = LINEAR.positions[:, 0], np.linspace(-0.6, 0.6, 5)
    flashes = grid(LINEAR, [np.where(side * x > -0.005, 0.3 * side * x, np.nan) for side in (-1, 1)])
    np.testing.assert_allclose(flashes.x[[0, -1]], x[[0, -1]])
    sector = grid(PHASED, np.outer(np.sin(angles), PHASED.positions[:, 0]) + 0.01)
    np.testing.assert_allclose(sector.angles[[0, -1]], [-0.6, 0.6], atol=0.01)
    assert sector.radii[-1] == pytest.approx((999 / 20e6 * 1540 - 0.01) / 2, rel=1e-3)

    # Where an aperture walks off the array, what is left of it looks outwards. That makes no sector.
    paths = np.where(np.abs(x[::4, None] - x[None]) < 0.005, -np.hypot(x[::4, None] - x[None], 0.01), np.nan)
    beams, _ = usjax.geometry.fit_transmits(LINEAR, paths / 1540)
    assert isinstance(usjax.default_grid(usjax.Acquisition(LINEAR, beams, 20e6), 1000), usjax.Grid)
