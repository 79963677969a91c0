"""What frames, masks and points must be."""

from typing import Any

import numpy as np

from usjax._core.arguments import ArrayInput, numbers, static_array
from usjax._core.pytree import is_concrete


def checked_frames(frames: ArrayInput, smallest: int) -> Any:
    """In NumPy, unless they are traced."""
    frames = numbers("frames", frames)
    if frames.ndim != 3 or min(frames.shape[1:]) < smallest or not frames.size:
        raise ValueError(
            f"frames must have shape (frame, row, column), with at least {smallest} rows and columns and no "
            f"colour axis, not {frames.shape}"
        )
    if not is_concrete(frames):
        return frames
    frames = np.asarray(frames)
    if frames.dtype.kind not in "biu" and not np.isfinite(frames).all():
        raise ValueError("the frames hold NaN or infinity: replace them, as with np.nan_to_num")
    return frames.astype(np.float32) if frames.dtype.kind == "V" else frames  # bfloat16


def checked_mask(name: str, mask: ArrayInput | None, shape: tuple[int, ...]) -> Any:
    """As booleans. None stays None."""
    if mask is None:
        return None
    if (mask := static_array(name, mask) != 0).shape != shape:
        raise ValueError(f"the {name} must have a frame's shape {shape}, not {mask.shape}")
    if not mask.any():
        raise ValueError(f"the {name} is empty: set some of its pixels")
    return mask


def checked_points(name: str, points: ArrayInput, shape: tuple[int, ...]) -> Any:
    """As float32, in NumPy unless they are traced."""
    points = numbers(name, points, real=True)
    if points.ndim != 2 or points.shape[1] != 2 or not len(points):
        raise ValueError(f"{name} must be one or more (row, column) pairs, but have shape {points.shape}")
    if is_concrete(points):
        points = np.asarray(points)
        for row, column in points[~((points >= -0.5) & (points <= np.array(shape) - 0.5)).all(axis=1)]:
            raise ValueError(
                f"the point at row {row:g}, column {column:g} is outside frames of {shape[0]} × {shape[1]}: "
                "give (row, column) in pixels"
            )
    return points.astype(np.float32)
