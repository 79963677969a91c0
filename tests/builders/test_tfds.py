"""The builders through TFDS's own interface. `test_tensorflow.py` has what needs TensorFlow."""

import pickle
import shutil

import numpy as np
import pytest
import tensorflow_datasets as tfds

import tfds_builders
from tests.builders import simulated
from tests.builders.test_rf_pairs import IMAGE, write
from tfds_builders import store
from tfds_builders.base import BuilderConfig
from usjax.io.datasets.pseudonyms import pair_name


def config(**options):
    return {"download_config": tfds.download.DownloadConfig(**options)}


def names(name, data, split="train", **options):
    source = tfds.data_source(name, split=split, data_dir=data, download_and_prepare_kwargs=config(**options))
    return [example["name"].decode() for example in source]


@pytest.fixture
def pairs(tmp_path):
    return write(tmp_path / "pairs")


def test_every_builder_is_registered_and_describes_itself_with_no_data(tmp_path):
    for name in store.catalog():
        builder = tfds.builder(name, data_dir=tmp_path)
        assert type(builder).__name__ in tfds_builders.__all__ and not builder.is_prepared()
        assert builder.info.features and builder.data_dir == str(tmp_path / builder.info.full_name)
    assert not list(tmp_path.iterdir())


def test_manual_dir_is_the_source_and_stale_data_is_never_given(pairs, tmp_path):
    data = tmp_path / "data"
    assert names("rf_pairs", data, manual_dir=pairs) == [pair_name("train/a.npz"), pair_name("train/b.npz")]
    (pairs / "train" / "a.npz").rename(pairs / "train" / "c.npz")
    assert names("rf_pairs", data) == [pair_name("train/a.npz"), pair_name("train/b.npz")]  # As it is stored.
    assert names("rf_pairs", data, manual_dir=pairs) == [pair_name("train/b.npz"), pair_name("train/c.npz")]
    assert store.load("rf_pairs", data).splits["train"].names == (
        pair_name("train/b.npz"),
        pair_name("train/c.npz"),
    )


def test_one_builder_sees_its_source_change(pairs, tmp_path):
    builder, other = tfds.builder("rf_pairs", data_dir=tmp_path / "data"), write(tmp_path / "other")
    for folder, added, count in [(pairs, "c", 3), (pairs, "d", 4), (other, "e", 3)]:
        shutil.copy(folder / "train" / "a.npz", folder / "train" / f"{added}.npz")
        builder.download_and_prepare(**config(manual_dir=folder))
        assert builder.is_prepared() and builder.info.splits["train"].num_examples == count


def test_the_default_manual_dir(pairs, tmp_path):
    manual = shutil.copytree(pairs, tmp_path / "data" / "downloads" / "manual")
    assert len(names("rf_pairs", tmp_path / "data")) == 2
    (manual / "train" / "a.npz").unlink()
    assert len(names("rf_pairs", tmp_path / "data")) == 1


def test_a_source_that_is_a_setting_comes_from_manual_dir_too(tmp_path):
    patches = [[np.zeros((side, side), np.uint8)] * 3 for side in (12, 24)]
    (tmp_path / "train.pickle").write_bytes(pickle.dumps([*patches, [0, 1, 1]]))
    builder = tfds.builder("echo_patches/pickles", data_dir=tmp_path / "data")
    builder.download_and_prepare(**config(manual_dir=tmp_path, max_examples_per_split=2))
    assert [each["label"] for each in builder.as_data_source("train")] == [1, 0]
    assert builder.info.metadata["trackable_class"] == 0


def test_a_dataset_cut_short_never_passes_for_the_whole(pairs, tmp_path):
    data = tmp_path / "data"
    assert names("rf_pairs", data, manual_dir=pairs, max_examples_per_split=1) == [pair_name("train/a.npz")]
    assert store.load("rf_pairs", data) is None and not store.versions("rf_pairs", data)
    assert "cut short" in tfds.builder("rf_pairs", data_dir=data).info.description
    for read in (names, store.build):
        with pytest.raises(ValueError, match="cut short"):
            read("rf_pairs", data)
    assert len(names("rf_pairs", data, manual_dir=pairs)) == 2
    assert len(names("rf_pairs", data, manual_dir=pairs, max_examples_per_split=1)) == 2  # As in TFDS.


def test_settings_of_ones_own_and_building_afresh(tmp_path, monkeypatch, beamformed):
    monkeypatch.setattr("tfds_builders.simulated_rf.simulated", simulated.noise)
    mine = BuilderConfig(name="mine", settings=simulated.TINY | {"train": 3, "speckle_frames": 1})
    builder = tfds.builder("simulated_rf", config=mine, data_dir=tmp_path)
    builder.download_and_prepare(**config(max_examples_per_split=2))
    assert builder.info.splits["train"].num_examples == 2 and not builder.is_prepared()
    builder = pickle.loads(pickle.dumps(builder))
    builder.download_and_prepare(**config(num_shards=2))
    assert builder.is_prepared() and builder.info.splits["train"].shard_lengths == [2, 1]
    assert len(builder.as_data_source("test")) == 1 and len(beamformed) == 1 + 5
    builder.download_and_prepare(**config(download_mode=tfds.GenerateMode.REUSE_CACHE_IF_EXISTS))
    assert len(beamformed) == 2 * (1 + 5)


def test_another_file_format(pairs, tmp_path):
    pytest.importorskip("pyarrow")
    builder = tfds.builder("rf_pairs", data_dir=tmp_path / "data", file_format="parquet")
    builder.download_and_prepare(**config(manual_dir=pairs))
    assert builder.info.file_format.value == "parquet"
    example = tfds.builder_from_directory(builder.data_dir).as_data_source("validation")[0]
    np.testing.assert_array_equal(example["input"], IMAGE + len("validation/a") + ord("a"))


def test_copies_are_made_only_when_named_and_go_with_the_data_that_they_are_of(published, data, beamformed):
    before = set(data.rglob("*record*"))
    assert len(names("invivo_rf", data, "test")) == 6 and set(data.rglob("*record*")) == before
    assert len(names("invivo_rf", data, "test_back[:1]")) == 1
    assert len(names("invivo_rf/carotid", data, "test")) == 6 and not beamformed
    assert len(store.build("invivo_rf/back", data, source=published, on_progress=pytest.fail).splits) == 5

    some = [path for path in published.iterdir() if "004" not in path.name]
    store.build("invivo_rf", data, source=some)
    assert len(names("invivo_rf/carotid", data, "test")) == 4 and not beamformed
