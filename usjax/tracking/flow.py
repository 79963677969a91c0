"""The default tracker: a smooth flow from frame to frame, held to the first frame where that still matches.

All the tissue is followed at once, so a node's track depends on the pixels around it, and not on other nodes.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Shaped

from usjax._core.pytree import is_concrete, namespace
from usjax._core.units import Values
from usjax.tracking.registration import (
    CELL,
    LEVELS,
    blur,
    compare,
    enlarge,
    gaussians,
    pool,
    pyramid,
    sample,
    solve,
    warp,
)

CANVAS = np.array([320, 352])
"""The sector is resampled to fit this. Windows then scale with the view, and all cines share one kernel."""

# Penalties on a field's derivatives of order 0 to 3, on the finest level.
_FLOW = np.array([1e-4, 0.2, 0.7, 10], np.float32)
_DRIFT = np.array([3e-3, 0.3, 10, 30], np.float32)
_DETAIL = np.array([5e-4, 0.03, 0.3, 3], np.float32)
_RECOVERY = 0.01  # The most that confidence rises in a frame, unless the node matches the first frame.
_FAINTEST = 0.003  # Local contrast, over the grey range, below which confidence is scaled down.


class _State(NamedTuple):
    first: list[Array]
    last: list[Array]
    moved: Array
    """How far the tissue of each cell of the first frame has gone."""
    detail: Array
    """A finer match to the first frame. It is kept out of `moved`, so that its mistakes do not add up."""


def follow(
    frames: Shaped[Values, "frame row column"],
    nodes: Shaped[Values, "node 2"],
    mask: Bool[np.ndarray, "row column"],
    smoothness: float,
    *,
    on_host: bool = False,
) -> tuple[Float[Array, "frame node 2"], Float[Array, "frame node"]]:
    """Positions and confidences of `nodes`, from the pixels in `mask`.

    `on_host` resamples in NumPy, for frames whose shape comes from their values and would compile each time.
    """
    xp, resample = (np, _resample) if on_host else (jnp, _compiled_resample)
    ends = np.array([np.flatnonzero(mask.any(axis=1 - axis))[[0, -1]] for axis in (0, 1)])
    step = max(0.75, ((np.ptp(ends, axis=1) + 1) / CANVAS).max())
    origin = ends.mean(axis=1) - step * (CANVAS - 1) / 2
    down, across = (
        xp.asarray(gaussians(start + step * np.arange(count), length, max(0.45 * step, 0.6)))
        for start, count, length in zip(origin, CANVAS, mask.shape, strict=True)
    )
    shown = xp.asarray(mask)
    cover = jnp.asarray(resample(shown, shown, down, across, 0.0, 1.0))
    cells = ((nodes - origin[None]) / step + 0.5) / CELL - 0.5
    levels = frames[0][mask].astype(np.float32)
    black, span = levels.min(), levels.max() - levels.min()
    span = xp.where(span > 0, span, np.float32(1))

    def texture(frame: Values) -> list[Array]:
        return _pyramid(resample(frame, shown, down, across, black, span), cover)

    def advance(state: _State, frame: Values) -> tuple[_State, Array]:
        state, maps = _advance(state, texture(frame), cover, np.float32(smoothness))
        return state, _read(maps, cells)

    first, still = texture(frames[0]), jnp.zeros((2, *CANVAS // CELL), jnp.float32)
    state, history = _State(first, first, still, still), []
    if is_concrete(first, cells, frames):  # A loop, so that a clip of another length compiles nothing large.
        for frame in frames[1:]:
            state, readings = advance(state, frame)
            history.append(readings)
        readings = jnp.asarray(np.array(history))
    else:
        readings = jax.lax.scan(advance, state, frames[1:])[1]
    moved, confidence = _look_back(readings)
    contrast = _local_contrast(resample(frames[0], xp.ones_like(shown), down, across, black, span), cells)
    return nodes[None] + np.float32(step) * moved, confidence * jnp.minimum(contrast / _FAINTEST, 1)[None]


@jax.default_matmul_precision("highest")
def _resample(
    frame: Values, mask: Values, down: Values, across: Values, black: ArrayLike, span: ArrayLike
) -> Values:
    return down @ namespace(down).where(mask, (frame.astype(np.float32) - black) / span, 0) @ across.T


_pyramid = jax.jit(jax.default_matmul_precision("highest")(pyramid))
_compiled_resample = jax.jit(_resample)


@jax.jit
def _local_contrast(picture: Array, cells: Array) -> Array:
    """The standard deviation of the grey levels about each node."""
    offsets = np.mgrid[-5:6, -5:6].reshape(2, 1, -1).astype(np.float32)
    return sample(picture, *((cells.T[..., None] + 0.5) * CELL - 0.5 + offsets)).std(axis=1)


@jax.jit
def _read(maps: Array, cells: Array) -> Array:
    return sample(maps, *cells.T)


@jax.jit
@jax.default_matmul_precision("highest")
def _advance(state: _State, now: list[Array], cover: Array, smoothness: Array) -> tuple[_State, Array]:
    """Take in one frame. The maps hold, for each cell of the first frame, what `_look_back` needs."""
    flow, correlation = _between(state.last, now, smoothness)
    positions = np.indices(correlation.shape, np.float32) + state.moved / CELL
    halfway = positions + sample(flow, *positions) / (2 * CELL)
    found = sample(jnp.concatenate([flow, jnp.stack([correlation, pool(cover, CELL)])]), *halfway)
    stride, correlation, in_view = found[:2], found[2], found[3]
    fix, gain = _drift(state.first, now, state.moved + stride, smoothness)
    moved = state.moved + stride + fix

    match = compare(state.first[0], warp(now[0], enlarge(moved + state.detail, CELL)), 4.0)
    # Where the first frame matches as well as the last one does, only noise parts them: follow it stiffly.
    # Where speckle has changed, the flow has made local errors, and the walls' outlines correct them.
    changed = jnp.clip(6 * blur(correlation - match.correlation, 8.0), 0, 1)
    weight = (0.4 + 12 * changed**2) * _trust(match.correlation, -0.1, 0.5)
    detail = solve(match, weight, state.detail, smoothness * _DETAIL)

    process_variance = (0.2 + jnp.hypot(*stride)) * (1.05 - correlation)
    scores = jnp.stack([gain, process_variance, correlation * in_view, match.correlation * in_view])
    return _State(state.first, now, moved, detail), jnp.concatenate([moved + detail, fix, scores])


def _between(before: list[Array], after: list[Array], smoothness: Array) -> tuple[Array, Array]:
    """The flow and the correlation halfway between two frames. Swapping them negates the flow exactly."""
    field = jnp.zeros((2, *(length // CELL for length in before[-1].shape)), jnp.float32)
    for level in reversed(range(LEVELS)):

        def improve(_: ArrayLike, state: tuple[Array, Array], level: int = level) -> tuple[Array, Array]:
            half = enlarge(state[0] / 2, CELL)
            match = compare(warp(before[level], -half), warp(after[level], half), 2.0)
            weight = match.correlation * jax.lax.rsqrt(1.2 - match.correlation**2)
            return solve(match, weight, state[0], smoothness * _FLOW / 2**level), match.correlation

        field, correlation = jax.lax.fori_loop(0, (1, 1, 2, 4)[level], improve, (field, field[0]))
        field = 2 * enlarge(field, 2) if level else field
    return field, correlation


def _drift(first: list[Array], now: list[Array], moved: Array, smoothness: Array) -> tuple[Array, Array]:
    """A stiff correction that brings `moved` back to the first frame, and the share of drift it removes."""
    fix = jnp.zeros((2, *(length // CELL for length in first[2].shape)), jnp.float32)
    for level in (2, 1):
        scale = 2**level
        shift = enlarge(moved / scale + enlarge(fix, scale), CELL // scale)
        match = compare(first[level], warp(now[level], shift), 3.0)
        weight = 0.3 * _trust(match.correlation, 0.2, 0.1)
        fix = 2 * enlarge(solve(match, weight, fix, smoothness * _DRIFT / scale), 2)
    evidence = enlarge(blur(weight * (match.tensor[0] + match.tensor[2]), 1.0), 2)
    return fix, evidence / (evidence + _DRIFT[0])


def _trust(correlation: Array, least: float, softening: float) -> Array:
    """The weight of a match: 0 up to a correlation of `least`, and then rising. `softening` bounds it."""
    return jnp.clip((correlation - least) / 0.7, 0, 1) ** 2 / (1 + softening - correlation**2)


@jax.jit
def _look_back(readings: Float[Array, "step 8 node"]) -> tuple[Array, Array]:
    """Displacements and confidences, from what `_advance` gave at each node.

    As in a Kalman smoother, each correction of drift is spread back over the earlier frames, in proportion to
    their process variance.
    """
    moved, fixes, scores = readings[:, :2], readings[:, 2:4], readings[:, 4:]

    def forwards(
        state: tuple[Array, Array], scores: Array
    ) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        (variance, confidence), (gain, process_variance, to_last, to_first) = state, scores
        confidence = jnp.clip(jnp.maximum(to_first, jnp.minimum(to_last, confidence + _RECOVERY)), 0, 1)
        return ((1 - gain) * (variance + process_variance), confidence), (
            variance / (variance + process_variance),
            confidence,
        )

    def backwards(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        share, fix = step
        return share[None] * (later + fix), later

    start = jnp.zeros_like(scores[0, 0])
    shares, confidence = jax.lax.scan(forwards, (start, start + 1), scores)[1]
    moved += jax.lax.scan(backwards, jnp.zeros_like(moved[0]), (shares, fixes), reverse=True)[1]
    moved = jnp.pad(moved.swapaxes(1, 2), ((1, 0), (0, 0), (0, 0)))
    return moved, jnp.pad(confidence, ((1, 0), (0, 0)), constant_values=1)
