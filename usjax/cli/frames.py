"""Working through a long recording in blocks, so that memory does not grow with its length."""

import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

BLOCK_VALUES = 2**22
"""About how many samples and pixels are worked on at once."""


def in_blocks(job: Callable[[Any], Any], channels: Any, pixels: int, label: str) -> Iterator[Any]:
    """The results of `job` on runs of frames, in order, with a progress bar on a terminal.

    The last run is padded to the length of the others, so `job` compiles once.
    """
    import numpy as np
    from rich.console import Console
    from rich.progress import track

    frames = len(channels)
    blocks = math.ceil(frames / max(1, BLOCK_VALUES // (pixels + math.prod(channels.shape[1:]))))
    size = math.ceil(frames / blocks)
    quiet = blocks == 1 or not sys.stderr.isatty()
    for start in track(range(0, frames, size), label, console=Console(stderr=True), disable=quiet):
        block = channels[start : start + size]
        count = len(block)
        if count < size:
            block = np.pad(block, [(0, size - count), (0, 0), (0, 0), (0, 0)], mode="edge")
        yield np.asarray(job(block))[:count]
