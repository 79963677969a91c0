"""Datasets that release 0.1.0 stored open whole, and the same settings still give the same data."""

import json
import shutil
import tarfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tensorflow_datasets as tfds

from tests.builders import epfl, released
from tests.training.released import make
from tfds_builders import pairs, store
from usjax.io.datasets import pseudonyms
from usjax.pairs import random_tiles
from usjax.training import runs
from usjax.training.interface import marks_of


@pytest.fixture
def expected(tmp_path, monkeypatch):
    """What that release read of its datasets, which are in `data`, beside their `sources`."""
    monkeypatch.chdir(tmp_path)
    with tarfile.open(released.ARCHIVE) as archive:
        archive.extractall(filter="data")
    released.write_sources(Path("sources"))
    contents = json.loads(Path("data/contents.json").read_text())
    for (example,) in contents["recorded_rf"]["splits"].values():  # Its names are now read as codes.
        code = pseudonyms.code(f"{example['subject']}/a.h5")
        example |= {"name": f"{code}#0", "subject": f"subject-{code}"}
    return contents


def test_they_open_and_are_not_built_again(expected):
    with mock.patch.object(released, "build_recorded"):  # It has a new version.
        released.build_all(Path("sources"), "data", on_progress=pytest.fail)
    store.build("echo_patches/pickles", "data", source="sources", on_progress=pytest.fail)
    assert released.contents("data") == expected and len(expected) == len(released.NAMES)
    source = tfds.data_source("invivo_rf/back", split="test_back", data_dir="data")
    assert source[0]["name"].decode() == expected["invivo_rf/back"]["splits"]["test_back"][0]["name"]


def test_a_new_build_has_the_same_fingerprints_and_examples_in_the_same_order(expected):
    released.build_all(Path("sources"), "new")
    store.build("echo_patches/pickles", "new", source="sources")
    for name, dataset in released.contents("new").items():
        before = expected.pop(name)
        assert [*dataset["splits"]] == [*before["splits"]]
        assert (dataset["fingerprint"] == before["fingerprint"]) == (name != "recorded_rf")  # A new version.
        for split, examples in dataset["splits"].items():
            for new, old in zip(examples, before["splits"][split], strict=True):
                numbers = {key: pytest.approx(old[key], rel=1e-4) for key in old if type(old[key]) is float}
                assert new == old | numbers
    assert [*expected] == ["simulated_probes"]


def test_a_run_finds_its_version_of_simulated_probes_beside_the_new_one(expected, monkeypatch):
    tile = np.ones(random_tiles.TILE, np.float16)
    tiles = [{"input": tile, "target": tile, "view": np.zeros(8, np.float32)}]
    monkeypatch.setattr(random_tiles, "scene_tiles", lambda rng, array: tiles)
    store.build("simulated_probes", "data", {"train": 1, "validation": 0, "test": 0, "workers": 0})
    before, new = expected["simulated_probes"], store.load("simulated_probes", "data")
    old = store.load("simulated_probes", "data", before["fingerprint"])
    assert (old.folder.name, new.folder.name) == ("1.0.0", "2.0.0")
    assert list(old.splits["train"].names) == [each["name"] for each in before["splits"]["train"]]
    assert not {*old.splits["train"].names} & {*new.splits["train"].names}
    images = [dataset.splits["train"][0]["input"] for dataset in (old, new)]
    assert [(each.shape, each.dtype) for each in images] == [((672, 252), "f4"), ((1104, 414), "f4")]


def test_recordings_are_read_again_beside_the_version_that_earlier_readers_made(expected):
    assert released.contents("data")["recorded_rf"] == expected["recorded_rf"]
    settings = released.GRID | {"maps": "sources/gel"}
    with mock.patch.object(pairs, "_beamformed", wraps=pairs._beamformed) as beamformed:
        new = store.build("recorded_rf", "data", settings, source="sources/mine")
    assert beamformed.call_count == 4  # The maps' frame too.
    old = store.load("recorded_rf", "data", expected["recorded_rf"]["fingerprint"])
    assert (old.folder.name, new.folder.name) == ("1.0.0", "2.0.0")
    assert old.splits["train"][0]["name"] == new.splits["train"][0]["name"]


def test_a_released_run_knows_its_recordings_by_their_codes_and_passes_on_no_name(expected):
    stored = json.loads(Path("data/recorded_rf/subject/1.0.0/examples.json").read_text())
    shutil.unpack_archive(make.ARCHIVE, "runs")
    run = Path("runs/unet")
    (run / "run.json").write_text(json.dumps(json.loads((run / "run.json").read_text()) | {"data": "0" * 64}))
    (run / "trained_on.json").write_text(json.dumps([row["name"] for row in stored["train"]]))
    splits, seen = store.load("recorded_rf", "data").splits, runs.trained_on(run)
    assert [name for name, source in splits.items() if marks_of(source)[0] & seen] == ["train"]
    assert "a.h5" not in str([seen, *map(marks_of, splits.values())])
    assert splits["train"].rows[0]["file"] + "#0" == stored["train"][0]["name"]


def test_a_rebuild_replaces_every_splitting_and_keeps_what_the_source_has_lost(expected):
    Path("sources/epfl/volunteer_002.zip").unlink()
    store.build("invivo_rf", "data", released.GRID | {"elements": epfl.ELEMENTS}, source="sources/epfl")
    for name in released.NAMES[:3]:
        new, old = store.load(name, "data"), store.load(name, "data", expected[name]["fingerprint"])
        assert "volunteer_002" not in str(new.splits["train"].names)
        names = [each["name"] for each in expected[name]["splits"]["train"]]
        assert [each["name"] for each in old.splits["train"]] == names
