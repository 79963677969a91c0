"""A loop over frames that compiles nothing for a clip of another length."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from usjax._core.pytree import is_concrete

State, Input, Output = TypeVar("State"), TypeVar("Input"), TypeVar("Output")


def over_frames(
    step: Callable[[State, Input], tuple[State, Output]],
    state: State,
    inputs: Input,
    *,
    reverse: bool = False,
) -> tuple[State, Output]:
    """As `jax.lax.scan`. Where values are known it loops in Python, and stacks the outputs in NumPy."""
    if not is_concrete(state, inputs, jnp.zeros(())):
        return jax.lax.scan(step, state, inputs, reverse=reverse)
    count, stacks = len(jax.tree.leaves(inputs)[0]), list[np.ndarray]()
    for index in range(count)[:: -1 if reverse else 1]:
        state, output = step(state, jax.tree.map(lambda each, index=index: each[index], inputs))
        leaves, structure = jax.tree.flatten(output)
        stacks = stacks or [np.empty((count, *leaf.shape), leaf.dtype) for leaf in leaves]
        for stack, leaf in zip(stacks, leaves, strict=True):
            stack[index] = leaf
    return state, jax.tree.unflatten(structure, stacks)
