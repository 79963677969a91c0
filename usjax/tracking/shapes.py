"""The outline of a scan: a phased array's fan, a convex probe's sector, a rectangle or a disc."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import ndimage, optimize

from usjax.tracking.screens import Mask, Picture, spanned

_STRETCHED = 0.0015
_TURNED = (0, 0.08, 0.02, 0.08)
"""The share of the evidence that each departure from an upright, symmetric outline must gain."""
_SLOPES = (0, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1, 1.3, 2)
_INSET = 0.45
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


class Disc(NamedTuple):
    """The round view of a rotating probe, as deep as its echoes. Lengths are as in `Outline`."""

    centre: float
    half_width: float

    def ends(self, rows: Float[np.ndarray, " row"], height: int) -> tuple[np.ndarray, np.ndarray]:
        """The first and last column within the disc, in each of `rows`."""
        half = self.half_width * np.sqrt(np.maximum(1 - (2 * rows / height - 1) ** 2, 0))
        return self.centre - half, self.centre + half


def fit_shape(evidence: Picture, factor: int, axes: tuple[int, ...] = (1, 0)) -> Mask:
    """The outline of each view, which encloses the greatest sum of `evidence`, drawn `factor` times as large.

    Evidence is positive on echoes and negative elsewhere. The probe may be at any of the four sides.
    Two views may lie along each of `axes`.
    """
    if not (evidence > 0).any():
        return np.zeros(np.multiply(evidence.shape, factor), bool)
    for index, axis in enumerate(axes):
        if (border := _border(np.moveaxis(evidence > 0, axis, 1))) is not None:
            parts = np.split(evidence, [border], axis)
            views = [fit_shape(part, factor, axes[index + 1 :]) for part in parts]
            if _are_views(
                [view[factor // 2 :: factor, factor // 2 :: factor] for view in views], parts, axis
            ):
                return np.concatenate(views, axis)
    return _fit_view(evidence, factor)


def _border(echoes: Mask) -> int | None:
    """The column at which two views may meet: the echoes span far fewer rows there than on either side."""
    depths = spanned(echoes, 0).sum(axis=0)
    lower_peak = np.minimum(np.maximum.accumulate(depths), np.maximum.accumulate(depths[::-1])[::-1])
    central = np.abs(np.cumsum(depths) / depths.sum() - 0.5) < 0.25
    shares = np.where(central & (lower_peak > 0.6 * depths.max()), depths / np.maximum(lower_peak, 1), 1)
    lowest = np.flatnonzero(shares == shares.min())
    border, rows = int(lowest[len(lowest) // 2]), np.flatnonzero(echoes.any(axis=1))
    # A chamber or a shadow leaves the echoes next to the probe, which lie at one end of all the rows.
    ends = rows[np.minimum(rows - rows[0], rows[-1] - rows) < 0.05 * len(rows)]
    return border if shares.min() < 0.8 and not echoes[ends, border].any() else None


def _are_views(outlines: list[Mask], parts: list[Picture], axis: int) -> bool:
    """Whether these are separate views, and not the two sides of a chamber, a vessel or a shadow."""
    if not all(outline.any() for outline in outlines):
        return False
    boxes = [outline[ndimage.find_objects(outline.astype(np.uint8))[0]] for outline in outlines]
    if min(box.shape[axis] / box.shape[1 - axis] for box in boxes) < 0.3:
        return False
    if axis == 0 and max(box.mean() for box in boxes) > 0.85:  # A vessel parts a rectangle in this way.
        return False
    if axis == 1 and min((part[each] > 0).mean() for each, part in zip(outlines, parts, strict=True)) > 0.9:
        return True
    # Views that echoes do not fill must be alike, as the parts of one fan are not.
    size = np.max([box.shape for box in boxes], axis=0)
    centred = (np.pad(box, [(gap // 2, gap - gap // 2) for gap in size - box.shape]) for box in boxes)
    first, second = centred
    return bool((first & second).sum() > (0.7 if axis else 0.8) * (first | second).sum())


def _fit_view(evidence: Picture, factor: int) -> Mask:
    whole = np.maximum(evidence, 0).sum()
    fits: list[tuple[float, int, Outline, float, Picture, tuple[slice, ...]]] = []
    for turns, cost in enumerate(_TURNED):
        if fits and fits[0][0] > (1 - cost) * whole:  # No outline at all could gain so much.
            continue
        view, box = _view(np.rot90(evidence, turns))
        outline, total = _refined(view, _first_guess(view), 4)
        fits.append((total - cost * whole, turns, outline, total, view, box))
    _, turns, outline, total, view, (rows, columns) = max(fits, key=lambda fit: fit[0])
    aspects = 0.25, 0.5, 0.75, 1, 1.4, 2
    for count in 5, 6:
        starts = outline, _first_guess(view, aspects, steered=count == 6)
        freer, gained = max((_refined(view, start, count) for start in starts), key=lambda fit: fit[1])
        # Dark corners make a fan look much stretched, and one dark side makes it look steered. Its echoes
        # then do not run along the outline. A square frame, though, is likely to have been squeezed.
        is_plausible = count == 5 and (freer.aspect > 0.5 or len(evidence) == evidence.shape[1])
        if gained > total + _STRETCHED * whole and (is_plausible or _is_lined(freer, view)):
            outline, total = freer, gained
    disc, within = _best_disc(view, columns)
    if within > total and _is_lined(disc, view, 0.4):
        drawn = _filled(disc, view.shape, factor)
    else:
        drawn = _cropped(outline, view, columns, factor)
    below = evidence.shape[turns % 2] - rows.stop
    return np.rot90(np.pad(drawn, ((factor * rows.start, factor * below), (0, 0))), -turns)


def _cropped(outline: Outline, view: Picture, columns: slice, factor: int) -> Mask:
    """The outline's pixels, less those beyond a straight edge at either end of the echoes' `columns`."""
    inside, drawn = _drawn(outline, view, 1), _drawn(outline, view, factor)
    # Echoes that end along a straight edge were cropped there. Others fade into a dark corner.
    for last, beyond in (
        (np.s_[:, columns.start : columns.start + 2], np.s_[:, : factor * columns.start]),
        (np.s_[:, max(columns.stop - 2, 0) : columns.stop], np.s_[:, factor * columns.stop :]),
    ):
        if (view[last][inside[last]] > 0).sum() > 0.5 * inside[last].sum():
            drawn[beyond] = False
    return drawn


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


def _best_disc(evidence: Picture, columns: slice) -> tuple[Disc, float]:
    """The best disc that spans `columns`, or a little more where its rim is dark, and the evidence within."""
    sums, margins = (
        _row_sums(evidence),
        (columns.stop - columns.start) * np.array([0, 0.005, 0.01, 0.02, 0.04]),
    )
    ends = itertools.product(columns.start - margins, columns.stop + margins)
    discs = (Disc((left + right) / 2, (right - left) / 2) for left, right in ends)
    return max(((disc, _enclosed(disc, sums)) for disc in discs), key=lambda fit: fit[1])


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


def _is_lined(outline: Outline | Disc, evidence: Picture, share: float = 0.85) -> bool:
    """Whether echoes run along this share of both sides."""
    rows = np.arange(len(evidence))
    left, right = outline.ends(rows + 0.5, len(evidence))
    columns = np.clip([left + 2, right - 2], 0, evidence.shape[1] - 1).astype(int)
    return bool((((evidence[rows, columns] > 0) | (right - left < 6)).mean(axis=1) > share).all())


def _row_sums(evidence: Picture) -> Float[np.ndarray, "row edge"]:
    return np.pad(evidence, ((0, 0), (1, 1))).cumsum(axis=1, dtype=float)


def _enclosed(outline: Outline | Disc, sums: Float[np.ndarray, "row edge"]) -> float:
    rows = np.arange(len(sums))
    ends = np.minimum(np.maximum(outline.ends(rows + 0.5, len(sums)), 0), sums.shape[1] - 2)
    before = sums.take(edges := ends.astype(int) + rows * sums.shape[1])
    left, right = before + ends % 1 * (sums.take(edges + 1) - before)
    return float((right - left).sum())


def _filled(outline: Outline | Disc, shape: tuple[int, ...], factor: int) -> Mask:
    rows, columns = ((np.arange(factor * side) + 0.5) / factor for side in shape)
    left, right = outline.ends(rows, shape[0])
    return (columns >= left[:, None] + _INSET) & (columns < right[:, None] - _INSET)


def _drawn(outline: Outline, evidence: Picture, factor: int) -> Mask:
    """The outline's pixels, less those within the radius at which echoes begin: a convex probe's face."""
    top, axis = outline.apex(len(evidence))

    def squares(scale: int) -> tuple[np.ndarray, np.ndarray]:
        rows, columns = ((np.arange(scale * side) + 0.5) / scale for side in evidence.shape)
        return (rows[:, None] - top) ** 2, ((columns - axis) / outline.aspect) ** 2

    inside = _filled(outline, evidence.shape, 1)
    order = np.argsort(radii := np.add(*squares(1))[inside])
    nearer = np.cumsum(evidence[inside][order])
    face = radii[order[nearer.argmin()]] if nearer.min(initial=0) < 0 else 0
    down, across = squares(factor)
    return _filled(outline, evidence.shape, factor) & (across > face - down)
