"""Building invivo_rf at full size, against beamforming alone: python -m benchmarks.datasets [COUNT ...].

Each build runs in a process of its own, which times the beamformer first, so compiling it counts on neither
side. The archives are links to one zip of four acquisitions, so reading them does not wait for the disk.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
import numpy as np

from benchmarks.harness import report
from tests.builders import epfl

PER_ZIP, REPEATS = 4, 3


def channels() -> np.ndarray:
    return np.random.default_rng(0).standard_normal((87, 192, 2133), np.float32)


def write_source(folder: Path) -> None:
    frame = epfl.npz(channels())
    epfl.write_zip(
        folder / "frames.zip", {f"back/invivo_{number:05}.npz": frame for number in range(PER_ZIP)}
    )
    np.savez(folder / "maps.npz", input_map=np.ones((1483, 1189)), target_map=np.ones((1483, 1189)))


def spent(job: Callable[[], object]) -> np.ndarray:
    """Seconds on the clock, and of the processor."""
    before = np.array([time.perf_counter(), time.process_time()])
    job()
    return np.array([time.perf_counter(), time.process_time()]) - before


def run(folder: Path, count: int) -> tuple:
    import usjax
    from tfds_builders import store
    from tfds_builders.invivo_rf import Corpus
    from usjax.pairs.images import form_pair

    waves, start = usjax.PlaneWaves(epfl.PUBLISHED_ANGLES), -89 / epfl.SAMPLING - epfl.DELAY
    acquisition = usjax.Acquisition(usjax.Probe.preset("9L-D"), waves, epfl.SAMPLING, start)
    grid, frames = Corpus().grid_for(acquisition.wavelength), [channels()]
    with jax.default_device(jax.local_devices()[0]):  # As in a build, which would otherwise compile again.
        form_pair(frames[0], acquisition, grid)
        alone = spent(lambda: [form_pair(frames[0], acquisition, grid) for _ in range(REPEATS)]) / REPEATS
    frames.clear()

    source = folder / f"source-{count}"
    source.mkdir()
    count = PER_ZIP * -(-count // PER_ZIP)
    for number in range(count // PER_ZIP):
        (source / f"volunteer_{number + 1}_back.zip").hardlink_to(folder / "frames.zip")
    settings = {"maps": str(folder / "maps.npz")}
    build = spent(lambda: store.build("invivo_rf", folder / f"data-{count}", settings, source=source)) / count
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return count, alone[0], build[0], *build / alone, peak


def main() -> None:
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as name,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool,
    ):
        pool.submit(write_source, Path(name)).result()
        counts = list(map(int, sys.argv[1:])) or [4, 40]
        rows = [pool.submit(run, Path(name), count).result() for count in counts]
    header = [
        "Acquisitions",
        "Beamforming (s each)",
        "Build (s each)",
        "Ratio",
        "Ratio of CPU time",
        "Peak memory (GB)",
    ]
    report("invivo_rf from zips, 87 × 192 × 2133 onto 1483 × 1189", header, rows)


if __name__ == "__main__":
    main()
