"""The work on the devices: one update of the weights."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

from usjax.training.devices import AXIS
from usjax.training.interface import Arrays, Params, StatefulTask, Task
from usjax.training.settings import Optimizer

NEWS = "news"
T = TypeVar("T")


class State(NamedTuple):
    """All that a checkpoint holds. `average` is the running mean of `params` that validation scores.

    For a `StatefulTask`, each of the two holds its own state beside its weights.
    """

    step: jax.Array | np.ndarray | np.integer
    params: Params
    average: Params
    optimizer: optax.OptState


Total: TypeAlias = tuple[jax.Array, Params]
"""A loss and its gradient, summed over microbatches."""
Update: TypeAlias = Callable[..., tuple[State, dict[str, jax.Array]]]


def build_optimizer(config: Optimizer) -> optax.GradientTransformation:
    """Coupled decay joins the gradient, as in PyTorch's `Adam`; the other kind is AdamW's."""
    decay = optax.add_decayed_weights(config.weight_decay)
    moments = optax.scale_by_adam() if config.name == "adam" else _muon()

    def rate(step: ArrayLike) -> jax.Array:
        remaining = jnp.maximum(1 - step / config.decay_steps, 0.02) if config.decay_steps else 1
        return config.learning_rate * jnp.minimum((step + 1) / (config.warmup + 1), remaining)

    return optax.chain(
        optax.clip_by_global_norm(config.clip) if config.clip else optax.identity(),
        *((decay, moments) if config.coupled_decay else (moments, decay)),
        optax.scale_by_learning_rate(rate),
    )


def _muon() -> optax.GradientTransformation:
    """Orthogonalised momentum, at the size of Adam's steps. A kernel counts as one matrix."""

    def axes(leaf: jax.Array) -> optax.contrib.MuonDimensionNumbers | None:
        is_matrix = leaf.ndim > 1 and leaf.shape[-1] > 1
        return optax.contrib.MuonDimensionNumbers(tuple(range(leaf.ndim - 1)), -1) if is_matrix else None

    # A learning rate of −1 leaves the direction as it is, for the decay and the schedule to follow.
    return optax.contrib.muon(
        -1.0, muon_weight_dimension_numbers=lambda params: jax.tree.map(axes, params), consistent_rms=0.2
    )


def initial_state(task: Task, config: Optimizer, seed: int) -> State:
    params = task.init(jax.random.key(seed))
    return State(
        jnp.zeros((), jnp.int32), params, params, build_optimizer(config).init(_parts(task, params)[0])
    )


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

        weights, statistics = _parts(task, state.params)

        def accumulate(total: Total, part: Arrays, keys: jax.Array) -> tuple[Total, Params]:
            def share(weights: Params) -> tuple[jax.Array, Params]:
                losses, proposed = _loss_and_state(task, weights, statistics, part, keys)
                return losses.mean() / layout[1], proposed

            (loss, proposed), gradient = jax.value_and_grad(share, has_aux=True)(weights)
            return optax.tree.add(total, (loss, gradient)), proposed

        zero = jnp.zeros(()), optax.tree.zeros_like(weights)
        total, proposed = _over_microbatches(accumulate, zero, batch, keys)
        loss, gradient = jax.lax.pmean(total, AXIS)
        updates, optimizer_state = optimizer.update(gradient, state.optimizer, weights)
        weights, statistics = optax.apply_updates(weights, updates), _agreed(statistics, proposed)

        # The average's memory grows with the run, so that a short run is not held back by its start.
        memory = jnp.minimum(config.average, state.step / (state.step + 10))
        mean_weights, mean_statistics = _parts(task, state.average)
        mean_weights = optax.incremental_update(weights, mean_weights, 1 - memory)
        if statistics and config.average:
            # Statistics belong to the weights that made them, so the average makes its own: a forward pass.
            def forward(_: None, part: Arrays, keys: jax.Array) -> tuple[None, Params]:
                return None, _loss_and_state(task, mean_weights, mean_statistics, part, keys)[1]

            mean_statistics = _agreed(mean_statistics, _over_microbatches(forward, None, batch, keys)[1])
        else:
            mean_statistics = statistics
        params, average = _joined(weights, statistics), _joined(mean_weights, mean_statistics)
        metrics = {"loss": loss, "gradient_norm": optax.tree.norm(gradient)}
        if news is not None:
            metrics[NEWS] = jax.lax.pmax(news, AXIS)
        return State(state.step + 1, params, average, optimizer_state), metrics

    return jax.pmap(step, AXIS, devices=devices, donate_argnums=0)


def _parts(task: Task, params: Params) -> tuple[Params, Params]:
    """The weights that the optimiser moves, and the state that the network moves itself."""
    if not isinstance(task, StatefulTask):
        return params, {}
    return {"params": params["params"]}, {name: each for name, each in params.items() if name != "params"}


def _joined(weights: Params, state: Params) -> Params:
    return weights | state if state else weights


def _loss_and_state(
    task: Task, weights: Params, state: Params, batch: Arrays, keys: jax.Array
) -> tuple[jax.Array, Params]:
    if not isinstance(task, StatefulTask):
        return task.loss(weights, batch, keys), {}
    return task.loss_and_state(_joined(weights, state), batch, keys, AXIS)


def _over_microbatches(
    function: Callable[[T, Arrays, jax.Array], tuple[T, Params]], carry: T, batch: Arrays, keys: jax.Array
) -> tuple[T, Params]:
    """`jax.lax.scan` over the first axis of `batch` and `keys`."""
    if len(keys) > 1:
        return jax.lax.scan(lambda carry, part: function(carry, *part), carry, (batch, keys))
    # XLA runs convolutions slower inside a loop.
    carry, output = function(carry, *jax.tree.map(lambda leaf: leaf[0], (batch, keys)))
    return carry, jax.tree.map(lambda leaf: leaf[None], output)


def _agreed(before: Params, proposals: Params) -> Params:
    """One state for all devices, from what each microbatch of each has made of the state `before`.

    Floats take the mean change, so a running mean moves once a step, and a constant does not move by
    rounding. Counters take the greatest value.
    """

    def agree(before: jax.Array, proposals: jax.Array) -> jax.Array:
        if jnp.issubdtype(before.dtype, jnp.inexact):
            return (before + jax.lax.pmean((proposals - before[None]).mean(0), AXIS)).astype(before.dtype)
        return jax.lax.pmax(proposals.max(0), AXIS).astype(before.dtype)

    return jax.tree.map(agree, before, proposals)
