"""The network's first weights, its loss, and the loop that lowers it."""

from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from usjax.models.cpu import interleaved
from usjax.tracking.lettering import LEVELS, judge
from usjax.training.lettering.scenes import Scene

BATCH, RATE = 4, 7e-3
WIDTH = 32
"""The channels at every size."""
Weights = dict[str, Array]


def fit(scenes: Sequence[Scene], steps: int) -> Iterator[tuple[Weights, float]]:
    """The weights and the loss after each step."""
    rate = optax.warmup_cosine_decay_schedule(0, RATE, min(100, steps // 2), steps)
    optimizer = optax.chain(optax.clip_by_global_norm(1), optax.contrib.muon(rate, weight_decay=0.05))

    @jax.jit
    def step(weights: Weights, state: optax.OptState, *batch: Array) -> tuple[Weights, optax.OptState, Array]:
        value, gradient = jax.value_and_grad(_loss)(weights, *batch)
        updates, state = optimizer.update(gradient, state, weights)
        return optax.apply_updates(weights, updates), state, value

    rng = np.random.default_rng(0)
    weights = initial_weights(scenes[0].features.shape[-1], rng)
    state = optimizer.init(weights)
    for _ in range(steps):
        batch = [_flipped(scenes[index], rng) for index in rng.integers(len(scenes), size=BATCH)]
        weights, state, value = step(weights, state, *map(np.stack, zip(*batch, strict=True)))
        yield weights, float(value)


def convolve(x: Array, kernel: Array, stride: int) -> Array:
    """`usjax.tracking.lettering.convolve` in JAX, with a gradient that is quick on a CPU."""
    kernel, resample = kernel.reshape(3, 3, x.shape[-1], -1), "same" if stride == 1 else "down"
    return jnp.moveaxis(interleaved.convolve(jnp.moveaxis(x, 0, 2), kernel, resample), 2, 0)


def _loss(weights: Weights, features: Array, words: Array, counts: Array) -> Array:
    return (counts * optax.sigmoid_binary_cross_entropy(judge(weights, features, convolve), words)).mean()


def _flipped(scene: Scene, rng: np.random.Generator) -> Scene:
    down, across = rng.choice([1, -1], p=[0.75, 0.25]), rng.choice([1, -1])
    return Scene(*(each[::down, ::across] for each in scene))


def initial_weights(channels: int, rng: np.random.Generator) -> Weights:
    shapes, kernel = {"down_0": (9 * channels, WIDTH)}, (9 * WIDTH, WIDTH)
    for level in range(1, LEVELS):
        shapes |= {f"down_{level}": kernel, f"encode_{level}": kernel}
    for level in range(2, LEVELS):
        shapes |= {f"up_{level}": (WIDTH, WIDTH), f"decode_{level}": kernel}
    weights = {name: rng.normal(0, shape[0] ** -0.5, shape) for name, shape in shapes.items()}
    weights |= {f"{name}_bias": np.zeros(shape[1]) for name, shape in shapes.items() if "up" not in name}
    weights |= {"logit": rng.normal(0, 0.05, WIDTH), "logit_bias": np.array(-2.0)}
    return {name: jnp.asarray(each, jnp.float32) for name, each in weights.items()}
