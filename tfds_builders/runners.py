"""Where a build's work runs: on this host's devices, or on Apache Beam."""

import collections
import contextlib
import itertools
import queue
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeAlias, TypeVar

import jax

from usjax._core.extras import require
from usjax.io.errors import FileError

Item = TypeVar("Item")
T = TypeVar("T")
Hold: TypeAlias = Callable[[], contextlib.AbstractContextManager[None]]

READERS_PER_ACCELERATOR = 4


def threads() -> int:
    """One more than the devices lets reading overlap beamforming. An accelerator outruns one reader."""
    count = len(jax.local_devices())
    return count + 1 if jax.default_backend() == "cpu" else READERS_PER_ACCELERATOR * count


def on_devices(job: Callable[[Item, Hold], T], items: Iterable[Item]) -> Generator[T, None, None]:
    """Yield each `job(item, device)` in order. `with device():` waits for a device, and has it to itself.

    Outside that block, as when it simulates its data, a job computes on its thread's device. The threads are
    dealt out evenly among the devices.
    """
    homes, thread = itertools.cycle(jax.local_devices()), threading.local()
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

    def run(item: Item) -> T:
        with jax.default_device(thread.home):
            return job(item, device)

    pool = ThreadPoolExecutor(threads(), initializer=lambda: setattr(thread, "home", next(homes)))
    ahead: collections.deque[Future] = collections.deque()
    try:
        for item in items:
            ahead.append(pool.submit(run, item))
            if len(ahead) > threads():
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def rounds(items: Iterable[Item]) -> Iterator[list[Item]]:
    """The items in order, in lists of one for each device."""
    remaining = iter(items)
    while some := list(itertools.islice(remaining, len(jax.local_devices()))):
        yield some


def side_by_side(streams: Sequence[Iterator[T]], length: int, on_each: Callable[[], Any]) -> list[list[T]]:
    """The first `length` values of each of a round of streams. `on_each` is called after every value.

    A stream stays on its own device, so that its code is compiled for that one alone.
    """

    def step(stream: Iterator[T], device: Any) -> T:
        with jax.default_device(device):
            return next(stream)

    values: list[list[T]] = [[] for _ in streams]
    with ThreadPoolExecutor(len(streams)) as pool:
        for _ in range(length):
            for made, value in zip(values, pool.map(step, streams, jax.local_devices()), strict=True):
                made.append(value)
                on_each()
    return values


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
