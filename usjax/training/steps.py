"""The work on the devices: one update of the weights."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax

from usjax.training.config import Optimizer
from usjax.training.devices import AXIS
from usjax.training.interface import Arrays, Params, Task

NEWS = "news"


class State(NamedTuple):
    """All that a checkpoint holds. `average` is the running mean of `params` that validation scores."""

    step: Any
    params: Params
    average: Params
    optimizer: Any


Update: TypeAlias = Callable[..., tuple[State, dict[str, jax.Array]]]


def build_optimizer(config: Optimizer) -> optax.GradientTransformation:
    """Coupled decay joins the gradient, as in PyTorch's `Adam`; the other kind is AdamW's."""
    decay = optax.add_decayed_weights(config.weight_decay)
    moments = optax.scale_by_adam() if config.name == "adam" else _muon()

    def rate(step: Any) -> Any:
        remaining = jnp.maximum(1 - step / config.decay_steps, 0.02) if config.decay_steps else 1
        return config.learning_rate * jnp.minimum((step + 1) / (config.warmup + 1), remaining)

    return optax.chain(
        optax.clip_by_global_norm(config.clip) if config.clip else optax.identity(),
        *((decay, moments) if config.coupled_decay else (moments, decay)),
        optax.scale_by_learning_rate(rate),
    )


def _muon() -> optax.GradientTransformation:
    """Orthogonalised momentum, at the size of Adam's steps. A kernel counts as one matrix."""

    def axes(leaf: Any) -> Any:
        is_matrix = leaf.ndim > 1 and leaf.shape[-1] > 1
        return optax.contrib.MuonDimensionNumbers(tuple(range(leaf.ndim - 1)), -1) if is_matrix else None

    # A learning rate of −1 leaves the direction as it is, for the decay and the schedule to follow.
    return optax.contrib.muon(
        -1.0, muon_weight_dimension_numbers=lambda params: jax.tree.map(axes, params), consistent_rms=0.2
    )


def initial_state(task: Task, config: Optimizer, seed: int) -> State:
    params = task.init(jax.random.key(seed))
    return State(jnp.zeros((), jnp.int32), params, params, build_optimizer(config).init(params))


def batch_layout(batch: int, devices: int, microbatch: int | None) -> tuple[int, int, int]:
    """Split a batch evenly into `(device, microbatch, example)`, using as many devices as divide it.

    >>> batch_layout(16, devices=4, microbatch=2)
    (4, 2, 2)
    """

    def largest_divisor(number: int, limit: int) -> int:
        return max(divisor for divisor in range(1, limit + 1) if number % divisor == 0)

    devices = largest_divisor(batch, devices)
    examples = largest_divisor(batch // devices, microbatch or batch)
    return devices, batch // devices // examples, examples


def train_step(task: Task, config: Optimizer, seed: int, devices: Sequence[jax.Device]) -> Update:
    """The `pmap` step from a replicated state and a sharded batch to the next state and its metrics.

    Hosts may pass it an array of `news` as well. The greatest of theirs comes back as the metric `NEWS`.
    """
    optimizer = build_optimizer(config)

    def step(
        state: State, batch: Arrays, news: jax.Array | None = None
    ) -> tuple[State, dict[str, jax.Array]]:
        layout = (len(devices), *jax.tree.leaves(batch)[0].shape[:2])
        key = jax.random.fold_in(jax.random.key(seed), state.step)
        keys = jax.random.split(key, int(np.prod(layout))).reshape(layout)[jax.lax.axis_index(AXIS)]

        def accumulate(total: Any, part: Any) -> tuple[Any, None]:
            share = jax.value_and_grad(lambda params: task.loss(params, *part).mean() / layout[1])
            return optax.tree.add(total, share(state.params)), None

        zero = jnp.zeros(()), optax.tree.zeros_like(state.params)
        if layout[1] == 1:  # XLA runs convolutions slower inside a loop.
            total, _ = accumulate(zero, jax.tree.map(lambda leaf: leaf[0], (batch, keys)))
        else:
            total, _ = jax.lax.scan(accumulate, zero, (batch, keys))
        loss, gradient = jax.lax.pmean(total, AXIS)
        updates, optimizer_state = optimizer.update(gradient, state.optimizer, state.params)
        params = optax.apply_updates(state.params, updates)
        # The average's memory grows with the run, so that a short run is not held back by its start.
        memory = jnp.minimum(config.average, state.step / (state.step + 10))
        average = optax.incremental_update(params, state.average, 1 - memory)
        metrics = {"loss": loss, "gradient_norm": optax.tree.norm(gradient)}
        if news is not None:
            metrics[NEWS] = jax.lax.pmax(news, AXIS)
        return State(state.step + 1, params, average, optimizer_state), metrics

    return jax.pmap(step, AXIS, devices=devices, donate_argnums=0)
