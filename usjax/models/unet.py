"""The residual U-Net of Viñals and Thiran, J. Imaging 9:256, 2023."""

import functools
from typing import Any, TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float, Shaped

from usjax._core.platforms import by_platform
from usjax._core.sharding import on_each_device, varying_like
from usjax.models import convolutions
from usjax.models.convolutions import Weights
from usjax.models.cpu.strips import in_strips
from usjax.models.layers import Layer

AllWeights: TypeAlias = dict[str, Weights | tuple[Weights, Weights]]
"""The weights of each layer or block, by name."""


class Conv(Layer):
    """The kernel and the bias of a convolution."""

    inputs: int
    outputs: int
    pytorch_init: bool
    size: int = 3
    gain: float = 1.0
    """Scales the variance of our own initialisation."""

    @nn.compact
    def __call__(self) -> Weights:
        kernel_init: Any = nn.initializers.variance_scaling(self.gain, "fan_in", "normal")
        bias_init: Any = nn.initializers.zeros
        if self.pytorch_init:
            # PyTorch counts a transposed layer's fan-in from its outputs, which here equal its inputs.
            bound = (self.size**2 * self.inputs) ** -0.5
            kernel_init = bias_init = functools.partial(jax.random.uniform, minval=-bound, maxval=bound)
        shape = (self.size, self.size, self.inputs, self.outputs)
        kernel = jnp.asarray(self.param("kernel", kernel_init, shape, jnp.float32))
        return kernel, jnp.asarray(self.param("bias", bias_init, shape[-1:], jnp.float32))[None, None, None]


class Block(nn.Module):
    """The weights of `x + selu(conv(selu(conv(x))))`."""

    channels: int
    pytorch_init: bool

    @nn.compact
    def __call__(self) -> tuple[Weights, Weights]:
        conv = functools.partial(Conv, self.channels, self.channels, self.pytorch_init)
        # A weak branch keeps the variance from doubling at every block.
        return conv(name="first")(), conv(gain=0.01, name="second")()


class UNet(nn.Module):
    """Enhance normalised RF images, `(batch, z, x)` of any size. The defaults give 4,712,609 parameters.

    Attributes:
        width: Channels at full resolution. They double at each level.
        depth: How many times the image is halved.
        dtype: Of the layers' arithmetic. Parameters, and the sum with the input, stay in float32.
        initialization: `"identity"` starts as the identity; `"pytorch"` is the default of PyTorch.
        remat: Recompute each block in the backward pass, to save memory. The parameters are the same.
        layers: `"cpu"`, or `"plain"` for a GPU or TPU. The function is the same, and `"auto"` picks.
    """

    width: int = 16
    depth: int = 4
    dtype: DTypeLike = jnp.float32
    initialization: str = "identity"
    remat: bool = False
    layers: str = "auto"

    @nn.compact
    def __call__(
        self, images: Shaped[Array | np.ndarray, "..."], train: bool = False
    ) -> Float[Array, "batch z x"]:
        if images.ndim != 3 or 0 in images.shape[1:]:
            raise ValueError(f"UNet takes (batch, z, x), not {images.shape}: for one image, pass image[None]")
        if jnp.iscomplexobj(images):
            raise TypeError("UNet takes real RF images: pass the real part of an analytic image")
        if self.initialization not in ("identity", "pytorch"):
            raise ValueError(f"initialization must be 'identity' or 'pytorch', not {self.initialization!r}")
        if self.width < 1 or self.depth < 0:
            raise ValueError(
                f"width must be at least 1 and depth at least 0, not {self.width} and {self.depth}"
            )
        if self.layers not in ("auto", "cpu", "plain"):
            raise ValueError(f"layers must be 'auto', 'cpu' or 'plain', not {self.layers!r}")
        tiny = images.size * self.width**2 <= 2**16  # Then the plain layers win, by compiling sooner.
        layers = "plain" if tiny and self.layers == "auto" else self.layers
        return _enhanced(images, self._weights(), self.depth, self.dtype, layers, self.remat)

    @nn.nowrap
    def _weights(self) -> AllWeights:
        conv = functools.partial(Conv, pytorch_init=self.initialization == "pytorch")
        block = functools.partial(Block, pytorch_init=self.initialization == "pytorch")
        modules = [
            conv(1, self.width, size=1, name="expand"),
            conv(self.width, 1, size=1, gain=0.0, name="contract"),
            *(block(self.width * 2**self.depth, name=f"middle_{index}") for index in range(2)),
        ]
        for level in range(self.depth):
            channels = self.width * 2**level
            modules += [
                block(channels, name=f"encode_{level}"),
                conv(channels, 2 * channels, name=f"down_{level}"),
                conv(2 * channels, 2 * channels, name=f"up_{level}"),
                conv(2 * channels, channels, name=f"narrow_{level}"),
                block(channels, name=f"decode_{level}"),
            ]
        return {str(module.name): module() for module in modules}


@functools.partial(jax.jit, static_argnums=(2, 3, 4, 5))
def _enhanced(
    images: Shaped[Array, "batch z x"],
    weights: AllWeights,
    depth: int,
    dtype: DTypeLike,
    layers: str,
    remat: bool,
) -> Float[Array, "batch z x"]:
    """The images plus the network's residual. Each device takes its own part of the batch."""
    on_cpu, plain = (functools.partial(_residual, depth=depth, cpu=cpu, remat=remat) for cpu in (True, False))
    auto = functools.partial(by_platform, cpu=on_cpu, accelerator=plain)
    network = {"cpu": on_cpu, "plain": plain, "auto": auto}[layers]

    def enhance(images: Array, weights: AllWeights) -> Array:
        _, rows, columns = images.shape
        x = jnp.pad(images, [(0, 0), (0, -rows % 2**depth), (0, -columns % 2**depth)])[..., None]
        residual = network(*jax.tree.map(lambda leaf: leaf.astype(dtype), varying_like((weights, x))))
        return images + residual[:, :rows, :columns, 0].astype(jnp.promote_types(dtype, jnp.float32))

    return on_each_device(enhance, images, weights, axes=1)


def _residual(
    weights: AllWeights, images: Float[Array, "batch z x 1"], *, depth: int, cpu: bool, remat: bool
) -> Float[Array, "batch z x 1"]:
    layer = convolutions.for_cpu if cpu else convolutions.plain

    def block(x: Array, pair: Any) -> Array:
        return layer(layer(x, pair[0]), pair[1], skip=x)

    block = jax.checkpoint(block) if remat else block

    # The 1×1 layers belong to the top level's stages, so that their wide sides exist only in strips.
    def enter(level: int, weights: Any, x: Array) -> Array:
        return x if level else _mix(x, weights["expand"])

    def leave(level: int, weights: Any, x: Array) -> Array:
        return x if level else _mix(x, weights["contract"])

    def encode(level: int, weights: Any, x: Array) -> tuple[Array, Array]:
        skip = block(enter(level, weights, x), weights[f"encode_{level}"])
        return skip, layer(skip, weights[f"down_{level}"], "down")

    def decode(level: int, weights: Any, x: Array, skip: Array) -> Array:
        x = layer(layer(x, weights[f"up_{level}"], "up"), weights[f"narrow_{level}"], skip=skip)
        return leave(level, weights, block(x, weights[f"decode_{level}"]))

    def run(stage: Any, level: int, *maps: Array) -> Any:
        width = jax.tree.leaves(weights["expand"])[0].size
        stage, size = functools.partial(stage, level), images.size * width // 2**level
        return in_strips(stage, size, weights, *maps) if cpu else stage(weights, *maps)

    x, skips = jnp.moveaxis(images, 0, 2) if cpu else images, []
    for level in range(depth):
        skip, x = run(encode, level, x)
        skips.append(skip)
    x = block(block(enter(depth, weights, x), weights["middle_0"]), weights["middle_1"])
    x = leave(depth, weights, x)
    for level in reversed(range(depth)):
        x = run(decode, level, x, skips[level])
    return jnp.moveaxis(x, 2, 0) if cpu else x


def _mix(x: Array, weights: Weights) -> Array:
    """A 1×1 convolution."""
    return x @ weights[0][0, 0] + weights[1]
