"""Choosing the nodes to track."""

from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import ndimage

from usjax.tracking import find_sector
from usjax.tracking.trackability import corner_strength, spread


def select_nodes(
    frames: Any, count: int = 100, mask: Any = None, *, distance: float = 8.0
) -> Float[np.ndarray, "node 2"]:
    """Up to `count` trackable `(row, column)` points of frame 0, best first, in `mask` or the sector."""
    frames = np.asarray(frames)
    mask = ndimage.minimum_filter(find_sector(frames), 19) if mask is None else np.asarray(mask, bool)
    points = 2 * np.argwhere(mask[::2, ::2])
    scores = corner_strength(frames[0])[tuple(points.T)]
    return points[spread(points, scores, count, distance)].astype(np.float32)
