"""What frames, masks and points must be."""

import numpy as np
from jaxtyping import Bool, Float, Shaped

from usjax._core.arguments import ArrayInput, numbers, static_array
from usjax._core.pytree import is_concrete
from usjax._core.units import Values


def checked_frames(frames: ArrayInput, smallest: int) -> Shaped[Values, "frame row column"]:
    """`frames`, once they are finite and at least `smallest` a side. They are in NumPy unless traced."""
    cine = numbers("frames", frames)
    if cine.ndim != 3 or min(cine.shape[1:]) < smallest or not cine.size:
        raise ValueError(
            f"frames must have shape (frame, row, column), with at least {smallest} rows and columns and no "
            f"colour axis, not {cine.shape}"
        )
    if not is_concrete(cine):
        return cine
    frames = np.asarray(cine)
    if frames.dtype.kind not in "biu" and not np.isfinite(frames).all():
        raise ValueError("the frames hold NaN or infinity: replace them, as with np.nan_to_num")
    return frames.astype(np.float32) if frames.dtype.kind == "V" else frames  # bfloat16


def checked_screen(frames: ArrayInput) -> Shaped[np.ndarray, "frame row column"]:
    """Frames whose values are known, of any size. One picture becomes a clip of one frame."""
    frames = static_array("frames", frames)
    return np.asarray(checked_frames(frames[None] if frames.ndim == 2 else frames, 1))


def checked_mask(
    name: str, mask: ArrayInput | None, shape: tuple[int, ...], *, empty: bool = False
) -> Bool[np.ndarray, "row column"] | None:
    """`mask` as booleans, once it has a frame's `shape` and, unless it may be `empty`, a pixel set."""
    if mask is None:
        return None
    if (marked := static_array(name, mask) != 0).shape != shape:
        raise ValueError(f"the {name} must have a frame's shape {shape}, not {marked.shape}")
    if not (empty or marked.any()):
        raise ValueError(f"the {name} is empty: set some of its pixels")
    return marked


def checked_points(name: str, points: ArrayInput, shape: tuple[int, ...]) -> Float[Values, "point 2"]:
    """`points` as float32, once they lie within a frame of this `shape`. They are in NumPy unless traced."""
    pairs = numbers(name, points, real=True)
    if pairs.ndim != 2 or pairs.shape[1] != 2 or not len(pairs):
        raise ValueError(f"{name} must be one or more (row, column) pairs, but have shape {pairs.shape}")
    if is_concrete(pairs):
        pairs = np.asarray(pairs)
        for row, column in pairs[~((pairs >= -0.5) & (pairs <= np.array(shape) - 0.5)).all(axis=1)]:
            raise ValueError(
                f"the point at row {row:g}, column {column:g} is outside frames of {shape[0]} × {shape[1]}: "
                "give (row, column) in pixels"
            )
    return pairs.astype(np.float32)
