"""The command draws no flow where there are only lobes."""

import dataclasses

import numpy as np
import pytest

import usjax
from tests.doppler.recordings import (
    GRID,
    RATE,
    maps,
    stored_images,
    write_noise,
)
from usjax import workflows
from usjax.simulation import Vessel, simulate_vessel
from usjax.workflows import flow_channels


@pytest.mark.parametrize(
    ("waves", "is_stored"),
    [
        pytest.param(usjax.PlaneWaves([0.0]), False, id="plane"),
        pytest.param(usjax.DivergingWaves([[0, -0.05]]), False, id="diverging"),
        pytest.param(usjax.PlaneWaves([0.0]), True, id="stored"),
        pytest.param(usjax.DivergingWaves([[0, -0.3]]), True, id="stored diverging"),
        pytest.param(usjax.FocusedWaves([[0, 0.2]], 0.03), False, id="focused"),
    ],
)
def test_grating_lobes_draw_no_flow_at_a_pitch_of_a_wavelength(tmp_path, no_picture, waves, is_stored):
    probe = usjax.Probe.linear(elements=96, pitch=3e-4, center_frequency=5e6)
    acquisition = usjax.Acquisition(probe, waves, 20e6)
    vessel = Vessel(depth=8e-3, radius=1.8e-3, peak_velocity=0.6, tissue_db=None)
    rf = simulate_vessel(vessel, acquisition, 500, frames=16, frame_rate=RATE, noise_db=None)
    usjax.io.save(file := tmp_path / "rf.h5", usjax.Recording(rf, acquisition, np.arange(16) / RATE))
    grid = workflows.GridOptions(x_mm=(-9, 9), z_mm=(2, 16))
    if is_stored:
        file, grid = stored_images(file, grid), workflows.GridOptions()
    flow, kept = (
        maps(file, tmp_path / "flow.h5", grid=grid, keep_lobes=each, gate_mm=(7, 12))
        for each in (False, True)
    )
    beyond = ~dataclasses.replace(vessel, radius=3.3e-3).contains(points := flow.grid.points())
    is_drawn, was_drawn = (each.power[0] > 0.01 * np.quantile(each.power, 0.999) for each in (flow, kept))
    assert is_drawn[beyond].mean() < 0.01 and was_drawn[beyond].mean() > 0.05
    core = dataclasses.replace(vessel, radius=1.4e-3).contains(points)
    np.testing.assert_allclose(flow.power[0][core], kept.power[0][core], rtol=1e-3)
    assert flow.spectra.power.sum() < 0.3 * kept.spectra.power.sum()  # The gate is in a lobe.


def test_lobes_that_cannot_be_found_are_refused_or_named(point, tmp_path, no_picture):
    coarse = usjax.Grid(GRID.x, GRID.z[::5])
    done = workflows.doppler(point, tmp_path / "flow.h5", grid=coarse)
    assert (
        "Grating lobes may show as flow: the test that finds them needs even rows at most 0.18 mm apart"
        in done.notes
    )
    file = stored_images(point, usjax.Grid(GRID.x, GRID.z[40:60]), tmp_path)
    with pytest.raises(ValueError, match=r"needs at least 29 rows and 2 columns: .* `keep_lobes`"):
        workflows.doppler(file, tmp_path / "flow.h5")
    high = workflows.BeamformerOptions(band=(6e6, 7e6), f_number=1.5)
    workflows.beamform(point, file, grid=GRID, processing=high)
    with pytest.raises(ValueError, match="a `band` that keeps the low frequencies"):
        workflows.doppler(file, tmp_path / "flow.h5")


@pytest.mark.parametrize("is_stored", [False, True])
def test_nothing_is_mapped_beside_the_insonified_sector(tmp_path, no_picture, is_stored):
    """The wave leaves the array's ends at 30°, and a phased array's lobes lie beyond that."""
    probe = usjax.Probe.linear(elements=16, pitch=1.5e-4, center_frequency=5e6)
    end = probe.positions[-1, 0]
    file = write_noise(tmp_path / "rf.h5", usjax.DivergingWaves([[0, -end * np.sqrt(3)]]), probe, 400)
    grid = workflows.GridOptions(x_mm=(-8, 8), z_mm=(2, 6))
    if is_stored:
        file, grid = stored_images(file, grid), workflows.GridOptions()
    flow = maps(file, tmp_path / "flow.h5", grid=grid)
    x, z = np.moveaxis(flow.grid.points(), -1, 0)
    outside = abs(x) - end - z * np.tan(np.radians(30))
    assert not flow.power[0][outside > 3e-3].any() and (outside > 3e-3).any()
    assert flow.envelope[0][outside < 0].min() > 0.05 * np.median(flow.envelope[0][outside < 0])


def test_a_coarse_array_is_not_steered_into_its_lobes(tmp_path, monkeypatch, no_picture):
    probe = usjax.Probe.linear(elements=64, pitch=3e-4, center_frequency=5e6)
    acquisition = usjax.Acquisition(probe, usjax.DivergingWaves([[0, -0.01]]), 20e6)
    vessel = Vessel(depth=7e-3, radius=1.5e-3, peak_velocity=0.4, tissue_db=None)
    rf = simulate_vessel(vessel, acquisition, 400, frames=12, frame_rate=RATE, noise_db=None)
    usjax.io.save(file := tmp_path / "rf.h5", usjax.Recording(rf, acquisition, np.arange(12) / RATE))

    def false_share():
        done = workflows.doppler(file, tmp_path / "flow.h5")
        power, points = usjax.io.load_flow(tmp_path / "flow.h5").power[0], done.grid.points()
        is_drawn = power > 0.01 * np.quantile(power, 0.999)
        beyond = ~dataclasses.replace(vessel, radius=3e-3).contains(points)
        return is_drawn[beyond].sum() / is_drawn[vessel.contains(points)].sum(), done.notes

    share, notes = false_share()
    assert share < 0.05 and "not steered" in notes[-1]
    monkeypatch.setattr(flow_channels, "steers_into_lobes", lambda _: False)
    assert false_share()[0] > 3 * share
    with pytest.raises(ValueError, match=r"follow diverging waves, .* give the channel data"):
        workflows.doppler(stored_images(file, GRID), tmp_path / "flow.h5")
