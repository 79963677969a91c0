"""From files to files: a simulated vessel, echoes in closed form, and a real rotating disc."""

import dataclasses
import shutil

import h5py
import numpy as np
import pytest

import usjax
from tests.doppler import scenes
from tests.doppler.recordings import (
    FRAMES,
    GRID,
    PROBE,
    RATE,
    SPEED,
    brightest,
    maps,
    run,
    stored_images,
    write_point,
)
from tests.reference import error_db
from usjax import workflows
from usjax.simulation import Vessel, simulate_vessel
from usjax.workflows import DopplerOptions, RecordingOptions, flow_ensembles
from usjax.workflows.blocks import in_blocks


def test_a_vessel_under_moving_tissue(tmp_path, capsys):
    probe = usjax.Probe.linear(elements=64, pitch=2e-4, center_frequency=5e6)
    acquisition = usjax.Acquisition(probe, usjax.PlaneWaves(np.radians([-12, 12])), 20e6)
    vessel = Vessel(depth=8e-3, radius=3e-3, angle=np.radians(35), peak_velocity=0.3)
    rf = simulate_vessel(vessel, acquisition, 400, frames=32, frame_rate=5e3)
    usjax.io.save(file := tmp_path / "rf.h5", usjax.Recording(rf, acquisition, np.arange(32) / 5e3))
    run("doppler", file, "--out", out := tmp_path / "flow.h5", "--vector", "--gate-mm", "0,8")
    assert "Nyquist limit 38.5 cm/s" in capsys.readouterr().out
    assert (tmp_path / "flow.png").read_bytes().startswith(b"\x89PNG")
    with h5py.File(out) as stored:
        assert stored["velocity"].shape == stored["power"].shape == (1, len(stored["z"]), len(stored["x"]))

    flow = usjax.io.load_flow(out)
    truth = vessel.velocity(flow.grid.points()) @ [1, 1j] * (abs(flow.grid.x) < 3e-3)
    axis, core = abs(truth) > 0.98 * 0.3, abs(truth) > 0.15
    assert flow.velocity[0][axis].mean() == pytest.approx(-truth[axis].imag.mean(), rel=0.05)
    ratio = np.mean((flow.vx[0] + 1j * flow.vz[0])[core] / truth[core])
    assert abs(np.angle(ratio, deg=True)) < 5 and abs(ratio) == pytest.approx(1, abs=0.1)
    assert np.median(flow.power[0][core]) > 30 * np.median(
        flow.power[0][~vessel.contains(flow.grid.points())]
    )
    assert flow.vx[0][core].mean() == pytest.approx(truth[core].real.mean(), rel=0.06)
    spectrum = flow.spectra.power.mean(axis=0)
    assert flow.spectra.velocities @ spectrum / spectrum.sum() == pytest.approx(
        0.3 * np.sin(vessel.angle), rel=0.15
    )

    run("info", out)
    assert "vx, vz" in capsys.readouterr().out


@pytest.mark.parametrize(("peak", "tissue_db"), [(0.45, 30), (0.25, None)])
def test_one_motion_at_a_quarter_of_the_nyquist_limit_is_tissue_only_over_blood(
    tmp_path, no_picture, peak, tissue_db
):
    probe = usjax.Probe.linear(elements=48, pitch=3e-4, center_frequency=5e6)
    acquisition = usjax.Acquisition(probe, usjax.PlaneWaves([0.0]), 20e6)
    vessel = Vessel(6e-3, 1.5e-3, peak_velocity=peak, tissue_db=tissue_db, tissue_velocity=0.055)
    rf = simulate_vessel(vessel, acquisition, 320, frames=12, frame_rate=RATE)
    usjax.io.save(file := tmp_path / "rf.h5", usjax.Recording(rf, acquisition, np.arange(12) / RATE))
    flow = maps(file, tmp_path / "flow.h5", grid=workflows.GridOptions(), clutter="svd")
    inside = vessel.contains(flow.grid.points())
    assert np.median(flow.power[0][inside]) > 10 * np.median(flow.power[0][~inside])
    assert (flow.rank[0] == 0) == (tissue_db is None)


def test_simulated_tissue_has_no_fast_echoes():
    """Interpolation's error turns faster than the echo, like blood. The usual spline gives −69 dB here."""
    acquisition = usjax.Acquisition(PROBE, usjax.PlaneWaves([0.0]), 20e6)
    vessel = Vessel(depth=4e-3, radius=3e-4, peak_velocity=0.0, tissue_velocity=0.02)
    rf = simulate_vessel(vessel, acquisition, 220, frames=FRAMES, frame_rate=RATE, noise_db=None)
    fast = np.diff(rf.astype(float), 10, axis=0) / 2**10  # A gain of 1 at the Nyquist limit.
    assert 20 * np.log10(fast.std() / rf.std()) < -76


@pytest.mark.slow
def test_a_simulated_vessel_in_a_sector(tmp_path):
    scanner = "--probe P4-2v --transmit diverging --waves 1 --depth-mm 60 --prf 4000 --peak-velocity 0.5"
    run(
        "simulate",
        "--out",
        file := tmp_path / "rf.h5",
        "--phantom",
        "vessel",
        "--frames",
        24,
        *scanner.split(),
    )
    run("doppler", file, "--out", out := tmp_path / "flow.h5", "--gate-mm", "0,30", "--polar")
    flow = usjax.io.load_flow(out)
    centre = np.linalg.norm(flow.grid.points() - [0, 30e-3], axis=-1) < 1.5e-3
    assert isinstance(flow.grid, usjax.PolarGrid)
    assert flow.velocity[0][centre].mean() == pytest.approx(0.25, rel=0.1)


def test_the_rotating_disc_keeps_its_signal(sample_data, tmp_path, no_picture):
    grid = usjax.Grid(np.linspace(-12.5e-3, 12.5e-3, 84), np.linspace(10e-3, 35e-3, 84))
    flow = maps(sample_data / "channels" / "PWI_disk.mat", tmp_path / "flow.h5", grid=grid, clutter="svd")
    inside = np.linalg.norm(grid.points() - [-0.8e-3, 22.5e-3], axis=-1) < 9e-3
    # A rigid rotation's axial velocity is linear in x.
    assert (
        flow.rank[0] == 0 and np.corrcoef(grid.points()[inside][:, 0], flow.velocity[0][inside])[0, 1] < -0.99
    )


def test_sliding_ensembles_are_those_of_their_own_frames(point, tmp_path, no_picture):
    flow = maps(point, tmp_path / "all.h5", ensemble=8, step=5)
    np.testing.assert_allclose(flow.times, (3.5 + 5 * np.arange(4)) / RATE)
    np.testing.assert_allclose(brightest(flow), SPEED, rtol=0.03)
    apart = maps(point, tmp_path / "apart.h5", ensemble=8, step=15)
    assert error_db(apart.power, flow.power[::3]) < -100
    assert error_db(usjax.io.load_flow(tmp_path / "all.h5", ensembles=3).power, apart.power[1:]) < -100


@pytest.mark.parametrize("band", [(3.2e6, 4.2e6), (6e6, 7e6)])
def test_a_band_off_centre_keeps_its_echoes_and_their_velocity(tmp_path, no_picture, band):
    recording = usjax.load(write_point(tmp_path / "point.h5", np.arange(FRAMES) / RATE))
    bandwidth = 2 * np.sqrt(np.log(2)) / (1.5 * np.pi)  # That of `scenes.echoes`.
    probe = usjax.Probe.linear(elements=16, pitch=3e-4, center_frequency=5e6, bandwidth=bandwidth)
    recording = dataclasses.replace(recording, acquisition=recording.acquisition.replace(probe=probe))
    usjax.io.save(file := tmp_path / "rf.h5", recording)
    processing, found = workflows.BeamformerOptions(band=band, f_number=1.5), []
    workflows.beamform(file, images := tmp_path / "images.h5", grid=GRID, processing=processing)
    flow = DopplerOptions("none", keep_lobes=True)
    for source, options in (file, {"grid": GRID, "processing": processing}), (images, {}):
        done = workflows.doppler(source, tmp_path / "flow.h5", flow=flow, **options)
        found.append(usjax.io.load_flow(tmp_path / "flow.h5"))
        assert brightest(found[-1]) == pytest.approx(SPEED, rel=0.03)
        assert "The Nyquist limit is that of" in done.notes[-1]
    assert found[0].power.max() == pytest.approx(found[1].power.max(), rel=0.1)


def test_a_band_in_megahertz_is_refused_by_name(tmp_path):
    file = write_point(tmp_path / "point.h5", np.arange(FRAMES) / RATE)
    with pytest.raises(ValueError, match="a band of 4 to 6 Hz"):
        workflows.doppler(file, tmp_path / "flow.h5", processing=workflows.BeamformerOptions(band=(4, 6)))


def test_widely_steered_waves_read_the_true_velocity(tmp_path, no_picture):
    """Each wave's Doppler shift is 7% below that of an echo straight down and back."""
    angles, elements = np.radians([-30, 30]), PROBE.positions[:, 0]
    points = [np.array([[0, 3.5e-3 - SPEED * frame / RATE]]) for frame in range(8)]
    rf = [
        [scenes.echoes(at, np.ones(1), elements, each, np.arange(220) / 20e6) for each in angles]
        for at in points
    ]
    acquisition = usjax.Acquisition(PROBE, usjax.PlaneWaves(angles), 20e6)
    usjax.io.save(file := tmp_path / "rf.h5", usjax.Recording(np.real(rf), acquisition, np.arange(8) / RATE))
    grid = usjax.Grid(np.linspace(-1e-3, 1e-3, 27), np.linspace(2e-3, 5e-3, 79))
    for source, options in (file, GRID), (stored_images(file, grid), workflows.GridOptions()):
        assert brightest(maps(source, tmp_path / "flow.h5", grid=options)) == pytest.approx(SPEED, rel=0.025)


@pytest.mark.parametrize("is_stored", [False, True])
def test_echoes_below_the_centre_frequency_read_the_true_velocity(point, tmp_path, no_picture, is_stored):
    """As after attenuation: the probe's frequency is 12% above that of the echoes."""
    recording = usjax.load(point)
    probe = usjax.Probe.linear(elements=16, pitch=3e-4, center_frequency=5.6e6)
    recording = dataclasses.replace(recording, acquisition=recording.acquisition.replace(probe=probe))
    usjax.io.save(file := tmp_path / "rf.h5", recording)
    grid = workflows.GridOptions(x_mm=(-1, 1), z_mm=(3, 7))
    if is_stored:
        file, grid = stored_images(file, grid), workflows.GridOptions()
    flow = maps(file, tmp_path / "flow.h5", grid=grid, gate_mm=(0, 5))
    assert brightest(flow) == pytest.approx(SPEED, rel=0.015)
    spectrum = flow.spectra.power.sum(axis=0)
    assert flow.spectra.velocities @ spectrum / spectrum.sum() == pytest.approx(SPEED, rel=0.03)


def test_blocks_keep_to_their_most_frames():
    channels = np.arange(10.0).reshape(10, 1, 1, 1)
    blocks = list(in_blocks(lambda block: block, channels, 1, most_frames=4))
    assert [len(block) for block in blocks] == [4, 4, 2]
    np.testing.assert_array_equal(np.concatenate(blocks), channels)


def test_a_long_recording_is_averaged_over_runs(point, tmp_path, monkeypatch, no_picture):
    parts = maps(point, tmp_path / "parts.h5", ensemble=8)
    monkeypatch.setattr(flow_ensembles, "LONGEST_RUN", 8)
    whole = maps(point, tmp_path / "whole.h5")
    assert error_db(whole.power, parts.power.mean(axis=0, keepdims=True)) < -100


@pytest.mark.parametrize(("speed", "noise"), [(0.005, 0.01), (0.005, 0), (SPEED, 0.01)])
def test_the_command_says_if_the_filter_left_only_noise(tmp_path, capsys, no_picture, speed, noise):
    file = write_point(tmp_path / "slow.h5", np.arange(FRAMES) / RATE, speed=speed, noise=noise)
    done = workflows.doppler(file, tmp_path / "flow.h5", grid=GRID)
    assert any("left only noise" in note for note in done.notes) == (done.cutoff > speed) == (speed < SPEED)


def test_the_maps_are_blank_if_tissue_fills_the_spectrum(tmp_path, no_picture):
    """It moves at 0.23 of the Nyquist limit at the vessel, and at twice that below."""
    probe = usjax.Probe.linear(elements=48, pitch=3e-4, center_frequency=5e6)
    acquisition = usjax.Acquisition(probe, usjax.PlaneWaves([0.0]), 20e6)
    vessel = Vessel(6e-3, 1.5e-3, peak_velocity=0.45, tissue_velocity=0.07)
    rf = simulate_vessel(vessel, acquisition, 320, frames=12, frame_rate=RATE)
    usjax.io.save(file := tmp_path / "rf.h5", usjax.Recording(rf, acquisition, np.arange(12) / RATE))
    done = workflows.doppler(file, out := tmp_path / "flow.h5")
    flow = usjax.io.load_flow(out)
    assert done.notes[-1].startswith("The maps are blank: the tissue moves so fast")
    assert not flow.power.any() and not flow.velocity.any() and flow.envelope.any()
    assert maps(file, out, grid=workflows.GridOptions(), clutter="svd", rank=done.ranks[0]).power.any()


def test_each_wave_of_a_sector_is_formed_with_steered_apertures(tmp_path, no_picture):
    """Alone, the wave at 0° would have apertures that look straight ahead, and miss a point at 30°."""
    probe = usjax.Probe.linear(elements=16, pitch=1.5e-4, center_frequency=5e6)
    angles, ray = np.radians([-30, 0, 30]), np.array([0.5, 0.866])
    points = [(9e-3 - SPEED * frame / RATE) * ray[None] for frame in range(8)]
    rf = [
        [scenes.echoes(at, np.ones(1), probe.positions[:, 0], each, np.arange(320) / 20e6) for each in angles]
        for at in points
    ]
    acquisition = usjax.Acquisition(probe, usjax.PlaneWaves(angles), 20e6)
    usjax.io.save(file := tmp_path / "rf.h5", usjax.Recording(np.real(rf), acquisition, np.arange(8) / RATE))
    grid, out = workflows.GridOptions(x_mm=(3, 6), z_mm=(6, 9.5)), tmp_path / "flow.h5"
    compound, flow = (maps(file, out, grid=grid, vector=each) for each in (False, True))
    assert flow.power.max() == pytest.approx(compound.power.max(), rel=0.02)
    at = flow.power.argmax()
    np.testing.assert_allclose([flow.vx.flat[at], flow.vz.flat[at]], -SPEED * ray, rtol=0.1)
    stored = maps(stored_images(file, grid), out, grid=workflows.GridOptions())
    assert brightest(stored) == pytest.approx(brightest(compound), rel=0.03)


def test_pauses_may_lie_between_ensembles(tmp_path, no_picture):
    file = write_point(tmp_path / "bursts.h5", np.arange(FRAMES) / RATE + np.arange(FRAMES) // 8)
    np.testing.assert_allclose(brightest(maps(file, tmp_path / "flow.h5", ensemble=8)), SPEED, rtol=0.03)
    with pytest.raises(ValueError, match=r"unevenly spaced, by 0.25 to 1000 ms"):
        maps(file, tmp_path / "flow.h5")


def test_the_rate_and_the_frequency_are_never_guessed(tmp_path, no_picture):
    file, out = write_point(tmp_path / "bare.h5"), tmp_path / "flow.h5"
    with pytest.raises(ValueError, match="does not give the frame rate"):
        maps(file, out)
    with h5py.File(file := shutil.copy(file, tmp_path / "barer.h5"), "r+") as stored:
        del stored["center_frequency"]
    with pytest.raises(ValueError, match="does not give the centre frequency"):
        maps(file, out, RecordingOptions(frame_rate=RATE))
    flow = maps(file, out, RecordingOptions(frame_rate=2 * RATE, center_frequency=5e6), ensemble=8)
    np.testing.assert_allclose(brightest(flow), 2 * SPEED, rtol=0.03)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--frames 0:7", "a clutter filter needs at least 8 frames, and the ensemble has only 7"),
        ("--frames 3 --clutter none", "needs several frames, and the choice of --frames has only 1"),
        ("--ensemble 3 --clutter none --gate-mm 0,5", "a spectrogram needs at least 4 frames"),
        ("--frames 0,1,2,4,5", "unevenly spaced"),
        ("--frames ::-1", "unevenly spaced"),
        ("--ensemble 30", "longer than the recording"),
        ("--frames 0:6 --ensemble 8", "longer than the choice of --frames, which has 6"),
        ("--rank 24", "from 0 to 23"),
        ("--clutter none --rank 2", "--rank is for --clutter svd"),
        ("--step 2", "--step needs an --ensemble"),
        ("--vector", "at least 2 steering angles"),
        ("--gate-mm 0,50 --x-mm -1 1 --z-mm 3 7", "spans x from -1.0 to 1.0 mm and z from 3.0 to 7.0 mm"),
        ("--beamformer dmas", "doubles"),
    ],
)
def test_bad_input_gets_one_line_and_no_file(point, tmp_path, capsys, words, message):
    with pytest.raises(SystemExit):
        run("doppler", point, "--out", tmp_path / "flow.h5", *words.split())
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not list(tmp_path.iterdir())
