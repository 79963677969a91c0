"""Timing and reporting that the benchmarks share."""

import os
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

SAMPLE_DATA = Path(os.environ.get("USJAX_SAMPLE_DATA", "../shared/data"))
"""The folder of real files made by others, which the project does not ship."""


class Timing(NamedTuple):
    first: float
    """Seconds for the first call, compilation included."""
    warm: float
    """The median of the later calls."""
    result: Any


def measure(job: Callable[[], Any], repeats: int = 5) -> Timing:
    """Call `job` once cold and `repeats` times warm."""
    seconds = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        result = jax.block_until_ready(job())
        seconds.append(time.perf_counter() - start)
    return Timing(seconds[0], statistics.median(seconds[1:]), result)


def report(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a Markdown table, with numbers to three significant digits."""
    print(f"\n{title} ({jax.devices()[0].device_kind}, JAX {jax.__version__})\n")
    for row in [header, ["---"] * len(header), *rows]:
        cells = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row)
        print("|", " | ".join(cells), "|", flush=True)


def run_parts(usage: str | None, *parts: Callable[[], None]) -> None:
    """Those that the command line names, or else all."""
    names = [part.__name__ for part in parts]
    if set(sys.argv[1:]) - set(names):
        sys.exit(usage)
    for part in parts:
        if part.__name__ in (sys.argv[1:] or names):
            part()
