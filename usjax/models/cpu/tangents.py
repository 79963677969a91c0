"""A helper for derivative rules that take symbolic zeros."""

from collections.abc import Callable

import jax
from jax.custom_derivatives import SymbolicZero
from jaxtyping import PyTree


def sparse_jvp(function: Callable[..., PyTree], primals: tuple, tangents: tuple) -> tuple[PyTree, PyTree]:
    """`jax.jvp`, with no work for the arguments whose tangents are symbolic zeros."""
    leaves, tree = jax.tree.flatten(primals)
    dots = {i: dot for i, dot in enumerate(jax.tree.leaves(tangents)) if not isinstance(dot, SymbolicZero)}

    def of_varied(varied: dict[int, jax.Array]) -> PyTree:
        return function(*jax.tree.unflatten(tree, [varied.get(i, leaf) for i, leaf in enumerate(leaves)]))

    return jax.jvp(of_varied, ({i: leaves[i] for i in dots},), (dots,))
