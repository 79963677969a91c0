"""The first pass: a smooth flow from frame to frame, held to the first frame where that still matches.

It works at half the canvas's size, and need only come within a speckle of the truth.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Shaped

from usjax._core.units import Values
from usjax.tracking.canvas import GRID, SPAN, Canvas
from usjax.tracking.kernels import kernel
from usjax.tracking.looping import over_frames
from usjax.tracking.outlines import shading
from usjax.tracking.registration import CELL, blur, compare, enlarge, pool, pyramid, sample, solve, warp

# Penalties on a field's derivatives of order 0 to 3, at half the canvas's size.
_FLOW = np.array([5e-5, 0.1, 0.35, 5], np.float32)
_DRIFT = np.array([1.5e-3, 0.15, 5, 15], np.float32)


class Rough(NamedTuple):
    """What the first pass leaves. Steps are the frames after the first.

    Attributes:
        first, textures: The local contrast of each frame.
        first_shades, shades: The `shading` of each frame; for the first, the share in view too.
        still: The mean texture, which holds the clutter that does not move.
        moved: How far the tissue of each cell of the first frame has gone, in the canvas's pixels.
        scene: Where that tissue is: the correlation with the last frame, the share in view, the grey level.
    """

    first: Float[Values, "canvas_row canvas_column"]
    textures: Float[Values, "step canvas_row canvas_column"]
    first_shades: Float[Values, "2 block_row block_column"]
    shades: Float[Values, "step block_row block_column"]
    still: Float[Values, "canvas_row canvas_column"]
    moved: Float[Values, "step 2 row column"]
    scene: Float[Values, "step 3 row column"]


class _State(NamedTuple):
    last: list[Array]
    moved: Array
    variance: Array
    total: Array


def follow_roughly(frames: Shaped[Values, "frame row column"], canvas: Canvas, smoothness: float) -> Rough:
    black, span = canvas.levels(frames[0])
    cover = jnp.asarray(canvas.draw(canvas.mask))
    first, _, first_shades = _pyramid(canvas.draw(frames[0], black, span), cover)

    def forwards(state: _State, frame: Values) -> tuple[_State, tuple]:
        now, shown, shades = _pyramid(canvas.draw(frame, black, span), cover)
        return _advance(state, first, now, shown, shades, np.float32(smoothness))

    # As in a Kalman smoother, each correction of drift is spread back over the earlier frames.
    def backwards(later: Values, step: tuple[Values, Values]) -> tuple[Values, Values]:
        share, fix = step
        return share * (later + fix), later

    still = np.zeros((2, *GRID), np.float32)
    state = _State(first, *jax.device_put((still, still[0], first[0])))
    state, (textures, shades, moved, scene, fixes) = over_frames(forwards, state, frames[1:])
    moved = moved + over_frames(backwards, still, fixes, reverse=True)[1]
    return Rough(first[0], textures, first_shades, shades, state.total / len(frames), 2 * moved, scene)


@kernel
def _pyramid(picture: Array, cover: Array) -> tuple[list[Array], Array, Array]:
    blocks = pool(jnp.stack([cover, picture]), CELL)
    return pyramid(picture, cover), pool(blocks, SPAN // CELL), jnp.stack([shading(*blocks), blocks[0]])


@kernel
def _advance(
    state: _State, first: list[Array], now: list[Array], shown: Array, shades: Array, smoothness: Array
) -> tuple[_State, tuple]:
    flow, correlation = _between(state.last[1:], now[1:], smoothness)
    positions = np.indices(GRID, np.float32) + state.moved / CELL
    halfway = positions + sample(flow, *positions) / (2 * CELL)
    found = sample(jnp.concatenate([flow, correlation[None], shown]), *halfway)
    stride, scene = found[:2], found[2:]
    fix, gain = _drift(first[1], now[1], state.moved + stride, smoothness)
    moved = state.moved + stride + fix
    variance = state.variance + (0.1 + jnp.hypot(*stride)) * (1.05 - scene[0])
    pictures = now[0].astype(jnp.float16), shades[0].astype(jnp.float16)
    outputs = *pictures, moved, scene, ((state.variance / variance)[None], fix)
    return _State(now, moved, (1 - gain) * variance, state.total + now[0]), outputs


def _between(before: list[Array], after: list[Array], smoothness: Array) -> tuple[Array, Array]:
    """The flow and the correlation halfway between two frames. Swapping them negates the flow exactly."""
    field = jnp.zeros((2, *(length // CELL for length in before[-1].shape)), jnp.float32)
    for level, steps in (2, 4), (1, 2), (0, 1):

        def improve(_: ArrayLike, state: tuple[Array, Array], level: int = level) -> tuple[Array, Array]:
            half = enlarge(state[0] / 2, CELL)
            match = compare(warp(before[level], -half), warp(after[level], half), 2.0)
            weight = match.correlation * jax.lax.rsqrt(1.2 - match.correlation**2)
            return solve(match, weight, state[0], smoothness * _FLOW / 2**level), match.correlation

        field, correlation = jax.lax.fori_loop(0, steps, improve, (field, field[0]))
        field = 2 * enlarge(field, 2) if level else field
    return field, correlation


def _drift(first: Array, now: Array, moved: Array, smoothness: Array) -> tuple[Array, Array]:
    """A stiff correction that brings `moved` back to the first frame, and the share of drift it removes."""
    match = compare(first, warp(now, enlarge(moved, CELL)), 3.0)
    weight = 0.3 * jnp.clip((match.correlation - 0.2) / 0.7, 0, 1) ** 2 / (1.1 - match.correlation**2)
    evidence = blur(weight * (match.tensor[0] + match.tensor[2]), 1.0)
    fix = solve(match, weight, jnp.zeros_like(moved), smoothness * _DRIFT)
    return fix, evidence / (evidence + 2 * _DRIFT[0])
