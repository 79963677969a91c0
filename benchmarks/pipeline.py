"""The input pipeline alone, on whole pairs of the paper's size in `array_record`.

The files were just written, so they come from the operating system's cache: a slow disk would set the pace.
"""

import os
import tempfile
import time
from unittest import mock

import numpy as np

from benchmarks.harness import report
from tfds_builders import store
from usjax.training import Dataset, build_task, load_config, pipeline

PAIRS, STEPS = 16, 12


def stored_noise(folder: str) -> Dataset:
    """`simulated_rf/paper` as its builder stores it, with noise in place of simulating and beamforming."""
    noise = np.random.default_rng(0).standard_normal
    with (
        mock.patch("tfds_builders.simulated_rf.simulated", lambda *_: (np.zeros(1), None)),
        mock.patch("usjax.pairs.images.form_pair", lambda _, __, grid, *rest: noise((2, *grid.shape), "f")),
    ):
        sizes = {"train": PAIRS, "validation": 0, "test": 0, "speckle_frames": 1}
        return store.build("simulated_rf/paper", folder, sizes)


def main() -> None:
    config, cores, rows = load_config(preset="paper"), os.cpu_count() or 1, []
    pipeline.CACHE_BYTES = 0  # Decode every pair each time, as for a corpus that no memory holds.
    with tempfile.TemporaryDirectory() as folder:
        dataset = stored_noise(folder)
        source, task = dataset.split("train"), build_task(config, dataset)
        for workers in sorted({1, min(cores, STEPS)}):
            began, used = time.perf_counter(), time.process_time()
            batches = pipeline.batches(
                source, task, size=config.batch, seed=0, start=0, stop=STEPS, workers=workers
            )
            size = sum(leaf.nbytes for batch in batches for leaf in batch.values())
            seconds, used = time.perf_counter() - began, time.process_time() - used
            rows.append(
                (
                    workers,
                    round(size / seconds / 1e6),
                    STEPS * config.batch / seconds,
                    round(size / used / 1e6),
                )
            )
    report(
        f"Batches of {config.batch} pairs of 1483 × 1189, {cores} cores",
        ["Workers", "MB/s", "Pairs/s", "MB per CPU second"],
        rows,
    )


if __name__ == "__main__":
    main()
