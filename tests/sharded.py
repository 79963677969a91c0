"""The ways in which users spread a batch over the four CPU devices of the tests."""

import re

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

MESHES = ["explicit", "automatic"]
WAYS = [*MESHES, "shard_map", "pmap"]
BY_ITEM = PartitionSpec("batch")


def mesh_of(way):
    return Mesh(np.array(jax.devices()), "batch") if way == "automatic" else jax.make_mesh((4,), ("batch",))


def split(way, *batches):
    return [jax.device_put(batch, NamedSharding(mesh_of(way), BY_ITEM)) for batch in batches]


def spread(way, function):
    """`function` of batches, jitted to run on what `split` returns."""
    if way == "shard_map":
        return jax.jit(jax.shard_map(function, mesh=mesh_of(way), in_specs=BY_ITEM, out_specs=BY_ITEM))
    return jax.jit(function)


def run(way, function, *batches):
    """`function(*batches)` in NumPy, with a quarter of each batch on each device."""
    if way != "pmap":
        return np.asarray(spread(way, function)(*split(way, *batches)))
    return np.concatenate(jax.pmap(function)(*(each.reshape(4, -1, *each.shape[1:]) for each in batches)))


def collectives(way, function, *batches):
    """The kinds of exchange between devices in the compiled program."""
    text = spread(way, function).lower(*split(way, *batches)).compile().as_text()
    return set(re.findall(r"all-gather|all-reduce|all-to-all|collective-permute", text))
