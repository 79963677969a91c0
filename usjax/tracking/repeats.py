"""Frames that only repeat the one before, as when a scanner images more slowly than its file plays."""

import itertools

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage

from usjax._core.arguments import ArrayInput, static_array
from usjax.tracking.checks import checked_frames, checked_mask

LONGEST_RUN = 6
"""Of repeats. A picture that stays for longer is taken to be still."""
_BLOCKS = 64  # Along the sector. Their means hold speckle, but little noise of compression or capture.
_FAINT_CHANGES = {1: 0.6, 2: 0.45, LONGEST_RUN: 0.3}
"""For runs of up to so many repeats: their change, over that of the frames on either side.

Heavy compression makes repeats differ. But tissue slows gradually, so a shorter dip need not be as deep.
"""


def find_repeats(frames: ArrayInput, sector: ArrayInput | None = None) -> Bool[np.ndarray, " frame"]:
    """Which frames repeat the one before: they change much less than the frames on either side.

    Only the pixels of `sector` count, if it is given, so that a running clock or ECG hides no repeat.
    """
    frames = np.asarray(checked_frames(static_array("frames", frames), 1))
    given = checked_mask("sector", sector, frames.shape[1:])
    sector = np.ones(frames.shape[1:], bool) if given is None else given
    if len(frames) < 2:
        return np.zeros(1, bool)
    box = ndimage.find_objects(sector.astype(np.uint8))[0]
    inside = sector[box]
    starts = [np.arange(0, side, max(side // _BLOCKS, 1)) for side in inside.shape]

    def blocks(frame: np.ndarray) -> np.ndarray:
        rows = np.add.reduceat(frame[box] * inside, starts[0], dtype=np.result_type(frame, np.float32))
        return np.add.reduceat(rows, starts[1], axis=1)

    changes = np.array([np.linalg.norm(b - a) for a, b in itertools.pairwise(map(blocks, frames))])
    repeated = np.zeros(len(frames), bool)
    for run, share in _FAINT_CHANGES.items():
        # The padding lets a run at either end be compared with the one side that it has. Only a deep dip
        # counts there, since a clip may start or end at rest.
        padded = np.pad(changes, 1, "maximum", stat_length=run + 1 if run == LONGEST_RUN else 1)
        repeated[1:] |= changes < share * ndimage.grey_closing(padded, run + 1, mode="nearest")[1:-1]
    return repeated


def acquisition_times(
    positions: Float[np.ndarray, "frame node 2"],
    times: Float[np.ndarray, " frame"],
    repeated: Bool[np.ndarray, " frame"],
) -> Float[np.ndarray, " distinct"]:
    """When each frame that is no repeat was taken.

    A repeat may stand in for a frame that was lost, and the others' times are then right. Or it pads a slower
    sequence, whose frames were evenly spread. The clock that gives the smoother motion is the true one.
    """
    distinct = np.flatnonzero(~repeated)
    stated, steps = times[distinct], times[distinct[1:]] - times[distinct[1:] - 1]
    even = stated[0] + np.r_[0, steps.cumsum()] * np.ptp(stated) / steps.sum()

    def roughness(clock: np.ndarray) -> float:
        speeds = np.linalg.norm(np.diff(positions[distinct], axis=0), axis=-1).mean(axis=1) / np.diff(clock)
        return np.abs(np.diff(np.log(speeds + 1e-30))).sum()

    return min(stated, even, key=roughness)
