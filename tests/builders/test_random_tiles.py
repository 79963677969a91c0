"""The tiles of random probes, at a small size, against `simulate` and `beamform`."""

import dataclasses

import numpy as np
import pytest

import usjax
from usjax._core.platforms import assuming
from usjax.beamforming.aperture import Aperture
from usjax.geometry import Points
from usjax.models.view import View
from usjax.pairs import random_tiles
from usjax.pairs.levels import SPECKLE
from usjax.pairs.random_tiles import LinearArray, Scan
from usjax.simulation import Physics, Pulse, point_phantom, simulate
from usjax.simulation.rf.any_array import Capacity
from usjax.simulation.rf.conditions import Conditions
from usjax.simulation.rf.scenes import paint_scene
from usjax.simulation.rf.tissue import Canvas

ARRAY, WAVELENGTH = LinearArray(32, 1.1, 0.9), 1540 / 5e6


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(random_tiles, "TILE", (200, 90))
    monkeypatch.setattr(random_tiles, "CAPACITY", Capacity(40, 392, 320, (640,), 32))
    monkeypatch.setattr(random_tiles, "FAN", np.deg2rad(np.arange(-16, 17, 2.0)))
    monkeypatch.setattr(random_tiles, "_ringing", lambda scan, rng: 0)


def ideal(tuning, apodization, **options):
    pulse = {"bandwidth": 0.5, "order": 2, "cycles": 0, "phase": 0, "band": (0.35, min(1.65, 1.98 / tuning))}
    medium = {"sound_speed": 1, "attenuation": 0, "time_gain": 0, "aberration": np.zeros(32)}
    repeats = {"repeat_delays": np.ones(20), "repeat_gains": np.zeros((20, 32))}
    elements = {"width": ARRAY.width * tuning, "obliquity": 1, "sensitivity": np.ones(32)}
    return Scan(
        ARRAY, tuning, Conditions(**pulse, **medium, **repeats, **elements), apodization, 8, **options
    )


def speckle(tuning, count):
    """Of 0 dB, in the simulator's wavelengths."""
    rng = np.random.default_rng(0)
    places = tuning * rng.uniform([-25, 4], [25, 46], (count, 2))
    return np.column_stack([places, rng.normal(0, tuning * np.sqrt(50 * 42 / count), count)])


def test_a_view_says_where_delay_and_sum_gives_the_same_image_of_a_band_above_the_stated_one(monkeypatch):
    monkeypatch.setattr(random_tiles, "_choose", lambda rng, steering: np.array([14]))
    tuning, scatterers = 1.25, speckle(1.25, 300)
    tile = random_tiles.tiles_of(scatterers, ideal(tuning, Aperture()), np.random.default_rng(0))[1]
    view = View(*tile["view"].tolist())
    assert view.waves == 1 and abs(view.steering) > 0.1

    sizes = {"pitch": view.pitch * WAVELENGTH, "width": view.width * WAVELENGTH}
    probe = usjax.Probe.linear(elements=round(view.aperture / view.pitch), center_frequency=5e6, **sizes)
    acquisition = usjax.Acquisition(probe, usjax.PlaneWaves([view.steering]), 40e6, -2e-6)
    pulse = Pulse.of(dataclasses.replace(probe, center_frequency=5e6 * tuning, bandwidth=0.5))
    phantom = point_phantom(scatterers[:, :2] / tuning * WAVELENGTH, scatterers[:, 2])
    channels = simulate(phantom, acquisition, 1000, physics=Physics(pulse=pulse), method="das")
    grid = usjax.Grid(
        (view.left + np.arange(90) / 3) * WAVELENGTH, (view.top + np.arange(200) / 8) * WAVELENGTH
    )
    expected = usjax.beamform(channels, acquisition, grid, method="das", analytic=False)
    assert np.corrcoef(tile["input"].ravel(), np.ravel(expected))[0, 1] > 0.99


@pytest.mark.parametrize(("tuning", "apodization"), [(0.7, Aperture()), (1.3, Aperture(1.0, "hann"))])
def test_speckle_has_one_level_in_input_and_target_and_what_was_not_recorded_is_zero(tuning, apodization):
    scan = ideal(tuning, apodization, recorded=(17, 100))
    for tile in random_tiles.tiles_of(speckle(tuning, 20_000), scan, np.random.default_rng(1)):
        view = View(*tile["view"].tolist())
        z, x = view.top + np.arange(200) / 8, view.left + np.arange(90) / 3
        for image in tile["input"], tile["target"]:
            middle = image[np.abs(z - scan.middle) < 5][:, np.abs(x) < 9].astype(float)
            assert abs(20 * np.log10(middle.std() / SPECKLE)) < 3.5
            assert not image[z < 17].any()


def test_a_cpu_and_a_gpu_make_the_same_tiles():
    def images():
        tiles = random_tiles.tiles_of(speckle(0.7, 2000), ideal(0.7, Aperture()), np.random.default_rng(1))
        return np.array([tile[key] for tile in tiles for key in ("input", "target")], float)

    with assuming("gpu"):
        expected = images()
    errors = np.std(images() - expected, axis=(1, 2)) / np.std(expected, axis=(1, 2))
    assert 20 * np.log10(errors.max()) < -45


def test_random_scenes_give_finite_tiles_that_are_not_blank():
    tiles = random_tiles.scene_tiles(np.random.default_rng(2), ARRAY)
    assert [View(*tile["view"]).waves > 1 for tile in tiles] == [False] * 5 + [True]
    assert all(
        np.isfinite(tile[key]).all() and tile[key].any() for tile in tiles for key in ("input", "target")
    )


def test_any_scene_can_be_painted():
    for seed in range(60):
        paint_scene(canvas := Canvas(np.random.default_rng(seed), Points([[0, 0], [3e-3, 3e-3]]), 1e-4))
        assert np.isfinite(scatterers := canvas.scatterers()).all() and scatterers[:, 2].any()


def test_random_arrays_are_of_realistic_sizes():
    rng = np.random.default_rng(0)
    for array in (random_tiles.random_array(rng) for _ in range(300)):
        assert 70 <= array.aperture <= 260 and 64 <= array.elements <= 256 and array.width < array.pitch <= 2
