"""From the evidence to the motion and its confidence: least squares, weighted by a small network.

The network says how far to trust each comparison in each cell and frame, and where neighbours move together.
It never gives a displacement, so it knows no heart's shape or motion, and a still clip stays still.
"""

from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from usjax._core.units import Values
from usjax.tracking.canvas import GRID
from usjax.tracking.evidence import COMPARISONS, FEATURES, FIRST, MODES, SUMMARIES, Clip, Step
from usjax.tracking.registration import Match, blur, conjugate_gradients, cosines, roughness, solve, times

Weights: TypeAlias = dict[str, Array]
"""For each of the `LAYERS`, a matrix whose last column is the bias."""

WIDTH, HIDDEN, BLOCKS = 24, 16, 3
_COUNT, _TO_FIRST = len(COMPARISONS), sum(against == FIRST for _, against in COMPARISONS)
_BONDS = 4
LAYERS = {
    "embed": (WIDTH, SUMMARIES),
    "spread": (BLOCKS, WIDTH, 3 * WIDTH),
    "mix": (BLOCKS, WIDTH, WIDTH),
    "tissue": (HIDDEN + _COUNT + _BONDS + 1, WIDTH),
    "frame": (HIDDEN, FEATURES),
    "trust": (_COUNT, HIDDEN),
    "penalties": (10, 3),
    "detail": (_TO_FIRST, HIDDEN),
    "detail_penalties": (4, 0),
    "doubt": (WIDTH, HIDDEN + WIDTH + FEATURES + 5),
    "confidence": (1, WIDTH),
}
"""The outputs and inputs of each."""
_SOLVER_STEPS = 16


class Tissue(NamedTuple):
    """What the network makes of each cell over the whole clip.

    Attributes:
        state: Its last layer.
        bias: Of the layer that judges each frame.
        gains: For each comparison. Noise flattens a match's slope, and this makes up for it.
        bonds: The logarithm of the stiffness, and a code that differs between tissues that slide.
        kept: The share of the rough motion outside the modes that is believed.
    """

    state: Float[Array, "width row column"]
    bias: Float[Array, "hidden row column"]
    gains: Float[Array, "comparison row column"]
    bonds: Float[Array, "bond row column"]
    kept: Float[Array, "row column"]


class Equations(NamedTuple):
    """A change `d` of the modes' fields costs `d · (tensor d + 2 slope)`."""

    tensor: Float[Array, "3 mode mode row column"]
    slope: Float[Array, "2 mode row column"]


def read_tissue(weights: Weights, clip: Clip) -> Tissue:
    def block(state: Array, layers: tuple[Array, Array]) -> tuple[Array, None]:
        around = jnp.concatenate([state, blur(state, 1.0), blur(state, 3.5)])
        return state + _dense(layers[1], jax.nn.relu(_dense(layers[0], around))), None

    state = jax.nn.relu(_dense(weights["embed"], clip.summaries))
    state = jax.lax.scan(block, state, (weights["spread"], weights["mix"]))[0]
    bias, gains, bonds, kept = jnp.split(
        _dense(weights["tissue"], state), np.cumsum([HIDDEN, _COUNT, _BONDS])
    )
    return Tissue(state, bias, jnp.exp(1.5 * jnp.tanh(gains)), bonds, jax.nn.sigmoid(kept[0]))


def weigh(weights: Weights, tissue: Tissue, step: Step) -> tuple[Array, Array]:
    """One frame's tensors and slopes, each times the trust in it."""
    trust = _positive(_dense(weights["trust"], _judge(weights, tissue, step)))[None]
    return trust * step.matches[:3], trust * tissue.gains[None] * step.matches[3:]


def equations(changes: Float[Values, "comparison mode"], tensors: Array, slopes: Array) -> Equations:
    """What weighed comparisons, of one frame or of many, say about the modes."""
    products = changes[:, :, None] * changes[:, None]
    return Equations(
        jnp.einsum("ckl,jcyx->jklyx", products, tensors), jnp.einsum("ck,jcyx->jkyx", changes, slopes)
    )


def refine(weights: Weights, clip: Clip, tissue: Tissue, system: Equations, smoothness: Array) -> Array:
    """The change of the modes' fields that best meets the evidence, and leaves them smooth."""
    sizes = clip.sizes[:MODES]
    inputs = jnp.stack([sizes - sizes[0], jnp.full(MODES, sizes[0]), np.arange(MODES) == 0])
    penalties = _positive(_dense(weights["penalties"], inputs), 12).T
    # One prior holds the fields smooth, and the other holds them near the rough ones.
    on_field = smoothness * roughness(penalties[:, :4] * np.array([[0, 1, 1, 1]], np.float32), GRID)[None]
    on_change = roughness(penalties[:, 4:8], GRID)[None]
    stretching, bending = smoothness * penalties[:, 8:].T[:, None, :, None, None]
    stiffness = _positive(tissue.bonds[0], 4)[None, None]
    down, across = (jnp.exp(-(jnp.diff(tissue.bonds[1:], axis=axis) ** 2).sum(axis=0)) for axis in (1, 2))
    links = [jnp.pad(down, ((0, 1), (0, 0))), jnp.pad(across, ((0, 0), (0, 1)))]
    forwards = [np.eye(n, k=1, dtype=np.float32) - np.eye(n, dtype=np.float32) for n in GRID]

    def laplacian(fields: Array) -> Array:
        rows = forwards[0].T @ (links[0][None, None] * (forwards[0] @ fields))
        return jnp.asarray(rows) + (links[1][None, None] * (fields @ forwards[1].T)) @ forwards[1]

    def elastic(fields: Array) -> Array:
        return laplacian(bending * stiffness * laplacian(fields) + stretching * fields)

    def operator(change: Array) -> Array:
        return times(system.tensor, change[:, None]).sum(axis=2) + elastic(change)

    typical = jnp.einsum("jkkyx->k", system.tensor[::2]) / (2 * np.prod(GRID))
    means = stretching.ravel(), bending.ravel() * stiffness.mean()
    typical = roughness(jnp.stack([typical, *means, 0 * typical], axis=1), GRID)[None]
    rough = jnp.asarray(clip.fields)
    target = -cosines(system.slope + elastic(rough)) - on_field * cosines(rough)
    return conjugate_gradients(operator, on_field + on_change, typical, target, _SOLVER_STEPS)


def finish(
    weights: Weights, clip: Clip, tissue: Tissue, change: Array, step: Step, smoothness: Array
) -> tuple[Float[Array, "2 row column"], Float[Array, "row column"]]:
    """One frame's displacement, and the log-odds that it is right.

    A last match to the first frame takes up what the modes cannot hold.
    """
    modal, fix = (jnp.einsum("k,jkyx->jyx", step.course, each) for each in (clip.fields, change))
    fix -= (1 - tissue.kept[None]) * (step.moved - modal)
    hidden, matches = _judge(weights, tissue, step), step.matches[:, -_TO_FIRST:].astype(jnp.float32)
    trust = _positive(_dense(weights["detail"], hidden))[None]
    tensor = (trust * matches[:3]).sum(axis=1)
    slope = (trust * tissue.gains[None, -_TO_FIRST:] * matches[3:]).sum(axis=1) + times(tensor, fix)
    penalties, ones = smoothness * _positive(weights["detail_penalties"][:, 0], 12), jnp.ones(GRID)
    detail = solve(Match(tensor, slope, ones), ones, jnp.zeros_like(fix), penalties)
    moved = step.moved + fix + detail

    squares = jnp.stack([fix, detail, moved, change[:, 0], moved - blur(moved, 2.0)]) ** 2
    sizes = jax.lax.stop_gradient(jnp.log(blur(squares.sum(axis=1), 1.0) + 0.01) / 3)
    inputs = jnp.concatenate([hidden, tissue.state, step.features, sizes])
    return moved, _dense(weights["confidence"], jax.nn.relu(_dense(weights["doubt"], inputs)))[0]


def _judge(weights: Weights, tissue: Tissue, step: Step) -> Float[Array, "hidden row column"]:
    return jax.nn.relu(_dense(weights["frame"], step.features.astype(jnp.float32)) + tissue.bias)


def _dense(layer: Float[Array, "output input_and_bias"], values: Values) -> Array:
    flat = layer[:, :-1] @ values.reshape(len(values), -1) + layer[:, -1:]
    return flat.reshape(-1, *values.shape[1:])


def _positive(logarithm: Array, bound: float = 7) -> Array:
    return jnp.exp(jnp.clip(logarithm, -bound, bound))
