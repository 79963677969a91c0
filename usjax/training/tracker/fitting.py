"""The loss on a clip's tracks, differentiated through the least squares, and the loop that lowers it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import Float, Int

from usjax._core.units import Values
from usjax.tracking import fusion
from usjax.tracking.canvas import Canvas
from usjax.tracking.evidence import MODES, Clip, Step, gather
from usjax.tracking.fusion import Weights
from usjax.tracking.registration import sample
from usjax.tracking.rough import follow_roughly
from usjax.training.tracker.clips import CONTOUR, KnownClip

_SCORED = 4  # The frames of a clip whose error is taken in one step.


class Example(NamedTuple):
    """The evidence of a `KnownClip`, which the network does not change, and its truth on the canvas."""

    clip: Clip
    steps: Step
    cells: Float[Values, "point 2"]
    moved: Float[Values, "step 2 point"]
    line: Float[Values, "2 contour"]
    weights: Float[Values, " point"]
    tolerance: Float[Values, ""]

    @classmethod
    def of(cls, known: KnownClip) -> "Example":
        canvas = Canvas.around(known.mask, on_host=True)
        tracks = known.tracks.swapaxes(1, 2) / canvas.step
        truth = canvas.cells(known.tracks[0]), tracks[1:] - tracks[0], tracks[0, :, :CONTOUR], known.weights
        rest = (np.asarray(each, np.float32) for each in (*truth, known.tolerance / canvas.step))
        return cls(*gather(follow_roughly(known.frames, canvas, 1.0)), *rest)


def initial_weights(rng: np.random.Generator) -> Weights:
    """They trust every comparison alike, under penalties like the first pass's."""
    weights = {}
    for name, (*outputs, inputs) in fusion.LAYERS.items():
        scale = 1.0 if name in ("embed", "spread", "frame", "doubt") else 0.1
        weights[name] = rng.normal(0, scale / max(inputs, 1) ** 0.5, (*outputs, inputs + 1))
        weights[name][..., -1] = 0
    weights["penalties"][:, 0] = -1
    weights["penalties"][:, -1] = np.log([1, 0.003, 0.05, 0.3, 1e-3, 0.003, 0.01, 0.03, 0.003, 0.1])
    weights["detail_penalties"][:, 0] = np.log([0.1, 0.3, 3, 10])
    return {name: jnp.asarray(each, jnp.float32) for name, each in weights.items()}


def loss(weights: Weights, example: Example, scored: Int[Array, " scored"]) -> tuple[Array, Array]:
    """The loss, and its terms: the error of positions, that of the line's strain, and cross-entropy."""
    clip, steps, smoothness = example.clip, example.steps, jnp.float32(1)
    tissue = fusion.read_tissue(weights, clip)
    weighed = jax.vmap(fusion.weigh, (None, None, 0), 2)(weights, tissue, steps)
    tensors, slopes = (each.reshape(len(each), -1, *each.shape[3:]) for each in weighed)
    system = fusion.equations(steps.changes.swapaxes(0, 1).reshape(-1, MODES), tensors, slopes)
    change = fusion.refine(weights, clip, tissue, system, smoothness)

    def read(step: Step) -> Array:
        moved, odds = fusion.finish(weights, clip, tissue, change, step, smoothness)
        return sample(jnp.concatenate([moved, odds[None]]), *example.cells.T)

    found, truth = jax.vmap(read)(jax.tree.map(lambda each: each[scored], steps)), example.moved[scored]
    errors = jnp.sqrt(((found[:, :2] - truth) ** 2).sum(axis=1) + 1e-4)
    position = errors.mean(axis=0) @ example.weights / (example.weights.sum() + 1e-6)

    def segments(moved: Array) -> Array:
        pieces = jnp.sqrt((jnp.diff(example.line[None] + moved[..., :CONTOUR]) ** 2).sum(axis=1) + 1e-6)
        return pieces.reshape(len(moved), 6, -1).sum(axis=-1)

    miss = (segments(found[:, :2]) - segments(truth)) / segments(0 * truth)
    strain = (abs(miss).mean() + abs(miss.mean(axis=1)).mean()) * (example.weights[:CONTOUR].min() > 0)
    right = jax.nn.sigmoid(5 * jnp.log(example.tolerance / jax.lax.stop_gradient(errors)))
    entropy = optax.sigmoid_binary_cross_entropy(found[:, 2], right).mean()
    # Under a logarithm, a clear view counts for as much as a poor one.
    return jnp.log(position + 8 * strain + 0.3) + 0.6 * entropy, jnp.stack([position, strain, entropy])


def fit(examples: Sequence[Example], steps: int, seed: int = 0) -> Iterator[tuple[Weights, Array]]:
    """The weights and the loss's terms after each step, which takes one clip."""
    rng = np.random.default_rng(seed)
    weights = initial_weights(rng)
    rate = optax.warmup_cosine_decay_schedule(0, 0.012, steps // 50, steps, 2e-4)
    matrices = optax.contrib.MuonDimensionNumbers(-1, -2)
    layouts = {name: None if "penalties" in name or name == "confidence" else matrices for name in weights}
    optimizer = optax.chain(
        optax.clip_by_global_norm(1.0), optax.contrib.muon(rate, muon_weight_dimension_numbers=layouts)
    )

    @jax.jit
    def update(weights: Weights, state: optax.OptState, slopes: Weights) -> tuple[Weights, optax.OptState]:
        changes, state = optimizer.update(jax.tree.map(jnp.nan_to_num, slopes), state, weights)
        return {name: weights[name] + changes[name] for name in weights}, state

    state, gradient = optimizer.init(weights), jax.jit(jax.grad(loss, has_aux=True))
    for _ in range(steps):
        example = examples[int(rng.integers(len(examples)))]
        slopes, terms = gradient(weights, example, rng.choice(len(example.moved), _SCORED, replace=False))
        weights, state = update(weights, state, slopes)
        yield weights, terms
