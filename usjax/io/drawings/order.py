"""Whether a contour's points follow a wall from one end to the other."""

import math
from typing import TypeAlias

import numpy as np
from jaxtyping import Float
from scipy.spatial.distance import cdist

Distances: TypeAlias = Float[np.ndarray, "point point"]

_SLACK = 0.02
"""The share of a contour's length that a slip of the hand may add."""
_MOST = 500
"""Longer contours are thinned to this many points, since all pairs of points are compared."""


def check_order(points: Float[np.ndarray, "point 2"], closed: bool) -> None:
    """Refuse points, in square pixels, that jump along the wall or double back.

    The shortest path is no guide: across the valve, it is shorter than round the apex. So each test looks
    for a fault that no wall has, however few its points. Any three points are in order.
    """
    kept = np.flatnonzero(np.diff(points, axis=0, prepend=np.nan).any(axis=1))  # Less double clicks.
    kept = np.unique(np.r_[kept[:: math.ceil(len(kept) / _MOST)], kept[-1]])
    apart = cdist(points[kept], points[kept])
    steps = np.diagonal(apart, 1)
    if closed and apart[0, -1] < steps.max():
        raise ValueError("is a closed outline, and it is not clear where the wall ends: draw an open line")
    if len(kept) < 4:
        return
    backwards = _misplaced_end(apart[::-1, ::-1])
    faults = [_reversed_stretch(apart), _misplaced_end(apart), _hairpins(apart), _leap(apart)]
    faults.append(None if backwards is None else len(steps) - 1 - backwards)
    if (step := next((fault for fault in faults if fault is not None), None)) is not None:
        raise ValueError(
            f"has its points out of order, at the step from point {kept[step] + 1} to {kept[step + 1] + 1} "
            "(counted from 1): list them along the wall, from one end to the other"
        )


def _reversed_stretch(apart: Distances) -> int | None:
    """The step before a stretch that is reversed: turning it round would shorten the path."""
    steps = np.diagonal(apart, 1)
    saved = np.triu(steps[:, None] + steps - apart[:-1, :-1] - apart[1:, 1:], 2)
    if _may_overlap(apart):
        saved[:2, -2:] = 0
    return int(saved.max(axis=1).argmax()) if saved.max() > _SLACK * steps.sum() else None


def _misplaced_end(apart: Distances) -> int | None:
    """The step in which the last point belongs: it lies between that step's ends, or close to its start."""
    steps, to_last = np.diagonal(apart, 1), apart[-1]
    slack = _SLACK * steps.sum()
    if _may_overlap(apart):
        return None
    before, after, lengths = to_last[:-2], to_last[1:-1], steps[:-1]
    is_between = (before + after < 1.25 * lengths) & (steps[-1] - (before + after - lengths) > slack)
    is_nearer = (before < lengths / 2) & (lengths - before > slack)
    is_nearer[0] = False  # That is the gap between the two ends.
    found = np.flatnonzero(is_between | is_nearer)
    return int(found[0]) if len(found) else None


def _hairpins(apart: Distances) -> int | None:
    """The step after the first of too many corners. A wall's apex is one hairpin, or two right angles."""
    steps = np.diagonal(apart, 1)
    turns = _turns(apart)[1:-1] * (np.minimum(steps[:-1], steps[1:]) > 2 * _SLACK * steps.sum())
    too_many = (turns > 115).sum() > 1 or (turns > 75).sum() > 2
    return int((turns > 75).argmax()) + 1 if too_many and not _is_ring(apart) else None


def _leap(apart: Distances) -> int | None:
    """The step across the valve, in a list that starts midway along the wall.

    It is far longer than any other step and than the gap between the ends, or it has a corner at each end
    where that gap has none.
    """
    steps, gap, turns = np.diagonal(apart, 1), apart[0, -1], _turns(apart)
    if len(steps) < 5:
        return None
    second, longest = np.sort(steps)[-2:]
    if longest > (3 if _is_ring(apart) else 1.8) * max(second, gap):
        return int(steps.argmax())
    corners = np.minimum(turns[:-1], turns[1:]) * (steps > 5 * _SLACK * steps.sum())
    is_valve = corners.max() > max(70, 2 * min(turns[0], turns[-1]))
    return int(corners.argmax()) if is_valve and not _is_ring(apart) else None


def _may_overlap(apart: Distances) -> bool:
    """Whether ordinary steps bring the two ends close, as in a ring that is drawn a little past its start."""
    steps = np.diagonal(apart, 1)
    return bool(apart[0, -1] <= 3 * _SLACK * steps.sum() and steps[[0, -1]].max() < 2.5 * np.median(steps))


def _is_ring(apart: Distances) -> bool:
    """Whether the last point all but repeats the first."""
    return bool(apart[0, -1] < np.median(np.diagonal(apart, 1)) / 3)


def _turns(apart: Distances) -> Float[np.ndarray, " point"]:
    """The degrees by which the path turns at each point, if its ends are joined."""
    here = np.arange(len(apart))
    last, following = np.roll(here, 1), np.roll(here, -1)
    before, after, across = apart[last, here], apart[here, following], apart[last, following]
    cosines = (across**2 - before**2 - after**2) / np.maximum(2 * before * after, 1e-12)
    return np.degrees(np.arccos(np.clip(cosines, -1, 1)))
