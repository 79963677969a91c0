"""The segments of a wall, and their names in the standard apical views."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from usjax.tracking.strain import even_borders

WALLS = {
    "a4c": ("inferoseptal", "anterolateral"),
    "a2c": ("inferior", "anterior"),
    "a3c": ("inferolateral", "anteroseptal"),
}
"""On the left and the right of the usual display, as the 18-segment model names them."""
LEVELS = ("basal", "mid", "apical")


class Segments(NamedTuple):
    """Parts of a contour, from its first point on. `borders` are fractional indices of its points."""

    names: tuple[str, ...]
    borders: Float[np.ndarray, " border"]


def numbered_segments(contour: Float[np.ndarray, "point 2"], count: int) -> Segments:
    """`count` equal lengths of a contour in square pixels."""
    return Segments(tuple(f"segment {index + 1}" for index in range(count)), even_borders(contour, count))


def standard_segments(
    contour: Float[np.ndarray, "point 2"], view: str, *, mirrored: bool = False, apex: int | None = None
) -> Segments:
    """The thirds of each side of a contour in square pixels, which runs from base to apex to base.

    `apex` is the index of a point: by default the farthest from the middle of the two ends.
    """
    if view not in WALLS:
        raise ValueError(f"view must be one of {', '.join(WALLS)}, not {view!r}")
    if apex is None:
        apex = int(np.linalg.norm(contour - contour[[0, -1]].mean(axis=0), axis=1).argmax())
    if not (len(contour) / 4 < apex < 3 * len(contour) / 4 and _is_arch(contour, apex)):
        raise ValueError("the contour must run from the valve through the apex and back")
    starts_on_the_right = bool(contour[0, 1] > contour[-1, 1])
    first, second = WALLS[view][:: -1 if starts_on_the_right != mirrored else 1]
    names = [f"{level} {first}" for level in LEVELS] + [f"{level} {second}" for level in LEVELS[::-1]]
    borders = np.r_[even_borders(contour[: apex + 1], 3), apex + even_borders(contour[apex:], 3)[1:]]
    return Segments(tuple(names), borders)


def _is_arch(contour: Float[np.ndarray, "point 2"], apex: int) -> bool:
    """Whether the ends lie across the long axis, and each side keeps on towards the apex.

    Points in a wrong order may make a fair curve, but it leaps across the valve or opens at the side.
    """
    middle = contour[[0, -1]].mean(axis=0)
    axis = contour[apex] - middle
    heights = (contour - middle) @ axis / (axis @ axis)
    sides = heights[: apex + 1], heights[apex:][::-1]
    valve = np.linalg.norm(contour[-1] - contour[0]) / np.linalg.norm(axis)
    is_across = abs(heights[-1] - heights[0]) < 0.75 * valve
    return bool(is_across and all((np.maximum.accumulate(side) - side).max() < 0.1 for side in sides))
