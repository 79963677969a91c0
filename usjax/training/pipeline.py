"""The input pipeline. A batch depends on the seed and its step alone, so resuming needs no state."""

import dataclasses
import itertools
import os
from collections.abc import Callable, Iterable, Iterator

import grain
import jax
import numpy as np
from jaxtyping import PyTree

from usjax.training.interface import Arrays, Source, Task
from usjax.training.memory import Cached, bytes_of, usable_bytes

CACHE_BYTES = usable_bytes() // 3
"""Of training examples that stay in memory once they are read."""
PREFETCH_BYTES = 4 * 2**30
GROUP_BYTES, GROUP_BATCHES = 2**21, 16


@dataclasses.dataclass(frozen=True)
class Batches:
    """Batches that threads make ahead of their use, in order.

    Passing a small batch from one thread to another takes longer than making it, so small ones travel in
    `groups`, of up to `GROUP_BATCHES` and `GROUP_BYTES`.

    Attributes:
        make: From each of `numbers` to its batch.
        read_bytes: How much a thread reads to make one.
        size_bytes: Of one batch.
        workers: How many threads. By default one a core, as far as `PREFETCH_BYTES` allows. With 0,
            iterating makes each batch when it is asked for.
    """

    make: Callable[[int], Arrays]
    numbers: range
    read_bytes: int
    size_bytes: int
    workers: int | None

    def groups(self) -> Iterator[list[Arrays]]:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        workers = self.workers or max(min(cores, PREFETCH_BYTES // max(self.size_bytes, 1) - 2), 1)
        fitting = GROUP_BYTES // max(self.read_bytes, self.size_bytes, 1)
        # The first group is waited for whole, so it must be a small part of the job.
        length = max(min(GROUP_BATCHES, fitting, len(self.numbers) // (8 * workers)), 1)

        def group(begin: int) -> list[Arrays]:
            return [self.make(number) for number in self.numbers[begin : begin + length]]

        options = grain.ReadOptions(num_threads=workers, prefetch_buffer_size=workers + 2)
        return iter(grain.MapDataset.range(0, len(self.numbers), length).map(group).to_iter_dataset(options))

    def __iter__(self) -> Iterator[Arrays]:
        if self.workers == 0:
            return map(self.make, self.numbers)
        return itertools.chain.from_iterable(self.groups())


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
) -> Batches:
    """The shuffled and prepared batches that lead from step `start` to step `stop`.

    A task whose `prepare` draws nothing may say so with `augments = False`. Its batches are the same, and
    come sooner.

    Args:
        size: Over all hosts.
        host: This host's index, and their number. It reads only its own part of each batch.
    """
    first, share, room = source[0], size // host[1], CACHE_BYTES // host[1]  # Hosts may share a machine.
    read, kept = bytes_of(first), bytes_of(task.prepare(first, np.random.default_rng(0)))
    order = grain.MapDataset.range(len(source))

    def shuffled(examples: grain.MapDataset) -> grain.MapDataset:
        return examples.seed(seed).shuffle().repeat(-(-stop * size // len(source)))

    def places(step: int) -> range:
        begin = step * size + host[0] * share
        return range(begin, begin + share)

    repeats = not getattr(task, "augments", True) and (stop - start) * share > len(source)
    if repeats and len(source) * kept <= room:
        # Preparing small examples one by one takes longer than an accelerator's step, so it is done once.
        everything = stack((task.prepare(source[index]) for index in range(len(source))), len(source))
        indices = shuffled(order)

        def gather(step: int) -> Arrays:
            chosen = np.array([indices[place] for place in places(step)])
            return jax.tree.map(lambda rows: rows[chosen], everything)

        return Batches(gather, range(start, stop), 0, share * kept, workers)

    # Decoding a whole image for each small crop would take longer than the step.
    prepared = shuffled(order.map(Cached(source, room).__getitem__)).random_map(task.prepare)

    def batch(step: int) -> Arrays:
        return stack(map(prepared.__getitem__, places(step)), share)

    read = 0 if len(source) * read <= room else read
    return Batches(batch, range(start, stop), share * read, share * kept, workers)


def batches_in_order(
    source: Source, prepare: Callable[[Arrays], Arrays], *, size: int, workers: int | None = None
) -> Batches:
    """Every example once, prepared. The last batch is padded."""
    first = prepare(stored := source[0])

    def batch(begin: int) -> Arrays:
        indices = range(begin, min(begin + size, len(source)))
        return stack((prepare(source[index]) if index else first for index in indices), size)

    return Batches(
        batch, range(0, len(source), size), size * bytes_of(stored), size * bytes_of(first), workers
    )


def stack(examples: Iterable[PyTree], size: int) -> Arrays:
    """A batch of `size`, padded with its last example. Copying each as it comes halves the memory."""
    batch: PyTree = None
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
