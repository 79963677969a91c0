"""Examples kept in memory: how much room there is, and that batches do not depend on it."""

import chex
import numpy as np
import pytest

from usjax import training
from usjax.training import pipeline
from usjax.training.memory import Cached, usable_bytes

SLURM = "SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_CPUS_ON_NODE"


class Counted(list):
    reads = 0

    def __getitem__(self, index):
        self.reads += 1
        return super().__getitem__(index)


@pytest.mark.parametrize(
    ("groups", "files", "slurm", "expected"),
    [
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": "5000"}, {}, 5000),
        ("0::/", {"memory.max": "6000"}, {}, 6000),
        ("5:cpu:/a\n4:memory:/docker/a", {"memory/memory.limit_in_bytes": "7000"}, {}, 7000),
        ("0::/", {}, {"SLURM_MEM_PER_NODE": "3"}, 3 * 2**20),
        ("0::/", {}, dict(zip(SLURM, "024", strict=True)), 8 * 2**20),
    ],
)
def test_a_jobs_limit_counts(groups, files, slurm, expected, tmp_path, monkeypatch):
    for name in SLURM:
        monkeypatch.setenv(name, slurm.get(name, ""))
    texts = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_bytes(tmp_path) == expected


def test_as_many_examples_are_kept_as_fit():
    source = Counted(np.arange(10.0)[:, None])
    cached = Cached(source, room=6 * 8)
    assert [cached[index % 10][0] for index in range(30)] == 3 * list(range(10))
    assert source.reads == 10 + 2 * 4


@pytest.mark.parametrize("host", [(0, 1), (1, 2)])
def test_preparing_once_gives_the_same_batches(host, monkeypatch):
    patches = np.random.default_rng(0).integers(256, size=(7, 2, 12, 12), dtype=np.uint8)
    source = Counted({"target": a, "complementary": b, "label": n % 2} for n, (a, b) in enumerate(patches))
    task = training.SpeckleTask(training.load_config(preset="speckle-paper"))

    def batches():
        return list(pipeline.batches(source, task, size=4, seed=3, start=1, stop=9, host=host, workers=1))

    once = batches()
    assert source.reads == 1 + 7
    monkeypatch.setattr(pipeline, "CACHE_BYTES", 0)
    chex.assert_trees_all_equal(once, batches())
    assert training.SpeckleTask(training.load_config(preset="speckle")).augments
