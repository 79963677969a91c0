"""End-diastole from the images alone: when the tissue is most spread out, and farthest from the probe."""

import itertools
import math

import numpy as np
from jaxtyping import Bool, Float, Int

from usjax._core.arguments import ArrayInput, static_array
from usjax.tracking.checks import checked_frames, checked_mask
from usjax.tracking.repeats import find_repeats
from usjax.tracking.sector import find_sector
from usjax.tracking.tracks import SMALLEST, track

_NODES = 300
_VENTRICLE = 0.75  # Of the sector's depth. The atria lie beyond, and fill as the ventricles empty.
_FAINTEST_BEAT = 0.003  # Of the sector's depth.


def find_beats(
    frames: ArrayInput, *, sector: ArrayInput | None = None, rf: bool | None = None
) -> Int[np.ndarray, " beat"]:
    """The indices of the end-diastolic frames of a transthoracic cine, in order. It needs no times or ECG.

    Each two in a row bound a whole beat. The first and last frames are among them only if the clip starts or
    ends at end-diastole. There are none if nothing beats.

    Args:
        frames: `(frame, row, column)`, as for `usjax.track`.
        sector: What `find_sector` gives for these frames, to save finding it again.
        rf: Whether the frames are RF or IQ images, as for `usjax.track`.
    """
    frames = np.asarray(checked_frames(static_array("frames", frames), SMALLEST))
    given = checked_mask("sector", sector, frames.shape[1:])
    echoes = find_sector(frames, rf=rf) if given is None else given
    if len(frames) < 3 or not len(nodes := lattice(echoes)):
        return np.empty(0, int)
    positions = np.asarray(track(frames, nodes, sector=echoes, rf=rf).positions)
    return end_diastoles(positions, repeated=find_repeats(frames, echoes, positions=positions))


def lattice(sector: Bool[np.ndarray, "row column"]) -> Float[np.ndarray, "node 2"]:
    """Some 300 nodes, evenly over the sector."""
    step = max(round(np.sqrt(sector.sum() / _NODES)), 1)
    return np.argwhere(sector[step // 2 :: step, step // 2 :: step]) * float(step) + step // 2


def end_diastoles(
    positions: Float[np.ndarray, "frame node 2"],
    wall_length: Float[np.ndarray, " frame"] | None = None,
    *,
    repeated: Bool[np.ndarray, " frame"] | None = None,
) -> Int[np.ndarray, " beat"]:
    """`find_beats`, from the tracks of a `lattice`.

    The length of the ventricle's wall, where it is known, tells filling from emptying wherever the probe is.
    """
    distinct = np.arange(len(positions)) if repeated is None else np.flatnonzero(~repeated)
    if (filling := _filling(positions[distinct])) is None:
        return np.empty(0, int)
    if wall_length is not None and np.diff(filling) @ np.diff(wall_length[distinct]) < 0:
        filling = -filling
    return distinct[_ends(filling)]


def turns_back(positions: Float[np.ndarray, "frame node 2"]) -> bool:
    """Whether the tissue both fills and empties, as it does in a beat and not in a steady motion."""
    if (filling := _filling(positions)) is None:
        return False
    return bool(np.r_[_peaks(filling)[1], _peaks(-filling)[1], 0].max() > 0.15 * np.ptp(filling))


def end_diastoles_of_part(
    part: Float[np.ndarray, "frame node 2"],
    whole: Float[np.ndarray, "frames nodes 2"],
    first: int,
    wall_length: Float[np.ndarray, " frame"] | None = None,
    *,
    repeated: Bool[np.ndarray, " frames"],
) -> Int[np.ndarray, " beat"] | None:
    """The end-diastoles of a `whole` clip that lie in the `part` from its frame `first`, counted in that.

    The ventricle is full for a few frames, and which of them wins depends on the frame that tracks start
    from. The whole clip gives every part the same answer, and sees what lies beyond the part's ends. An end
    stands in for an end-diastole that it misses by up to a tenth of a beat.

    None if the whole clip's tracks do not show the part's own motion, as when the view changes.
    """
    filling, own = _filling(whole[~repeated]), _filling(part)
    if filling is None or own is None:
        return None
    shared = filling[np.cumsum(~repeated) - 1][first : first + len(part)]
    steps, own_steps = np.diff(shared), np.diff(own)
    is_alike = abs(steps @ own_steps) > 0.8 * np.linalg.norm(steps) * np.linalg.norm(own_steps)
    if not is_alike or np.ptp(shared) < 0.5 * _stroke(filling):
        return None
    if wall_length is not None and steps @ np.diff(wall_length) < 0:
        filling = -filling
    ends = np.flatnonzero(~repeated)[_ends(filling)] - first
    inside, slack = ends.clip(0, len(part) - 1), np.median(np.diff(ends)) / 10 if len(ends) > 1 else 0
    return inside[abs(inside - ends) <= slack]


def _stroke(filling: Float[np.ndarray, " frame"]) -> float:
    """How far the curve falls in the strongest beat."""
    return max(_peaks(-filling)[1].max(initial=0), np.ptp(filling) / 2)


def _ends(filling: Float[np.ndarray, " frame"]) -> list[int]:
    # The padding lets the first and last frames be peaks.
    padded = np.pad(filling, 1, constant_values=filling.min())
    peaks, prominences = _peaks(padded)
    stroke = _stroke(filling)
    peaks = peaks[prominences > 0.4 * stroke] - 1

    beats: list[int] = []
    for peak, following in itertools.pairwise([*peaks.tolist(), len(filling)]):
        systole = filling[peak : peak + filling[peak:following].argmin() + 1]
        if systole[0] - systole[-1] < 0.15 * stroke:
            beats += [peak] if _completes_a_beat(filling[: peak + 1], beats) else []
        elif peak > 0 or _starts_full(systole, filling[following : following + 1]):
            beats.append(peak + _onset(systole))
    return beats


def _peaks(curve: Float[np.ndarray, " frame"]) -> tuple[Int[np.ndarray, " peak"], Float[np.ndarray, " peak"]]:
    """Peaks and their prominences. Importing `scipy.signal` for them takes a tenth of a command's time."""

    def rise(side: np.ndarray) -> float:
        return side[0] - side[np.logical_and.accumulate(side <= side[0])].min()

    moves = np.flatnonzero(steps := np.diff(curve))
    peaks = ((moves[:-1] + 1 + moves[1:]) // 2)[(steps[moves[:-1]] > 0) & (steps[moves[1:]] < 0)]
    return peaks, np.array([min(rise(curve[peak::-1]), rise(curve[peak:])) for peak in peaks], float)


def _filling(positions: Float[np.ndarray, "frame node 2"]) -> Float[np.ndarray, " frame"] | None:
    """A curve that rises as the ventricles fill, in depths of the sector. None if nothing beats."""
    if min(positions.shape[:2]) < 3:
        return None
    positions = positions.astype(float)
    probe, depth = locate_probe(positions[0])
    positions = (positions - _slide(positions)[:, None] - probe) / depth
    ranges = np.linalg.norm(positions, axis=-1)
    near = positions[:, ranges[0] <= max(_VENTRICLE, np.median(ranges[0]))]
    near = near - near.mean(axis=1, keepdims=True)
    area = np.sqrt(np.abs(np.linalg.det(near.mT @ near)))
    rough = ranges.mean(axis=1) + 0.2 * area / (area[0] or 1)
    # The pattern of motion that goes with this curve gives a cleaner one, in which still noise has no say.
    steps = np.diff(positions, axis=0).reshape(len(positions) - 1, -1)
    pattern = np.diff(rough) @ steps
    rises = steps @ pattern / (np.linalg.norm(pattern) or 1)
    filling = np.r_[0, rises.cumsum()] / np.sqrt(positions.shape[1])
    # One pattern explains up to this share of the motion in noise alone, and the more so in few frames.
    by_chance = min(0.12 + 2 / len(steps), 0.5) * (steps**2).sum()
    return filling if np.ptp(filling) > _FAINTEST_BEAT and (rises**2).sum() > by_chance else None


def _slide(positions: Float[np.ndarray, "frame node 2"]) -> Float[np.ndarray, "frame 2"]:
    """The steady shift of the tissue that beats least. A probe that slides could outweigh a weak beat."""
    unsteadiness = np.diff(positions, axis=0).var(axis=0).sum(axis=-1)
    steadiest = positions[:, unsteadiness <= np.quantile(unsteadiness, 0.1)]
    return np.linspace(0, np.median(steadiest[-1] - steadiest[0], axis=0), len(positions))


def locate_probe(nodes: Float[np.ndarray, "node 2"]) -> tuple[Float[np.ndarray, " 2"], float]:
    """Where the probe is, and the sector's depth. It is at a fan's narrow end, and otherwise at the top."""
    low, high = nodes.min(axis=0), nodes.max(axis=0)
    probe = (low + high) / 2
    lopsided = (nodes.mean(axis=0) - probe) / np.maximum(high - low, 1) + [0.02, 0]
    axis = np.abs(lopsided).argmax()
    probe[axis] = low[axis] if lopsided[axis] > 0 else high[axis]
    return probe, max(high[axis] - low[axis], 1)


def _onset(systole: Float[np.ndarray, " frame"]) -> int:
    """The frame in which emptying starts. Without an atrial kick, the ventricle is full long before."""
    knee = np.argmax(systole + np.linspace(0, 0.2 * np.ptp(systole), len(systole)))
    return max(int(knee) - math.ceil(len(systole) / 20), 0)  # A rounded peak has its knee a little late.


def _starts_full(systole: Float[np.ndarray, " frame"], next_peak: Float[np.ndarray, " one_or_none"]) -> bool:
    """Whether a clip that starts by emptying does so from end-diastole: as full as the next, or from rest."""
    fullness = (systole[0] - systole[-1]) / (next_peak - systole[-1])
    emptied = np.maximum.accumulate(systole[0] - systole) / (systole[0] - systole[-1])
    frames = np.arange(len(systole))
    # In 40% of the time that half emptying takes, a steady motion covers 0.2, and one from rest about 0.1.
    from_rest = np.interp(0.4 * np.interp(0.5, emptied, frames), frames, emptied) < 0.15
    return bool((fullness > 0.97).any() or (from_rest and (fullness > 0.7).all()))


def _completes_a_beat(filling: Float[np.ndarray, " frame"], beats: list[int]) -> bool:
    """Whether the last frame, which no systole follows, is as full and as late as an end-diastole."""
    if not beats:
        return False
    beat = filling[beats[-1] :]
    is_full = filling - beat.min() > 0.88 * (beat[0] - beat.min())
    # Without an atrial kick the ventricle is full well before end-diastole. The last beat shows how long.
    before, now = (np.logical_and.accumulate(is_full[end::-1]).sum() for end in (beats[-1], -1))
    is_due = len(beats) < 2 or len(beat) >= 0.92 * np.median(np.diff(beats))
    return bool(is_due and is_full[-1] and before - now < len(beat) / 10)
