"""From a mask of a wall to the contour along its middle."""

import numpy as np
from jaxtyping import Float
from scipy import ndimage, sparse
from scipy.sparse import csgraph

from usjax._core.arguments import ArrayInput, static_array
from usjax.tracking.strain import pixel_sizes, resample_contour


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


def _neighbours(wall: np.ndarray, sizes: np.ndarray) -> sparse.coo_array:
    """The distances between touching pixels of `wall`, which has an empty border."""
    pixels, index = np.argwhere(wall), np.cumsum(wall).reshape(wall.shape) - 1
    moves = np.delete(np.indices((3, 3)).reshape(2, -1).T - 1, 4, axis=0)
    targets = tuple((pixels[:, None] + moves).T)
    move, source = np.nonzero(wall[targets])
    lengths = np.linalg.norm(moves * sizes, axis=1)[move]
    return sparse.coo_array((lengths, (source, index[targets][move, source])), (len(pixels),) * 2)
