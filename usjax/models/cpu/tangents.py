"""A helper for derivative rules that take symbolic zeros."""

from collections.abc import Callable
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero


def sparse_jvp(function: Callable[..., Any], primals: Any, tangents: Any) -> Any:
    """`jax.jvp`, with no work for the arguments whose tangents are symbolic zeros."""
    leaves, tree = jax.tree.flatten(primals)
    dots = {i: dot for i, dot in enumerate(jax.tree.leaves(tangents)) if not isinstance(dot, SymbolicZero)}

    def of_varied(varied: dict[int, Any]) -> Any:
        return function(*jax.tree.unflatten(tree, [varied.get(i, leaf) for i, leaf in enumerate(leaves)]))

    return jax.jvp(of_varied, ({i: leaves[i] for i in dots},), (dots,))
