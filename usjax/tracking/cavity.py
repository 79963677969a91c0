"""Whether a ventricle's landmarks lie in its cavity, and how far out the wall is from each."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from jaxtyping import Float

Brightness: TypeAlias = Callable[[Float[np.ndarray, "*point 2"]], Float[np.ndarray, "*point"]]
"""Grey levels from about 0 to 1 at any points, and NaN where there are no echoes."""

# Lengths are in long axes, as in `landmarks`.
_OFFSETS = np.arange(-22, 26) / 100  # Outwards from a landmark.
_BLOOD = _OFFSETS <= -0.14
_SOUGHT = _OFFSETS >= -0.12
_ABOVE_VALVE = np.linspace(0.02, 0.22, 11)
_BESIDE_APEX, _APEX_BEND = np.linspace(-0.12, 0.12, 11), 2.5
_TISSUE, _UNEVEN = 0.09, 0.2  # Its grey level is this far from the blood's, plus this share of that.
_WITHIN_WALL = 0.04  # A landmark this far past the cavity's edge stays where it is.
_HALF_WALL = 0.075  # From the cavity's edge to the middle of the wall.
_FARTHEST = np.array([0.24, 0.24, 0.17])  # Of a move. Beyond a faint apex lies the bright chest wall.


def moves_out_of_cavity(
    brightness: Brightness, landmarks: Float[np.ndarray, "3 2"]
) -> Float[np.ndarray, "3 2"]:
    """What would take the valve's two ends and the apex to the middle of the wall, or 0 for one on it.

    The ends move along the line between them, and the apex along the long axis. Each goes to the first tissue
    that it meets, so that it does not leap to a brighter pericardium. Blood may be dark or bright.
    """
    left, right, apex = landmarks
    axis = apex - (left + right) / 2
    across = (right - left) * np.linalg.norm(axis) / np.linalg.norm(right - left)
    cap = apex + np.outer(_BESIDE_APEX, across) - np.outer(_APEX_BEND * _BESIDE_APEX**2, axis)
    stretches = left + np.outer(_ABOVE_VALVE, axis), right + np.outer(_ABOVE_VALVE, axis), cap
    outwards = np.array([-across, across, axis])
    lines = np.array(stretches)[:, :, None] + _OFFSETS[:, None] * outwards[:, None, None]
    distances = np.array([_distance_to_wall(levels) for levels in brightness(lines)])
    return outwards * np.where(distances <= _FARTHEST, distances, 0)[:, None]


def _distance_to_wall(levels: Float[np.ndarray, "line offset"]) -> float:
    """From the grey levels on lines that cross the wall beside a landmark. It is 0 if they show no wall."""
    profile = np.ma.median(np.ma.masked_invalid(levels), axis=0)
    blood = np.ma.filled(np.ma.median(profile[_BLOOD]), np.nan)
    change = np.nan_to_num(np.ma.filled(profile - blood, 0))
    change *= np.sign(change[abs(change).argmax()])  # The wall is darker than blood with a contrast agent.
    if not (is_tissue := (change > _TISSUE + _UNEVEN * blood) & _SOUGHT).any():
        return 0.0
    # The cavity's edge is where the change reaches half of that in the wall just beyond.
    near = _SOUGHT & (abs(_OFFSETS - _OFFSETS[is_tissue][0]) <= _HALF_WALL)
    edge = _OFFSETS[near & (change >= change[near].max() / 2)][0]
    return edge + _HALF_WALL if edge > -_WITHIN_WALL else 0.0
