"""Flax's layers, with the same parameters, made quicker to trace and ready for a sharded batch."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec
from jax.typing import DTypeLike

from usjax._core.pytree import is_concrete


def _on_one_mesh(
    *arrays: Array | None, dtype: DTypeLike | None = None, inexact: bool = True
) -> list[Array | None]:
    """Flax's `promote_dtype` for a layer's input and its weights, which it also puts on that input's mesh.

    With a batch split over explicit axes, JAX gives a product's gradient only if the weights lie there too.
    """
    x, *weights = arrays
    sharding = getattr(x, "sharding", None) if is_concrete(x) else jax.typeof(x).sharding
    if isinstance(sharding, NamedSharding) and sharding.mesh.explicit_axes:
        weights = jax.reshard(weights, NamedSharding(sharding.mesh, PartitionSpec()))
    return nn.dtypes.promote_dtype(x, *weights, dtype=dtype, inexact=inexact)


class Layer(nn.Module):
    """Flax traces an initialiser to check the shape of a weight that it is given. Zeros tell it sooner."""

    @nn.nowrap
    def param(self, name: str, init_fn: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        init_fn = nn.initializers.zeros if self.has_variable("params", name) else init_fn
        return super().param(name, init_fn, *arguments, **options)


class Dense(Layer, nn.Dense):
    promote_dtype: Callable[..., list[Array | None]] = _on_one_mesh


class Conv(Layer, nn.Conv):
    promote_dtype: Callable[..., list[Array | None]] = _on_one_mesh
