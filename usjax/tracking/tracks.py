"""Following nodes through a cine."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import ndimage

from usjax.pytree import is_concrete
from usjax.quantities import Values
from usjax.tracking.blocks import match_blocks
from usjax.tracking.flow import follow
from usjax.tracking.radiofrequency import as_bmode, is_radiofrequency, refine_by_phase
from usjax.tracking.sector import find_sector

METHODS = ("flow", "block_matching")
SMALLEST = 8


class Tracks(NamedTuple):
    """Where nodes went.

    Attributes:
        positions: `(frame, node, 2)`, as (row, column) pixels.
        confidence: `(frame, node)`: a correlation from 0 to 1, which falls when a node is lost.
    """

    positions: Values
    confidence: Values


def track(
    frames: Any,
    nodes: Any,
    *,
    method: str = "flow",
    mask: Any = None,
    smoothness: float = 1.0,
    window: int = 25,
    search: int = 12,
    wavelength: float | None = None,
) -> Tracks:
    """Follow points of the first frame through the rest. The clip need not end where it began.

    Args:
        frames: `(frame, row, column)` grey levels on any scale, or RF or complex images. Under `jit` or
            `vmap` they must be grey levels.
        nodes: `(node, 2)`, as (row, column) pixels.
        method: `"flow"`, or the `"block_matching"` of Shiri et al.
        mask: The pixels that the flow may look at. By default the sector, or under `jit` all of them.
        smoothness: How much the flow is held smooth. Lower it for small, sharp motion in clean images.
        window: The side of a block, in pixels, for block matching.
        search: How far a block may move in one frame, in pixels.
        wavelength: In rows, for IQ images at baseband. Otherwise it is measured from the images.
    """
    frames = frames if isinstance(frames, jax.core.Tracer) else np.asarray(frames)
    nodes = np.asarray(nodes, np.float32) if is_concrete(nodes) else jnp.asarray(nodes, jnp.float32)
    _check(frames, nodes)
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    if not (0 < smoothness < np.inf and (wavelength is None or 0 < wavelength < np.inf)):
        raise ValueError("smoothness and wavelength must be positive numbers")
    if window < 3 or search < 1:
        raise ValueError(f"window must be at least 3 and search at least 1, not {window} and {search}")
    if mask is not None:
        mask = np.asarray(mask, bool)
        if mask.shape != frames.shape[1:] or not mask.any():
            raise ValueError(f"mask must have a frame's shape, {frames.shape[1:]}, and some pixels set")

    def in_grey(frames: Any, nodes: Any, mask: Any) -> tuple[Any, Any]:
        if method == "block_matching":
            return match_blocks(jnp.asarray(frames), jnp.asarray(nodes, jnp.float32), window, search)
        return follow(frames, nodes, _view(frames, nodes) if mask is None else mask, smoothness)

    if not (is_radiofrequency(frames) if is_concrete(frames) else frames.dtype.kind == "c"):
        return Tracks(*in_grey(frames, nodes, mask))
    if not is_concrete(frames, nodes, jnp.zeros(())):
        raise ValueError("windows in RF and IQ images are sized from their values: call track outside jit")
    bmode = as_bmode(frames)
    mask = bmode.resample(np.ones(frames.shape[1:], bool) if mask is None else mask)
    found, confidence = in_grey(bmode.frames, bmode.from_images(nodes), mask)
    positions = (nodes + np.asarray(found - found[:1]) * bmode.step).astype(np.float32)
    if method == "flow":
        positions = refine_by_phase(frames, positions, wavelength)
    return Tracks(jnp.asarray(positions), confidence)


def _check(frames: Any, nodes: Any) -> None:
    if frames.ndim != 3 or min(frames.shape[1:]) < SMALLEST or frames.dtype.kind not in "biufc":
        raise ValueError(
            f"frames must be numbers of shape (frame, row, column), with at least {SMALLEST} rows and "
            f"columns and no colour axis, not {frames.dtype} of shape {frames.shape}"
        )
    if len(frames) < 2:
        raise ValueError(f"tracking needs at least two frames, not {len(frames)}")
    if nodes.ndim != 2 or nodes.shape[1] != 2 or not len(nodes):
        raise ValueError(f"nodes must be one or more (row, column) pairs, but have shape {nodes.shape}")
    if is_concrete(frames) and frames.dtype.kind in "fc" and not np.isfinite(frames).all():
        raise ValueError("the frames hold NaN or infinity")
    if is_concrete(nodes):
        check_points(nodes, frames.shape[1:])


def check_points(points: np.ndarray, shape: tuple[int, ...]) -> None:
    for row, column in points[~((points >= -0.5) & (points <= np.array(shape) - 0.5)).all(axis=1)]:
        raise ValueError(
            f"the point at row {row:g}, column {column:g} is outside frames of {shape[0]} × {shape[1]}: "
            "give (row, column) in pixels"
        )


def _view(frames: Any, nodes: Any) -> np.ndarray:
    """The sector, and the surroundings of any node beyond it: tissue that stands still is not found."""
    if not is_concrete(frames, nodes):
        return np.ones(frames.shape[1:], bool)
    view, reach = find_sector(frames), max(frames.shape[1:]) // 16 + 4
    pixels = np.clip(nodes.round().astype(int), 0, np.array(view.shape) - 1)
    near = ndimage.maximum_filter(view, 15)  # A node on a gap that writing left must not bring it back.
    for row, column in pixels[~near[tuple(pixels.T)]]:
        view[max(row - reach, 0) : row + reach, max(column - reach, 0) : column + reach] = True
    return view
