"""Choosing where to track: windows for SpeckleDNet, corner strength, and spreading nodes out."""

import functools

import numpy as np
from jaxtyping import Bool, Float, Int, Real, Shaped, UInt8
from scipy import ndimage, spatial


def cut_windows(
    frame: Shaped[np.ndarray, "row column"], centres: Real[np.ndarray, "node 2"], size: int
) -> Shaped[np.ndarray, "node size size"]:
    """Squares about the nearest pixels. Beyond the frame, its edge repeats."""
    steps = np.rint(centres).astype(int)[..., None] + np.arange(size) - size // 2
    rows, columns = (np.clip(steps[:, axis], 0, frame.shape[axis] - 1) for axis in (0, 1))
    return frame[rows[:, :, None], columns[:, None, :]]


def network_input(
    windows: Real[np.ndarray, "*node row column"], size: int
) -> Float[np.ndarray, "*node size size"]:
    """Windows of grey levels from 0 to 255, resized bilinearly with antialiasing, and divided by 255."""
    rows, columns = windows.shape[-2:]
    return _resizing(rows, size) @ (windows.astype(np.float32) / 255) @ _resizing(columns, size).T


@functools.cache
def _resizing(before: int, after: int) -> np.ndarray:
    # In NumPy, since `jax.image.resize` would compile for every size of window in a dataset.
    centres = (np.arange(after) + 0.5) * before / after - 0.5
    weights = np.maximum(1 - np.abs(centres[:, None] - np.arange(before)) / max(before / after, 1), 0)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def corner_strength(
    frame: Real[np.ndarray, "row column"], block: int = 15
) -> Float[np.ndarray, "row column"]:
    """Shi and Tomasi's measure: the smaller eigenvalue of the Sobel gradients' covariance over a block."""
    down, across = (ndimage.sobel(frame.astype(np.float32), axis, mode="mirror") for axis in (0, 1))
    a, b, c = (ndimage.uniform_filter(x, block, mode="mirror") for x in (down**2, down * across, across**2))
    return (a + c) / 2 - np.hypot((a - c) / 2, b)


def spread(
    points: Real[np.ndarray, "point 2"], scores: Real[np.ndarray, " point"], count: int, distance: float
) -> Int[np.ndarray, " node"]:
    """The indices of up to `count` points, best first, each at least `distance` from the better ones."""
    tree = spatial.KDTree(points, balanced_tree=False, compact_nodes=False)  # The quickest to build.
    free = np.ones(len(points), bool)
    chosen: list[int] = []
    for best in np.argsort(-scores, kind="stable"):
        if len(chosen) == count:
            break
        if free[best]:
            chosen.append(best)
            near = np.array(tree.query_ball_point(points[best], distance), int)
            free[near] &= np.hypot(*(points[near] - points[best]).T) >= distance
    return np.array(chosen, int)


def eight_bit(frames: Real[np.ndarray, "frame row column"]) -> UInt8[np.ndarray, "frame row column"]:
    """8-bit frames as they are, and any others stretched over 0 to 255."""
    if frames.dtype == np.uint8:
        return frames
    low, high = float(frames.min()), float(frames.max())
    scale = 255 / (high - low or 1)
    return np.stack([np.rint((frame.astype(np.float32) - low) * scale).astype(np.uint8) for frame in frames])


def distinct_frames(
    frames: Real[np.ndarray, "frame row column"], mask: Bool[np.ndarray, "row column"]
) -> Int[np.ndarray, " distinct"]:
    """The frames that do not repeat the one before, as a video's do when it runs faster than the scanner."""
    pixels = np.argwhere(mask)[:: max(mask.sum() // 4000, 1)]
    change = np.abs(np.diff(frames[:, *pixels.T].astype(np.float32), axis=0)).mean(axis=1)
    return np.flatnonzero(np.r_[True, change > 0.15 * np.percentile(np.r_[change, 0], 75)])
