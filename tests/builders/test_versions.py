"""What an earlier release stored still opens, and nothing but `usjax dataset build` replaces it."""

import pickle

import numpy as np
import pytest
import tensorflow_datasets as tfds

from tests.builders.simulated import TINY, noise
from tfds_builders import store
from tfds_builders.simulated_rf import SimulatedRf
from usjax.workflows.datasets import build_dataset, open_dataset


def test_an_upgrade_leaves_the_old_version_for_its_runs(tmp_path, monkeypatch):
    monkeypatch.setattr("tfds_builders.simulated_rf.simulated", noise)
    old = store.build("simulated_rf", tmp_path, TINY)
    monkeypatch.setattr(SimulatedRf, "VERSION", tfds.core.Version("3.0.0"))
    assert open_dataset("simulated_rf", tmp_path).folder == old.folder == tmp_path / "simulated_rf/demo/2.0.0"

    SimulatedRf(data_dir=tmp_path, changes=TINY).download_and_prepare()
    assert open_dataset("simulated_rf", tmp_path).folder.name == "3.0.0"
    assert open_dataset("simulated_rf", tmp_path, old.fingerprint).folder == old.folder
    stored = tfds.data_source("simulated_rf:2.*.*", split="test", data_dir=tmp_path)
    assert stored[0]["name"] == b"seed-0/test-0"


def test_other_settings_leave_the_old_variant_for_its_runs_and_bring_it_back_unbuilt(tmp_path):
    patches = [[np.full((side, side), 9, np.uint8)] for side in (12, 24)]
    (tmp_path / "train.pickle").write_bytes(pickle.dumps([*patches, [1]]))
    name, data, notes = "echo_patches/pickles", tmp_path / "data", []

    def build(settings, **options):
        return build_dataset(name, data_dir=data, source=tmp_path, settings=settings, **options)

    def label(fingerprint=None):
        return open_dataset(name, data, fingerprint, on_note=notes.append).splits["train"][0]["label"]

    first, second = build({"trackable": 1}), build(None)
    assert (label(), label(second.fingerprint), notes) == (0, 0, [])
    assert label(first.fingerprint) == 1 and "the run's own data" in notes[0]
    assert build({"trackable": 1}, on_progress=pytest.fail).fingerprint == first.fingerprint
    assert (label(), label(second.fingerprint)) == (1, 0)
    assert len(list(data.glob(f"{name}/kept-*"))) == 1


def test_a_builder_on_tfds_own_writer_is_replaced_only_on_request(tmp_path):
    def write(count):
        patches = [[np.full((side, side), 9, np.uint8)] * count for side in (12, 24)]
        (tmp_path / "train.pickle").write_bytes(pickle.dumps([*patches, [0, 1] * (count // 2)]))

    name, data = "echo_patches/pickles", tmp_path / "data"
    write(2)
    assert len(build_dataset(name, data_dir=data, source=tmp_path).splits["train"]) == 2
    write(4)
    assert len(open_dataset(name, data).splits["train"]) == 2
    assert len(build_dataset(name, data_dir=data, source=tmp_path).splits["train"]) == 4
