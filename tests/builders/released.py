"""Tiny datasets of every builder. `released.tar.xz` holds those that release 0.1.0 made of these sources.

To make it again, run this file with that release's code: PYTHONPATH=CHECKOUT_OF_0.1.0 python released.py
"""

import itertools
import json
import os
import pickle
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import jax
import numpy as np

import usjax
from tests.builders import epfl, simulated
from tfds_builders import invivo_rf, simulated_rf, store

ARCHIVE = Path(__file__).with_suffix(".tar.xz")
GRID = {"rows": 32, "columns": 32, "pixel_x": 0.25}
NAMES = [f"invivo_rf/{config}" for config in ("volunteer", "carotid", "back")]
NAMES += ["recorded_rf", "simulated_rf", "simulated_probes", "echo_patches/pickles"]


def write_sources(folder):
    frames = map(epfl.noise, itertools.count())
    regions = {1: ["legs", "back"], 2: ["abdomen", "carotid", "legs"], 4: ["back"], 5: ["back", "carotid"]}
    for number, names in regions.items():
        epfl.write_volunteer(folder / "epfl", number, {name: [next(frames)] for name in names})
    epfl.write_phantom(folder / "epfl", [next(frames)], [next(frames)])
    epfl.write_settings(folder / "epfl")
    probe, start = usjax.Probe.preset("9L-D", elements=epfl.ELEMENTS), -89 / epfl.SAMPLING - epfl.DELAY
    acquisition = usjax.Acquisition(probe, usjax.PlaneWaves(epfl.ANGLES), epfl.SAMPLING, start)
    for name in ("mine/ann", "mine/bo", "mine/cy", "gel"):
        usjax.io.save(folder / name / "a.h5", usjax.Recording(next(frames)[None], acquisition))
    patches = [[np.full((side, side), side + n, np.uint8) for n in range(2)] for side in (12, 24)]
    (folder / "train.pickle").write_bytes(pickle.dumps([*patches, [0, 1]], protocol=4))
    for path in folder.rglob("*"):
        os.utime(path, (1e9, 1e9))


def flat_tiles(key, rig, scenes, *_):
    """In place of `simulated_tiles`: it shows which key and probe it was given."""
    for scene in range(scenes):
        tile = np.full((672, 252), jax.random.key_data(key)[-1] % 1000 + scene, np.float32)
        yield [{"input": tile, "target": tile + n, "view": np.full(8, rig.depth, "f")} for n in range(2)]


def build_probes(data):
    """Only with the code of 0.1.0. Later releases build another version."""
    with mock.patch("tfds_builders.probe_pairs.simulated_tiles", flat_tiles):
        store.build("simulated_probes", data, {"train": 2, "validation": 1, "test": 0, "scenes": 2})


def build_recorded(sources, data, **options):
    store.build(
        "recorded_rf", data, GRID | {"maps": str(sources / "gel")}, source=sources / "mine", **options
    )


def build_all(sources, data, **options):
    corpus = GRID | {"elements": epfl.ELEMENTS}
    if "remove_offsets" in invivo_rf.Corpus.model_fields:  # The release has no such setting, and keeps them.
        corpus["remove_offsets"] = False
    with mock.patch.object(simulated_rf, "simulated", simulated.noise):
        store.build("invivo_rf", data, corpus, source=sources / "epfl", **options)
        build_recorded(sources, data, **options)
        store.build("simulated_rf", data, simulated.TINY | {"train": 2}, **options)


def contents(data):
    """Each dataset's fingerprint, and for each example in order, its labels and a number for each array."""

    def summary(value):
        if np.ndim(value):
            return float(np.average(np.abs(value).ravel(), weights=np.arange(1, value.size + 1)))
        return value.decode() if isinstance(value, bytes) else str(value)

    return {
        name: {
            "fingerprint": dataset.fingerprint,
            "splits": {
                split: [{key: summary(value) for key, value in example.items()} for example in source]
                for split, source in dataset.splits.items()
            },
        }
        for name in NAMES
        if (dataset := store.load(name, data))
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        os.chdir(temporary)  # The datasets record their sources' paths.
        write_sources(Path("sources"))
        build_all(Path("sources"), "data")
        build_probes("data")
        store.build("echo_patches/pickles", "data", source="sources")
        Path("data/contents.json").write_text(json.dumps(contents("data")))
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            archive.add("data")
