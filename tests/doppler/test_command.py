"""From files to files: a simulated vessel, echoes in closed form, and a real rotating disc."""

import dataclasses
import json
import shutil

import av
import h5py
import numpy as np
import pytest

import usjax
from tests.doppler import scenes
from tests.reference import error_db
from usjax import cli, workflows
from usjax.simulation import Vessel, simulate_vessel
from usjax.workflows import DopplerOptions, RecordingOptions, flow_ensembles
from usjax.workflows.blocks import in_blocks

RATE, SPEED, FRAMES = 4e3, 0.1, 24
PROBE = usjax.Probe.linear(elements=16, pitch=3e-4, center_frequency=scenes.FREQUENCY)
GRID = usjax.Grid(np.linspace(-1e-3, 1e-3, 9), np.linspace(3e-3, 7e-3, 81))


def run(*words):
    cli.main([str(word) for word in words])


def write_point(path, times=None, frames=FRAMES, speed=SPEED, noise=0.0):
    """One scatterer that approaches the probe."""
    rf = [
        scenes.echoes(
            np.array([[0, 5.3e-3 - speed * frame / RATE]]),
            np.ones(1),
            PROBE.positions[:, 0],
            0,
            np.arange(220) / 20e6,
        )
        for frame in range(frames)
    ]
    rf += noise * np.random.default_rng(0).normal(size=np.shape(rf))
    acquisition = usjax.Acquisition(PROBE, usjax.PlaneWaves([0.0]), 20e6)
    usjax.io.save(path, usjax.Recording(np.real(rf)[:, None].astype(np.float32), acquisition, times))
    return path


@pytest.fixture(scope="module")
def point(tmp_path_factory):
    return write_point(tmp_path_factory.mktemp("point") / "point.h5", np.arange(FRAMES) / RATE)


@pytest.fixture
def no_picture(monkeypatch):
    monkeypatch.setattr(usjax.plots, "save_flow", lambda *_, **__: None)
    monkeypatch.setattr(usjax.plots, "save_bmode", lambda *_, **__: None)


def stored_images(file, grid, folder=None):
    out = (folder or file.parent) / "images.h5"
    workflows.beamform(file, out, grid=grid, processing=workflows.BeamformerOptions(f_number=1.5))
    return out


def maps(file, out, reading=None, grid=GRID, **options):
    options = DopplerOptions(**{"clutter": "none"} | options)
    workflows.doppler(file, out, flow=options, reading=reading or RecordingOptions(), grid=grid)
    return usjax.io.load_flow(out)


def brightest(flow):
    return np.array(
        [each.flat[power.argmax()] for each, power in zip(flow.velocity, flow.power, strict=True)]
    )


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


@pytest.mark.parametrize(
    ("waves", "is_stored"),
    [
        pytest.param(usjax.PlaneWaves([0.0]), False, id="plane"),
        pytest.param(usjax.DivergingWaves([[0, -0.05]]), False, id="diverging"),
        pytest.param(usjax.DivergingWaves([[0, -0.05]]), True, id="stored"),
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
    assert "Grating lobes may show as flow: to find them takes even rows at most 0.18 mm apart" in done.notes
    file = stored_images(point, usjax.Grid(GRID.x, GRID.z[40:60]), tmp_path)
    with pytest.raises(ValueError, match=r"takes at least 29 rows and 2 columns: .* `keep_lobes`"):
        workflows.doppler(file, tmp_path / "flow.h5")
    high = workflows.BeamformerOptions(band=(6e6, 7e6), f_number=1.5)
    workflows.beamform(point, file, grid=GRID, processing=high)
    with pytest.raises(ValueError, match="a `band` that keeps the low frequencies"):
        workflows.doppler(file, tmp_path / "flow.h5")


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
    with h5py.File(file := shutil.copy(file, tmp_path / "fine.h5"), "r+") as stored:
        settings = json.loads(stored.attrs["settings"]) | {"pitch": None, "center_frequency": None}
        settings["parameters"]["pitch"] = "0.16 mm (file)"  # As usjax 0.1.0 stored it.
        stored.attrs["settings"] = json.dumps(settings)
    flow = maps(file, tmp_path / "flow.h5", grid=workflows.GridOptions())
    assert brightest(flow) == pytest.approx(SPEED, rel=0.03)


@pytest.mark.parametrize(("speed", "noise"), [(0.005, 0.01), (0.005, 0), (SPEED, 0.01)])
def test_the_command_says_if_the_filter_left_only_noise(tmp_path, capsys, no_picture, speed, noise):
    file = write_point(tmp_path / "slow.h5", np.arange(FRAMES) / RATE, speed=speed, noise=noise)
    done = workflows.doppler(file, tmp_path / "flow.h5", grid=GRID)
    assert any("left only noise" in note for note in done.notes) == (done.cutoff > speed) == (speed < SPEED)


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
