"""One pass over a split, on all the devices, for validation and for evaluation."""

import functools
import math
from collections.abc import Callable

import jax
import numpy as np

from usjax.training import hosts
from usjax.training.devices import on_host, replicate, shard, spread
from usjax.training.interface import PICTURE, Arrays, Params, Source, Subset, Task
from usjax.training.memory import Cached
from usjax.training.pipeline import CACHE_BYTES, batches_in_order


class Measurer:
    """Measures every example of a source exactly once, on all of this host's devices.

    Of a `PICTURE` it keeps only the first example's.

    Args:
        batch: The most examples that a device takes at once.
        workers: How many threads read and `prepare` examples. By default one a core, on an accelerator.
    """

    def __init__(
        self,
        measure: Callable[[Params, Arrays], Arrays],
        prepare: Callable[[Arrays], Arrays],
        batch: int = 1,
        workers: int | None = None,
    ) -> None:
        self._parallel = functools.cache(lambda devices: jax.pmap(measure, devices=devices))
        self._prepare, self._batch, self._workers = prepare, batch, workers

    def __call__(self, params: Params, source: Source) -> Arrays:
        """The measures under weights that are on the host. They are uploaded once."""
        return self.with_replicas(replicate(params, _devices_for(source)), source)

    def with_replicas(self, replicas: Params, source: Source) -> Arrays:
        """The measures under weights that are replicated on any of the devices already."""
        count, devices = len(source), _devices_for(source)
        layout = len(devices), min(self._batch, -(-count // len(devices)))
        measure, replicas = self._parallel(devices), spread(replicas, devices)
        # A CPU has no cores to spare for threads. This one reads the next batch while the last is measured.
        workers = 0 if self._workers is None and devices[0].platform == "cpu" else self._workers
        parts: list[Arrays] = []
        shown: dict[str, jax.Array] = {}
        for batch in batches_in_order(source, self._prepare, size=math.prod(layout), workers=workers):
            measures = dict(measure(replicas, shard(batch, layout)))
            if (pictures := measures.pop(PICTURE, None)) is not None and not shown:
                shown = {PICTURE: pictures}
            parts[-1:] = [*jax.device_get(parts[-1:]), measures]  # Read each once the next is under way.
        joined = jax.tree.map(lambda *leaves: np.concatenate(np.concatenate(leaves))[:count], *parts)
        return joined | {name: pictures[0] for name, pictures in on_host(shown).items()}


def _devices_for(source: Source) -> tuple[jax.Device, ...]:
    return tuple(jax.local_devices()[: min(jax.local_device_count(), len(source))])


def validator(
    task: Task, source: Source, workers: int | None
) -> Callable[[Params], tuple[dict[str, float], np.ndarray | None]]:
    """A function from replicated weights to their metrics and picture. Each host measures its own share."""
    measurer, count = Measurer(task.measure, task.prepare, task.validation_batch, workers), len(source)
    share = -(-count // jax.process_count())
    ours = Subset(source, [min(jax.process_index() * share + index, count - 1) for index in range(share)])
    cached = Cached(ours, CACHE_BYTES // (8 * jax.process_count()))

    def validate(replicas: Params) -> tuple[dict[str, float], np.ndarray | None]:
        measures = dict(measurer.with_replicas(replicas, cached))
        picture = measures.pop(PICTURE, None)
        return task.summarize(jax.tree.map(lambda leaf: leaf[:count], hosts.concatenate(measures))), picture

    return validate
