"""Training and scoring. Level, seed, KL weight and length are values, so every run shares compiled code."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Float

import usjax
from benchmarks.decorrelation.scenes import Pairs
from usjax import losses, metrics
from usjax.metrics.similarity import RANGE_DB
from usjax.training.interface import Params

LEARNING_RATE, WARMUP = 2e-3, 30
"""The rate rises for `WARMUP` steps, and falls in a line to 0 at the end of the run."""
OPTIMIZER = optax.flatten(optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam()))


class Design(NamedTuple):
    """What all runs share. `stride` is the number of steps in one compiled scan."""

    network: usjax.models.UNet
    batch: int
    crop: tuple[int, int]
    stride: int


class Run(NamedTuple):
    level: int
    seed: int
    kl_weight: float
    steps: int


class State(NamedTuple):
    step: Array
    params: Params
    optimizer: optax.OptState


@functools.partial(jax.jit, static_argnums=0)
def start(design: Design, seed: int) -> State:
    params = design.network.init(jax.random.key(seed), jnp.zeros((1, *design.crop)))
    return State(jnp.zeros((), int), params, OPTIMIZER.init(params))


@functools.partial(jax.jit, static_argnums=0)
def advance(design: Design, state: State, pairs: Pairs, run: Run) -> tuple[State, Float[Array, ""]]:
    """`design.stride` steps, and their mean loss. One seed gives both losses the same start and crops."""
    _, scenes, _, rows, columns = pairs.shape
    key = jax.random.fold_in(jax.random.key(run.seed), state.step)
    ends = jnp.array([scenes, rows - design.crop[0] + 1, columns - design.crop[1] + 1, 2, 2])
    draws = jax.random.randint(key, (design.stride, design.batch, len(ends)), 0, ends[None, None])

    def crop(draw: Array) -> Float[Array, "2 z x"]:
        scene, row, column, mirror, negate = draw
        pair = jax.lax.dynamic_slice(pairs, (run.level, scene, 0, row, column), (1, 1, 2, *design.crop))[0, 0]
        return (1 - 2 * negate) * jnp.where(mirror, pair[..., ::-1], pair)

    def loss(params: Params, batch: Float[Array, "batch 2 z x"]) -> Array:
        prediction = jnp.asarray(design.network.apply(params, batch[:, 0]))
        return losses.kld_mslae(prediction, batch[:, 1], axis=(-2, -1), kl_weight=run.kl_weight).mean()

    def step(state: State, draws: Array) -> tuple[State, Array]:
        value, gradient = jax.value_and_grad(loss)(state.params, jax.vmap(crop)(draws))
        direction, optimizer = OPTIMIZER.update(gradient, state.optimizer)
        rate = LEARNING_RATE * jnp.minimum((state.step + 1) / WARMUP, 1 - state.step / run.steps)
        return State(state.step + 1, optax.tree.add_scale(state.params, -rate, direction), optimizer), value

    state, values = jax.lax.scan(step, state, draws)
    return state, values.mean()


def train(design: Design, pairs: Pairs, run: Run) -> tuple[Params, list[float]]:
    """The last weights, and the mean loss of each stride."""
    state, curve = start(design, run.seed), []
    for _ in range(run.steps // design.stride):
        state, loss = advance(design, state, pairs, run)
        curve.append(loss)
    return state.params, [round(float(loss), 5) for loss in curve]


@functools.partial(jax.jit, static_argnums=0)
def predict(design: Design, params: Params, pairs: Pairs, level: int) -> Float[Array, "scene z x"]:
    return jnp.asarray(design.network.apply(params, pairs[level, :, 0]))


def scores(images: Float[Array, "scene z x"], pairs: Pairs, level: int) -> dict[str, float]:
    """Means over scenes, on the paper's B-mode. `bias` is `echogenicity` less the target's, in dB."""
    return {name: round(float(value), 4) for name, value in _scores(images, pairs, level).items()}


@jax.jit
def _scores(images: Float[Array, "scene z x"], pairs: Pairs, level: int) -> dict[str, Array]:
    ours, target = (
        jnp.clip(usjax.bmode(each, reference=1.0), *RANGE_DB) for each in (images, pairs[level, :, 1])
    )
    each = {
        "bias": ours - target,
        "psnr": metrics.psnr(ours, target),
        "ssim": metrics.ssim(ours, target),
        "kl": metrics.histogram_kl(ours, target),
        "echogenicity": ours,
        "spread": ours.std((-2, -1)),
    }
    return jax.tree.map(jnp.mean, each)
