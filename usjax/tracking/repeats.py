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
_EXACT = 0.02  # The change of a repeat that compression has hardly touched, over that of its neighbours.
_PLAIN = 0.15  # Likewise, that of a repeat which needs no other evidence.
_FEWEST = 3  # Plain repeats that can show a rhythm.


def find_repeats(
    frames: ArrayInput, sector: ArrayInput | None = None, *, positions: ArrayInput | None = None
) -> Bool[np.ndarray, " frame"]:
    """Which frames repeat the one before: they change much less than the frames on either side.

    Args:
        frames: `(frame, row, column)`.
        sector: If given, only its pixels count, so that a running clock or ECG hides no repeat.
        positions: The tracks of nodes all over the tissue, `(frame, node, 2)`. Under heavy compression
            they tell repeats from frames that merely lost their detail, and show a padded sequence's rhythm.
    """
    frames = np.asarray(checked_frames(static_array("frames", frames), 1))
    given = checked_mask("sector", sector, frames.shape[1:])
    tracks = None if positions is None else static_array("positions", positions).astype(float)
    if tracks is not None and (
        tracks.ndim != 3 or tracks.shape[::2] != (len(frames), 2) or not np.isfinite(tracks).all()
    ):
        raise ValueError(
            f"positions must be finite and of shape ({len(frames)}, node, 2), not {tracks.shape}"
        )
    if len(frames) < 2:
        return np.zeros(1, bool)
    changes = _changes(frames, np.ones(frames.shape[1:], bool) if given is None else given)
    repeated = _dips(changes)
    if tracks is None or not tracks.size:
        return np.r_[False, repeated]
    usual = _around(changes, LONGEST_RUN)
    if repeated.any() and (changes <= _EXACT * usual)[repeated].all():
        return np.r_[False, repeated]  # Copies are exact in this clip, so the pixels have hidden none.
    steps = np.diff(tracks, axis=0).reshape(len(changes), -1)
    speeds = np.linalg.norm(steps, axis=1)
    # A halt counts only towards a rhythm. Alone it proves nothing, since real tissue can falter.
    if (rhythm := _rhythm(repeated | _halts(steps), changes, speeds)) is not None:
        return np.r_[False, rhythm]
    # An encoder drops the changes of slow tissue, so the motion must bear a repeat out. One that is missed
    # while the tissue rests leaves no dent.
    stops = _dips(speeds) & (_around(speeds, 2) > 0.3 * np.quantile(speeds, 0.9))
    return np.r_[False, repeated & (stops | (changes < _PLAIN * usual))]


def _dips(changes: Float[np.ndarray, " step"]) -> Bool[np.ndarray, " step"]:
    """The short runs of steps that change much less than those on either side."""
    return np.any([changes < share * _around(changes, run) for run, share in _FAINT_CHANGES.items()], 0)


def _changes(frames: np.ndarray, sector: Bool[np.ndarray, "row column"]) -> Float[np.ndarray, " step"]:
    box = ndimage.find_objects(sector.astype(np.uint8))[0]
    inside = sector[box]
    starts = [np.arange(0, side, max(side // _BLOCKS, 1)) for side in inside.shape]

    def blocks(frame: np.ndarray) -> np.ndarray:
        rows = np.add.reduceat(frame[box] * inside, starts[0], dtype=np.result_type(frame, np.float32))
        return np.add.reduceat(rows, starts[1], axis=1)

    return np.array([np.linalg.norm(b - a) for a, b in itertools.pairwise(map(blocks, frames))])


def _around(changes: Float[np.ndarray, " step"], run: int) -> Float[np.ndarray, " step"]:
    """The changes, with each dip of up to `run` steps filled to its lower side."""
    # The padding lets a run at either end be compared with the one side that it has. Only a deep dip
    # counts there, since a clip may start or end at rest.
    padded = np.pad(changes, 1, "maximum", stat_length=run + 1 if run == LONGEST_RUN else 1)
    return ndimage.grey_closing(padded, run + 1, mode="nearest")[1:-1]


def _halts(steps: Float[np.ndarray, "step coordinate"]) -> Bool[np.ndarray, " step"]:
    """The steps in which the tissue all but stops, between two in which it moves alike.

    Tissue that turns back stops too, but its steps before and after are opposed.
    """
    before, now, after = steps[:-2], steps[1:-1], steps[2:]
    speeds = np.linalg.norm(steps, axis=1)
    is_alike = np.vecdot(before, after) > 0.5 * speeds[:-2] * speeds[2:]
    is_brisk = np.minimum(speeds[:-2], speeds[2:]) > 0.3 * np.quantile(speeds, 0.8)
    way = before + after
    halts = np.zeros(len(steps), bool)
    halts[1:-1] = is_alike & is_brisk
    halts[1:-1] &= abs(np.vecdot(now, way)) < 0.5 * np.minimum(np.vecdot(before, way), np.vecdot(after, way))
    return halts


def _rhythm(
    repeated: Bool[np.ndarray, " step"],
    changes: Float[np.ndarray, " step"],
    speeds: Float[np.ndarray, " step"],
) -> Bool[np.ndarray, " step"] | None:
    """The regular repeats of a padded sequence, if those that seem `repeated` show it to be one.

    A repeat is plain only while the tissue moves briskly. The rhythm carries on through its rests.
    """
    is_brisk = _around(speeds, 2) > 0.2 * np.quantile(speeds, 0.9)
    plain = repeated & is_brisk
    if plain.sum() < _FEWEST or not changes.any():
        return None
    levels = np.log(changes + 0.05 * changes.mean()) + np.log(speeds + 0.05 * speeds.mean())
    dips = ndimage.gaussian_filter1d(levels, 1.5) - levels
    if (depth := np.median(dips[plain])) <= 0:
        return None
    plain &= dips > 0.4 * depth
    rhythm = _best_rhythm(dips - 0.25 * depth * is_brisk, 0.7 * plain.mean())
    rhythm[-1] &= dips[-1] > 0.25 * depth  # No later repeat shows whether the rhythm skips a frame here.
    explains = rhythm[plain].mean() >= 0.9
    return rhythm if explains and (dips[rhythm & is_brisk] > 0.1 * depth).mean() >= 0.75 else None


def _best_rhythm(votes: Float[np.ndarray, " step"], least: float) -> Bool[np.ndarray, " step"]:
    """The evenly spread steps with the most votes. They are from `least` to five times that share of all.

    The indices of such steps, times their share, lie in a stretch of the unit circle as long as the share.
    """
    count = len(votes)
    best, rhythm = -np.inf, np.zeros(count, bool)
    for share in np.exp(np.arange(np.log(least), np.log(min(5 * least, 0.7)), 1 / (4 * count))):
        phases, width = np.arange(count) * share % 1, share - 1e-9  # Rounding must not add the next step.
        order = phases.argsort()
        ends = np.searchsorted(np.r_[phases[order], phases[order] + 1], phases[order] + width)
        sums = np.r_[0, np.tile(votes[order], 2).cumsum()]
        if (scores := sums[ends] - sums[:count]).max() > best:
            best, rhythm = scores.max(), (phases - phases[order[scores.argmax()]]) % 1 < width
    return rhythm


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
