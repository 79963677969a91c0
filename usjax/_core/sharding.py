"""Running a function of whole images on a batch that is spread over devices.

Left to itself, XLA gathers the batch onto every device before a loop over it or an FFT, and JAX refuses such
a loop on a mesh with explicit axes. Inside `shard_map`, each device sees an ordinary array of its own.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

Batch = TypeVar("Batch")
T = TypeVar("T")


def on_each_device(function: Callable[..., T], batch: Batch, *shared: object, axes: int) -> T:
    """`function(batch, *shared)`, with each device working on its own part of `batch`. Call it under `jit`.

    Args:
        function: It must treat the items of the batch independently.
        batch: A tree of arrays whose first `axes` axes are the same. The results must begin with them too.
        shared: Trees of arrays that every device needs whole.
        axes: How many leading axes may stay split. An item that is itself split is gathered.
    """
    mesh = mesh_of((batch, shared))
    if mesh is None:
        return function(batch, *shared)
    if mesh.explicit_axes:
        # Naming no axes means all but those of an outer `vmap`, which may not be named.
        names = () if mesh.are_all_axes_explicit else mesh.explicit_axes + mesh.auto_axes
        splits = (PartitionSpec(*jax.typeof(leaf).sharding.spec[:axes]) for leaf in jax.tree.leaves(batch))
        split = next((each for each in splits if any(each)), PartitionSpec())
        batch = jax.reshard(batch, NamedSharding(mesh, split))
        shared = jax.reshard(shared, NamedSharding(mesh, PartitionSpec()))
    else:
        names, split = mesh.auto_axes, _even_split(mesh, jax.tree.leaves(batch)[0].shape[:axes])
    if not any(split):
        with jax.sharding.use_abstract_mesh(mesh):  # An outer `vmap` may be over a split axis.
            if mesh.explicit_axes:
                function = jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=split)
            return function(batch, *shared)
    whole = [PartitionSpec()] * len(shared)
    parallel = jax.shard_map(
        function, mesh=mesh, in_specs=(split, *whole), out_specs=split, axis_names=set(names)
    )
    return parallel(batch, *shared)


def left_to_compiler(function: Callable[[Batch], T], batch: Batch, *, kept: Sequence[int]) -> T:
    """`function(batch)` with explicit mesh axes made automatic, so that no step must say how it is split.

    Args:
        function: Unlike that of `on_each_device`, it may sum over a split axis.
        batch: A tree of arrays of one rank.
        kept: The axes of those that the results begin with. They stay split as they are.
    """
    mesh = mesh_of(batch)
    if mesh is None:
        return function(batch)
    splits = ([jax.typeof(leaf).sharding.spec[axis] for axis in kept] for leaf in jax.tree.leaves(batch))
    split = PartitionSpec(*next((each for each in splits if any(each)), ()))
    with jax.sharding.use_abstract_mesh(mesh):
        if not mesh.explicit_axes:
            return function(batch)
        return jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=split)(batch)


def mesh_of(tree: object) -> AbstractMesh | None:
    """The mesh that a tree's arrays lie on, if their types show one."""
    meshes = (jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(tree))
    return next((mesh for mesh in meshes if not mesh.empty), None)


def varying_like(tree: T, *others: object) -> T:
    """`tree`, typed as differing between devices wherever it or any of `others` does.

    Inside `shard_map`, a loop's state and both sides of a branch must agree in this, so the zeros that start
    a sum need it. Anywhere else it changes nothing.
    """

    def varying(leaf: object) -> frozenset[str]:
        return jax.typeof(leaf).mat.varying

    names = frozenset().union(*map(varying, jax.tree.leaves((tree, others))))
    if not names:
        return tree
    return jax.tree.map(lambda leaf: jax.lax.pcast(leaf, tuple(names - varying(leaf)), to="varying"), tree)


def copies(array: object) -> int:
    """How many devices are each working on an array like this one: 1 outside `shard_map` and `pmap`."""
    if not isinstance(array, jax.Array):
        return 1
    mesh = jax.typeof(array).sharding.mesh
    return math.prod(mesh.shape[name] for name in mesh.manual_axes)


def reshape_each(batch: jax.Array, *shape: int) -> jax.Array:
    """Reshape each item of `batch`. On explicit axes, JAX must be told to keep the batch split."""
    sharding = jax.typeof(batch).sharding
    kept = sharding.update(spec=PartitionSpec(sharding.spec[0])) if sharding.mesh.explicit_axes else None
    return jax.numpy.reshape(batch, (len(batch), *shape), out_sharding=kept)


def _even_split(mesh: AbstractMesh, shape: tuple[int, ...]) -> PartitionSpec:
    """How to split a batch over automatic mesh axes.

    A trace cannot see how they really split it, so each takes the first axis of the batch that it divides.
    """
    remaining = list(shape)
    names: list[list[str]] = [[] for _ in shape]
    for name in mesh.auto_axes:
        count = mesh.shape[name]
        axis = next((axis for axis, size in enumerate(remaining) if count > 1 and size % count == 0), None)
        if axis is not None:
            remaining[axis] //= count
            names[axis].append(name)
    return PartitionSpec(*(tuple(each) or None for each in names))
