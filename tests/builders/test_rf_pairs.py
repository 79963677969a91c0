"""A dataset from pairs that the user formed."""

import pickle
import shutil

import numpy as np
import pytest

from tfds_builders import store
from usjax.io.datasets.pseudonyms import pair_name
from usjax.io.datasets.stored import Stored
from usjax.training import Dataset
from usjax.workflows import show_dataset

IMAGE = np.arange(-600, 600).reshape(40, 30) * 10


def write(folder):
    for name, kind in {"train/a": "<i2", "train/b": ">f8", "validation/a": "f4"}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        image = np.asfortranarray(IMAGE + len(name) + ord(name[-1]), kind)
        np.savez_compressed(folder / name, input=image, target=image[::-1], notes=np.array([{}]))
    for stray in (".DS_Store", "train/.DS_Store", "train/._a.npz", "train/notes.txt"):
        (folder / stray).write_text("not a pair")
    return folder


@pytest.fixture
def pairs(tmp_path):
    return write(tmp_path / "pairs")


def test_any_real_type_keeps_its_values_and_strays_are_ignored(pairs, tmp_path):
    data = store.build("rf_pairs", tmp_path / "data", source=pairs)
    assert {split: [row["file"] for row in source.rows] for split, source in data.splits.items()} == {
        "train": ["train/a.npz", "train/b.npz"],
        "validation": ["validation/a.npz"],
    }
    assert [file.name for file in data.folder.iterdir() if b"a.npz" in file.read_bytes()] == ["examples.json"]
    files = {row["name"]: row["file"] for source in data.splits.values() for row in source.rows}
    for example in (example for source in data.splits.values() for example in source):
        for name in ("input", "target"):
            assert example[name].dtype == np.float32
            np.testing.assert_array_equal(example[name], np.load(pairs / files[example["name"]])[name])
    assert not (data.folder / "setup.h5").exists()


def test_the_fingerprint_follows_the_images_and_not_the_files_dates(pairs, tmp_path):
    before = store.build("rf_pairs", tmp_path / "data", source=pairs).fingerprint
    copy = shutil.copytree(pairs, tmp_path / "copy", copy_function=shutil.copy)
    assert store.build("rf_pairs", tmp_path / "data", source=copy).fingerprint == before
    np.savez(copy / "train" / "a.npz", input=IMAGE, target=IMAGE)
    assert store.build("rf_pairs", tmp_path / "data", source=copy).fingerprint != before


def test_test_images_may_come_and_go_under_a_run(pairs, tmp_path):
    data = tmp_path / "data"
    before = store.build("rf_pairs", data, source=pairs).fingerprint
    for name in "abc":
        shutil.rmtree(pairs / "test", ignore_errors=True)
        (pairs / "test").mkdir()
        np.savez(pairs / "test" / name, input=IMAGE + ord(name), target=IMAGE)
        assert store.build("rf_pairs", data, source=pairs).fingerprint == before
        assert store.load("rf_pairs", data, before).splits["test"].names == (pair_name(f"test/{name}.npz"),)
    kept = [Stored.at(folder).rows[-1]["file"] for folder in data.glob("rf_pairs/folders/kept-*")]
    assert sorted(kept) == ["test/a.npz", "test/b.npz"]
    np.savez(pairs / "validation" / "a.npz", input=IMAGE, target=IMAGE)
    assert store.build("rf_pairs", data, source=pairs).fingerprint != before
    one, other = (IMAGE[None], IMAGE[None]), (IMAGE[None], -IMAGE[None])
    plain, tested, changed = (
        Dataset.from_pairs(train=one, **splits).fingerprint
        for splits in ({"validation": one}, {"validation": one, "test": other}, {"validation": other})
    )
    assert plain == tested != changed


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"input": IMAGE, "label": IMAGE}, "holds no `target`, but input, label"),
        ({"input": IMAGE, "target": IMAGE.T}, r"\(40, 30\) and its target \(30, 40\)"),
        ({"input": IMAGE[None], "target": IMAGE[None]}, r"shape \(1, 40, 30\)"),
        ({"input": IMAGE, "target": IMAGE * np.nan}, "target holds NaN"),
        ({"input": IMAGE * 1e60, "target": IMAGE}, "float32 cannot hold"),
        ({"input": IMAGE * 1j, "target": IMAGE}, "complex128"),
        ({"input": IMAGE.astype(object), "target": IMAGE}, "input is pickled"),
        (pickle.dumps({"input": IMAGE}), r"is not an \.npz"),
        (b"PK\x03\x04", "damaged or cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named(pairs, tmp_path, content, message):
    path = pairs / "train" / "bad.npz"
    path.write_bytes(content) if isinstance(content, bytes) else np.savez(path, **content)
    with pytest.raises(ValueError, match=rf"train/bad\.npz: .*{message}"):
        store.build("rf_pairs", tmp_path / "data", source=pairs)
    assert store.load("rf_pairs", tmp_path / "data") is None


def test_the_images_of_a_split_share_one_shape(pairs, tmp_path):
    np.savez(pairs / "validation" / "a.npz", input=IMAGE.T, target=IMAGE.T)
    assert store.build("rf_pairs", tmp_path / "data", source=pairs).splits["validation"][0][
        "input"
    ].shape == (30, 40)
    shutil.copy(pairs / "validation" / "a.npz", pairs / "train" / "c.npz")
    with pytest.raises(ValueError, match=r"train/c.npz has the shape \(30, 40\), and train/a.npz \(40, 30\)"):
        store.build("rf_pairs", tmp_path / "data", source=pairs)


def test_folders_of_other_names_are_reported(pairs, tmp_path):
    notes = []
    (pairs / "validation").rename(pairs / "val")
    store.build("rf_pairs", tmp_path / "data", source=pairs, on_note=notes.append)
    assert "such as val/a.npz" in notes[0]
    with pytest.raises(ValueError, match="one folder with the folders train, validation"):
        store.build("rf_pairs", tmp_path / "data", source=pairs / "train")


def test_show_needs_no_grid_and_no_units(pairs, tmp_path):
    image = 10_000 * np.random.default_rng(0).standard_normal((40, 30))
    for path in pairs.glob("*/[ab].npz"):
        np.savez(path, input=2 * image, target=image)
    store.build("rf_pairs", tmp_path / "data", source=pairs)
    shown = show_dataset("rf_pairs", data_dir=tmp_path / "data", out=tmp_path / "a.png", count=1)
    _, count, inputs, _, targets, _ = shown.levels[0]
    assert count == 3 and abs(targets) < 2 and inputs - targets == pytest.approx(6.02, abs=0.02)


def test_a_backup_beside_the_dataset_is_not_taken_for_it(pairs, tmp_path):
    folder = store.build("rf_pairs", tmp_path / "data", source=pairs).folder
    folder.rename(folder.with_name("1.0.0.bak"))
    assert store.load("rf_pairs", tmp_path / "data") is None
