"""The contour along the middle of a wall's mask, and checks that a contour ends where its wall does."""

import numpy as np
from jaxtyping import Float
from scipy import ndimage, sparse
from scipy.sparse import csgraph

from usjax._core.arguments import ArrayInput, static_array
from usjax.tracking.strain import pixel_sizes, resample_contour

FEWEST_FOR_SHAPE = 5
"""Points. Any three lie on a circle, and so do the four corners of a symmetric ventricle."""
_LONG = 1.3  # The least length of a chamber in a long-axis view, over its width.
_RING = 0.15  # The widest gap of a ring, over its length.


def midline(mask: ArrayInput, spacing: ArrayInput | None = None) -> Float[np.ndarray, "point 2"]:
    """The `(row, column)` points along the middle of an open band, from its left end to its right."""
    mask, sizes = static_array("mask", mask) != 0, pixel_sizes(spacing)
    if mask.ndim != 2 or not mask.any():
        raise ValueError("a wall's mask must be one picture with some pixels set")
    sizes, labels = sizes / sizes.min(), ndimage.label(mask, np.ones((3, 3)))[0]
    areas = np.bincount(labels.ravel())[1:]
    if areas.max() < 0.9 * areas.sum():
        raise ValueError("the wall's mask is in several pieces: join them")
    band = labels == areas.argmax() + 1
    wall = np.pad(ndimage.binary_fill_holes(band), 1)
    if wall.sum() > 1.1 * band.sum():
        raise ValueError("the wall's mask is a ring: cut it open where the contour is to start")
    pixels, depth = np.argwhere(wall), ndimage.distance_transform_edt(wall, sizes)[wall]
    graph = _neighbours(wall, sizes)
    start = csgraph.dijkstra(graph, indices=depth.argmax()).argmax()
    path = [csgraph.dijkstra(graph, indices=start).argmax()]
    graph.data /= depth[graph.col] ** 4  # The cheapest way from end to end then keeps to the middle.
    previous = csgraph.dijkstra(graph, indices=start, return_predecessors=True)[1]
    while path[-1] != start:
        path.append(previous[path[-1]])
    half_width = np.median(depth[path])
    inner = np.flatnonzero(depth[path] >= 0.7 * half_width)  # The ends run into the band's corners.
    points = pixels[path[inner[0] : inner[-1] + 1]] - 1.0
    if len(points) * sizes.mean() < 6 * half_width:
        raise ValueError("the mask is a blob, not a band: mark the wall rather than the cavity")
    points = ndimage.gaussian_filter1d(points, max(half_width / 2, 2), axis=0, mode="nearest")
    return resample_contour(points if points[0, 1] <= points[-1, 1] else points[::-1], sizes)


def opens_at_its_side(contour: Float[np.ndarray, "point 2"]) -> bool:
    """Whether a contour in square pixels surrounds a long chamber, and leaves its gap along the chamber.

    A wall is open at one end, where the valve is. A list of its points that starts midway crosses the valve,
    and leaves out a stretch of the wall instead. A ring, part of a wall and a round chamber all pass.
    """
    axes, (length, width) = _chamber(contour)
    along, across = abs(axes @ (contour[-1] - contour[0]))
    headings = _headings(contour)
    surrounds = abs(headings[-1] - headings[0]) > np.radians(245)
    return bool(surrounds and length > _LONG * width and along > max(across, _RING * length))


def opens_at_its_apex(wall: Float[np.ndarray, "frame point 2"], probe: Float[np.ndarray, " 2"]) -> bool:
    """Whether a tracked contour is a deep cup that opens towards the probe, and whose ends move least.

    A chamber's valve moves more than its far end, in any view. So this list started and ended at the apex.
    """
    ends, tenth = wall[0, [0, -1]], wall.shape[1] // 10 + 1
    (length, width), gap = _chamber(wall[0])[1], np.linalg.norm(ends[1] - ends[0])
    opening, beam = ends.mean(axis=0) - wall[0, wall.shape[1] // 2], probe - wall[0].mean(axis=0)
    is_cup = length > _LONG * width and _RING * length < gap < np.linalg.norm(opening)
    faces_probe = opening @ beam > 0.7 * np.linalg.norm(opening) * np.linalg.norm(beam)
    moved = _farthest_moves(wall)
    at_ends, between = np.r_[moved[:tenth], moved[-tenth:]].mean(), moved[4 * tenth : -4 * tenth].mean()
    return bool(is_cup and faces_probe and between > max(1.5 * at_ends, 0.03 * length))


def crosses_its_valve(
    wall: Float[np.ndarray, "frame point 2"], probe: Float[np.ndarray, " 2"], *, is_sketch: bool = False
) -> bool:
    """Whether a tracked contour turns a corner at a ventricle's base, where a wall would end.

    Three or four points make a fair curve in any order. But in an apical view, the base is far from the probe
    and moves much more than the apex. An atrium's far end moves least, and a short-axis wall is round.
    A sketch, drawn through under `FEWEST_FOR_SHAPE` points, may be round by chance: only its motion counts.
    """
    contour, beam = wall[0], wall[0].mean(axis=0) - probe
    axes, (length, width) = _chamber(contour)
    is_apical = length > 1.05 * width and abs(axes[0] @ beam) > 0.85 * np.linalg.norm(beam)
    is_other_view = not is_sketch and (not is_apical or _is_round(contour))
    if is_other_view or np.linalg.norm(contour[-1] - contour[0]) < _RING * length:
        return False
    depths = (contour @ beam - (contour @ beam).min()) / np.ptp(contour @ beam)
    stretches, count = ndimage.label(depths > 0.6)
    turns = ndimage.sum_labels(np.pad(np.diff(_headings(contour)), 1), stretches, np.arange(count) + 1)
    moved = _farthest_moves(wall)
    ratio = 1.8 if is_sketch else 2.5  # A sketch may cut off the apex, which moves least.
    is_base = moved[stretches > 0].mean() > max(ratio * moved[depths < 0.15].mean(), 0.03 * length)
    return bool(is_base and abs(turns).max() > np.radians(90))


def _is_round(contour: Float[np.ndarray, "point 2"]) -> bool:
    """Whether the points lie close to one circle."""
    centre = np.linalg.lstsq(np.c_[2 * contour, np.ones(len(contour))], (contour**2).sum(axis=1))[0][:2]
    radii = np.linalg.norm(contour - centre, axis=1)
    return bool(radii.std() < 0.06 * radii.mean())


def _headings(contour: Float[np.ndarray, "point 2"]) -> Float[np.ndarray, " step"]:
    return np.unwrap(np.arctan2(*np.diff(contour, axis=0).T))


def _farthest_moves(wall: Float[np.ndarray, "frame point 2"]) -> Float[np.ndarray, " point"]:
    return np.linalg.norm(wall - wall[0], axis=-1).max(axis=0)


def _chamber(
    contour: Float[np.ndarray, "point 2"],
) -> tuple[Float[np.ndarray, "2 2"], Float[np.ndarray, " 2"]]:
    """The long and the short axis of what a contour surrounds, and its extent along each."""
    outline = np.r_[contour, np.linspace(contour[-1], contour[0], len(contour) // 4)]
    axes = np.linalg.svd(outline - outline.mean(axis=0), full_matrices=False)[2]
    return axes, np.ptp(contour @ axes.T, axis=0)


def _neighbours(wall: np.ndarray, sizes: np.ndarray) -> sparse.coo_array:
    """The distances between touching pixels of `wall`, which has an empty border."""
    pixels, index = np.argwhere(wall), np.cumsum(wall).reshape(wall.shape) - 1
    moves = np.delete(np.indices((3, 3)).reshape(2, -1).T - 1, 4, axis=0)
    targets = tuple((pixels[:, None] + moves).T)
    move, source = np.nonzero(wall[targets])
    lengths = np.linalg.norm(moves * sizes, axis=1)[move]
    return sparse.coo_array((lengths, (source, index[targets][move, source])), (len(pixels),) * 2)
