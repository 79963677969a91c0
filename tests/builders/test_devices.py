"""Builds simulate on every local device, and store what one device would."""

import threading

import chex
import jax
import numpy as np
import pytest

from tests.builders.simulated import TINY, noise
from tfds_builders import simulated_rf, store
from tfds_builders.echo_patches_sources import Simulated
from usjax.pairs import images, random_tiles


@pytest.fixture
def check(all_devices, tmp_path, monkeypatch):
    """`check(name, settings)` builds on one device and on four. A simulator must call `check.simulating`."""

    class Check:
        def __call__(self, name, settings):
            datasets = []
            for count in 1, 4:
                self.used, self.everywhere = set(), threading.Event()
                monkeypatch.setattr(jax, "local_devices", lambda count=count: all_devices[:count])
                dataset = store.build(name, tmp_path / str(count), settings)
                assert self.everywhere.is_set()
                datasets.append({split: list(source) for split, source in dataset.splits.items()})
            assert len(datasets[0]["train"]) >= 5
            chex.assert_trees_all_equal(*datasets)

        def simulating(self):
            """Returns only once every device has begun, so they must work at the same time."""
            self.used.add(jax.device_put(0).device)
            if self.used == set(jax.local_devices()):
                self.everywhere.set()
            assert self.everywhere.wait(60)

    return Check()


def test_simulated_rf(check, monkeypatch):
    def simulated(settings, stream, index):
        check.simulating()
        return noise(settings, stream, index)

    def form_pair(channels, acquisition, grid, processing):
        return np.resize(channels, (2, *grid.shape))

    monkeypatch.setattr(simulated_rf, "simulated", simulated)
    monkeypatch.setattr(images, "form_pair", form_pair)  # Each device would compile its own beamformer.
    check("simulated_rf", TINY | {"train": 6, "speckle_frames": 4})


def test_simulated_probes(check, monkeypatch):
    def scene_tiles(rng, array):
        check.simulating()
        tile = np.full(random_tiles.TILE, rng.random(), np.float16)
        return [{"input": tile, "target": tile, "view": np.full(8, array.pitch, np.float32)}]

    monkeypatch.setattr(random_tiles, "scene_tiles", scene_tiles)
    check("simulated_probes/random", {"train": 5, "validation": 1, "test": 0, "scenes": 2, "workers": 0})


def test_more_probes_add_to_those_already_simulated(tmp_path, monkeypatch):
    pitches = []

    def scene_tiles(rng, array):
        pitches.append(array.pitch)
        tile = np.full(random_tiles.TILE, rng.random(), np.float16)
        return [{"input": tile, "target": tile, "view": np.full(8, array.pitch, np.float32)}]

    monkeypatch.setattr(random_tiles, "scene_tiles", scene_tiles)
    for count in 2, 3:
        dataset = store.build(
            "simulated_probes/random", tmp_path, {"train": count, "validation": 1, "test": 0}
        )
    assert len(dataset.split("train")) == 3 and len(pitches) == len(set(pitches)) == 4


def test_echo_patches(check, monkeypatch):
    def examples(settings, subject):
        check.simulating()
        for label, patch in enumerate(
            np.random.default_rng(subject).integers(256, size=(2, 4, 4), dtype="B")
        ):
            yield {"target": patch, "complementary": patch, "label": label}

    monkeypatch.setattr(Simulated, "examples", examples)
    check("echo_patches", {"train": 6, "validation": 1, "test": 0})
