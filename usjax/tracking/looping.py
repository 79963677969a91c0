"""Loops that compile nothing for another number of frames or nodes."""

from collections.abc import Callable
from typing import TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Shaped

from usjax._core.pytree import is_concrete
from usjax._core.units import Values

State = TypeVar("State")
Output = TypeVar("Output")


def in_batches(points: Shaped[np.ndarray, "point 2"], size: int) -> Shaped[np.ndarray, "batch size 2"]:
    """Whole batches. The first points come again to fill the last one."""
    return np.resize(points, (-(-len(points) // size), size, 2))


def over_frames(
    step: Callable[..., tuple[object, Output]],
    state: State,
    inputs: object,
    *,
    reverse: bool = False,
) -> tuple[State, Output]:
    """As `jax.lax.scan`. Where values are known it loops in Python, and stacks the outputs in NumPy."""
    typed = cast(Callable[[State, object], tuple[State, Output]], step)  # NumPy arrays may become JAX's.
    if not is_concrete(state, inputs, jnp.zeros(())):
        return jax.lax.scan(typed, state, inputs, reverse=reverse)
    count, stacks = len(jax.tree.leaves(inputs)[0]), list[np.ndarray]()

    def store(index: int, leaves: list[Values]) -> None:
        for stack, leaf in zip(stacks, leaves, strict=True):
            stack[index] = leaf

    pending = None  # An output is stored a step late, so that the device has work while the host waits.
    for index in range(count)[:: -1 if reverse else 1]:
        state, output = typed(state, jax.tree.map(lambda each, index=index: each[index], inputs))
        leaves, structure = jax.tree.flatten(output)
        stacks = stacks or [np.empty((count, *leaf.shape), leaf.dtype) for leaf in leaves]
        if pending:
            store(*pending)
        pending = index, leaves
    store(index, leaves)
    return state, jax.tree.unflatten(structure, stacks)
