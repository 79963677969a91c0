"""The input pipeline alone, on whole pairs of the paper's size in `array_record`.

The files were just written, so they come from the operating system's cache: a slow disk would set the pace.
"""

import os
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from benchmarks.harness import report
from tfds_builders.simulated_rf import SimulatedRf
from usjax.io.models import Setup
from usjax.training import EnhancerTask, load_config, pipeline

PAIRS, STEPS = 16, 8


def stored_noise(folder: Path) -> Any:
    """Noise, which compresses no better than RF, stored with the features of `simulated_rf/paper`."""
    features = SimulatedRf(data_dir=folder, config="paper").info.features
    features = tfds.features.FeaturesDict({name: features[name] for name in ("input", "target")})
    rng = np.random.default_rng(0)
    pairs = (
        (index, {name: rng.standard_normal(feature.shape, np.float32) for name, feature in features.items()})
        for index in range(PAIRS)
    )
    tfds.disable_progress_bar()
    offline = tfds.download.DownloadConfig(try_download_gcs=False)
    builder = tfds.dataset_builders.store_as_tfds_dataset(
        "noise", "1.0.0", features, {"train": pairs}, data_dir=folder, file_format="array_record",
        download_config=offline, disable_shuffling=True,
    )  # fmt: skip
    return builder.as_data_source()["train"]


def main() -> None:
    config, cores, rows = load_config(preset="paper"), os.cpu_count() or 1, []
    pipeline.CACHE_BYTES = 0  # Decode every pair each time, as for a corpus that no memory holds.
    with tempfile.TemporaryDirectory() as folder:
        source = stored_noise(Path(folder))
        first, settings = source[0], SimulatedRf.builder_configs["paper"].settings
        setup = Setup(settings.acquisition().probe, 1540.0, settings.grid(), first["input"], first["target"])
        task = EnhancerTask(config, [first], setup)
        for workers in sorted({1, min(cores, STEPS)}):
            began = time.perf_counter()
            batches = pipeline.batches(
                source, task, size=config.batch, seed=0, start=0, stop=STEPS, workers=workers
            )
            size = sum(leaf.nbytes for batch in batches for leaf in batch.values())
            seconds = time.perf_counter() - began
            rows.append((workers, round(size / seconds / 1e6), STEPS * config.batch / seconds))
    report(
        f"Batches of {config.batch} pairs of 1483 × 1189, {cores} cores", ["Workers", "MB/s", "Pairs/s"], rows
    )


if __name__ == "__main__":
    main()
