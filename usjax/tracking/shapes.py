"""The outline of a scan: a phased array's fan, a convex probe's sector or a linear array's rectangle."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import ndimage, optimize

from usjax.tracking.screens import Mask, Picture

_STRETCHED = 0.0015
_TURNED = (0, 0.08, 0.02, 0.08)
"""The share of the evidence that each departure from an upright, symmetric outline must gain."""
_SLOPES = (0, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1, 1.3, 2)
_INSET = 0.3
"""A blank pixel costs less than an echo gains, so the best outline runs by the echoes' outer corners."""
_BEYOND = 0.1
"""The weight of blank columns beside the echoes, where a fan may have dark corners or be cropped."""


class Outline(NamedTuple):
    """Two straight sides and an arc about the point where they meet. Parallel sides make a rectangle.

    The probe is at the top. Lengths are in pixels, from the left end of the echoes' top row.

    Attributes:
        centre: The column midway between the sides, in the top row.
        half_width: Half the distance between the sides, in the top row.
        slope: The columns by which each side spreads in a row: the tangent of half the opening angle.
        depth: The row of the arc's lowest point.
        aspect: The arc's width over its height, which is 1 in square pixels.
        steering: The columns by which both sides lean to the right in a row.
    """

    centre: float
    half_width: float
    slope: float
    depth: float
    aspect: float = 1.0
    steering: float = 0.0

    def apex(self, height: int) -> tuple[float, float]:
        """The row and column of the arc's centre."""
        above = self.half_width / max(self.slope, 1e-3)
        return -above, self.centre - self.steering * min(above, height)

    def ends(self, rows: Float[np.ndarray, " row"], height: int) -> tuple[np.ndarray, np.ndarray]:
        """The first and last column within the outline, in each of `rows`."""
        top, axis = self.apex(height)
        middle = self.centre + self.steering * rows
        side = self.half_width + max(self.slope, 1e-3) * rows
        arc = self.aspect * np.sqrt(np.maximum((self.depth - top) ** 2 - (rows - top) ** 2, 0))
        left = np.maximum(middle - side, axis - arc)
        return left, np.maximum(np.minimum(middle + side, axis + arc), left)


def fit_shape(evidence: Picture, factor: int) -> Mask:
    """The outline that encloses the greatest sum of `evidence`, drawn `factor` times as large.

    Evidence is positive on echoes and negative elsewhere. The probe may be at any of the four sides.
    """
    if not (evidence > 0).any():
        return np.zeros(np.multiply(evidence.shape, factor), bool)
    whole, fits = np.maximum(evidence, 0).sum(), []
    for turns, cost in enumerate(_TURNED):
        view, box = _view(np.rot90(evidence, turns))
        outline, total = _refined(view, _first_guess(view), 4)
        fits.append((total - cost * whole, turns, outline, total, view, box))
    _, turns, outline, total, view, (rows, columns) = max(fits, key=lambda fit: fit[0])
    aspects = 0.25, 0.5, 0.75, 1, 1.4, 2
    for count in 5, 6:
        starts = outline, _first_guess(view, aspects, steered=count == 6)
        freer, gained = max((_refined(view, start, count) for start in starts), key=lambda fit: fit[1])
        # A fan with one dark side looks steered too, but its echoes do not end along a straight line.
        if gained > total + _STRETCHED * whole and (count == 5 or _is_lined(freer, view)):
            outline, total = freer, gained
    inside, drawn = _drawn(outline, view, 1), _drawn(outline, view, factor)
    # Echoes that end along a straight edge were cropped there. Others fade into a dark corner.
    for last, beyond in (
        (np.s_[:, columns.start : columns.start + 2], np.s_[:, : factor * columns.start]),
        (np.s_[:, max(columns.stop - 2, 0) : columns.stop], np.s_[:, factor * columns.stop :]),
    ):
        if (view[last][inside[last]] > 0).sum() > 0.5 * inside[last].sum():
            drawn[beyond] = False
    below = evidence.shape[turns % 2] - rows.stop
    return np.rot90(np.pad(drawn, ((factor * rows.start, factor * below), (0, 0))), -turns)


def _view(evidence: Picture) -> tuple[Picture, tuple[slice, ...]]:
    """The rows of `evidence` that hold echoes, and the echoes' bounding box."""
    rows, columns = box = ndimage.find_objects((evidence > 0).astype(np.uint8))[0]
    view = _BEYOND * evidence[rows]
    view[:, columns] = evidence[rows, columns]
    return view, box


def _first_guess(evidence: Picture, aspects: Sequence[float] = (1,), steered: bool = False) -> Outline:
    """The best of some outlines, from a rectangle to a wide fan, that each enclose the echoes."""
    points = np.argwhere(evidence > 0) + 0.5
    rows, columns = points[:: 1 + len(points) // 1500].T
    guesses, leanings = [], [(slope, 0.0) for slope in _SLOPES]
    if steered:  # Each side is the line that comes closest to the echoes at their mean depth.
        slopes = np.linspace(-1.5, 1.5, 121)
        along = columns - slopes[:, None] * (rows - rows.mean())
        first, last = slopes[along.min(axis=1).argmax()], slopes[along.max(axis=1).argmin()]
        leanings = [(max(last - first, 0) / 2, (last + first) / 2)]
    for slope, steering in leanings:
        left = np.min(columns + (slope - steering) * rows)
        right = np.max(columns - (slope + steering) * rows)
        sides = Outline((left + right) / 2, (right - left + 1) / 2, slope, 0, 1, steering)
        top, axis = sides.apex(len(evidence))
        for aspect in aspects:
            radius = np.hypot(rows - top, (columns - axis) / aspect).max()
            guesses.append(sides._replace(depth=radius + top + 0.5, aspect=aspect))
    sums = _row_sums(evidence)
    return max(guesses, key=lambda outline: _enclosed(outline, sums))


def _refined(evidence: Picture, start: Outline, count: int) -> tuple[Outline, float]:
    """The best outline near `start` that differs in its first `count` fields, and the evidence within it."""
    sums, length = _row_sums(evidence), 0.03 * max(evidence.shape)
    steps = np.array([length, length, 0.08, length, 0.1, 0.08])[:count]
    simplex = np.vstack([np.zeros(count), np.eye(count)])

    def moved(change: np.ndarray) -> Outline:
        return Outline(*(start[:count] + steps * change))

    best = optimize.minimize(
        lambda change: -_enclosed(moved(change), sums),
        simplex[0],
        method="Nelder-Mead",
        options={"initial_simplex": simplex, "xatol": 0.03, "fatol": 0.2},
    )
    return moved(best.x), -best.fun


def _is_lined(outline: Outline, evidence: Picture) -> bool:
    """Whether echoes run along nearly all of both sides."""
    rows = np.arange(len(evidence))
    left, right = outline.ends(rows + 0.5, len(evidence))
    columns = np.clip([left + 2, right - 2], 0, evidence.shape[1] - 1).astype(int)
    return bool((((evidence[rows, columns] > 0) | (right - left < 6)).mean(axis=1) > 0.85).all())


def _row_sums(evidence: Picture) -> Float[np.ndarray, "row edge"]:
    return np.pad(evidence, ((0, 0), (1, 1))).cumsum(axis=1, dtype=float)


def _enclosed(outline: Outline, sums: Float[np.ndarray, "row edge"]) -> float:
    rows = np.arange(len(sums))
    ends = np.clip(outline.ends(rows + 0.5, len(sums)), 0, sums.shape[1] - 2)
    whole = ends.astype(int)
    left, right = sums[rows, whole] + (ends - whole) * (sums[rows, whole + 1] - sums[rows, whole])
    return float((right - left).sum())


def _drawn(outline: Outline, evidence: Picture, factor: int) -> Mask:
    """The outline's pixels, less those within the radius at which echoes begin: a convex probe's face."""
    height, (top, axis) = len(evidence), outline.apex(len(evidence))

    def draw(scale: int) -> tuple[Mask, np.ndarray, np.ndarray]:
        rows, columns = ((np.arange(scale * side) + 0.5) / scale for side in evidence.shape)
        left, right = outline.ends(rows, height)
        inside = (columns >= left[:, None] + _INSET) & (columns < right[:, None] - _INSET)
        return inside, (rows[:, None] - top) ** 2, ((columns - axis) / outline.aspect) ** 2

    inside, down, across = draw(1)
    radii = np.sort((down + across)[inside])
    nearer = np.cumsum(evidence[inside][np.argsort((down + across)[inside])])
    face = radii[nearer.argmin()] if nearer.min(initial=0) < 0 else 0
    inside, down, across = draw(factor)
    return inside & (across > face - down)
