"""Frozen dataclasses as pytrees."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Generic, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import GetAttrKey

T = TypeVar("T")


def static(**options: Any) -> Any:
    """Mark a field as part of the tree's structure, so that `jit` specialises on it."""
    return dataclasses.field(metadata={"static": True}, **options)


class Flags(Generic[T]):
    """A field that reads as booleans. Its leaf holds them as 0 and 1, since `grad` refuses a boolean leaf."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, node: object, owner: type) -> T:
        leaf = None if node is None else vars(node)[self.name]
        return leaf > 0.5 if isinstance(leaf, np.ndarray | jax.Array) else leaf  # type: ignore[return-value]

    def __set__(self, node: object, value: T) -> None:
        raise dataclasses.FrozenInstanceError(f"cannot assign to field {self.name!r}")


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static,))
def pytree(cls: type[T]) -> type[T]:
    """Make `cls` a frozen dataclass and a pytree.

    Unflattening skips the constructor and its checks: a gradient has the structure of a probe, but not
    the values of one.
    """
    dataclasses.dataclass(frozen=True, eq=False)(cls)
    fields = dataclasses.fields(cls)  # type: ignore[arg-type]
    statics = [field.name for field in fields if field.metadata.get("static")]
    leaves = [field.name for field in fields if field.name not in statics]

    def flatten(node: T) -> tuple[list[tuple[GetAttrKey, object]], tuple[object, ...]]:
        children = [(GetAttrKey(name), vars(node)[name]) for name in leaves]
        return children, tuple(getattr(node, name) for name in statics)

    def unflatten(constants: tuple[object, ...], children: Iterable[object]) -> T:
        node = object.__new__(cls)
        vars(node).update(zip([*statics, *leaves], [*constants, *children], strict=True))
        return node

    jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)
    return cls


def is_concrete(*trees: object) -> bool:
    """Whether every leaf has values that Python can read."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def store(node: object, **fields: object) -> None:
    """Set fields of a frozen dataclass while it is being constructed."""
    vars(node).update(fields)


def namespace(*trees: object) -> Any:
    """NumPy if no leaf is a JAX array, so that known geometry stays readable inside `jit`."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees)) else np
