"""The training loop beside a bare `pmap` loop over batches that are on the devices already.

The networks are tiny, so that whatever the loop adds shows. It reads, crops and uploads its batches, reads
the metrics and writes both logs. Neither side compiles, validates or saves while it is timed.
"""

import collections
import itertools
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Sequence

import jax
import numpy as np

import usjax
from benchmarks.harness import report
from usjax.io.models import Setup
from usjax.training import Config, Dataset, EnhancerTask, load_config, train
from usjax.training.devices import Feed, replicate
from usjax.training.loop import waiting_share
from usjax.training.pipeline import batches
from usjax.training.steps import batch_layout, initial_state, train_step

NETWORKS = ((2, 0, 8), (2, 1, 16), (4, 1, 32), (4, 2, 64))
"""Each U-Net's width and depth, and the side of its crops."""
EXAMPLES, WARM_UP, STEPS, ROUNDS = 4096, 20, 150, 5
IN_FLIGHT = 16
"""How far the bare loop runs ahead. With 32 steps in flight, XLA's all-reduce between CPU devices hangs."""


def noise_pairs(config: Config, shape: tuple[int, int], count: int) -> tuple[EnhancerTask, Dataset]:
    """The task of `config` on `count` training pairs of noise. They repeat, so memory holds only 16."""
    probe = usjax.Probe.preset("9L-D")
    wavelength = 1540 / probe.center_frequency
    x, z = (np.arange(shape[1]) - shape[1] / 2) / 4, 4 + np.arange(shape[0]) / 8
    flat = np.ones(shape, np.float32)
    setup = Setup(probe, 1540.0, usjax.Grid(x * wavelength, z * wavelength), flat, flat)
    images = np.random.default_rng(0).standard_normal((16, 2, *shape), np.float32)
    distinct = [{"input": target + clutter, "target": target} for target, clutter in images]
    examples = list(itertools.islice(itertools.cycle(distinct), count))
    dataset = Dataset({"train": examples, "validation": distinct[:1]}, f"noise {shape}")
    return EnhancerTask(config, distinct, setup), dataset


def bare_seconds(task: EnhancerTask, dataset: Dataset, config: Config) -> float:
    """Of one step, in a loop that does nothing else."""
    layout = batch_layout(config.batch, jax.local_device_count(), config.microbatch)
    devices, steps = jax.local_devices()[: layout[0]], WARM_UP + STEPS
    pipeline = batches(dataset.split("train"), task, size=config.batch, seed=0, start=0, stop=steps)
    staged = list(Feed(pipeline, layout, devices))
    update = train_step(task, config.optimizer, config.seed, devices)
    state = replicate(jax.jit(lambda: initial_state(task, config.optimizer, config.seed))(), devices)
    for batch in staged[:WARM_UP]:
        state, _ = jax.block_until_ready(update(state, batch))
    began, losses = time.perf_counter(), collections.deque[jax.Array]()
    for batch in staged[WARM_UP:]:
        state, metrics = update(state, batch)
        losses.append(metrics["loss"])
        if len(losses) > IN_FLIGHT:
            losses.popleft().block_until_ready()
    jax.block_until_ready(state)
    return (time.perf_counter() - began) / STEPS


def loop_seconds(task: EnhancerTask, dataset: Dataset, config: Config) -> tuple[float, float]:
    """Of one step of `train`, by the wall clock, and the share that it logged as waiting for data."""
    times: list[float] = []
    with tempfile.TemporaryDirectory() as folder:
        rows = train(task, dataset, config, folder, on_step=lambda _: times.append(time.perf_counter()))
    return (times[WARM_UP + STEPS] - times[WARM_UP]) / STEPS, waiting_share(rows[WARM_UP:])


def compare(devices: int, networks: Sequence[tuple[int, int, int]]) -> list[tuple[object, ...]]:
    """A row for each network, with the medians of rounds that alternate. Call it in a new process."""
    jax.config.update("jax_num_cpu_devices", devices)
    rows, steps = [], WARM_UP + STEPS + 10
    with tempfile.TemporaryDirectory() as compiled:  # So that only the first round compiles.
        jax.config.update("jax_compilation_cache_dir", jax.config.jax_compilation_cache_dir or compiled)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        for width, depth, side in networks:
            settings = {"model.width": width, "model.depth": depth, "augmentation.crop": [side, side]}
            settings |= {"steps": steps, "checkpoint_every": steps, "validate_every": steps}
            config = load_config(overrides=settings, preset="unet")
            job = *noise_pairs(config, (64, 64), EXAMPLES), config
            rounds = [(bare_seconds(*job), *loop_seconds(*job)) for _ in range(ROUNDS)]
            bare, loop, waiting = map(statistics.median, zip(*rounds, strict=True))
            # A machine's speed drifts, so each round is compared within itself.
            ratio = statistics.median(ours / theirs for theirs, ours, _ in rounds)
            name = f"Width {width}, depth {depth}, {side} × {side}"
            rows.append((name, devices, 1e3 * bare, 1e3 * loop, ratio, f"{waiting:.0%}"))
    return rows


def main() -> None:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        rows = [row for devices in (1, 4) for row in pool.apply(compare, (devices, NETWORKS))]
    header = ["U-Net and crops", "Devices", "Bare (ms)", "Loop (ms)", "Ratio", "Waiting for data"]
    report("One step on a batch of 4", header, rows)


if __name__ == "__main__":
    main()
