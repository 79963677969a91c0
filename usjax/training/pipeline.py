"""The input pipeline. A batch depends on the seed and its step alone, so resuming needs no state."""

import functools
import os

import grain
import jax

from usjax.training.task import Source, Task

CACHE_BYTES = 2**30
PREFETCHED_BATCHES = 4


def batches(source: Source, task: Task, *, size: int, seed: int, start: int, stop: int) -> grain.IterDataset:
    """The shuffled and prepared batches that lead from step `start` to step `stop`."""
    examples = grain.MapDataset.source(source)
    if len(source) * sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(source[0])) <= CACHE_BYTES:
        # Decoding a whole image for each small crop would take longer than the step.
        examples = grain.MapDataset.range(len(source)).map(functools.cache(source.__getitem__))
    epochs = -(-stop * size // len(source))
    prepared = examples.seed(seed).shuffle().repeat(epochs).random_map(task.prepare)
    threads = min(os.cpu_count() or 1, PREFETCHED_BATCHES)
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=PREFETCHED_BATCHES)
    return prepared[start * size : stop * size].batch(size).to_iter_dataset(options)
