"""Finding the imaged sector among a scanner's text, rulers and traces."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage, spatial

from usjax.tracking.radiofrequency import is_radiofrequency

SAMPLED_FRAMES = 13


def find_sector(frames: Any) -> Bool[np.ndarray, "row column"]:
    """The pixels of `(frame, row, column)` that show echoes, less anything written over them.

    Echoes change over wide areas and in most frames. Text and rulers stand still, a clock seldom changes,
    and a trace is thin. The sector is the convex hull of the large areas that change, or, in a still
    picture, of the large areas that are lit. RF and IQ images have no surroundings, and are kept whole.
    """
    frames = np.asarray(frames)
    if frames.ndim not in (2, 3) or not frames.size:
        raise ValueError(f"frames must have shape (frame, row, column), not {frames.shape}")
    frames = frames.reshape(-1, *frames.shape[-2:])
    if is_radiofrequency(frames):
        return np.ones(frames.shape[1:], bool)
    chosen = np.unique(np.linspace(0, len(frames) - 1, SAMPLED_FRAMES).round().astype(int))
    sample = frames[chosen].astype(np.float32)
    sample = (sample - sample.min()) * (255 / (np.ptp(sample) or 1))
    width = max(5, round(np.sqrt(sample[0].size) / 120) * 2 + 1)  # Wider than a stroke of text.
    changing = _large_areas(_changing(sample, width), width)
    if changing.mean() < 0.02:
        return _hull(_large_areas(_lit(sample[0], width), width))
    hull = _hull(changing)
    return hull & ~_writing(sample, changing, width) & ~_traces(sample, hull, width)


def _changing(sample: Float[np.ndarray, "frame row column"], width: int) -> Bool[np.ndarray, "row column"]:
    steps = np.abs(np.diff(sample, axis=0))
    steps = steps[steps.any(axis=(1, 2))]
    if not len(steps):
        return np.zeros(sample.shape[1:], bool)
    change = ndimage.uniform_filter(steps.mean(axis=0), width)
    quiet, busy = np.percentile(change[::4, ::4], [10, 95])
    floor = max(min(2 * quiet, 0.15 * busy), 0.02 * busy)  # Above the noise of a video capture.
    dense = ndimage.uniform_filter((steps > floor).astype(np.float32), (1, width, width)) > 0.45
    # Compression makes text flicker, but by little beside the contrast of its edges.
    edges = ndimage.uniform_filter(ndimage.morphological_gradient(sample.mean(axis=0), 3), width)
    return (dense.mean(axis=0) > 0.3) & (change > 0.08 * edges)


def _lit(picture: Float[np.ndarray, "row column"], width: int) -> Bool[np.ndarray, "row column"]:
    """Above the black around the sector, between thin strokes too, and with a grain that panels lack."""
    grain = ndimage.uniform_filter((ndimage.morphological_gradient(picture, 2) > 0).astype(np.float32), width)
    flat = grain < 0.1
    black = np.median(picture[flat]) + 2 if flat.mean() > 0.02 else -1
    return (ndimage.grey_opening(picture, width // 2 + 1) > black) & (grain > 0.5)


def _large_areas(mask: Bool[np.ndarray, "row column"], width: int) -> Bool[np.ndarray, "row column"]:
    """The largest thick area, and others that are not far smaller or thinner: a chamber may part them."""
    labels, count = ndimage.label(ndimage.grey_opening(mask, width))
    if not count:
        return labels > 0
    areas = np.bincount(labels.ravel())[1:]
    sides = np.array([[side.stop - side.start for side in box] for box in ndimage.find_objects(labels)])
    kept = (areas > 0.04 * areas.max()) & (sides > 0.15 * sides[areas.argmax()]).all(axis=1)
    return np.r_[False, kept][labels]


def _hull(mask: Bool[np.ndarray, "row column"]) -> Bool[np.ndarray, "row column"]:
    if not mask.any():
        return mask
    down, across, offset = spatial.ConvexHull(np.argwhere(mask & ~ndimage.binary_erosion(mask))).equations.T
    rows, columns = np.ogrid[: mask.shape[0], : mask.shape[1]]
    inside = np.ones_like(mask)
    for side in range(len(offset)):
        inside &= across[side] * columns <= 1e-6 - offset[side] - down[side] * rows
    return inside


def _writing(
    sample: Float[np.ndarray, "frame row column"], changing: Bool[np.ndarray, "row column"], width: int
) -> Bool[np.ndarray, "row column"]:
    """Thin bright strokes that stand still, with a margin."""
    contrast, spread = ndimage.white_tophat(sample.min(axis=0), width), sample.std(axis=0)
    still = spread < np.minimum(0.04 * contrast, 0.5 * np.median(spread[changing]))
    least = 40 if len(sample) > 4 else 120  # Over a few frames, bright speckle can stand still too.
    return ndimage.maximum_filter((contrast > least) & still, 5)


def _traces(
    sample: Float[np.ndarray, "frame row column"], hull: Bool[np.ndarray, "row column"], width: int
) -> Bool[np.ndarray, "row column"]:
    """The rows of any long thin line that runs into the sector from outside, as a scrolling ECG may."""
    found = np.zeros_like(hull)
    outside = ~ndimage.maximum_filter(hull, width)
    for picture in sample[::2]:
        labels = ndimage.label(ndimage.white_tophat(picture, width) > 40, np.ones((3, 3)))[0]
        for label, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
            length, height = columns.stop - columns.start, rows.stop - rows.start
            if length > 0.15 * hull.shape[1] and height < 0.2 * hull.shape[0]:
                line = labels[rows, columns] == label
                crosses = 0.1 < outside[rows, columns][line].mean() < 1
                if crosses and line.sum() < width * length:
                    found[max(rows.start - 2, 0) : rows.stop + 2] = True
    return found
