"""Remembering what was worked out from known geometry.

A GPU forms a small image in less time than Python takes to plan it, or to send the geometry over again.
"""

import functools
from typing import Generic, TypeVar

import jax
import numpy as np

T = TypeVar("T")
REMEMBERED = 32
"""How many geometries."""
MOST_BYTES = 2**20
"""Of a geometry that is worth comparing and keeping."""


class ByValue(Generic[T]):
    """A tree of known arrays as a key, which equals that of any tree with the same structure and values."""

    def __init__(self, tree: T) -> None:
        leaves, structure = jax.tree.flatten(tree)
        arrays = map(np.asarray, leaves)
        contents = [(each.dtype, each.shape, each.tobytes()) for each in arrays]
        self.tree, self._key = tree, (structure, *map(type, leaves), *contents)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByValue) and self._key == other._key


def by_value(tree: T) -> ByValue[T] | None:
    """None unless every leaf is on the host, and together they are small."""
    leaves = jax.tree.leaves(tree)
    if any(isinstance(leaf, jax.Array) for leaf in leaves):
        return None
    return ByValue(tree) if sum(getattr(leaf, "nbytes", 8) for leaf in leaves) <= MOST_BYTES else None


def beside(data: object, known: ByValue[T]) -> T:
    """The tree, on the one device that holds `data` if there is such a device. It is sent there once."""
    if not isinstance(data, jax.Array) or isinstance(data, jax.core.Tracer):
        return known.tree
    devices = data.devices()
    if len(devices) > 1 or not jax.sharding.get_abstract_mesh().empty:
        return known.tree
    return _sent(known, *devices, jax.enable_x64.value)


@functools.lru_cache(REMEMBERED)
def _sent(known: ByValue[T], device: jax.Device, x64: bool) -> T:
    # It stays uncommitted, as the host's arrays are. An enclosing `jit` must leave no tracer in the cache.
    with jax.core.eval_context(), jax.default_device(device):
        return jax.device_put(jax.tree.map(_copied, known.tree))


def _copied(leaf: T) -> T:
    """A CPU's array may share the memory of NumPy's, which the caller may yet change."""
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf
