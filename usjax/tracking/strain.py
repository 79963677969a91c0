"""Displacement, velocity and strain from tracks. The first frame is the reference.

`spacing` is the size of a pixel as (row, column). Strain needs only their ratio.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import interpolate, spatial

from usjax._core.arguments import ArrayInput, numbers, static_array, whole
from usjax._core.limits import MAX_NODES
from usjax.tracking.repeats import acquisition_times


class LongitudinalStrain(NamedTuple):
    """`length / first length − 1` of a whole contour, and of its segments from its first point on."""

    overall: Float[np.ndarray, " frame"]
    segments: Float[np.ndarray, "frame segment"]


def displacement(
    positions: ArrayInput, spacing: ArrayInput | None = None
) -> Float[np.ndarray, "frame node 2"]:
    """Each node's displacement from the first frame, in the unit of `spacing`, or in pixels."""
    scaled = _scaled(positions, spacing)
    return scaled - scaled[0]


def velocity(
    positions: ArrayInput,
    times: ArrayInput | None = None,
    spacing: ArrayInput | None = None,
    *,
    repeated: ArrayInput | None = None,
) -> Float[np.ndarray, "frame node 2"]:
    """Each node's velocity by central differences: per second, or per frame if there are no `times`.

    Frames that `repeated` marks, as from `find_repeats`, are left out of the differences. Each gets the
    velocity of the frame that it repeats.
    """
    scaled = _scaled(positions, spacing)
    clock = np.arange(len(scaled), dtype=float) if times is None else _floats("times", times)
    if clock.shape != scaled.shape[:1] or len(clock) < 2 or not (np.diff(clock) > 0).all():
        raise ValueError("velocity needs two or more frames, with one increasing time for each")
    repeats = np.zeros(len(clock), bool) if repeated is None else static_array("repeated", repeated) != 0
    if repeats.shape != clock.shape or repeats[0] or repeats[1:].all():
        raise ValueError("repeated needs a flag for each frame, and is false for the first and one more")
    speeds = np.gradient(scaled[~repeats], acquisition_times(scaled, clock, repeats), axis=0)
    return speeds[np.cumsum(~repeats) - 1]


def longitudinal_strain(
    positions: ArrayInput, spacing: ArrayInput | None = None, *, segments: int = 6
) -> LongitudinalStrain:
    """Lagrangian strain along the tracks of a contour's points, in segments of equal first length.

    >>> line = np.array([[0.0, 0], [0, 5], [0, 10]])
    >>> longitudinal_strain([line, 0.8 * line]).overall.round(2)
    array([ 0. , -0.2])
    """
    first = _scaled(positions, spacing)[0]
    return strain_between(positions, spacing, even_borders(first, whole("segments", segments, 1, MAX_NODES)))


def even_borders(contour: Float[np.ndarray, "point 2"], segments: int) -> Float[np.ndarray, " border"]:
    """The fractional indices of the points that cut a contour, in square pixels, into equal lengths."""
    along = _distances(contour[None])[0]
    if not along[-1] > 0:
        raise ValueError("longitudinal strain needs two or more distinct points")
    return np.interp(np.linspace(0, along[-1], segments + 1), along, np.arange(len(along)))


def strain_between(
    positions: ArrayInput,
    spacing: ArrayInput | None,
    borders: Float[np.ndarray, " border"],
    tracked: Bool[np.ndarray, " segment"] | None = None,
) -> LongitudinalStrain:
    """`longitudinal_strain`, for segments whose `borders` are fractional indices of the contour's points.

    Segments that were not `tracked` are NaN, and are left out of the whole.
    """
    along = _distances(_scaled(positions, spacing))
    lengths = np.diff([np.interp(borders, np.arange(len(each)), each) for each in along])
    if tracked is not None:
        lengths = np.where(tracked, lengths, np.nan)
    total = np.nansum(lengths, axis=1)
    return LongitudinalStrain(total / (total[0] or np.nan) - 1, lengths / lengths[0] - 1)


def without_drift(positions: ArrayInput) -> Float[np.ndarray, "frame node 2"]:
    """The tracks of one whole beat, each less the steady motion that kept it from ending where it began.

    >>> without_drift([[[0, 0]], [[5, 1]], [[0, 2]]])[:, 0].tolist()
    [[0.0, 0.0], [5.0, 0.0], [0.0, 0.0]]
    """
    tracks = _scaled(positions, None)
    return tracks - np.linspace(0, tracks[-1] - tracks[0], len(tracks))


def strain_tensor(
    positions: ArrayInput,
    spacing: ArrayInput | None = None,
    *,
    confidence: ArrayInput | None = None,
    neighbours: int = 12,
) -> Float[np.ndarray, "frame node 2 2"]:
    """The Green–Lagrange tensor `(FᵀF − I) / 2` at each node, on (row, column) axes. Rotation leaves it zero.

    F is fitted to the node and its nearest `neighbours`, each weighted by its `confidence` squared.
    Where they lie on a line, or all are lost, the tensor is NaN.
    """
    scaled = _scaled(positions, spacing)
    count = min(whole("neighbours", neighbours, 2) + 1, scaled.shape[1])
    near = spatial.KDTree(scaled[0]).query(scaled[0], range(1, count + 1))[1]
    weights = np.ones(scaled.shape[:2]) if confidence is None else _floats("confidence", confidence) ** 2
    if weights.shape != scaled.shape[:2]:
        raise ValueError(f"confidence must have shape {scaled.shape[:2]}, not {weights.shape}")
    weights = weights[:, near, None] / (weights[:, near, None].sum(axis=2, keepdims=True) + 1e-300)
    before, after = (
        x - (weights * x).sum(axis=2, keepdims=True) for x in (scaled[:1, near], scaled[:, near])
    )
    spread, moved = ((weights * before).mT @ x for x in (before, after))
    narrow, wide = np.moveaxis(np.linalg.eigvalsh(spread), -1, 0)
    flat = ~(narrow > 1e-3 * wide)[..., None, None]
    transposed = np.linalg.solve(np.where(flat, np.eye(2), spread), moved)
    return np.where(flat, np.nan, (transposed @ transposed.mT - np.eye(2)) / 2)


def principal_strains(tensor: ArrayInput) -> Float[np.ndarray, "*node 2"]:
    """The least and the greatest `length / first length − 1` over all directions, from `strain_tensor`."""
    if (tensor := _floats("tensor", tensor)).shape[-2:] != (2, 2):
        raise ValueError(f"tensor must have shape (..., 2, 2), as from strain_tensor, not {tensor.shape}")
    (a, b), (_, c) = np.moveaxis(tensor, (-2, -1), (0, 1))
    middle, radius = (a + c) / 2, np.hypot((a - c) / 2, b)
    return np.sqrt(np.maximum(1 + 2 * np.stack([middle - radius, middle + radius], axis=-1), 0)) - 1


def resample_contour(
    points: ArrayInput, spacing: ArrayInput | None = None, count: int = 49
) -> Float[np.ndarray, "point 2"]:
    """`count` points evenly along a smooth curve through `(point, 2)` pixels, which may be few."""
    points, count = _floats("points", points), whole("count", count, 2, MAX_NODES)
    if points.shape[1:] != (2,):
        raise ValueError(f"a contour must be (row, column) pairs, but has shape {points.shape}")
    along = _distances(_scaled(points[None], spacing))[0]
    along, distinct = np.unique(along, return_index=True)
    if len(along) < 2:
        raise ValueError("a contour needs two or more distinct points")
    curve = interpolate.Akima1DInterpolator(along, points[distinct], method="makima")
    fine = np.linspace(0, along[-1], 20 * count)
    lengths = _distances(_scaled(curve(fine)[None], spacing))[0]
    return curve(np.interp(np.linspace(0, lengths[-1], count), lengths, fine))


def pixel_sizes(spacing: ArrayInput | None) -> Float[np.ndarray, " 2"]:
    sizes = _floats("spacing", (1, 1) if spacing is None else spacing)
    if sizes.shape != (2,) or not ((sizes > 0) & np.isfinite(sizes)).all():
        raise ValueError(f"spacing must be two positive sizes, for rows and columns, not {spacing}")
    return sizes


def _floats(name: str, values: ArrayInput) -> np.ndarray:
    return static_array(name, numbers(name, values, real=True)).astype(float)


def _scaled(positions: ArrayInput, spacing: ArrayInput | None) -> np.ndarray:
    positions = _floats("positions", positions)
    if positions.shape[2:] != (2,) or not positions.size or not np.isfinite(positions).all():
        raise ValueError(f"positions must be finite and of shape (frame, node, 2), not {positions.shape}")
    return positions * pixel_sizes(spacing)


def _distances(scaled: np.ndarray) -> np.ndarray:
    """The arc length from the first point to each, along the polyline through them."""
    return np.linalg.norm(np.diff(scaled, axis=1, prepend=scaled[:, :1]), axis=-1).cumsum(axis=1)
