"""Working through a long recording in blocks, so that memory does not grow with its length."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from usjax.cli.progress import progress

BLOCK_VALUES = 2**22
"""About how many samples and pixels are worked on at once."""


def in_blocks(job: Callable[[Any], Any], channels: Any, pixels: int, label: str) -> Iterator[Any]:
    """The results of `job` on runs of frames, in order, with a progress bar.

    The last run is padded to the length of the others, so `job` compiles once.
    """
    import numpy as np

    frames = len(channels)
    blocks = math.ceil(frames / max(1, BLOCK_VALUES // (pixels + math.prod(channels.shape[1:]))))
    size = math.ceil(frames / blocks)
    with progress(label) as show:
        for index, start in enumerate(range(0, frames, size), 1):
            block = channels[start : start + size]
            count = len(block)
            if count < size:
                block = np.pad(block, [(0, size - count), (0, 0), (0, 0), (0, 0)], mode="edge")
            yield np.asarray(job(block))[:count]
            if blocks > 1:
                show(index, blocks)
