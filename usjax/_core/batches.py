"""Working through many items in bounded memory."""

import math
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp

Item = TypeVar("Item")
T = TypeVar("T")


def map_in_groups(function: Callable[[Item], T], items: Item, most: int) -> T:
    """`jax.vmap(function)(items)`, on no more than `most` items at a time, and at least one.

    The groups are of one size, with the last item repeated to fill them, so `function` is compiled once.
    """
    count = len(jax.tree.leaves(items)[0])
    groups = math.ceil(count / max(most, 1))
    if groups <= 1:
        return jax.vmap(function)(items)
    size = math.ceil(count / groups)

    def grouped(leaf: jax.Array) -> jax.Array:
        padding = [(0, groups * size - count)] + [(0, 0)] * (leaf.ndim - 1)
        return jnp.pad(leaf, padding, "edge").reshape(groups, size, *leaf.shape[1:])

    results = jax.lax.map(jax.vmap(function), jax.tree.map(grouped, items))
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2)[:count], results)
