"""The input pipeline. A batch depends on the seed and its step alone, so resuming needs no state."""

import functools
import os
from collections.abc import Callable, Iterable
from typing import Any

import grain
import jax
import numpy as np

from usjax.training.task import Arrays, Source, Task

CACHE_BYTES = 2**30
PREFETCH_BYTES = 4 * 2**30


def batches(
    source: Source,
    task: Task,
    *,
    size: int,
    seed: int,
    start: int,
    stop: int,
    host: tuple[int, int] = (0, 1),
    workers: int | None = None,
) -> grain.IterDataset:
    """The shuffled and prepared batches that lead from step `start` to step `stop`.

    Args:
        size: Over all hosts.
        host: This host's index, and their number. It reads only its own part of each batch.
        workers: Threads, each making one batch. By default one a core, as far as `PREFETCH_BYTES` allows.
    """
    examples, first = grain.MapDataset.source(source), source[0]
    if len(source) * _bytes(first) <= CACHE_BYTES:
        # Decoding a whole image for each small crop would take longer than the step.
        examples = grain.MapDataset.range(len(source)).map(functools.cache(source.__getitem__))
    epochs = -(-stop * size // len(source))
    prepared = examples.seed(seed).shuffle().repeat(epochs).random_map(task.prepare)
    share = size // host[1]

    def batch(step: int) -> Arrays:
        begin = step * size + host[0] * share
        return stack(map(prepared.__getitem__, range(begin, begin + share)), share)

    workers = workers or _workers(share * _bytes(task.prepare(first, np.random.default_rng(0))))
    return _in_threads(batch, range(start, stop), workers)


def batches_in_order(
    source: Source, prepare: Callable[[Arrays], Arrays], *, size: int, workers: int | None = None
) -> grain.IterDataset:
    """Every example once, prepared. The last batch is padded."""
    first = prepare(source[0])

    def batch(begin: int) -> Arrays:
        indices = range(begin, min(begin + size, len(source)))
        return stack((prepare(source[index]) if index else first for index in indices), size)

    return _in_threads(batch, range(0, len(source), size), workers or _workers(size * _bytes(first)))


def _in_threads(batch: Callable[[int], Arrays], numbers: range, workers: int) -> grain.IterDataset:
    options = grain.ReadOptions(num_threads=workers, prefetch_buffer_size=workers + 2)
    return grain.MapDataset.source(numbers).map(batch).to_iter_dataset(options)


def _workers(batch_bytes: int) -> int:
    """One for each core that this process may use, as far as `PREFETCH_BYTES` allows."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(min(cores, PREFETCH_BYTES // max(batch_bytes, 1) - 2), 1)


def stack(examples: Iterable[Any], size: int) -> Arrays:
    """A batch of `size`, padded with its last example. Copying each as it comes halves the memory."""
    batch: Any = None
    for index, example in enumerate(examples):
        if batch is None:
            batch = jax.tree.map(
                lambda leaf: np.empty((size, *np.shape(leaf)), np.asarray(leaf).dtype), example
            )
        for rows, leaf in zip(jax.tree.leaves(batch), jax.tree.leaves(example), strict=True):
            if np.shape(leaf) != rows.shape[1:]:
                raise ValueError(f"examples must share one shape, not {rows.shape[1:]} and {np.shape(leaf)}")
            rows[index] = leaf
    for rows in jax.tree.leaves(batch):
        rows[index + 1 :] = rows[index]
    return batch


def _bytes(example: Any) -> int:
    return sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(example))
