"""Running a network of `convolutions` in each platform's form, with each device on its part of the batch."""

import functools
from collections.abc import Callable, Mapping
from typing import TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float, Shaped

from usjax._core.platforms import by_platform
from usjax._core.sharding import on_each_device, varying_like
from usjax.models.convolutions import Features
from usjax.models.cpu.strips import in_strips, is_large

T = TypeVar("T")


class Residual(nn.Module):
    """Layers that work out a correction to images with one channel.

    Attributes:
        cpu: Whether they take the CPU's form, whose maps are `(z, x, batch, channel)`.
    """

    cpu: bool = False

    @nn.nowrap
    def stage(self, layers: Callable[..., T], *maps: Features, size: int) -> T:
        """`layers(*maps)`. A CPU takes them in strips if their widest map, of `size` values, is large."""
        if not (self.cpu and is_large(size)):
            return layers(*maps)
        apply = jax.jit(_Calling(layers, parent=None).apply, inline=True)  # Traced once for each shape.
        return in_strips(apply, size, self.variables, *maps)


class _Calling(nn.Module):
    """A function that makes layers, as a module that holds their weights."""

    function: Callable[..., object]

    @nn.compact
    def __call__(self, *maps: Features) -> object:
        return self.function(*maps)


def add_residual(
    owner: nn.Module,
    layers: Residual,
    images: Shaped[Array | np.ndarray, "batch z x"],
    *,
    multiple: int,
    dtype: DTypeLike,
    form: str,
) -> Float[Array, "batch z x"]:
    """`images + layers(images)`, with the weights of `layers` held as the `owner`'s own.

    Args:
        multiple: The layers see the images padded to sides that this divides.
        dtype: Of the layers' arithmetic.
        form: "cpu", "plain", or "auto" for that of the platform.
    """
    if owner.is_initializing():
        nn.share_scope(owner, layers)
        layers(jnp.zeros((1, multiple, multiple, 1)))
    unbound = layers.clone(name=None)
    return _add_residual(unbound, multiple, dtype, form, images, {"params": owner.variables["params"]})


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _add_residual(
    layers: Residual,
    multiple: int,
    dtype: DTypeLike,
    form: str,
    images: Shaped[Array, "batch z x"],
    variables: Mapping[str, object],
) -> Float[Array, "batch z x"]:
    def on_cpu(variables: dict, x: Features) -> Features:
        return jnp.moveaxis(layers.clone(cpu=True).apply(variables, jnp.moveaxis(x, 0, 2)), 2, 0)  # type: ignore[arg-type]

    auto = functools.partial(by_platform, cpu=on_cpu, accelerator=layers.apply)
    network: Callable[..., Features] = {"cpu": on_cpu, "plain": layers.apply, "auto": auto}[form]  # type: ignore[assignment]

    def on_one_device(images: Array, variables: dict) -> Array:
        _, rows, columns = images.shape
        x = jnp.pad(images, [(0, 0), (0, -rows % multiple), (0, -columns % multiple)])[..., None]
        residual = network(*jax.tree.map(lambda leaf: leaf.astype(dtype), varying_like((variables, x))))
        return images + residual[:, :rows, :columns, 0].astype(jnp.promote_types(dtype, jnp.float32))

    return on_each_device(on_one_device, images, variables, axes=1)
