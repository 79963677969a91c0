"""The input pipeline. A batch depends on the seed and its step alone, so resuming needs no state."""

import functools
import os
from collections.abc import Iterable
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

    if workers is None:
        room = PREFETCH_BYTES // max(share * _bytes(task.prepare(first, np.random.default_rng(0))), 1)
        workers = max(min(os.cpu_count() or 1, room - 2), 1)
    options = grain.ReadOptions(num_threads=workers, prefetch_buffer_size=workers + 2)
    return grain.MapDataset.range(start, stop).map(batch).to_iter_dataset(options)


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
