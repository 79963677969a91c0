"""Choosing the nodes to track, with SpeckleDNet."""

import functools
import itertools
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, PyTree, UInt8
from scipy import ndimage, special

from usjax._core.arguments import ArrayInput, static_array, static_number, whole
from usjax._core.limits import MAX_NODES
from usjax._core.shipped import WEIGHTS
from usjax.io.locations import PathLike
from usjax.io.models import Classifier, load_classifier
from usjax.models import SpeckleDNet
from usjax.tracking import find_trackable, track
from usjax.tracking.blocks import match_blocks
from usjax.tracking.checks import checked_frames, checked_mask
from usjax.tracking.looping import in_batches
from usjax.tracking.radiofrequency import as_bmode, is_radiofrequency
from usjax.tracking.shortlist import Shortlist, mean_length
from usjax.tracking.trackability import (
    corner_strength,
    cut_windows,
    distinct_frames,
    eight_bit,
    network_input,
    spread,
)

__all__ = ["select_nodes", "trackability_map"]

SHIPPED = Path(str(WEIGHTS / "speckle.h5"))
MAPPED_POINTS, MAPPED_STEPS = 1200, 2
FOLLOWED_STEPS, SCORED_STEPS = 36, 9
LEAST_SHORTLIST, LEAST_DISTANCE = 128, 8.0
BATCH = 32  # Windows whose features stay in a CPU's cache.


def trackability_map(
    frames: ArrayInput,
    mask: ArrayInput | None = None,
    *,
    window: int = 24,
    model: Classifier | PathLike | None = None,
) -> Float[np.ndarray, "row column"]:
    """The probability that the speckle about each pixel of frame 0 can be tracked through the next few.

    It is 0 outside the mask. The arguments are those of `select_nodes`.
    """
    frames, mask, window = _checked(frames, mask, window)
    if is_radiofrequency(frames):
        raise ValueError("these are RF or IQ images: map their B-mode, from `usjax.bmode`")
    classifier, (clip, _, mask, _) = _classifier(model), _prepared(frames, mask, window)
    if len(clip) < 2:
        raise ValueError("trackability needs two frames that differ: for one, use corner strength")
    return np.where(mask, special.expit(_logit_map(classifier, clip, mask, window)), 0)


def select_nodes(
    frames: ArrayInput,
    count: int = 100,
    mask: ArrayInput | None = None,
    *,
    sector: ArrayInput | None = None,
    rf: bool | None = None,
    distance: float | None = None,
    window: int = 24,
    model: Classifier | PathLike | None = None,
) -> Float[np.ndarray, "node 2"]:
    """The `(row, column)` points of frame 0 whose speckle is best to track, best first.

    The peaks of the trackability map make a shortlist. Block matching follows each through about a beat, and
    they are ranked by the network's scores along the way and by how far that track can be trusted.
    If no frame differs from the first, corner strength stands in.

    Args:
        frames: `(frame, row, column)`. RF and IQ images are judged on a resampled B-mode, whose pixels
            `distance` and `window` then count.
        count: How many nodes. There are fewer only if no more fit in the mask.
        mask: Where nodes may lie in frame 0. By default the sector, less a margin for the window.
        sector: `cine.trackable`, which leaves out colour Doppler. By default `find_trackable` finds it.
        rf: Whether the frames are RF or IQ images, as `cine.rf` says. By default their values tell.
        distance: The least between two nodes, in pixels. By default 8 in a mask, and more over a whole
            sector, where the still chest wall would otherwise take every node.
        window: The side of the judged window, from 12 to 48 pixels.
        model: A run's folder, its `model.h5` or a `Classifier`. By default the shipped weights.
    """
    listed, follow = shortlist_nodes(
        frames, count, mask, sector=sector, rf=rf, distance=distance, window=window, model=model
    )
    return listed.nodes[listed.best(follow())].astype(np.float32)


def shortlist_nodes(
    frames: ArrayInput,
    count: int,
    mask: ArrayInput | None,
    *,
    sector: ArrayInput | None,
    rf: bool | None,
    distance: float | None = None,
    window: int = 24,
    model: Classifier | PathLike | None = None,
) -> tuple[Shortlist, Callable[[], Float[np.ndarray, "frame node 2"]]]:
    """All of `select_nodes` but the flow, and a function to run that for a caller who has no flow to give."""
    count = whole("count", count, 1, MAX_NODES)
    if distance is not None and not static_number("distance", distance) >= 0:
        raise ValueError(f"distance must be 0 pixels or more, not {distance}")
    frames, mask, window = _checked(frames, mask, window)
    sector, pixel = checked_mask("sector", sector, frames.shape[1:]), np.ones(2)
    is_whole_view = mask is None
    if is_radiofrequency(frames, rf):
        bmode = as_bmode(frames[: 2 * FOLLOWED_STEPS], rf=True)
        frames, pixel, shape = bmode.frames, bmode.step, np.array(bmode.frames.shape[1:])
        margin, sector = min(window // 2, shape.min() // 4), np.ones(shape, bool)
        mask = np.pad(np.ones(shape - 2 * margin, bool), margin) if mask is None else bmode.resample(mask)
    classifier, (clip, shown, area, sector) = _classifier(model), _prepared(frames, mask, window, sector)
    if distance is None:
        distance = _spacing(area, count) if is_whole_view else LEAST_DISTANCE
    if len(clip) < 2:
        points = np.argwhere(area)
        listed = Shortlist.of(points[spread(points, corner_strength(clip[0])[area], count, distance)])
    else:
        listed = _judged(classifier, clip, area, count, distance, window)._replace(frames=shown)

    def follow() -> np.ndarray:
        found = track(clip, listed.nodes, sector=sector, rf=False)[0] if len(clip) > 1 else listed.nodes[None]
        return pixel * np.asarray(found)

    return listed.placed(pixel, (pixel - 1) / 2), follow


def _judged(
    classifier: Classifier,
    clip: UInt8[np.ndarray, "frame row column"],
    area: Bool[np.ndarray, "row column"],
    count: int,
    distance: float,
    window: int,
) -> Shortlist:
    """The peaks of the trackability map, as the network and block matching judge them along their tracks."""
    points, mapped = np.argwhere(area), _logit_map(classifier, clip, area, window)[area]
    peaks = spread(points, mapped, max(min(3 * count, MAX_NODES), LEAST_SHORTLIST), distance)
    nodes = points[peaks].astype(np.float32)
    paths = np.asarray(match_blocks(clip, nodes, window + 1, window // 2)[0])
    back = np.asarray(match_blocks(clip[::-1], paths[-1], window + 1, window // 2)[0])[::-1]
    steps = np.unique(np.linspace(0, len(clip) - 2, SCORED_STEPS).round().astype(int))
    logits = [_logits(classifier, clip[step], clip[step + 1], paths[step], window) for step in steps]
    # One bad step loses a node, however good the rest. Below 2% a step, the risk tells little more.
    risk = (0.02 - special.log_expit([mapped[peaks], *logits]).mean(axis=0)) * (
        1 + mean_length(paths - back)
    ) ** 2
    return Shortlist(nodes, count, np.arange(len(clip)), paths - nodes, risk)


def _checked(
    frames: ArrayInput, mask: ArrayInput | None, window: int
) -> tuple[np.ndarray, np.ndarray | None, int]:
    frames = np.asarray(checked_frames(static_array("frames", frames), 12))
    return frames, checked_mask("mask", mask, frames.shape[1:]), whole("window", window, 12, 48)


def _prepared(
    frames: np.ndarray, mask: np.ndarray | None, window: int, sector: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]:
    """The first distinct frames in 8 bits, their indices, the mask, and the sector if given or needed."""
    clip = eight_bit(frames[: 2 * FOLLOWED_STEPS])
    if mask is None:
        # The sector's edge, and text, match themselves perfectly. Keep them out of the window.
        sector = find_trackable(frames, rf=False) if sector is None else sector
        mask = ndimage.minimum_filter(sector, window + 1, mode="constant")
        if not mask.any():
            raise ValueError("found no sector of echoes that is wider than the window: give a mask")
    shown = distinct_frames(clip, mask)[: FOLLOWED_STEPS + 1]
    return clip[shown], shown, mask, sector


def _spacing(area: np.ndarray, count: int) -> float:
    """About half the spacing that would cover the area evenly."""
    return max(LEAST_DISTANCE, 0.45 * float(np.sqrt(area.sum() / count)))


def _logit_map(classifier: Classifier, clip: np.ndarray, mask: np.ndarray, window: int) -> np.ndarray:
    """The network's mean logit on a lattice over the mask, smoothed to every pixel."""
    pixels = np.argwhere(mask)
    stride = max(3, int(np.ceil(np.sqrt(len(pixels) / MAPPED_POINTS))))
    cells, sizes = np.unique(
        (pixels // stride) @ [mask.shape[1], 1], return_inverse=True, return_counts=True
    )[1:]
    # The centroid of each cell's part of the mask, so that a thin mask is not missed.
    points = np.rint([np.bincount(cells, axis) / sizes for axis in pixels.T]).astype(int).T
    pairs = itertools.pairwise(clip[: MAPPED_STEPS + 1])
    sums = np.zeros((2, *mask.shape), np.float32)
    sums[0, *points.T] = np.mean([_logits(classifier, *pair, points, window) for pair in pairs], axis=0)
    sums[1, *points.T] = 1
    total, weight = ndimage.gaussian_filter(sums, max(3, 0.6 * stride), axes=(1, 2))
    return total / np.maximum(weight, 1e-20)


def _logits(
    classifier: Classifier, before: np.ndarray, after: np.ndarray, points: np.ndarray, window: int
) -> np.ndarray:
    network, logits = SpeckleDNet(**classifier.architecture), []
    for batch in in_batches(points, BATCH):
        windows = cut_windows(before, batch, window), cut_windows(after, batch, 2 * window)
        logits.append(_apply(network, classifier.params, *map(network_input, windows, network.input_sizes)))
    return np.concatenate(logits)[: len(points)]


@functools.partial(jax.jit, static_argnums=0)
def _apply(
    network: SpeckleDNet, params: PyTree, target: jax.Array, complementary: jax.Array
) -> Float[jax.Array, " window"]:
    return jnp.asarray(network.apply(params, target, complementary))


def _classifier(model: Classifier | PathLike | None) -> Classifier:
    return model if isinstance(model, Classifier) else load_classifier(SHIPPED if model is None else model)
