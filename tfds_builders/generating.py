"""One run of TFDS's `download_and_prepare`, in which the examples come from tasks."""

import contextlib
import importlib.util
import itertools
import math
import os
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence

import tensorflow_datasets as tfds

from tfds_builders.copies import OURS, ShardWriter
from usjax.io.datasets.stored import Example, Row, shard_name
from usjax.io.locations import Lease, Location
from usjax.pairs.devices import on_devices
from usjax.pairs.work import Made, Make, Task, Work

_KEYS_PER_TASK = 2**32
"""An example's key is its task's number times this, plus its own number in the task."""


class Generation:
    """Runs the tasks of each split on this host's devices or on Beam, and keeps what they report.

    Args:
        workload: How many tasks there are, and about how many bytes they store.
        on_progress: Called with the tasks done and the tasks in all. With None, TFDS's progress bar shows.
        lease: On the folder that the build writes in.

    Attributes:
        rows: Of each split's examples so far.
        skipped: The corrupt files so far.
    """

    def __init__(
        self,
        work: Work,
        config: tfds.download.DownloadConfig,
        workload: tuple[int, int],
        skip_corrupt: bool,
        on_progress: Callable[[int, int], object] | None,
        lease: Lease,
    ) -> None:
        self.lease = lease
        self.work, self._skip_corrupt, (self._total, self._size) = work, skip_corrupt, workload
        self.is_on_beam = config.beam_options is not None or config.beam_runner is not None
        runner = _beam_runner(config, work.folder) if self.is_on_beam else None
        self.config = config.replace(try_download_gcs=False, beam_runner=runner)
        self.tasks: dict[str, list[Task]] = {}
        self.rows: dict[str, list[Row]] = {}
        self.skipped: list[str] = []
        counts = range(self._total + 1)
        self._counts = iter(counts if on_progress else tfds.core.utils.tqdm(counts, leave=False))
        self._on_progress = on_progress or (lambda done, total: None)
        self.advance()

    def advance(self) -> None:
        self._on_progress(next(self._counts), self._total)

    def examples(
        self, split: str, make: Make, tasks: Mapping[str, object], runner: Callable = on_devices
    ) -> Iterator[tuple[int, Example]]:
        """What `_generate_examples` returns: keys and examples, or the Beam transform that makes them."""
        self.tasks[split] = list(tasks.items())[: self.config.max_examples_per_split]
        if not self.is_on_beam:
            return self._examples(split, make, runner)
        import apache_beam as beam

        return beam.Create(list(enumerate(self.tasks[split]))) | beam.FlatMap(self.work.on_worker, make)

    def run(
        self, make: Make, tasks: Sequence[Task], runner: Callable = on_devices
    ) -> Generator[Made, None, None]:
        """What each task makes on this host, in order."""
        with contextlib.closing(runner(lambda task, hold: self.work.do(make, task, hold), tasks)) as results:
            for made in results:
                self.refuse_or_skip(made.corrupt)
                self.advance()
                yield made

    def refuse_or_skip(self, corrupt: str) -> None:
        if corrupt and not self._skip_corrupt:
            raise refusal_of(corrupt)
        self.skipped += [corrupt] if corrupt and corrupt not in self.skipped else []

    def _examples(self, split: str, make: Make, runner: Callable) -> Iterator[tuple[int, Example]]:
        with contextlib.closing(self.run(make, self.tasks[split], runner)) as results:
            for number, made in enumerate(results):
                self._add_rows(split, self.tasks[split][number], made)
                yield from enumerate(made.examples, number * _KEYS_PER_TASK)

    def hear_from_workers(self) -> None:
        for split, tasks in self.tasks.items():
            for task in tasks:
                self.refuse_or_skip((made := self.work.report(task[0])).corrupt)
                self._add_rows(split, task, made)

    def _add_rows(self, split: str, task: Task, made: Made) -> None:
        self.rows.setdefault(split, []).extend(row | {"task": task[0]} for row in made.rows)

    def write(
        self, split: str, examples: Generator, info: tfds.core.DatasetInfo, folder: Location
    ) -> tfds.core.SplitInfo:
        """Stream a split to its shards. TFDS's own writer holds 1 GB in memory, and then needs TensorFlow."""
        tasks, writer = len(self.tasks[split]), ShardWriter(info.file_format)
        size = self._size * tasks / self._total
        count = self.config.num_shards or math.ceil(size / self.config.max_shard_size) or 1
        shards = [folder / shard_name(info.name, split, OURS, number, count) for number in range(count)]
        sizes: list[list[int]] = [[] for _ in shards]

        def shard_of(example: tuple[int, Example]) -> int:
            return example[0] // _KEYS_PER_TASK * count // tasks

        def records(number: int, group: Iterator[tuple[int, Example]]) -> Iterator[tuple[int, bytes]]:
            for key, example in group:
                sizes[number].append(len(record := info.features.serialize_example(example)))
                yield key, record
            self.lease.check()  # The shard is about to be uploaded.

        with contextlib.closing(examples):
            wanted = itertools.islice(examples, self.config.max_examples_per_split)
            for number, group in itertools.groupby(wanted, shard_of):
                writer.write(shards[number], records(number, group))
        lengths = list(map(len, sizes))
        for shard, length in zip(shards, lengths, strict=True):
            if any(lengths) and not length:  # Its tasks made nothing, but its number is in the others' names.
                writer.write(shard, [])
        del self.rows[split][sum(lengths) :]
        return tfds.core.SplitInfo(split, lengths, sum(map(sum, sizes)))


def refusal_of(corrupt: object) -> ValueError:
    return ValueError(f"{corrupt}. Replace it, or leave it out with `skip_corrupt`")


def _beam_runner(config: tfds.download.DownloadConfig, folder: Location) -> object:
    """The one that `config` names. Beam's default local runner would download a program."""
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner

    uses_tensorflow = os.environ.get("EPATH_USE_TF", "").lower() not in ("0", "no", "false", "f")
    if str(folder).startswith("s3://") and uses_tensorflow and importlib.util.find_spec("tensorflow"):
        raise ValueError("on Beam, TFDS would write with TensorFlow, which has no s3://: set EPATH_USE_TF=0")
    runner = config.beam_runner or config.beam_options.get_all_options().get("runner") or "direct"
    return FnApiRunner() if str(runner).lower() in ("direct", "directrunner") else runner
