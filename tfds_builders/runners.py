"""Where a build's work runs: on this host's devices, or on Apache Beam."""

import collections
import contextlib
import queue
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax

from usjax.extras import require
from usjax.io.errors import FileError

READERS_PER_ACCELERATOR = 4


def threads() -> int:
    """One more than the devices lets reading overlap beamforming. An accelerator outruns one reader."""
    count = len(jax.local_devices())
    return count + 1 if jax.default_backend() == "cpu" else READERS_PER_ACCELERATOR * count


def on_devices(job: Callable[[Any, Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """Yield each `job(item, device)` in order. `with device():` computes on the next free device."""
    free: queue.LifoQueue = queue.LifoQueue()
    for each in reversed(jax.local_devices()):
        free.put(each)

    @contextlib.contextmanager
    def device() -> Iterator[None]:
        held = free.get()
        try:
            with jax.default_device(held):
                yield
        finally:
            free.put(held)

    pool = ThreadPoolExecutor(threads())
    ahead: collections.deque[Future] = collections.deque()
    try:
        for item in items:
            ahead.append(pool.submit(job, item, device))
            if len(ahead) > threads():
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def require_beam() -> None:
    require("building on Beam", apache_beam="apache-beam")


def on_beam(job: Callable[[Any], Any], items: Sequence[Any], flags: Sequence[str]) -> None:
    """Run every job. One that meets a corrupt file is left unfinished, for the launcher to name that file."""
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner

    def attempt(item: Any) -> None:
        with contextlib.suppress(FileError):
            job(item)

    options = PipelineOptions(list(flags))
    runner = options.view_as(StandardOptions).runner
    # Beam's default local runner would download a program.
    local = runner is None or runner.lower() in ("direct", "directrunner")
    with beam.Pipeline(FnApiRunner() if local else runner, options) as pipeline:
        _ = pipeline | beam.Create(items) | beam.Map(attempt)
