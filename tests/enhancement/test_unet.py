import dataclasses

import chex
import h5py
import jax
import numpy as np
import pytest

import usjax
from tests.reference import error_db
from tests.training import pairs
from tests.training.pairs import ACQUISITION
from usjax.enhancement.domains import OneProbe
from usjax.io.models import load_enhancer, save_enhancer
from usjax.models import UNet

OTHER = ACQUISITION.replace(probe=usjax.Probe.preset("L7-4"))
GRID = pairs.grid()


@pytest.fixture(scope="module")
def model():
    return pairs.model()


def burst(grid):
    """A tilted echo in closed form, so that it can be sampled on any grid."""
    x, z = np.moveaxis(grid.points() / ACQUISITION.wavelength, -1, 0)
    return (9 * np.exp(-((x / 1.8) ** 2) - ((z - 13) / 1.3) ** 2 + 2j * np.pi * (2 * z + 0.3 * x))).astype(
        "F"
    )


def test_with_its_own_probe_the_network_sees_what_it_saw_in_training(model, tmp_path):
    save_enhancer(tmp_path, model)
    image, scale = pairs.examples()[0]["input"], model.setup.input_map
    expected = UNet(2, 0).apply(model.params, image[None])[0] * scale
    assert error_db(expected, image * scale) > -30  # The network does something.
    assert error_db(usjax.enhance(image * scale, ACQUISITION, GRID, model=tmp_path), expected) < -80


def test_the_map_is_only_for_its_probe_wave_and_region(model):
    has_map = OneProbe(model.setup).has_map
    assert has_map(ACQUISITION, pairs.grid(12, 8))
    assert not has_map(OTHER, GRID)
    assert not has_map(ACQUISITION.replace(transmits=usjax.PlaneWaves([0.1])), GRID)
    assert not has_map(ACQUISITION, usjax.Grid(GRID.x, GRID.z + 0.01))


@pytest.mark.parametrize("acquisition", [ACQUISITION, OTHER], ids=["map", "profile"])
def test_the_scanners_gain_does_not_matter_and_frames_are_independent(model, acquisition):
    image = pairs.examples()[0]["input"]
    loud, louder, blank = usjax.enhance(
        np.stack([1e3 * image, 1e8 * image, 0 * image]), acquisition, GRID, model
    )
    assert error_db(louder / 1e5, loud) < -60
    assert error_db(usjax.enhance(1e3 * image, acquisition, GRID, model), loud) < -80
    assert not blank.any()


def test_normalising_is_undone_and_analytic_images_stay_analytic():
    image = burst(GRID)
    found = jax.jit(lambda rf: usjax.enhance(rf, OTHER, GRID, pairs.model(spread=0)))(image)
    chex.assert_type(found, np.complex64)
    assert error_db(found, image) < -50


def test_a_finer_grid_gives_the_same_image(model):
    fine = pairs.grid(24, 12)  # Every third point of it is a point of the model's grid.
    model = dataclasses.replace(model, levels_db=(-99.0, 99.0))
    coarse, found = (usjax.enhance(burst(grid).real, ACQUISITION, grid, model) for grid in (GRID, fine))
    assert error_db(found[1::3, 1::3], coarse) < error_db(burst(GRID).real, coarse) - 20


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rf": np.ones((24, 32)), "grid": pairs.grid(per_z=4)}, "0.25 λ in z are too coarse.*default_grid"),
        ({"grid": pairs.grid(per_z=1)}, "1 λ in z are too coarse.*λ/2"),
        ({"grid": usjax.Grid(GRID.x, GRID.z[::-1])}, "rise in even steps"),
        ({"model": dataclasses.replace(pairs.model(), params={"params": {}})}, "do not fit"),
        ({"rf": abs(burst(GRID))}, "not an envelope"),
        ({"rf": burst(GRID).conj()}, "do not oscillate"),
        ({"demodulation_frequency": 5.2}, "must be in hertz"),
        ({"rf": burst(GRID).real, "demodulation_frequency": 5.2e6}, "these are real"),
        ({"grid": usjax.PolarGrid(GRID.x, GRID.z)}, "Cartesian"),
        ({"rf": np.zeros((32, 48))}, r"grid of \(48, 32\)"),
        ({"rf": np.full((48, 32), np.nan)}, "NaN"),
        ({"acquisition": ACQUISITION.replace(transmits=usjax.PlaneWaves([0.3]))}, "steered by 17.2°"),
        ({"acquisition": ACQUISITION.replace(transmits=usjax.DivergingWaves([[0, -0.01]]))}, "plane waves"),
    ],
)
def test_what_would_give_a_wrong_image_is_refused(model, changes, message):
    with pytest.raises(ValueError, match=message):
        usjax.enhance(
            **{"rf": burst(GRID), "acquisition": ACQUISITION, "grid": GRID, "model": model} | changes
        )


def test_a_missing_newer_or_truncated_model_is_named(model, tmp_path):
    with pytest.raises(ValueError, match=r"holds no model\.h5"):
        load_enhancer(tmp_path)
    save_enhancer(tmp_path, model)
    file = tmp_path / "model.h5"
    whole = file.read_bytes()
    with h5py.File(file, "r+") as opened:
        opened["weights/params/expand/bias"][0] = np.nan
    with pytest.raises(ValueError, match=r"model\.h5: its weights hold NaN"):
        load_enhancer(tmp_path)
    with h5py.File(file, "r+") as opened:
        opened.attrs["version"] = 9
    with pytest.raises(ValueError, match=r"model\.h5: has version 9"):
        load_enhancer(tmp_path)
    (tmp_path / "cut.h5").write_bytes(whole[: len(whole) // 2])
    with pytest.raises(ValueError, match=r"cut\.h5"):
        load_enhancer(tmp_path / "cut.h5")
