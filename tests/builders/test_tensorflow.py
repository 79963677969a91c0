"""`tfds.load` and `tfds build`, which need TensorFlow."""

import importlib.util
import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow_datasets as tfds

from tests.builders.test_rf_pairs import write
from tfds_builders import store
from usjax.io.datasets.pseudonyms import pair_name

pytest.importorskip("tensorflow", reason="needs the tensorflow extra")
pytestmark = pytest.mark.optimized  # TensorFlow has an XLA of its own, which may not know the quick flags.


def assert_loads(name, split, data, **options):
    loaded = tfds.as_numpy(tfds.load(name, split=split, data_dir=data, **options))
    for theirs, ours in zip(loaded, store.load(name.split(":")[0], data).splits[split], strict=True):
        assert theirs["name"].decode() == ours["name"]
        np.testing.assert_array_equal([theirs["input"], theirs["target"]], [ours["input"], ours["target"]])


def test_load_builds_in_a_fresh_folder(tmp_path):
    config = tfds.download.DownloadConfig(manual_dir=write(tmp_path / "pairs"))
    assert_loads(
        "rf_pairs", "train", tmp_path / "data", download_and_prepare_kwargs={"download_config": config}
    )


def test_load_reads_what_usjax_built_and_runs_keep_their_data(published, data, beamformed):
    before = store.load("invivo_rf", data).fingerprint
    assert_loads("invivo_rf", "test_back", data)
    assert_loads("invivo_rf/carotid", "train", data)
    after = store.build("invivo_rf", data, source=published, tfrecord=True, on_progress=pytest.fail)
    assert after.fingerprint == before and not beamformed
    assert_loads("invivo_rf/back:1.*.*", "test", data)  # With a version, TFDS uses none of our code.
    for name in ("invivo_rf", "invivo_rf:1.*.*"):
        assert len(tfds.data_source(name, split="test", data_dir=data)) == 6


def test_tfds_build_on_beam(tmp_path):
    if not all(map(importlib.util.find_spec, ("apache_beam", "mlcroissant"))):
        pytest.skip("TFDS's command imports apache-beam and mlcroissant")
    options = {
        "imports": "tfds_builders",
        "data_dir": tmp_path / "data",
        "manual_dir": write(tmp_path / "pairs"),
        "file_format": "tfrecord",
        "max_examples_per_split": 1,
        "beam_pipeline_options": "runner=DirectRunner",
    }
    command = [sys.executable, "-m", "tensorflow_datasets.scripts.cli.main", "build", "rf_pairs"]
    command += [f"--{name}={value}" for name, value in options.items()]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)})
    built = tfds.builder_from_directory(tmp_path / "data/rf_pairs/folders/1.0.0")
    assert [each["name"] for each in tfds.as_numpy(built.as_dataset("train"))] == [
        pair_name("train/a.npz").encode()
    ]
    assert store.load("rf_pairs", tmp_path / "data") is None
