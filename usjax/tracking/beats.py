"""End-diastole from the images alone: when the ventricles are fullest."""

import itertools
import math

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from usjax._core.arguments import ArrayInput, static_array
from usjax.tracking.checks import checked_frames, checked_mask
from usjax.tracking.filling import Filling, Stretch, peaks, summits
from usjax.tracking.repeats import find_repeats
from usjax.tracking.sector import find_sector
from usjax.tracking.tracks import SMALLEST, track

_NODES = 300
ONE_PASS, STRETCH = 300, 150
"""A file of more frames than the first is tracked in even stretches, of no more steps than the second."""


def find_beats(
    frames: ArrayInput, *, sector: ArrayInput | None = None, rf: bool | None = None
) -> Int[np.ndarray, " beat"]:
    """The indices of the end-diastolic frames of a cine, in order. It needs no times or ECG.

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
    return end_diastoles(follow_filling(frames, echoes, echoes, range(len(frames)), rf=rf)[1])


def lattice(sector: Bool[np.ndarray, "row column"]) -> Float[np.ndarray, "node 2"]:
    """Some 300 nodes, evenly over the sector."""
    step = max(round(np.sqrt(sector.sum() / _NODES)), 1)
    return np.argwhere(sector[step // 2 :: step, step // 2 :: step]) * float(step) + step // 2


def follow_filling(
    frames: Shaped[np.ndarray, "frame row column"],
    sector: Bool[np.ndarray, "row column"],
    trackable: Bool[np.ndarray, "row column"],
    wanted: range,
    *,
    rf: bool | None,
    smoothness: float = 1.0,
) -> tuple[int, Filling | None]:
    """The first frame, and the filling, of those stretches of a file that hold its `wanted` frames.

    The ventricle is full for a few frames, and which of them wins depends on the frame that tracks start
    from. So they start from frames that the file's length alone sets.
    """
    if len(frames) < 3 or not len(nodes := lattice(trackable)):
        return 0, None

    def stretch(first: int, last: int) -> Stretch:
        clip = frames[first : last + 1]
        tracks = track(clip, nodes, sector=trackable, rf=rf, smoothness=smoothness, count_drift=False)
        return Stretch.of(tracks, find_repeats(clip, sector, positions=tracks.positions))

    count = 1 if len(frames) <= ONE_PASS else math.ceil((len(frames) - 1) / STRETCH)
    borders = itertools.pairwise(np.linspace(0, len(frames) - 1, count + 1).round().astype(int).tolist())
    needed = [(first, last) for first, last in borders if last > wanted[0] and first < wanted[-1]]
    return needed[0][0], Filling.of(*itertools.starmap(stretch, needed))


def end_diastoles(
    filling: Filling | None, wall_length: Float[np.ndarray, " frame"] | None = None
) -> Int[np.ndarray, " beat"]:
    """`find_beats`, from the filling. The length of the ventricle's wall, if known, settles its sign."""
    if filling is None:
        return np.empty(0, int)
    distinct = np.flatnonzero(~filling.repeated)
    is_inverted = wall_length is not None and np.diff(filling.curve) @ np.diff(wall_length) < 0
    return distinct[_ends((-1 if is_inverted else 1) * filling.curve[distinct])]


def turns_back(filling: Filling) -> bool:
    """Whether the tissue both fills and empties, as it does in a beat and not in a steady motion."""
    curve = filling.curve
    return bool(np.r_[peaks(curve)[1], peaks(-curve)[1], 0].max() > 0.15 * np.ptp(curve))


def end_diastoles_of_part(
    part: Filling,
    whole: Filling,
    chosen: Int[np.ndarray, " frame"],
    wall_length: Float[np.ndarray, " frame"] | None = None,
) -> Int[np.ndarray, " beat"]:
    """The end-diastoles of a `whole` clip that lie in the `part` of its `chosen` frames, counted in that.

    Each is the nearest chosen frame, so an end stands in for an end-diastole that it misses by up to a tenth
    of a beat. They are the part's own if the whole does not show its motion, as when the view changes.
    """
    own, shared = end_diastoles(part, wall_length), whole.curve[chosen]
    steps, own_steps = np.diff(shared), np.diff(part.curve)
    is_alike = abs(steps @ own_steps) > 0.8 * np.linalg.norm(steps) * np.linalg.norm(own_steps)
    is_dwarfed = len(own) > 1 and np.ptp(shared) < 0.5 * _stroke(whole.curve)
    if len(chosen) < len(whole.curve) and (is_dwarfed or not is_alike):
        return own
    if wall_length is not None and steps @ np.diff(wall_length) < 0:
        whole = whole._replace(curve=-whole.curve)
    ends = end_diastoles(whole)
    slack = np.median(np.diff(ends)) / 10 if len(ends) > 1 else 0
    inside = ends[(ends >= chosen[0] - slack) & (ends <= chosen[-1] + slack)]
    return np.unique(np.searchsorted((chosen[1:] + chosen[:-1]) / 2, inside))


def _stroke(filling: Float[np.ndarray, " frame"]) -> float:
    """How far the curve falls in the strongest beat. Drift over many beats does not add to it."""
    troughs, depths = peaks(-filling)
    deepest = depths.max(initial=0)
    return max(deepest, *(np.ptp(each) / 2 for each in np.split(filling, troughs[depths > deepest / 2])))


def _ends(filling: Float[np.ndarray, " frame"]) -> list[int]:
    stroke = _stroke(filling)
    beats: list[int] = []
    for peak, following in itertools.pairwise([*summits(filling, 0.4 * stroke).tolist(), len(filling)]):
        systole = filling[peak : peak + filling[peak:following].argmin() + 1]
        if systole[0] - systole[-1] < 0.15 * stroke:
            beats += [peak] if _completes_a_beat(filling[: peak + 1], beats) else []
        elif peak > 0 or _starts_full(systole, filling[following : following + 1]):
            beats.append(peak + _onset(systole))
    return beats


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
