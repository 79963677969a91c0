"""The commands, run in this process unless the process itself is under test."""

import dataclasses
import json
import os
import re
import subprocess
import sys

import av
import h5py
import numpy as np
import pytest
import pyuff_ustb
from PIL import Image

import usjax
from tests.io import writers
from tests.io.scenes import POINT, WAVELENGTH, Scene
from tests.io.test_readers import FIXTURES
from usjax.beamforming.processing import Processing
from usjax.cli import main
from usjax.enhancement import open_model
from usjax.io.models import save_enhancer
from usjax.pairs.like import recording_digest
from usjax.workflows import GridOptions, choose_grid

NEAR = "--x-mm 1 3.5 --z-mm 11 13 --shape 65 49"
UFF = FIXTURES / "one-wave.uff"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    def run(options, *paths):
        main([*options.split(), *map(str, paths)])
        return capsys.readouterr().out

    return run


@pytest.fixture
def fails(capsys, tmp_path):
    """The one line that a failing command prints, having changed nothing in the folder."""

    def fails(options, *paths):
        before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
        with pytest.raises(SystemExit) as stop:
            main([*options.split(), *map(str, paths)])
        assert stop.value.code != 0
        assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before
        lines = capsys.readouterr().err.splitlines()
        assert len(lines) == (stop.value.code != 130)
        return "".join(lines)

    return fails


def assert_peak_at(path, point=POINT):
    images = usjax.io.load_images(path)
    peak = images.grid.points().reshape(-1, 2)[images.envelope(0).argmax()]
    assert np.linalg.norm(peak - point) < WAVELENGTH / 4


def test_every_output_holds_the_same_images(run):
    run(f"beamform {NEAR} -o a.h5 -o a.uff -o a.mp4 -o a.gif", UFF)
    assert_peak_at("a.h5")
    with h5py.File("a.h5") as file:
        image, envelope, x, z = (file[name][()] for name in ("image", "envelope", "x", "z"))
        assert image.shape == (2, 65, 49) and image.dtype == np.float32
        np.testing.assert_allclose(file["times"], [0, 1 / 3000])
        assert json.loads(file.attrs["settings"])["sound_speed"] == 1500

    theirs = pyuff_ustb.Uff("a.uff").read("beamformed_data")
    pixels = theirs.data.reshape(2, len(x), len(z)).swapaxes(1, 2)
    np.testing.assert_allclose([pixels.real, abs(pixels)], [image, envelope], atol=1e-4)
    np.testing.assert_array_equal(theirs.scan.x_axis.ravel(), x)
    brightest = abs(theirs.data[0]).argmax()
    place = [theirs.scan.x.ravel()[brightest], theirs.scan.z.ravel()[brightest]]
    assert np.linalg.norm(place - POINT) < WAVELENGTH / 4

    assert Image.open("a.gif").n_frames == 2
    assert Image.open("a.png").format == "PNG"
    with av.open("a.mp4") as movie:
        frames = [frame.to_ndarray(format="gray") for frame in movie.decode()]
    assert len(frames) == 2
    assert np.abs(frames[0] - np.asarray(Image.open("a.gif").convert("L"), float)).mean() < 3


@pytest.mark.parametrize(
    "options",
    [
        f"{NEAR} --beamformer coherence-factor",
        f"{NEAR} --beamformer dmas",
        f"{NEAR} --beamformer minimum-variance",
        f"{NEAR} --beamformer least-squares --method das",
        f"{NEAR} --f-number 1.5 --window hann --tgc 0.5 --band 3e6 5e6 --frames 1",
        "--sector-deg 5 15 --z-mm 11 13 --shape 65 49",
    ],
)
def test_options_keep_the_point_in_place(run, options):
    run(f"beamform {options} -o a.h5", UFF)
    assert_peak_at("a.h5")


def test_a_convex_probe_gets_x_and_z_unless_a_sector_is_asked_for():
    acquisition = usjax.load(FIXTURES / "convex-diverging-rf.uff").acquisition
    grid = choose_grid(acquisition, 192)
    sector = choose_grid(acquisition, 192, GridOptions(polar=True)).points().reshape(-1, 2)
    np.testing.assert_allclose(grid.points()[[0, -1], [0, -1]], [sector.min(0), sector.max(0)], atol=1e-5)
    assert np.diff(grid.x).max() <= WAVELENGTH / 4 * 1.001 and np.diff(grid.z).max() <= WAVELENGTH / 8 * 1.001


def test_autofocus_finds_the_speed_in_simulated_speckle(run):
    run("simulate --probe P4-2v --waves 3 --depth-mm 30 --phantom uniform --sound-speed 1480 -o s.h5")
    with h5py.File("s.h5", "r+") as file:
        file["sound_speed"][()] = 1540
    said = run("info s.h5 --sound-speed auto")
    assert float(re.search(r"sound speed +(\S+) m/s +estimate", said)[1]) == pytest.approx(1480, abs=5)


def test_a_simulated_point_is_found_and_measured_in_a_bucket(run, bucket):
    scan, images = f"{bucket}/s.h5", f"{bucket}/a.h5"
    run("simulate --probe P4-2v --waves 3 --depth-mm 20 --point-mm 2,14 --sound-speed 1480 -o", scan)
    assert re.search("sound speed +1480 m/s +file", run("info", scan))
    said = run("beamform --x-mm -1 5 --z-mm 12 16 --method das -o", images, scan)
    assert said == f"Wrote {images}, {bucket}/a.png\n"
    assert_peak_at(images, [2e-3, 14e-3])
    (point,) = json.loads(run("measure --point-mm 2,14 --json", images))["points"]
    # A Gaussian pulse's envelope lasts 4·ln 2 / (π · bandwidth), and depth is half the path.
    assert point["axial_fwhm_mm"] == pytest.approx(1480e3 * 2 * np.log(2) / (np.pi * 0.74 * 2.72e6), rel=0.2)


def test_measure_gives_picmus_published_contrast(run, sample_data):
    images = sample_data / "images"
    report = run("measure --json --phantom", images / "picmus_phantom_4.hdf5", images / "DAS_4.hdf5")
    scores = np.reshape([row["picmus_contrast_db"] for row in json.loads(report)["lesions"]], (4, 2))
    np.testing.assert_allclose(scores.mean(axis=1)[[0, 3]], [8.15, 12.05], atol=0.02)
    assert "points" not in report
    table = run("measure --frames 3 --phantom", images / "picmus_phantom_1.hdf5", images / "DAS_1.hdf5")
    np.testing.assert_allclose([*map(float, table.split()[-2:])], [0.38, 0.56], atol=0.01)


def test_info_gives_units_and_sources(run, sample_data):
    said = run("info --sound-speed 1500", sample_data / "channels/RFdata1.mat")
    for line in (
        r"center frequency +\S+ MHz +estimate",
        "sound speed +1500 m/s +option",
        "pitch +0.298 mm +file",
    ):
        assert re.search(line, said)


def test_info_drafts_a_descriptor_that_names_from_the_file_cannot_alter(run, tmp_path):
    writers.save_hdf5(tmp_path / "a.h5", {"rf": np.ones((8, 64)), "x\npitch = 1\x1b[2J": 1.0})
    said = run("info a.h5")
    assert 'data = "rf"' in said and "\npitch" not in said and "\x1b" not in said


@pytest.mark.parametrize("command", ["info", "beamform -o new/a.h5", "measure --point-mm 0,10"])
def test_unusable_files_get_one_line(command, fails, tmp_path):
    whole = writers.must(tmp_path / "whole", Scene()).read_bytes()
    for name, content in {
        "empty": b"",
        "cut": whole[:3000],
        "text": b"1,2\n",
        "half": UFF.read_bytes()[:9000],
    }.items():
        (tmp_path / name).write_bytes(content)
    for name in ("missing", "empty", "cut", "text", "half", "."):
        assert fails(command, name).startswith(f"usjax: {name}: ")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--sound-speed 1.5", "sound_speed of 1.5 cannot be right"),
        ("--sound-speed fast", "--sound-speed.* not a number"),
        ("--frames 1-2", "--frames.* a range"),
        ("--probe L11-5", "Did you mean L11-5v"),
        ("--pixel-mm 0.0001", "past the limit"),
        ("--z-mm 0.01 0.02", "given in metres"),
        ("--z-mm 10 nan", "--z-mm.* within ±1000"),
        ("--frames 99999999999999999999", "cannot be selected"),
        ("--frames 0:0", "a range must end after it starts"),
        ("--band 3e6 inf", "two finite frequencies"),
        ("--x-mm 3 1", "its end must be above its start"),
        ("--band 3 5", "in hertz"),
        ("--window hann", "--window hann needs an --f-number"),
        ("--fnumber 1", "--f-number"),
        ("-o a.jpg", "must end in"),
        ("-o a.h5", "two outputs"),
        ("--z-mm 9 12 --depth-mm 9", "^usjax: Invalid value: --z-mm and --depth-mm cannot be used together$"),
        ("--z-mm 900 901", "one-wave.uff: --z-mm lies past the record"),
    ],
)
def test_wrong_options_get_one_line(options, message, fails):
    assert re.search(message, fails(f"beamform -o a.h5 {options}", UFF))


def test_regions_are_refused_in_millimetres(fails):
    with usjax.io.writing_images("a.h5", usjax.Grid([0, 1e-3], [0.01, 0.02])) as write:
        write(envelope=np.ones((1, 2, 2)))
    said = fails("measure a.h5 --lesion-mm 0,50,5")
    assert "radius 4 mm at x = 0 mm, z = 50 mm" in said and "z from 10 to 20 mm" in said
    assert "500 mm, not 0.003 mm" in fails("measure a.h5 --lesion-mm 0,0.02,0.003")


def test_the_output_that_cannot_be_written_is_named(fails, tmp_path):
    (tmp_path / "loop.gif").symlink_to("loop.gif")
    (tmp_path / "file").touch()
    for name in ("loop.gif", "file/a.gif", 300 * "a" + ".gif"):
        assert fails(f"beamform -o a.h5 -o {name}", UFF).startswith(f"usjax: {name}: cannot be written")


def test_an_input_is_never_overwritten(fails, tmp_path):
    for name in ("scan.h5", "other.png"):
        (tmp_path / name).write_bytes(UFF.read_bytes())
    (tmp_path / "link.h5").symlink_to("scan.h5")
    (tmp_path / "hard.h5").hardlink_to(tmp_path / "scan.h5")
    layout = writers.described(tmp_path / "a.npz", Scene()).with_suffix(".toml")
    layout.write_text(layout.read_text().replace("= 1500", '= { file = "settings.h5" }'))
    writers.save_hdf5(tmp_path / "settings.h5", {"c": 1500})
    for options in (
        "a.npz --describe a.toml -o settings.h5",
        "scan.h5 -o scan.h5",
        "scan.h5 -o hard.h5",
        "scan.h5 -o link.h5",
        "other.png -o other.h5",
    ):
        assert "is an input" in fails(f"beamform {options}")


def test_an_old_output_outlives_a_bad_frame_or_ctrl_c(fails, tmp_path, monkeypatch):
    (tmp_path / "a.h5").write_text("old")
    variables = writers.must_variables(Scene(signal="iq", angles=(0.19,)))
    writers.save_mat(tmp_path / "nan.mat", variables | {"RF": variables["RF"] * np.array([[[1, np.nan]]])})
    assert "nan.mat: frame 1 holds NaN" in fails(f"beamform nan.mat {NEAR} -o a.h5 -o a.gif")

    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(usjax.plots, "save_bmode", interrupt)
    fails(f"beamform {NEAR} -o a.h5", UFF)


@pytest.mark.parametrize("room", [100, 3000, 20000])
def test_an_old_output_outlives_a_full_disk(room, fails, tmp_path):
    resource = pytest.importorskip("resource")
    (tmp_path / "a.h5").write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        said = fails(f"beamform {NEAR} -o a.h5", UFF)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "a.h5: cannot be written" in said


def test_the_version_is_printed(capsys):
    main(["--version"])
    assert re.fullmatch(r"usjax \d+\.\d+\.\d+\n", capsys.readouterr().out)


def test_help_imports_nothing_heavy_and_looks_up_no_package():
    script = (
        "import importlib.metadata, sys, usjax.cli; importlib.metadata.version = None; "
        "usjax.cli.main(['--help']); usjax.cli.main(['track', '--help']); "
        "assert not {'jax', 'numpy'} & set(sys.modules)"
    )
    assert (
        b"beamform" in subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    )


@pytest.mark.optimized
def test_a_command_that_reuses_compiled_code_logs_nothing(tmp_path):
    command = [sys.executable, "-c", "import usjax.cli; usjax.cli.main()", "beamform", UFF, *NEAR.split()]
    environment = {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}
    environment["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path / "compiled")
    for _ in range(2):
        done = subprocess.run([*command, "-o", "a.h5"], capture_output=True, check=True, env=environment)
    assert any((tmp_path / "compiled").iterdir()) and b"XLA" not in done.stderr


@pytest.mark.optimized
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_memory_does_not_grow_with_the_frames(tmp_path):
    """Read whole, the longer file or its images would each double the peak."""
    script = "import sys, usjax.cli; usjax.cli.main(sys.argv[1:]); print(open('/proc/self/status').read())"
    options = "beamform a.mat -o a.h5 --transmits 0 --method das --z-mm 9 12 --shape 256 256"
    peaks = []
    for frames in (100, 1000):
        param = {"fs": 16e6, "fc": 4e6, "pitch": 3e-4, "TXangle": np.zeros(64)}
        writers.save_mat(
            tmp_path / "a.mat", {"RF": np.zeros((512, 4, 64, frames), "i2", "F"), "param": param}
        )
        command = [sys.executable, "-c", script, *options.split()]
        cache = {"XDG_CACHE_HOME": str(tmp_path / str(frames))}
        status = subprocess.run(
            command, capture_output=True, check=True, text=True, env=os.environ | cache
        ).stdout
        peaks.append(int(re.search(r"VmHWM:\s+(\d+)", status)[1]))
        assert len(usjax.io.load_images("a.h5").frames) == frames
    for name in ("a.mat", "a.h5"):
        (tmp_path / name).unlink()
    assert peaks[1] < 1.5 * peaks[0]


def test_a_named_picture_takes_the_place_of_the_png(run, tmp_path):
    assert run(f"beamform {NEAR} -o a.h5 -o a.pdf -o a.svg", UFF).endswith("Wrote a.h5, a.pdf, a.svg\n")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.h5", "a.pdf", "a.svg"]
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")
    assert ">one-wave.uff</text>" in (tmp_path / "a.svg").read_text()


def test_enhance_takes_beamforms_options_and_each_command_says_what_it_assumed(run, tmp_path):
    writers.must(tmp_path / "a.mat", Scene(elements=64, angles=(0.0,)), fc=None, c=None)
    options = f"a.mat {NEAR} --f-number 2 --window hann --band 2e6 6e6 --tgc 1"
    for said in (
        run(f"beamform {options} -o formed.h5"),
        run(f"enhance {options} -o enhanced.h5 -o enhanced.svg"),
        run("measure formed.h5 --point-mm 2.1,12"),
        run("measure enhanced.h5 --point-mm 2.1,12"),
    ):
        assert re.search(r"center frequency [\d.]+ MHz \(estimate\).* sound speed 1540 m/s \(default\)", said)
    with h5py.File("formed.h5") as formed, h5py.File("enhanced.h5") as enhanced:
        np.testing.assert_array_equal(enhanced["input"], formed["image"])
    assert ">Enhanced</text>" in (tmp_path / "enhanced.svg").read_text()
    plain, both = (
        json.loads(run(f"measure {name}.h5 --point-mm 2.1,12 --json")) for name in ("formed", "enhanced")
    )
    assert {"name": "sound speed", "value": "1540 m/s", "source": "default"} in both["assumed"]
    assert "input" not in plain
    assert both["input"]["points"][0] == pytest.approx(plain["points"][0], rel=1e-3) != both["points"][0]
    before, after = (each["points"][0]["lateral_fwhm_mm"] for each in (both["input"], both))
    assert f"{before:.2f} / {after:.2f}" in run("measure enhanced.h5 --point-mm 2.1,12")


def test_enhance_forms_the_image_as_the_models_training_data_was(run, tmp_path):
    writers.must(tmp_path / "a.mat", Scene(elements=64, angles=(0.0,)))
    model, trained = open_model(None), Processing(band=(2e6, 6e6), tgc=3.0, f_number=2.0, window="hann")
    save_enhancer(
        tmp_path, dataclasses.replace(model, setup=dataclasses.replace(model.setup, processing=trained))
    )
    assert open_model(tmp_path).setup.processing == trained
    options = "--band 2000000 6000000 --tgc 1 --f-number 2 --window hann"
    run(f"beamform a.mat {NEAR} {options} -o formed.h5")
    assert options in " ".join(run(f"enhance a.mat {NEAR} --model . --tgc 1 -o enhanced.h5").split())
    with h5py.File("formed.h5") as formed, h5py.File("enhanced.h5") as enhanced:
        np.testing.assert_array_equal(enhanced["input"], formed["image"])


def test_info_describes_a_cine_and_asks_for_a_descriptor_of_raw_samples(run, fails, tmp_path):
    frames = [
        Image.fromarray(each) for each in np.random.default_rng(0).integers(255, size=(3, 24, 32), dtype="u1")
    ]
    frames[0].save("a.gif", save_all=True, append_images=frames[1:], duration=40)
    assert re.search(r"a cine.*frames +3 .*24 rows of 32 pixels.*25 Hz", run("info a.gif"), re.DOTALL)
    np.random.default_rng(0).integers(-999, 999, 4000, "i2").tofile("a.bin")
    assert "Raw samples need a descriptor" in fails("info a.bin")


def test_train_like_says_what_it_assumed_and_builds_for_the_options(capsys, tmp_path, monkeypatch):
    def stop(name, folder, *, source, settings, **callbacks):
        built.append((folder, settings))
        raise KeyboardInterrupt

    monkeypatch.setattr("usjax.workflows.training.open_dataset", stop)
    built, path = [], writers.must(tmp_path / "a.mat", Scene(), c=None)
    for options in ("", "--f-number 4 --band 3e6 5e6"):
        with pytest.raises(SystemExit):
            main(["train", f"--like={path}", *options.split()])
        assert "sound speed 1540 m/s (default)" in capsys.readouterr().out
    assert [settings for _, settings in built] == [
        {},
        {"processing.band": (3e6, 5e6), "processing.f_number": 4},
    ]
    assert built[0][0] != built[1][0]


def test_a_like_run_keeps_no_echoes_that_it_does_not_train_on(tmp_path, monkeypatch):
    def stop(name, folder, *, source, **options):
        raise KeyboardInterrupt(source)

    monkeypatch.setattr("usjax.workflows.training.open_dataset", stop)
    path = writers.must(tmp_path / "a.mat", Scene())
    with pytest.raises(KeyboardInterrupt) as stopped:
        usjax.workflows.train(tmp_path / "run", like=path)
    kept, given = usjax.load(*stopped.value.args), usjax.load(path)
    assert kept.channels.shape[1:] == given.channels.shape[1:] and not kept.channels[:].any()


def test_a_like_run_goes_on_from_its_copy_though_offsets_and_estimates_have_changed(tmp_path, monkeypatch):
    def stop(name, folder, *, source, **options):
        raise KeyboardInterrupt(source)

    monkeypatch.setattr("usjax.workflows.training.open_dataset", stop)
    monkeypatch.setattr("usjax.workflows.training.has_run", lambda _: True)
    path = writers.must(tmp_path / "a.mat", Scene(), fc=None)
    now, then = usjax.load(path), usjax.load(path, center_frequency=4.3e6)
    then = usjax.Recording(then.channels[:] + np.float32(0.01), then.acquisition)
    assert now.provenance["center_frequency"] == "estimate"
    copy = tmp_path / "run" / f"data-{recording_digest(then)[:8]}" / "recording.h5"
    usjax.io.save(copy, then)
    with pytest.raises(KeyboardInterrupt) as stopped:
        usjax.workflows.train(tmp_path / "run", like=path)
    assert stopped.value.args == (copy,)

    usjax.io.save(tmp_path / "other.h5", usjax.Recording(then.channels[:][..., ::-1], then.acquisition))
    for file, options in (
        (path, {"sound_speed": 1480}),
        (path, {"center_frequency": 5e6}),
        (tmp_path / "other.h5", {}),
    ):
        with pytest.raises(ValueError, match="holds a run that is not for"):
            usjax.workflows.train(
                tmp_path / "run", like=file, reading=usjax.workflows.RecordingOptions(**options)
            )
