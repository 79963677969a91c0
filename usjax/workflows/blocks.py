"""Working through a long recording in blocks, so that memory does not grow with its length."""

import math
from collections.abc import Callable, Iterator

import jax
import numpy as np
from jaxtyping import Num
from numpy.typing import ArrayLike

from usjax.io.channels.recording import Channels
from usjax.workflows.reporting import OnProgress, Progress, ignore

BLOCK_VALUES = 2**22
"""About how many samples and pixels are worked on at once."""


def in_blocks(
    job: Callable[[np.ndarray], ArrayLike],
    channels: Channels | Num[np.ndarray | jax.Array, "frame transmit element sample"],
    pixels: int,
    *,
    most_frames: int | None = None,
    label: str = "Processing",
    on_progress: OnProgress = ignore,
) -> Iterator[np.ndarray]:
    """The results of `job` on consecutive blocks of frames, in order. Only one block is read at a time.

    Args:
        job: From `(frame, transmit, element, sample)` data to one result for each frame. The last block is
            padded to the length of the others, so it compiles once.
        channels: A recording's.
        pixels: The size of one frame's result, which with the size of a frame sets the length of a block.
        most_frames: A further bound on that length.
        label: The job's name, for `on_progress`.
        on_progress: Called after each block, if there are several.
    """
    frames = len(channels)
    fitting = max(1, BLOCK_VALUES // (pixels + math.prod(channels.shape[1:])))
    blocks = math.ceil(frames / min(fitting, most_frames or fitting))
    size = math.ceil(frames / blocks)
    for start in range(0, frames, size):
        block = np.asarray(channels[start : start + size])
        count = len(block)
        if count < size:
            block = np.pad(block, [(0, size - count), (0, 0), (0, 0), (0, 0)], mode="edge")
        yield np.asarray(job(block))[:count]
        if blocks > 1:
            on_progress(Progress(label, start + count, frames, "frames"))
