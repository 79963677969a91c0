import csv
import itertools
import json
from pathlib import Path

import av
import h5py
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.backend_bases import CloseEvent, KeyEvent, MouseEvent
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from PIL import Image

import usjax
from tests.tracking.scenes import NODES, SHAPE, screen, speckle, write_dicom
from tests.tracking.ventricles import APEX, arch, beating, scales
from usjax.cli import main
from usjax.plots.overlays import MARGINS
from usjax.plots.tracks import SEGMENT_COLOURS
from usjax.tracking.segments import numbered_segments
from usjax.tracking.shortlist import Shortlist
from usjax.workflows.cines import excerpt
from usjax.workflows.tracking import measure_motion
from usjax.workflows.walls import Wall

LANDMARKS = "118,57 118,119 28,88"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("nodes.csv", NODES, delimiter=",", header="row,column", comments="")
    write_dicom("short.dcm", beating([1, 0.97, 0.94]))


def track(arguments):
    main(f"track {arguments} --out out --nodes nodes.csv".split())


def test_landmarks_give_the_strain_of_each_beat_without_drift(capsys):
    phases = np.arange(-5, 28) / 12
    write_dicom("a.dcm", beating(scales(phases, [0.12, 0.18, 0.15], creep=0.02)), FrameTime=50)
    track(f"a.dcm --frames 2: --landmarks {LANDMARKS} --view a2c")
    first, second, mean, sd = csv.DictReader(Path("out/beats.csv").read_text().splitlines())
    assert [(row["first_frame"], row["end_systole_frame"]) for row in (first, second)] == [
        ("5", "9"),
        ("17", "21"),
    ]
    assert (mean["beat"], mean["beats_per_minute"], sd["beat"], sd["last_frame"]) == ("mean", "100", "sd", "")
    peaks = -np.array([0.12, 0.18]) / [1.008, 1.028]
    for name, tolerance in ("global_longitudinal", 0.003), ("basal_inferior", 0.01), ("mid_anterior", 0.01):
        found = [float(row[name]) for row in (first, second, mean, sd)]
        np.testing.assert_allclose(found, [*peaks, peaks.mean(), peaks.std(ddof=1)], atol=tolerance)
    assert float(mean["drift"]) == pytest.approx(0.02, abs=0.003)

    strain = np.genfromtxt("out/strain.csv", delimiter=",", names=True)
    np.testing.assert_allclose(
        strain["beat_global_longitudinal"][[2, 3, 15, 27, 28]], [np.nan, 0, 0, 0, np.nan], atol=1e-6
    )
    np.testing.assert_allclose(strain["time_s"], 0.05 * strain["frame"])
    assert strain["global_longitudinal"][27] > 0.06  # From the first frame, with its drift.
    with h5py.File("out/tracks.h5") as file:
        assert file["end_diastoles"][:].tolist() == [5, 17, 29]
        assert (file.attrs["version"], file["segment_names"][2]) == (1, b"apical inferior")
    printed = capsys.readouterr().out
    assert f"{float(mean['global_longitudinal']):.1%} ± {float(sd['global_longitudinal']):.1%}" in printed
    assert "End-diastolic frames: 5, 17, 29" in printed and "basal anterior" in printed
    assert "cavity" not in printed

    with av.open("out/overlay.mp4") as movie:
        shown = next(movie.decode(video=0)).to_ndarray(format="rgb24")
    columns = [np.nonzero(abs(shown / 255 - to_rgb(each)).max(axis=-1) < 0.15)[1] for each in SEGMENT_COLOURS]
    assert [np.median(each) > shown.shape[1] / 2 for each in columns] == 3 * [False] + 3 * [True]


@pytest.mark.parametrize(("frames", "expected"), [(np.s_[23:48], [23, 46]), (np.s_[24:46], [24, 45])])
def test_chosen_frames_of_a_real_cine_have_the_end_diastoles_of_the_file(sample_data, frames, expected):
    """The mitral valve closes in frames 23 and 46, model-labelled."""
    reading, points = usjax.workflows.CineOptions(frames), usjax.workflows.NodeOptions(nodes="heart.csv")
    Path("heart.csv").write_text("row,column\n300,250\n")
    file = sample_data / "cines/apical_long_axis.mp4"
    done = usjax.workflows.track(file, "out", reading=reading, points=points)
    assert done.motion.end_diastoles.tolist() == expected


def test_a_landmark_in_a_real_cavity_gets_one_on_the_wall_suggested(sample_data, capsys):
    """The second lies 13 mm from the lateral wall. Left there, it gives a strain of −27%."""
    Path("nodes.csv").write_text("row,column\n200,300\n")
    file = sample_data / "cines/color3d_jpeg_baseline.dcm"
    track(f"{file} --frames 20:49 --landmarks 262,303 255,400 125,340")
    (advice,) = (line for line in capsys.readouterr().out.splitlines() if "in the cavity" in line)
    better = "--landmarks 262,303 253,427 125,340"
    assert advice.endswith(better)
    track(f"{file} --frames 20:49 {better}")
    with h5py.File("out/tracks.h5") as stored:
        assert -0.2 < np.nanmin(stored["beat_global_strain"]) < -0.15


def test_the_choice_of_frames_moves_no_end_diastole_of_a_long_file(monkeypatch):
    """With no atrial kick the ventricle is full for many frames, and noise decides among them."""
    for name, frames in ("beats.ONE_PASS", 20), ("beats.STRETCH", 16):
        monkeypatch.setattr(f"usjax.tracking.{name}", frames)
    for name, frames in ("ONE_PASS", 20), ("CONTEXT", 12):
        monkeypatch.setattr(f"usjax.workflows.tracking.{name}", frames)
    sizes = 1 - 0.12 * np.sin(np.pi * np.minimum(np.arange(7, 80) % 14.3 / 10, 1)) ** 2
    whole = usjax.Cine(beating(sizes), rf=False)

    def found(chosen):
        motion = measure_motion(excerpt(whole, chosen), chosen, Shortlist.of(NODES), None, whole=whole)
        return motion.end_diastoles

    ends = found(np.arange(len(sizes)))
    np.testing.assert_allclose(ends, 7.3 + 14.3 * np.arange(5), atol=1.5)
    assert found(np.arange(31, 55)).tolist() == ends[2:4].tolist()
    assert found(np.arange(ends[1] - 2, ends[1] + 3)).tolist() == [ends[1]]
    assert found(np.arange(ends[3] - 10, ends[3] + 9, 2)).tolist() == [ends[3]]


def test_a_segment_in_noise_is_marked_and_given_no_strain(capsys):
    frames = beating(scales(np.arange(13) / 12))
    frames[:, 70:150, 95:160] = np.random.default_rng(1).integers(20, 90, (13, 80, 65))
    write_dicom("a.dcm", frames)
    np.savetxt("wall.csv", arch()[::10], delimiter=",", header="row,column", comments="")
    track("a.dcm --contour wall.csv --view a2c")
    printed = capsys.readouterr().out
    assert "basal anterior       not tracked" in printed and "Not tracked, so left out of the" in printed
    beat = next(csv.DictReader(Path("out/beats.csv").read_text().splitlines()))
    assert beat["basal_anterior"] == "" and float(beat["mid_inferior"]) == pytest.approx(-0.15, abs=0.015)
    others = [float(value) for name, value in beat.items() if name.endswith("erior") and value]
    assert float(beat["global_longitudinal"]) == pytest.approx(np.mean(others), abs=0.002)
    assert float(beat["global_longitudinal"]) == pytest.approx(-0.15, abs=0.01)
    with h5py.File("out/tracks.h5") as file:
        assert np.isnan(file["segment_strain"][:, 5]).all()
        assert file["segment_confidence"][5] < 0.5 < file["segment_confidence"][1]
        assert (np.isnan(file["segment_strain"][-1]) == (file["segment_confidence"][:] < 0.75)).all()


def track_with_a_slip(monkeypatch, slips):
    def slipping(frames, nodes, window, search):
        """The true tracks, but in reverse the first three borders of segments slip along the wall."""
        tracks = APEX + np.multiply.outer(sizes, nodes - APEX)
        if len(nodes) == 49:
            along = np.arange(49) + np.outer(1 - sizes, np.interp(range(49), [0, 8, 16], slips))
            pairs = zip(along, tracks, strict=True)
            tracks = np.array([[np.interp(at, range(49), x) for x in wall.T] for at, wall in pairs]).mT[::-1]
        return tracks, np.ones(tracks.shape[:2])

    monkeypatch.setattr("usjax.tracking.tracks.match_blocks", slipping)
    write_dicom("a.dcm", beating(sizes := scales(np.arange(13) / 12)))
    np.savetxt("wall.csv", arch()[::10], delimiter=",", header="row,column", comments="")
    track("a.dcm --contour wall.csv --method block-matching")


def test_a_segment_that_slips_at_the_walls_end_is_left_out_of_the_global_strain(monkeypatch):
    track_with_a_slip(monkeypatch, [10, 0, 0])
    with h5py.File("out/tracks.h5") as file:
        assert file["segment_lost"][:].tolist() == [True] + 5 * [False]
        assert file["global_uncertainty"][()] == pytest.approx(np.hypot(0.005, 0.0045), abs=7e-5)


def test_segments_that_tracking_backwards_contradicts_get_no_strain(monkeypatch, capsys):
    track_with_a_slip(monkeypatch, [0, 10, 0])  # By 1.5 of a segment's 8 points.
    printed = capsys.readouterr().out
    assert "The wall runs from 118,57 to 118,119" in printed
    assert "Too uncertain, but counted in the global strain: segment 1, segment 2" in printed
    assert printed.count("too uncertain") == 2 and "not tracked" not in printed.lower()
    assert "left out" not in printed and "strain: -15.0%" in printed
    with h5py.File("out/tracks.h5") as file:
        expected = np.hypot(np.array([1, 1, 0, 0, 0, 0]) * 0.85 * 1.5 / 8 / 2**0.5, 0.021)
        np.testing.assert_allclose(file["segment_uncertainty"], expected, atol=0.002)
        assert np.isnan(file["beat_segment_strain"][4]).tolist() == 2 * [True] + 4 * [False]
        assert file["global_uncertainty"][()] == pytest.approx(0.005, abs=1e-4)
        assert not file["segment_lost"][:].any()


def test_the_uncertainty_covers_the_error_in_a_simulated_heart():
    """Tracking forwards and backwards agrees far better than either does with the truth."""
    heart = usjax.simulation.random_heart(1502, difficulty=1)
    wall = Wall(heart.contour, numbered_segments(heart.contour, 6), is_ventricle=True)
    cine, frames = usjax.Cine(heart.frames, heart.spacing, rf=False), np.arange(len(heart.frames))
    motion = measure_motion(cine, frames, Shortlist.of(heart.contour[::12]), wall)
    overall, segments = usjax.tracking.longitudinal_strain(heart.positions(heart.contour))
    found = motion.beats()
    errors = [found[f"segment_{n + 1}"][0] - true for n, true in enumerate(segments[overall.argmin()])]
    assert abs(found["global_longitudinal"][0] - overall.min()) < 2 * motion.global_uncertainty < 0.02
    assert 0.2 < np.sqrt(np.nanmean((errors / motion.segment_uncertainty) ** 2)) < 1.5


@pytest.mark.parametrize("noise", [2, 40], ids=["still tissue", "noise"])
def test_a_contour_off_moving_tissue_is_said_to_be(noise, capsys):
    frames = beating(scales(np.arange(7) / 12))
    ground = 0.6 * speckle(5)[8:-8, 95:-8] + 30 if noise == 2 else 100
    frames[:, 8:-8, 95:-8] = np.random.default_rng(1).normal(ground, noise, (7, 144, 73)).clip(0, 255)
    write_dicom("a.dcm", frames)
    Path("wall.csv").write_text("row,column\n40,140\n120,140\n")
    track("a.dcm --contour wall.csv")
    assert ("hardly moves" if noise == 2 else "does not lie on moving tissue") in capsys.readouterr().out
    with h5py.File("out/tracks.h5") as file:
        assert not file["on_moving_tissue"][()]
        np.testing.assert_allclose(file["global_strain"], 0 if noise == 2 else np.nan, atol=0.01)


def test_the_reference_frame_has_the_cines_pixels_and_no_writing():
    frames, _, written = screen()
    write_dicom("a.dcm", frames)
    usjax.workflows.track("a.dcm", "out", points=usjax.workflows.NodeOptions(count=5))
    top, right, bottom, left = MARGINS
    whole = np.asarray(Image.open("out/reference.png").convert("L"))
    enlarged, cine = whole[top:-bottom, left:-right], usjax.load_cine("a.dcm")
    shown = enlarged[:: (zoom := len(enlarged) // frames.shape[1]), ::zoom]
    assert max(frames.shape[1:]) < 480 <= max(enlarged.shape)
    np.testing.assert_array_equal(enlarged, np.kron(shown, np.ones((zoom, zoom))))
    assert shown.shape == frames.shape[1:] and not shown[written].any()

    def correlation(frame, shift=(0, 0)):
        return np.corrcoef(shown[cine.showable], np.roll(frame, shift, (0, 1))[cine.showable])[0, 1]

    assert correlation(cine.blanked()[0]) > 0.999
    shifts = itertools.product((-1, 0, 1), repeat=2)
    assert max(shifts, key=lambda shift: correlation(frames[0], shift)) == (0, 0)
    assert whole[-bottom + 2 :].min() < 50 and whole[:, : left - 2].min() < 50


@pytest.fixture
def user(monkeypatch):
    """What to do in the next window: clicks as `(row, column, button)`, keys, and None to close it."""
    actions, titles = [], []

    def event_loop(canvas):
        canvas._looping, (axes,) = True, canvas.figure.axes
        for action in actions:
            assert canvas._looping
            if isinstance(action, tuple):
                event = MouseEvent(
                    "button_press_event", canvas, *axes.transData.transform(action[1::-1]), action[2]
                )
            else:
                event = (
                    KeyEvent("key_press_event", canvas, action)
                    if action
                    else CloseEvent("close_event", canvas)
                )
            canvas.callbacks.process(event.name, event)
            titles.append(axes.get_title())
        assert not canvas._looping

    pyplot.switch_backend("agg")
    monkeypatch.setattr(FigureCanvasAgg, "required_interactive_framework", "headless")
    monkeypatch.setattr(FigureCanvasAgg, "start_event_loop", event_loop)
    return actions, titles


def test_clicks_give_the_wall_of_their_landmarks(user, capsys):
    actions, titles = user
    actions += [(50, 50, 1), (0, 0, 3), (118, 57, 1), (-9, -9, 1), (118, 119, 1), (117, 150, 1), "enter"]
    actions += [(0, 0, 3), (40, 80, 1), (28, 88, 1), "enter"]
    track("short.dcm --draw")
    assert "not a ventricle" in titles[6] and not pyplot.get_fignums()
    printed = capsys.readouterr().out
    assert f"--landmarks {LANDMARKS}" in printed and "No whole beat" in printed
    with h5py.File("out/tracks.h5") as file:
        assert json.loads(file.attrs["settings"])["landmarks"] == [[118, 57], [118, 119], [28, 88]]
        np.testing.assert_allclose(file["contour"][0, ::24], arch()[::100], atol=0.5)
        assert file["global_strain"][-1] == pytest.approx(-0.06, abs=0.003)


def refusal(arguments, capfd, tmp_path):
    with pytest.raises(SystemExit):
        track(f"short.dcm {arguments}")
    (line,) = capfd.readouterr().err.splitlines()
    assert not (tmp_path / "out").exists()
    return line


@pytest.mark.parametrize(
    ("count", "first", "where"),
    [
        (4, 2, "too few points"),
        (5, 1, "lies along one side"),
        (6, 3, "lies at the apex"),
        (3, 1, "runs across the valve"),
    ],
)
def test_a_contour_that_starts_midway_along_the_wall_is_refused(count, first, where, capfd, tmp_path):
    points = np.roll(usjax.tracking.resample_contour(arch(), count=count), -first, axis=0)
    np.savetxt("wall.csv", points, delimiter=",", header="row,column", comments="")
    assert where in refusal("--contour wall.csv", capfd, tmp_path)


@pytest.mark.parametrize("last", ["escape", None])
def test_giving_up_the_window_writes_nothing(last, user, capfd, tmp_path):
    user[0].extend([(118, 57, 1), last])
    assert "closed before a wall was accepted" in refusal("--draw", capfd, tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--draw", "no display"),
        (f"--landmarks {LANDMARKS} --contour nodes.csv", "only one of --contour, --landmarks and --draw"),
        ("--landmarks 118,57 118,119 28", "'28' is not 2 numbers"),
        (f"--landmarks 118,57 {SHAPE[0]},119 28,88", "--landmarks: the point at row 160"),
        ("--landmarks 57,118 119,118 88,28", "its row and then its column"),
        ("--view a4c", "--view needs a wall"),
        (f"--landmarks {LANDMARKS} --view a4c --segments 4", "has six segments"),
        (f"--landmarks {LANDMARKS} --mirrored", "needs a --view"),
    ],
)
def test_a_wall_that_cannot_be_had_gets_one_line(arguments, message, capfd, tmp_path):
    pyplot.switch_backend("agg")
    assert message in refusal(arguments, capfd, tmp_path)


def test_frames_past_the_end_are_cut_with_a_word(capfd):
    track("short.dcm --frames 1:50")
    printed = capfd.readouterr()
    assert printed.err == "usjax: warning: the file has only 3 frames, so 1:50 selects 2\n"
    assert "through 2 frames" in printed.out


def test_block_matching_does_not_change_which_frames_are_end_diastole(monkeypatch):
    def shrinking_as_it_fills(frames, nodes, window, search):
        return np.multiply.outer(2 - sizes, nodes), np.ones((len(frames), len(nodes)))

    monkeypatch.setattr("usjax.tracking.tracks.match_blocks", shrinking_as_it_fills)
    write_dicom("a.dcm", beating(sizes := scales(np.arange(8, 18) / 12)))
    track(f"a.dcm --landmarks {LANDMARKS} --method block-matching")
    with h5py.File("out/tracks.h5") as file:
        assert file["end_diastoles"][:].tolist() == [4]
        np.testing.assert_allclose(file["global_strain"], (2 - sizes) / (2 - sizes[0]) - 1, atol=1e-5)
