"""A dataset from the user's own files."""

import functools
import http.server
import json
import shutil
import threading

import numpy as np
import pytest

import usjax
from tests.buckets import new_bucket
from tests.builders import epfl
from tests.builders.test_invivo import brightest
from tfds_builders import store
from usjax import workflows
from usjax.evaluation import echogenicity
from usjax.io.locations import file_sizes, locate
from usjax.io.models import load_setup
from usjax.training.interface import marks_of

PROBE = usjax.Probe.preset("9L-D", elements=epfl.ELEMENTS)
ACQUISITION = usjax.Acquisition(
    PROBE, usjax.PlaneWaves(epfl.ANGLES), epfl.SAMPLING, -89 / epfl.SAMPLING - epfl.DELAY
)
POINTS = [(-1e-3, 3e-3), (2e-3, 5e-3)]
GRID = {name: epfl.SMALL[name] for name in ("rows", "columns", "pixel_x")}


def save(path, frames, acquisition=ACQUISITION):
    usjax.io.save(path, usjax.Recording(np.stack(frames), acquisition))


@pytest.fixture
def folder(tmp_path):
    for name in ("ann/a", "ann/deeper/b", "bo/a", "cy/a", "di/a"):
        save(tmp_path / "mine" / f"{name}.h5", [epfl.echoes(*point) for point in POINTS])
    (tmp_path / "mine" / "notes.txt").write_text("not a recording")
    save(tmp_path / "mine" / "speckle" / "gel.h5", [epfl.noise(0), epfl.noise(1)])
    return tmp_path / "mine"


def build(folder, settings=(), **options):
    settings = GRID | {"maps": str(folder / "speckle")} | dict(settings)
    return store.build("recorded_rf", folder / "data", settings, source=folder, **options)


def subjects(dataset):
    """The first folders of the files of each subject, by split."""
    found = {split: {} for split in dataset.splits}
    for split, source in dataset.splits.items():
        for example, row in zip(source, source.rows, strict=True):
            found[split].setdefault(example["subject"], set()).add(row["file"].partition("/")[0])
    return {split: sorted("+".join(each) for each in held.values()) for split, held in found.items()}


def test_every_frame_is_an_example_and_no_subject_is_in_two_splits(folder):
    dataset = build(folder)
    assert sorted(subject for held in subjects(dataset).values() for subject in held) == [
        "ann",
        "bo",
        "cy",
        "di",
    ]
    assert [len(subjects(dataset)[split]) for split in ("train", "validation", "test")] == [2, 1, 1]
    examples = {example["name"]: example for source in dataset.splits.values() for example in source}
    assert len(examples) == 10
    index = json.loads((dataset.folder / "examples.json").read_text())
    codes = {row["file"]: row["name"].partition("#")[0] for rows in index.values() for row in rows}
    setup = load_setup(dataset.folder)
    assert setup.waves == len(ACQUISITION.transmits) != 87
    for frame, point in enumerate(POINTS):
        example = examples[f"{codes['ann/deeper/b.h5']}#{frame}"]
        assert np.linalg.norm(brightest(example["target"], setup.grid) - point) < 0.1e-3
        alone = usjax.beamform(epfl.echoes(*point)[2:], ACQUISITION.select(2), setup.grid)
        np.testing.assert_allclose(example["input"] * setup.input_map, alone, atol=1e-3)
    build(folder, on_progress=pytest.fail)  # The data folder lies in the source, and is no part of it.


def test_subjects_by_name_and_by_pattern(folder):
    dataset = build(folder, {"subject": "^.", "test": ["a", "b"], "validation": [], "frame_step": 2})
    assert subjects(dataset) == {"test": ["ann", "bo"], "train": ["cy", "di"]}
    assert [row["file"] for row in dataset.splits["train"].rows] == ["cy/a.h5", "di/a.h5"]
    assert all(name.endswith("#0") for name in dataset.splits["train"].names)


def test_only_the_index_names_a_person_and_a_new_subject_renames_nobody(folder, beamformed):
    (folder / "cy").rename(folder / "Lovelace")
    (folder / "di" / "a.h5").rename(folder / "di" / "Lovelace.h5")
    settings = {"test": ["ann"], "validation": ["bo"]}
    dataset = build(folder, settings)
    naming = [file.name for file in dataset.folder.iterdir() if b"Lovelace" in file.read_bytes()]
    assert naming == ["examples.json"]
    train = dataset.splits["train"]
    assert "Lovelace" not in str([marks_of(train), list(train), echogenicity.table(dataset)])
    save(folder / "Ada" / "a.h5", [epfl.noise(3)])
    beamformed.clear()
    assert build(folder, settings).splits["train"].names[1:] == train.names and len(beamformed) == 1


def test_iq_data_on_the_default_grid_with_simulated_maps(tmp_path):
    channels, acquisition = usjax.signal.demodulate(
        epfl.echoes(*POINTS[1])[..., :300], ACQUISITION, decimation=2
    )
    save(tmp_path / "mine" / "ann" / "iq.h5", [channels], acquisition)
    settings = {"maps": "simulated", "simulated_frames": 2, "load.sound_speed": 1540}
    dataset = store.build("recorded_rf", tmp_path / "data", settings, source=tmp_path / "mine")
    (example,), grid = dataset.splits["train"], load_setup(dataset.folder).grid
    np.testing.assert_allclose([grid.x[-1], grid.z[-1]], [15.5 * epfl.PITCH, 7.55e-3], atol=5e-5)
    assert np.linalg.norm(brightest(example["input"], grid) - POINTS[1]) < 0.1e-3


def other_angles(folder):
    save(
        folder / "ed" / "a.h5",
        [epfl.noise(0)],
        ACQUISITION.replace(transmits=usjax.PlaneWaves(epfl.ANGLES / 2)),
    )


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (other_angles, {}, "ed/a.h5 has another set of angles"),
        (lambda folder: shutil.copy(folder / "bo" / "a.h5", folder), {}, "a.h5 names no subject"),
        (lambda folder: (folder / "bo" / "bad.mat").write_text("x"), {}, "bad.mat.*`skip_corrupt`"),
        (lambda folder: shutil.copytree(folder / "bo", folder / "Bo"), {}, "'Bo' and 'bo' may be one"),
        (id, {"load.transmits": 2}, "has one angle"),
        (id, {"load.speed": 1500}, "unknown setting 'load.speed'"),
        (id, {"test": "ed"}, "test cannot have 'ed'"),
        (id, {"test": "bo", "validation": "bo"}, "test cannot have 'bo'"),
        (id, {"maps": None}, "`maps` simulated"),
    ],
)
def test_bad_input_is_refused_before_any_folder_is_made(folder, change, settings, message):
    change(folder)
    with pytest.raises(ValueError, match=message):
        build(folder, settings)
    assert not (folder / "data").exists()


def test_a_recording_is_known_again_after_its_file_has_moved(folder):
    save(folder / "ann" / "a.h5", [epfl.noise(7)])
    before = marks_of(build(folder, {"test": ["ann"]}).splits["test"])[0]
    (folder / "ann" / "a.h5").rename(folder / "ann" / "0.h5")
    moved, other, _ = marks_of(build(folder, {"test": ["ann"]}).splits["test"])
    assert before & moved and not before & other


@pytest.mark.parametrize("kind", ["bucket", "web", "zip"])
def test_a_source_at_a_url_gives_the_same_dataset(kind, folder, tmp_path, cache, request):
    settings = GRID | {"frame_step": 2}
    local = store.build(
        "recorded_rf", tmp_path / "a", settings | {"maps": f"{folder}/speckle"}, source=folder
    )
    (folder / "bo" / "bad.mat").write_text("x")
    if kind == "bucket":
        request.getfixturevalue("s3_server")
        source = new_bucket("s3")
        for name in file_sizes(folder):
            (locate(source) / name).upload(folder / name)
    elif kind == "web":
        handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        request.addfinalizer(server.shutdown)
        source = f"http://127.0.0.1:{server.server_port}"
    else:
        source = f"zip://mine::{shutil.make_archive(tmp_path / 'all', 'zip', tmp_path, 'mine')}"
    head, chain, tail = source.partition("::")
    settings["maps"], notes = f"{head}/speckle{chain}{tail}", []
    remote = store.build(
        "recorded_rf", tmp_path / "b", settings, source=source, skip_corrupt=True, on_note=notes.append
    )
    assert remote.fingerprint == local.fingerprint and f"Skipped {head}/bo/bad.mat: " in notes[-1]
    np.testing.assert_array_equal(remote.splits["test"][0]["target"], local.splits["test"][0]["target"])


def test_pairs_take_the_filters_and_the_aperture_and_a_descriptors_own_files(tmp_path):
    source, frame, notes = tmp_path / "mine", np.asarray(epfl.echoes(*POINTS[0])), []
    for subject in ("ann", "speckle"):
        (source / subject).mkdir(parents=True)
        np.save(source / subject / "a.npy", frame if subject == "ann" else epfl.noise(0))
        np.save(source / subject / "angles.npy", epfl.ANGLES)
    (tmp_path / "a.toml").write_text(
        f"""data = "data"
        axes = ["transmit", "element", "sample"]
        sampling_frequency = {epfl.SAMPLING}
        center_frequency = {PROBE.center_frequency}
        pitch = {PROBE.pitch}
        start_time = {ACQUISITION.start_time}
        angles = {{ file = "angles.npy" }}"""
    )

    def target():
        dataset = workflows.build_dataset(
            "recorded_rf",
            source=source,
            data_dir=tmp_path / "data",
            maps=source / "speckle",
            settings=GRID | {"load.describe": str(tmp_path / "a.toml")},
            processing=workflows.ProcessingOptions(band=(4e6, 6e6), f_number=2.0, window="hann"),
            on_note=notes.append,
        )
        setup = load_setup(dataset.folder)
        assert vars(setup.processing) == {"band": (4e6, 6e6), "tgc": None, "f_number": 2.0, "window": "hann"}
        return dataset.splits["train"][0]["target"] * setup.target_map, setup.grid

    first, grid = target()
    acquisition = usjax.load(source / "ann/a.npy", describe=tmp_path / "a.toml").acquisition
    filtered = usjax.signal.bandpass(frame, acquisition, (4e6, 6e6))
    expected = usjax.beamform(filtered, acquisition, grid, f_number=2.0, window="hann")
    np.testing.assert_allclose(first, expected, atol=1e-2 * np.abs(expected).max())
    assert any("sound speed 1540 m/s (default; 2 of 2 files)" in note for note in notes)
    np.save(source / "ann/angles.npy", epfl.ANGLES[::-1] * -1 + 5e-4)
    assert not np.array_equal(target()[0], first)
