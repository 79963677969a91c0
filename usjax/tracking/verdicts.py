"""Whether a tracked wall, and each of its segments, can be given a strain."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import special

from usjax._core.units import Values
from usjax.tracking.strain import LongitudinalStrain, longitudinal_strain, strain_between, without_drift
from usjax.tracking.tracks import Tracks

TRACKED = 0.75
"""The least confidence of a segment that is given a strain."""
ON_TISSUE = 0.25
"""The least confidence of a wall that is given a strain."""
TOLERANCE = 0.07
"""How near the truth a segment's strain must be: about the gap between a normal and a weak segment."""
UNSEEN_GLOBAL, UNSEEN_SEGMENT = 0.005, 0.021
"""The RMS errors of strain that all beats and both directions share, as from clutter or the wall's place.

A cine cannot show them, so they were fitted to the errors in simulated hearts, as was `PER_LOST_SIXTH`.
"""
PER_LOST_SIXTH = 0.0045
"""The RMS error of the global strain for each sixth of the wall that it leaves out."""
_STILL = 0.12  # Of the motion of the tissue that moves most.


class Verdict(NamedTuple):
    """How far a wall's strain can be trusted. `counted` are the segments that make up its global strain."""

    wall_confidence: float
    segment_confidence: Float[np.ndarray, " segment"]
    global_uncertainty: float
    segment_uncertainty: Float[np.ndarray, " segment"]
    counted: Bool[np.ndarray, " segment"]

    def strain(
        self, positions: Values, aspect: float, borders: Float[np.ndarray, " border"]
    ) -> LongitudinalStrain:
        """The strain that may be reported: NaN for each segment of too low a confidence."""
        # Points that slip along the wall spoil the segments on either side, but not their sum.
        overall, parts = strain_between(positions, (aspect, 1), borders, self.counted)
        return LongitudinalStrain(overall, np.where(self.segment_confidence >= TRACKED, parts, np.nan))


def judge_wall(
    forwards: Sequence[Tracks],
    backwards: Sequence[Values],
    aspect: float,
    borders: Float[np.ndarray, " border"],
    *,
    are_beats: bool,
) -> Verdict:
    """From a wall's tracks through each beat, or through a clip that has none, in both directions of time."""
    confidence, of_segments = confidence_at_peak(forwards, borders)
    counted = (of_segments >= TRACKED) & (confidence >= ON_TISSUE)
    ways = [[each.positions for each in forwards], backwards]
    if are_beats:
        ways = [[without_drift(each) for each in way] for way in ways]

    def deviations_of(counted: Bool[np.ndarray, " segment"]) -> Float[np.ndarray, " global_and_segment"]:
        return scatter(
            *([strain_between(each, (aspect, 1), borders, counted) for each in way] for way in ways)
        )

    deviations = deviations_of(counted)
    segment_uncertainty = np.hypot(deviations[1:], UNSEEN_SEGMENT)
    of_segments = np.fmin(of_segments, chance_within_tolerance(segment_uncertainty))
    # A slip at one of the wall's two ends has no neighbour to cancel it, and spoils the whole length.
    for end in (0, len(counted) - 1):
        others = counted & (np.arange(len(counted)) != end)
        is_suspect = of_segments[end] < TRACKED and others.any()
        if is_suspect and (without := deviations_of(others)[0]) < deviations[0]:
            counted, deviations[0] = others, without
    lost = 6 * np.mean(~counted)  # In sixths of the wall, as the standard segments are.
    global_uncertainty = math.hypot(deviations[0], UNSEEN_GLOBAL, PER_LOST_SIXTH * lost)
    return Verdict(confidence, of_segments, global_uncertainty, segment_uncertainty, counted)


def confidence_at_peak(
    walls: Sequence[Tracks], borders: Float[np.ndarray, " border"]
) -> tuple[float, Float[np.ndarray, " segment"]]:
    """The mean confidence along a wall and along each segment, in the frame of peak strain of each beat.

    A segment's length hangs on its two ends, so their mean counts if it is lower.
    """

    def at_peak(wall: Tracks) -> np.ndarray:
        return np.asarray(wall.confidence)[1 + abs(longitudinal_strain(wall.positions).overall[1:]).argmax()]

    points = np.mean([at_peak(wall) for wall in walls], axis=0)
    along = np.interp(np.linspace(borders[:-1], borders[1:], 17), np.arange(len(points)), points)
    return float(points.mean()), np.minimum(along.mean(axis=0), along[[0, -1]].mean(axis=0))


def scatter(
    forwards: Sequence[LongitudinalStrain], backwards: Sequence[LongitudinalStrain]
) -> Float[np.ndarray, " global_and_segment"]:
    """The part of the peak strains' standard uncertainty that the cine itself shows.

    Each beat has been tracked in both directions of time, which gives two measurements of one strain. A
    segment adds the standard error of its departure from the global strain, which beats should share.
    """
    peaks = [np.nan_to_num(abs(each.overall)).argmax() for each in forwards]
    first, second = (
        np.array(
            [np.r_[each.overall[peak], each.segments[peak]] for each, peak in zip(way, peaks, strict=True)]
        )
        for way in (forwards, backwards)
    )
    variance = np.mean((first - second) ** 2, axis=0) / 2
    if len(first) > 1:
        variance += np.var(first - first[:, :1], axis=0, ddof=1) / len(first)
    return np.sqrt(variance)


def chance_within_tolerance(deviation: Float[np.ndarray, " segment"]) -> Float[np.ndarray, " segment"]:
    """That of a normal error with this standard `deviation`."""
    return special.erf(TOLERANCE / (2**0.5 * deviation + 1e-12))


def stands_still(wall: Float[np.ndarray, "frame point 2"], tissue: Float[np.ndarray, "frame node 2"]) -> bool:
    """Whether a wall hardly moves, beside the rest of the tissue in view."""
    own, others = (np.linalg.norm(each - each[0], axis=-1).max(axis=0) for each in (wall, tissue))
    return bool(np.quantile(own, 0.75) < _STILL * np.quantile(np.r_[others, 0], 0.9))
