"""Even brightness: through a focus, over receive apertures, and across a sector."""

import jax
import numpy as np
import pytest

import usjax
from tests.reference import band_limited_noise, delay_and_sum, error_db, huygens, point_echoes
from usjax._core.platforms import assuming
from usjax.beamforming import coherence_factor, measurement
from usjax.geometry import fit_transmits
from usjax.simulation import Physics, point_phantom

PROBE = usjax.Probe.linear(elements=48, pitch=3e-4, center_frequency=5e6)
PHASED = usjax.Probe.linear(elements=32, pitch=3e-4, center_frequency=2.5e6)
X = PROBE.positions[:, 0]
SAMPLES = 512


def decibels(values):
    return 20 * np.log10(np.abs(np.ravel(values)))


def one_by_one(acquisition, delays, points, form=usjax.beamform, **options):
    """The image at each point of that point's echoes alone, with NaN where no element listened."""
    frames = np.stack([huygens(acquisition, Physics(), at[None], [1], SAMPLES, delays, 640) for at in points])
    if acquisition.receive_apertures is not None:
        frames[:, ~acquisition.receive_apertures] = np.nan
    return np.diagonal(form(frames, acquisition, usjax.Points(points), **options)[:, 0])


@pytest.mark.parametrize("kind", [usjax.FocusedWaves, usjax.DelayedWaves])
def test_a_point_is_as_bright_in_and_between_foci_as_in_plane_waves(kind):
    offsets = X[None] - X[12:37:2, None] - 1e-5
    delays = np.where(np.abs(offsets) < 3e-3, 0.011 - np.hypot(offsets, 0.011), np.nan) / 1540
    fitted, starts = fit_transmits(PROBE, delays)
    fired = usjax.Acquisition(PROBE, usjax.DelayedWaves(PROBE, delays), 20e6)
    if kind is usjax.FocusedWaves:
        fired, delays = fired.replace(transmits=fitted, start_time=starts), delays + starts[:, None]
    points = np.array([[X[24], z] for z in (0.006, 0.009, 0.011, 0.016)] + [[X[25], 0.011], [X[25], 0.0125]])
    plane = usjax.Acquisition(PROBE, usjax.PlaneWaves([0.0]), 20e6)
    echoes = [huygens(plane, Physics(), at[None], [1], SAMPLES, length=640) for at in points]
    expected = [delay_and_sum(each, plane, *at) for each, at in zip(echoes, points, strict=True)]
    levels = decibels(one_by_one(fired, delays, points, analytic=True) / len(delays)) - decibels(expected)
    assert np.abs(levels).max() < 1.5


def multiplexed():
    """Flashes sent and received by three apertures that overlap."""
    apertures = np.array([(np.arange(48) >= first) & (np.arange(48) < first + 32) for first in (0, 8, 16)])
    delays = np.where(apertures, 0.0, np.nan)
    return usjax.Acquisition(
        PROBE, usjax.DelayedWaves(PROBE, delays), 20e6, receive_apertures=apertures
    ), delays


def test_overlapping_flashes_leave_no_bands_and_count_as_coherent():
    points = np.stack([np.linspace(-4.5e-3, 0, 7), np.full(7, 5e-3)], axis=1)
    image = one_by_one(*multiplexed(), points, f_number=1.5, analytic=True)
    assert np.ptp(decibels(image)) < 1
    coherent = one_by_one(*multiplexed(), points, coherence_factor, f_number=1.5)
    np.testing.assert_allclose(np.abs(coherent / image), 1, atol=0.05)


def test_a_wave_received_in_overlapping_parts_gives_the_whole_apertures_image():
    whole = usjax.Acquisition(PROBE, usjax.PlaneWaves([0.1]), 20e6)
    listened = np.array([np.arange(48) < 30, np.arange(48) >= 18])
    channels = band_limited_noise(np.random.default_rng(0), (1, 48, 300), 5e6, 20e6)
    parts = whole.replace(transmits=usjax.PlaneWaves([0.1, 0.1]), receive_apertures=listened)
    grid = usjax.Grid(np.linspace(-2e-3, 2e-3, 9), np.linspace(6e-3, 8e-3, 16))
    junk = np.where(listened[..., None], channels, np.nan)
    image = usjax.beamform(junk, parts, grid, method="spectral", analytic=True)
    assert error_db(image, 60 / 48 * delay_and_sum(channels, whole, *np.moveaxis(grid.points(), -1, 0))) < -38


def test_simulations_fire_and_listen_as_the_acquisition_says():
    (acquisition, delays), points = multiplexed(), np.array([[-5e-3, 6e-3], [1e-3, 9e-3]])
    silent = ~acquisition.receive_apertures
    expected = huygens(acquisition, Physics(), points, [1, 1], 300, delays, 640) * ~silent[..., None]
    noisy = usjax.simulate(
        point_phantom(points), acquisition, 300, physics=Physics(), key=jax.random.key(0), noise_db=-60
    )
    assert error_db(noisy, expected) < -38 and not np.asarray(noisy)[silent].any()

    operator, reflectivity = measurement(acquisition, usjax.Points(points), 300), np.array([[1.0, -2.0]])
    echoes = np.asarray(operator.forward(reflectivity))
    assert not echoes[silent].any()
    data = echoes + np.random.default_rng(0).standard_normal(echoes.shape)
    assert np.vdot(operator.adjoint(data), reflectivity) == pytest.approx(np.vdot(data, echoes), rel=1e-4)


def test_an_f_number_follows_the_beam_on_any_grid_and_platform():
    acquisition = usjax.Acquisition(PHASED, usjax.DivergingWaves([[0, -5e-3]]), 10e6)
    grid = usjax.Grid(np.linspace(-0.03, 0.03, 161), np.linspace(-1e-3, 0.039, 161))
    channels = band_limited_noise(np.random.default_rng(0), (1, 32, 700), 2.5e6, 10e6)
    image = np.asarray(usjax.beamform(channels, acquisition, grid, f_number=1.5))
    with assuming("gpu"):  # Which skips nothing.
        scattered = usjax.Points(grid.points()[::3, ::3].reshape(-1, 2))
        traced = jax.jit(usjax.beamform, static_argnames="f_number")(
            channels, acquisition, scattered, f_number=1.5
        )
    assert error_db(traced.reshape(54, 54), image[::3, ::3]) < -50

    ahead, aside = (124, 80), (104, 127)  # 30 mm away, at 0° and 35°.
    points = grid.points()[tuple(np.transpose([ahead, aside]))]
    image = usjax.beamform(point_echoes(acquisition, 700, points), acquisition, grid, f_number=1.5)
    assert 0.9 < image[aside] / image[ahead] < 1.1  # Although the elements' directivity is 0.73 there.


@pytest.mark.parametrize("kind", [usjax.PlaneWaves, usjax.DivergingWaves])
def test_the_side_of_a_sector_is_nearly_as_bright_although_few_waves_reach_it(kind):
    fan = np.radians(np.linspace(-32, 32, 9))
    sources = -0.03 * np.stack([np.sin(fan), np.cos(fan)], axis=1)
    acquisition = usjax.Acquisition(PHASED, kind(fan if kind is usjax.PlaneWaves else sources), 10e6)
    points = 0.025 * np.array([[np.sin(angle), np.cos(angle)] for angle in np.radians([0, 20, -35])])
    levels = decibels(one_by_one(acquisition, None, points, f_number=1.5, analytic=True))
    assert np.abs(levels - levels[0]).max() < 3


@pytest.mark.parametrize(
    ("probe", "waves", "follows"),
    [
        (PROBE, usjax.PlaneWaves([-0.6, 0.6]), False),
        (PHASED, usjax.PlaneWaves([-0.28, 0.28]), False),
        (PHASED, usjax.PlaneWaves([0.6]), True),
        (PHASED, usjax.SingleElements(PHASED.positions), True),
        (PROBE, usjax.SingleElements(PROBE.positions), False),
        (PHASED, usjax.FocusedWaves([[0.02, 0.03]], 9e-3), True),
        (PROBE, usjax.FocusedWaves([[5e-3, 0.02]], 3e-3, [[5e-3, 0]]), False),
        (PHASED, usjax.DelayedWaves(PHASED, [PHASED.positions[:, 0] / 3000]), True),
        (PROBE, multiplexed()[0].transmits, False),
        (usjax.Probe.preset("C5-2v"), usjax.DivergingWaves([[0, -0.03]]), False),
    ],
)
def test_the_aperture_follows_the_beam_only_where_a_flat_array_sweeps_a_sector(probe, waves, follows):
    assert usjax.Acquisition(probe, waves, 20e6).aperture_follows_beam == follows
