"""What an earlier release stored still opens, and nothing but `usjax dataset build` replaces it."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow_datasets as tfds

from tfds_builders import store, summary
from tfds_builders.base import read_record
from tfds_builders.simulated_rf import SimulatedRf
from usjax.cli.dataset import built, of_run


@pytest.fixture
def old(tmp_path):
    """simulated_rf 1.0.0, as the release of that version wrote it."""
    shutil.unpack_archive(Path(__file__).with_name("simulated_rf-1.0.0.tar.gz"), tmp_path, filter="data")
    return store.load("simulated_rf", tmp_path)


def test_an_old_version_opens_whole_and_is_not_rebuilt_for_training(old, tmp_path):
    assert built("simulated_rf", tmp_path).folder == old.folder == tmp_path / "simulated_rf/demo/1.0.0"
    assert (
        old.splits["train"].names == tuple(example["name"] for example in old.splits["train"]) == ("train-0",)
    )
    assert old.splits["test"][0]["input"].shape == (32, 32)
    assert summary.table(old)[0][:2] == ("Dataset", 2)


def test_a_run_finds_its_version_beside_a_newer_one(old, tmp_path):
    builder = SimulatedRf(data_dir=tmp_path, changes=read_record(old.folder)["changes"])
    builder.download_and_prepare()
    assert builder.as_data_source("test")[0]["name"] == b"seed-0/test-0"
    assert of_run("simulated_rf", tmp_path).folder.name == str(SimulatedRf.VERSION)
    assert of_run("simulated_rf", tmp_path, old.fingerprint).folder == old.folder
    assert tfds.data_source("simulated_rf:1.*.*", split="test", data_dir=tmp_path)[0]["phantom"] == b"test-0"


def test_a_builder_on_tfds_own_writer_is_replaced_only_on_request(tmp_path):
    def write(count):
        patches = [[np.full((side, side), 9, np.uint8)] * count for side in (12, 24)]
        (tmp_path / "train.pickle").write_bytes(pickle.dumps([*patches, [0, 1] * (count // 2)]))

    name, data = "echo_patches/pickles", tmp_path / "data"
    write(2)
    assert len(built(name, data, {}, source=[str(tmp_path)]).splits["train"]) == 2
    write(4)
    assert len(built(name, data).splits["train"]) == 2
    assert len(built(name, data, {}, source=[str(tmp_path)]).splits["train"]) == 4
