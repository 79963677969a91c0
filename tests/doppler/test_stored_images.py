"""Doppler from the images that `beamform` stores."""

import json

import av
import h5py
import numpy as np
import pytest

import usjax
from tests.doppler import scenes
from tests.doppler.recordings import (
    GRID,
    RATE,
    SPEED,
    brightest,
    maps,
    run,
    stored_images,
    write_noise,
    write_point,
)
from tests.reference import error_db
from usjax import workflows
from usjax.workflows import RecordingOptions


def test_another_sound_speed_scales_the_velocity_of_stored_images(point, tmp_path, no_picture):
    file, reading = stored_images(point, GRID, tmp_path), RecordingOptions(sound_speed=1400.0)
    flow = maps(file, tmp_path / "flow.h5", reading, workflows.GridOptions())
    assert brightest(flow) == pytest.approx(SPEED * 1400 / 1540, rel=0.015)


def test_stored_images_fade_only_where_the_record_ends(tmp_path, no_picture):
    """The record's 220 samples reach 8.47 mm, and at F/1.5 the aperture's edge reaches that from 8.25 mm."""
    file = write_point(tmp_path / "noisy.h5", np.arange(8) / RATE, frames=8, noise=0.1)
    grid = workflows.GridOptions(x_mm=(-1, 1), z_mm=(3, 8.4))
    flow = maps(stored_images(file, grid), tmp_path / "flow.h5", grid=workflows.GridOptions())
    rows, z = flow.power[0].mean(axis=1), flow.grid.z
    assert not rows[z > 8.25e-3].any()
    assert rows[(z > 6.3e-3) & (z < 6.7e-3)].mean() > 0.8 * rows[(z > 3.6e-3) & (z < 4e-3)].mean()


def test_stored_images_of_a_sector_read_the_true_velocity_at_its_side(tmp_path, no_picture):
    """A scatterer 40° from the axis approaches along its beam. The rows alone would read it 30% too fast."""
    probe, ray = usjax.Probe.linear(elements=16, pitch=1.5e-4, center_frequency=5e6), np.array([0.64, 0.77])
    source, times = np.array([0, -1e-3]), np.arange(260) / 20e6
    points = [(6e-3 - SPEED * frame / RATE) * ray for frame in range(8)]
    # These are the echoes of a plane wave, delayed to the diverging wave's arrival.
    delays = [(np.linalg.norm(at - source) - 1e-3 - at[1]) / scenes.SPEED for at in points]
    rf = [
        [scenes.echoes(at[None], np.ones(1), probe.positions[:, 0], 0, times - delay)]
        for at, delay in zip(points, delays, strict=True)
    ]
    acquisition = usjax.Acquisition(probe, usjax.DivergingWaves([source]), 20e6)
    usjax.io.save(file := tmp_path / "rf.h5", usjax.Recording(np.real(rf), acquisition, np.arange(8) / RATE))
    grid, out = workflows.GridOptions(x_mm=(2, 6), z_mm=(3, 6.5)), tmp_path / "flow.h5"
    for source, options in (file, grid), (stored_images(file, grid), workflows.GridOptions()):
        assert brightest(maps(source, out, grid=options)) == pytest.approx(SPEED, rel=0.02)
    with pytest.raises(ValueError, match=r"need columns at most 0.092 mm apart"):
        maps(stored_images(file, GRID), out, grid=workflows.GridOptions())


@pytest.mark.parametrize(("rows", "is_enough"), [(81, True), (35, True), (53, False), (21, False)])
def test_images_give_the_same_velocity_or_are_refused(point, tmp_path, no_picture, rows, is_enough):
    """At 35 rows the band lies in the second Nyquist zone, and at 53 it folds."""
    recording, grid = usjax.load(point), usjax.Grid(GRID.x, np.linspace(3e-3, 7e-3, rows))
    z = grid.z[:, None] - 5.3e-3 + SPEED * recording.times[:, None, None] + 0 * grid.x
    images = np.exp(-((z / 5e-4) ** 2) + 4j * np.pi * z / scenes.WAVELENGTH)
    file, given = tmp_path / "images.h5", RecordingOptions(center_frequency=5e6, sound_speed=1540.0)
    with usjax.io.writing_images(file, grid, times=recording.times) as write:
        write(image=images.real, envelope=abs(images))
    if is_enough:
        assert brightest(maps(file, tmp_path / "flow.h5", given, workflows.GridOptions())) == pytest.approx(
            SPEED, rel=0.03
        )
    else:
        with pytest.raises(ValueError, match=r"rows at most 0.051 mm apart"):
            maps(file, tmp_path / "flow.h5", given, workflows.GridOptions())


def test_beamforms_file_makes_a_movie_in_a_bucket(point, tmp_path, monkeypatch, no_picture):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    folder, local = usjax.io.locations.locate(f"memory://doppler/{tmp_path.name}"), tmp_path / "flow.gif"
    workflows.beamform(
        point, folder / "images.h5", grid=GRID, processing=workflows.BeamformerOptions(f_number=1.5)
    )
    run(
        "doppler",
        folder / "images.h5",
        "-o",
        folder / "flow.h5",
        "-o",
        local,
        "--ensemble",
        8,
        "--clutter",
        "none",
    )
    np.testing.assert_allclose(brightest(usjax.io.load_flow(folder / "flow.h5")), SPEED, rtol=0.03)
    usjax.io.locations.remove(folder)
    with av.open(local) as movie:
        pictures = np.array([frame.to_ndarray(format="rgb24") for frame in movie.decode()], int)
    assert len(pictures) == 3 and (pictures[0] != pictures[2]).any()
    assert (pictures[..., 0] - pictures[..., 2] > 100).mean() > 0.005  # It is in colour.


def test_whole_aperture_images_are_refused_if_they_have_grating_lobes(point, tmp_path, no_picture):
    workflows.beamform(point, file := tmp_path / "images.h5", grid=GRID)
    with pytest.raises(ValueError, match=r"pitch of 0.97 λ: .* `f_number` 1.5"):
        maps(file, tmp_path / "flow.h5", grid=workflows.GridOptions())


def as_released(file):
    """usjax 0.1.0 stored no margin, and these numbers only as text."""
    with h5py.File(file, "r+") as stored:
        settings = json.loads(stored.attrs["settings"]) | {"pitch": None, "center_frequency": None}
        del (
            settings["bandwidth"],
            settings["steered_apertures"],
            settings["steered_into_lobes"],
            stored["margin"],
        )
        stored.attrs["settings"] = json.dumps(settings)
    return file


def test_images_of_the_first_release_give_the_same_maps(tmp_path, no_picture):
    file = write_noise(tmp_path / "rf.h5", usjax.PlaneWaves(np.radians([-15, 15])))
    file = stored_images(file, workflows.GridOptions(x_mm=(-0.4, 0.4), z_mm=(3, 5)))
    today = maps(file, tmp_path / "today.h5", grid=workflows.GridOptions())
    assert (
        error_db(
            maps(as_released(file), tmp_path / "old.h5", grid=workflows.GridOptions()).power, today.power
        )
        < -60
    )

    file = stored_images(write_noise(tmp_path / "rf.h5", usjax.DivergingWaves([[0, -0.3]])), GRID)
    with pytest.raises(ValueError, match=r"from usjax 0.1.0, .* beamform it again"):
        maps(as_released(file), tmp_path / "old.h5", grid=workflows.GridOptions())


@pytest.mark.parametrize("is_released", [False, True])
def test_stored_images_fade_where_a_steered_wave_outlasts_the_record(tmp_path, no_picture, is_released):
    """The record reaches 16.9 mm of path. A wave at 25° takes longer to the right, by 0.42 of `x`."""
    probe = usjax.Probe.linear(elements=48, pitch=3e-4, center_frequency=5e6)
    file = write_noise(tmp_path / "rf.h5", usjax.PlaneWaves(np.radians([0, 25])), probe)
    file = stored_images(file, workflows.GridOptions(x_mm=(-4, 4), z_mm=(3, 8.4)))
    flow = maps(
        as_released(file) if is_released else file, tmp_path / "flow.h5", grid=workflows.GridOptions()
    )
    x, z = np.moveaxis(flow.grid.points(), -1, 0)
    paths = np.maximum(z, x * np.sin(np.radians(25)) + z * np.cos(np.radians(25))) + z * np.hypot(1, 1 / 3)
    spare, envelope = 219 / 20e6 * 1540 - paths, flow.envelope[0]
    assert not envelope[spare < 0.3e-3].any() and envelope[spare > 0.9e-3].all()
