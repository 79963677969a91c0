"""Following nodes through a cine."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import ndimage

from usjax._core.arguments import ArrayInput, positive, whole
from usjax._core.limits import MAX_BLOCK, MAX_NODES
from usjax._core.pytree import is_concrete
from usjax._core.units import Values
from usjax.tracking.blocks import match_blocks
from usjax.tracking.checks import checked_frames, checked_mask, checked_points
from usjax.tracking.flow import follow
from usjax.tracking.radiofrequency import as_bmode, is_radiofrequency, refine_by_phase
from usjax.tracking.screens import spanned
from usjax.tracking.sector import find_trackable
from usjax.tracking.traces import find_gaps

METHODS = ("flow", "block_matching")
SMALLEST = 8


class Tracks(NamedTuple):
    """Where nodes went.

    Attributes:
        positions: `(frame, node, 2)`, as (row, column) pixels.
        confidence: `(frame, node)`: from 0 to 1. For the flow it estimates the chance that the node is
            within 2 mm in a cardiac view, which is 1% of the view's size. For blocks it is a correlation.
    """

    positions: Values
    confidence: Values


def track(
    frames: ArrayInput,
    nodes: ArrayInput,
    *,
    method: str = "flow",
    mask: ArrayInput | None = None,
    sector: ArrayInput | None = None,
    rf: bool | None = None,
    smoothness: float = 1.0,
    window: int = 25,
    search: int = 12,
    wavelength: float | None = None,
    count_drift: bool | ArrayInput = True,
) -> Tracks:
    """Follow points of the first frame through the rest. The clip need not end where it began.

    Args:
        frames: `(frame, row, column)` grey levels on any scale, or RF or complex images. Under `jit` or
            `vmap` they must be grey levels.
        nodes: `(node, 2)`, as (row, column) pixels.
        method: `"flow"`, or the `"block_matching"` of Shiri et al.
        mask: The pixels that the flow may look at. By default the sector, or under `jit` all of them.
        sector: `cine.trackable`, which also leaves out colour Doppler. By default `find_trackable` finds it.
        rf: Whether the frames are RF or IQ images, as `cine.rf` says. By default their values tell.
        smoothness: How much the flow is held smooth. Lower it for small, sharp motion in clean images.
        window: The side of a block, in pixels, for block matching.
        search: How far a block may move in one frame, in pixels.
        wavelength: In rows, for IQ images at baseband. Otherwise it is measured from the images.
        count_drift: Whether drift lowers the flow's confidence, for all nodes or for each. To judge a wall's
            strain, leave it out: neighbouring points share their drift, so it hardly changes their distance.
    """
    frames = checked_frames(frames, SMALLEST)
    if len(frames) < 2:
        raise ValueError(f"tracking needs at least two frames, not {len(frames)}")
    shape = frames.shape[1:]
    nodes = checked_points("nodes", nodes, shape)
    whole("the number of nodes", len(nodes), 1, MAX_NODES)
    mask, sector = checked_mask("mask", mask, shape), checked_mask("sector", sector, shape)
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    smoothness = positive("smoothness", smoothness)
    wavelength = None if wavelength is None else positive("wavelength", wavelength)
    window, search = whole("window", window, 3, MAX_BLOCK), whole("search", search, 1, MAX_BLOCK)
    drifting = np.asarray(count_drift)
    if drifting.dtype != bool or drifting.shape not in {(), (len(nodes),)}:
        raise ValueError("count_drift must be True or False, or one of those for each node")
    drifting = np.broadcast_to(drifting, len(nodes))

    def in_grey(
        frames: Values, nodes: Values, mask: np.ndarray | None, on_host: bool = False
    ) -> tuple[jax.Array, jax.Array]:
        if method == "block_matching":
            positions, scores = match_blocks(frames, nodes.astype(np.float32), window, search)
            return jnp.asarray(positions), jnp.asarray(scores)
        mask, outside = _view(frames, nodes, sector) if mask is None else (mask, None)
        positions, confidence = follow(frames, nodes, mask, smoothness, drifting, on_host=on_host)
        if outside is not None and outside.any():  # There, what stands still is taken for a menu.
            xp = np if is_concrete(positions) else jnp
            moved = xp.linalg.norm(xp.asarray(positions) - nodes[None], axis=-1).max(axis=0)
            confidence = confidence.at[1:].multiply(xp.where(outside, xp.clip(moved - 1, 0, 1), 1)[None])
        return positions, confidence

    if not (is_radiofrequency(frames, rf) if is_concrete(frames) else rf or frames.dtype.kind == "c"):
        return Tracks(*in_grey(frames, nodes, mask))
    if not is_concrete(frames, nodes, jnp.zeros(())):
        raise ValueError("windows in RF and IQ images are sized from their values: call track outside jit")
    bmode = as_bmode(frames, rf=True)
    mask = bmode.resample(np.ones(frames.shape[1:], bool) if mask is None else mask)
    found, confidence = in_grey(bmode.frames, bmode.from_images(nodes), mask, on_host=True)
    positions = (nodes + np.asarray(found - found[:1]) * bmode.step).astype(np.float32)
    if method == "flow":
        positions = refine_by_phase(frames, positions, wavelength)
    return Tracks(jnp.asarray(positions), confidence)


def _view(frames: Values, nodes: Values, sector: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
    """The pixels that the flow looks at: the sector, and the surroundings of any node outside it.

    The sector may miss tissue that stands still, so a node outside it may yet be on tissue. The second
    array marks those nodes.
    """
    if not is_concrete(frames, nodes):
        return np.ones(frames.shape[1:], bool) if sector is None else sector, None
    view = find_trackable(frames, rf=False) if sector is None else sector.copy()
    reach = max(frames.shape[1:]) // 16 + 4
    pixels = np.clip(nodes.round().astype(int), 0, np.array(view.shape) - 1)
    # A node on a gap left by an annotation or by colour Doppler must not bring that into view.
    gaps = find_gaps(view)
    near = ndimage.maximum_filter(gaps | spanned(view, 1), 15)
    for row, column in pixels[outside := ~near[tuple(pixels.T)]]:
        view[max(row - reach, 0) : row + reach, max(column - reach, 0) : column + reach] = True
    return view & ~gaps, outside
