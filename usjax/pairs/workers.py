"""Worker processes that share a GPU, for tasks whose NumPy work would leave it idle in one process."""

import contextlib
import os
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future

import jax
from joblib import cpu_count
from joblib.externals import loky

from usjax.pairs.devices import HoldDevice
from usjax.pairs.work import Made, Make, Task, Work

_ARRAYS, _CONTEXT = 4 * 2**30, 2**30
"""Bytes of a GPU that a worker takes for its arrays, and at most for CUDA itself."""
_MOST = 12
"""More would only wait for the GPU."""
_IDLE_SECONDS = 600
"""After which a worker ends by itself, as it must if the build was killed."""


def suitable_count() -> int:
    """As many as the cores, and the memory that this process has left on its GPU, allow. With no GPU, 0."""
    if jax.default_backend() != "gpu":
        return 0
    free = _gpu_bytes() - jax.local_devices()[0].memory_stats().get("pool_bytes", 0)
    return min(_MOST, cpu_count() - 1, int(free // (_ARRAYS + _CONTEXT)))


def _gpu_bytes() -> float:
    """The first GPU's memory, of which JAX tells only the share that it may use."""
    share = os.environ.get("XLA_CLIENT_MEM_FRACTION") or os.environ.get("XLA_PYTHON_CLIENT_MEM_FRACTION")
    return jax.local_devices()[0].memory_stats()["bytes_limit"] / float(share or 0.75)


@contextlib.contextmanager
def in_processes(count: int, work: Work, make: Make) -> Iterator[Callable[..., Generator[Made, None, None]]]:
    """A runner for `Generation.examples`, whose workers last until the block ends.

    A worker writes each task's file itself, so the examples never pass through a pipe.
    """
    environment = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
    if jax.default_backend() == "gpu":
        # One block each, taken at the start: pools that grow by doubling would together outgrow the card.
        name = (
            "XLA_CLIENT_MEM_FRACTION"
            if "XLA_CLIENT_MEM_FRACTION" in os.environ
            else "XLA_PYTHON_CLIENT_MEM_FRACTION"
        )
        environment |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "true", name: f"{_ARRAYS / _gpu_bytes():.4f}"}
    pool = loky.ProcessPoolExecutor(count, timeout=_IDLE_SECONDS, env=environment)

    def run(job: Callable[[Task, HoldDevice], Made], tasks: Sequence[Task]) -> Generator[Made, None, None]:
        alone = Work(work.folder, {})
        futures = {
            key: pool.submit(_do, alone, make, (key, rest)) for key, rest in tasks if key not in work.earlier
        }
        for task in tasks:
            if task[0] in futures:
                _wait_for(futures[task[0]])
            yield job(task, contextlib.nullcontext)  # It finds the task done.

    try:
        yield run
    finally:
        pool.shutdown(kill_workers=True)


def _wait_for(future: Future) -> None:
    try:
        future.result()
    except BrokenExecutor as error:
        raise OSError(
            "a worker process was killed, probably for lack of memory: build again with fewer `workers`"
        ) from error


def _do(work: Work, make: Make, task: Task) -> None:
    work.do(make, task)
