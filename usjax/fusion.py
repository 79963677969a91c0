"""Control over which operations XLA fuses."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

T = TypeVar("T")


def isolated(function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments)`, compiled apart from its surroundings.

    XLA's CPU compiler fuses arithmetic into pads, slices, gathers and scatters, where it then runs one
    element at a time. It fuses through an optimisation barrier too, but not through a branch.
    """
    if jax.default_backend() != "cpu":
        return function(*arguments)
    shapes = jax.eval_shape(function, *arguments)
    always = jax.lax.optimization_barrier(True)
    return jax.lax.cond(always, function, lambda *_: jax.tree.map(jnp.zeros_like, shapes), *arguments)
