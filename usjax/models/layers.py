"""Flax's layers, for a batch that may be split over a mesh's explicit axes.

There, JAX gives the gradient of a product only if the weights are typed as lying on the same mesh.
"""

import functools

import flax.linen as nn
import jax
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec
from jax.typing import DTypeLike

from usjax.pytree import is_concrete


def _on_one_mesh(
    *arrays: Array | None, dtype: DTypeLike | None = None, inexact: bool = True
) -> list[Array | None]:
    """Flax's `promote_dtype` for a layer's input and its weights, which it also puts on that input's mesh."""
    x, *weights = arrays
    sharding = getattr(x, "sharding", None) if is_concrete(x) else jax.typeof(x).sharding
    if isinstance(sharding, NamedSharding) and sharding.mesh.explicit_axes:
        weights = jax.reshard(weights, NamedSharding(sharding.mesh, PartitionSpec()))
    return nn.dtypes.promote_dtype(x, *weights, dtype=dtype, inexact=inexact)


Dense = functools.partial(nn.Dense, promote_dtype=_on_one_mesh)
Conv = functools.partial(nn.Conv, promote_dtype=_on_one_mesh)
