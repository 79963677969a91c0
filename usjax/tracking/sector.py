"""Finding the imaged sector among a scanner's text, rulers and traces."""

import numpy as np
from jaxtyping import Bool, Float, Shaped
from scipy import ndimage, spatial

from usjax._core.arguments import ArrayInput, static_array
from usjax.tracking.annotations import find_annotations, find_traces
from usjax.tracking.checks import checked_frames
from usjax.tracking.radiofrequency import is_radiofrequency

SAMPLED_FRAMES = 13


def find_sector(frames: ArrayInput, *, rf: bool | None = None) -> Bool[np.ndarray, "row column"]:
    """The pixels of `(frame, row, column)` that show echoes, less anything written over them.

    Echoes change over wide areas and in most frames. Text and rulers stand still, a clock seldom changes,
    and a trace is thin. The sector is the convex hull of the large areas that change, or, in a still
    picture, of the large areas above black. RF and IQ images have no surroundings, and are kept whole.
    """
    frames = static_array("frames", frames)
    frames = np.asarray(checked_frames(frames[None] if frames.ndim == 2 else frames, 1))
    if is_radiofrequency(frames, rf):
        return np.ones(frames.shape[1:], bool)
    sample, width = _sample(frames)
    echoes = _moving_echoes(sample, width)
    if not echoes.any():
        echoes = _large_areas(_above_black(sample[0], width), width)
    hull = _hull(echoes)
    drawn = find_annotations(sample, hull, width) | (len(sample) > 1 and find_traces(sample, hull, width))
    return hull & ~drawn & ~_notch(sample, echoes, hull, width)


def check_moving(frames: Shaped[np.ndarray, "frame row column"], rf: bool | None = None) -> None:
    """Refuse a frozen clip. It has nothing to track, and its annotations look like its echoes."""
    if is_radiofrequency(frames, rf):
        return
    sample, width = _sample(frames)
    if _moving_echoes(sample, width).any():
        return
    shown = _large_areas(_above_black(sample[0], width), width)
    changed = np.ptp(sample, axis=0)[shown] > 0
    if changed.sum() <= 0.3 * shown.sum():  # The slightest motion changes most pixels.
        raise ValueError("shows no echoes that move: give a clip that is not frozen")


def _sample(frames: np.ndarray) -> tuple[Float[np.ndarray, "frame row column"], int]:
    """A few frames from 0 to 255, and a width greater than a stroke of text."""
    chosen = np.unique(np.linspace(0, len(frames) - 1, SAMPLED_FRAMES).round().astype(int))
    sample = frames[chosen].astype(np.float32)
    sample = (sample - sample.min()) * (255 / (np.ptp(sample) or 1))
    return sample, max(5, round(np.sqrt(sample[0].size) / 120) * 2 + 1)


def _moving_echoes(
    sample: Float[np.ndarray, "frame row column"], width: int
) -> Bool[np.ndarray, "row column"]:
    changing = _changing(sample, width)
    # Compression spreads a bright line or edge over its block, as a ripple about the background's level.
    black = np.median(sample[0][~changing]) if changing.mean() < 0.9 else 0
    body = ndimage.grey_opening(sample[::2], (1, 4, 4)) - black
    nearby = ndimage.maximum_filter(sample[::2], (1, 17, 17)) - black
    ripple = ((nearby > 60) & (np.abs(body) < 0.05 * nearby)).mean(axis=0) > 0.6
    ripple &= ndimage.uniform_filter((np.abs(sample - black) < 20).mean(axis=0), width) > 0.4
    echoes = _large_areas(changing & ~ripple, width)
    # The filters above reach a little past the sector's edge.
    return echoes & (echoes.mean() >= 0.02) & (np.abs(sample.mean(axis=0) - black) > 1.5)


def _notch(
    sample: Float[np.ndarray, "frame row column"],
    echoes: Bool[np.ndarray, "row column"],
    hull: Bool[np.ndarray, "row column"],
    width: int,
) -> Bool[np.ndarray, "row column"]:
    """The blank under the hull's top edge, where a convex probe lies."""
    black = np.median(sample[0][~hull]) if not hull.all() else 0
    shown = echoes | (ndimage.grey_opening(sample[0], width) > black + 8)
    top = hull[: np.argmax(hull.any(axis=1)) + width].any(axis=0, keepdims=True)
    notch = hull & top & ~np.logical_or.accumulate(shown & hull)
    # A deeper blank is dark tissue between bright areas.
    return notch & (notch.sum(axis=0).max() < 0.4 * hull.sum(axis=0).max())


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


def _above_black(picture: Float[np.ndarray, "row column"], width: int) -> Bool[np.ndarray, "row column"]:
    """Above the black around the sector, between thin strokes too, and with a speckle that panels lack."""
    speckled = ndimage.uniform_filter(
        (ndimage.morphological_gradient(picture, 2) > 0).astype(np.float32), width
    )
    flat = speckled < 0.1
    black = np.median(picture[flat]) + 2 if flat.mean() > 0.02 else -1
    return (ndimage.grey_opening(picture, width // 2 + 1) > black) & (speckled > 0.5)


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
