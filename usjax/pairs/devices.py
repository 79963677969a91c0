"""Running jobs on every local device, while other threads read."""

import contextlib
import itertools
import queue
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import TypeAlias, TypeVar

import jax

Item = TypeVar("Item")
Result = TypeVar("Result")
HoldDevice: TypeAlias = Callable[[], contextlib.AbstractContextManager]
"""`with hold_device():` waits for a free device, and has it to itself."""

READERS_PER_ACCELERATOR = 4


def on_devices(
    job: Callable[[Item, HoldDevice], Result], items: Sequence[Item]
) -> Generator[Result, None, None]:
    """Yield each `job(item, hold_device)` in order, from Grain's threads. No job outlives the generator.

    While it holds no device, as when it simulates its data, a job computes on its thread's device. The
    threads are dealt out evenly among the devices.
    """
    import grain

    devices = jax.local_devices()
    # One thread more than the devices lets reading overlap beamforming. An accelerator outruns one reader.
    threads = len(devices) + 1 if jax.default_backend() == "cpu" else READERS_PER_ACCELERATOR * len(devices)
    homes, thread, running = itertools.cycle(devices), threading.local(), threading.Semaphore(threads)
    free: queue.LifoQueue = queue.LifoQueue()
    for device in reversed(devices):
        free.put(device)

    @contextlib.contextmanager
    def hold_device() -> Iterator[None]:
        held = free.get()
        try:
            with jax.default_device(held):
                yield
        finally:
            free.put(held)

    def run(index: int) -> Result | None:
        if not hasattr(thread, "home"):
            thread.home = next(homes)
        with running, jax.default_device(thread.home):
            return None if closed.is_set() else job(items[index], hold_device)

    closed, options = threading.Event(), grain.ReadOptions(threads, prefetch_buffer_size=threads)
    results = iter(grain.MapDataset.range(len(items)).map(run).to_iter_dataset(options, allow_nones=True))
    try:
        yield from results
    finally:
        closed.set()
        results.close()
        for _ in range(threads):  # Grain does not wait for the jobs that have begun.
            running.acquire()
        running.release(threads)
