"""Whether a tracked wall, and each of its segments, can be given a strain."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from usjax.tracking.strain import longitudinal_strain
from usjax.tracking.tracks import Tracks

TRACKED = 0.75
"""The least confidence of a segment that is given a strain. Below it, simulated ones are 8 points off."""
ON_TISSUE = 0.25
"""The least confidence of a wall that is given a strain."""
_STILL = 0.12  # Of the motion of the tissue that moves most.


def confidence_at_peak(
    walls: Sequence[Tracks], borders: Float[np.ndarray, " border"]
) -> tuple[float, Float[np.ndarray, " segment"]]:
    """The mean confidence along a wall and along each segment, in the frame of peak strain of each beat."""

    def at_peak(wall: Tracks) -> np.ndarray:
        return np.asarray(wall.confidence)[1 + abs(longitudinal_strain(wall.positions).overall[1:]).argmax()]

    points = np.mean([at_peak(wall) for wall in walls], axis=0)
    along = np.interp(np.linspace(borders[:-1], borders[1:], 17), np.arange(len(points)), points)
    return float(points.mean()), along.mean(axis=0)


def stands_still(wall: Float[np.ndarray, "frame point 2"], tissue: Float[np.ndarray, "frame node 2"]) -> bool:
    """Whether a wall hardly moves, beside the rest of the tissue in view."""
    own, others = (np.linalg.norm(each - each[0], axis=-1).max(axis=0) for each in (wall, tissue))
    return bool(np.quantile(own, 0.75) < _STILL * np.quantile(np.r_[others, 0], 0.9))
