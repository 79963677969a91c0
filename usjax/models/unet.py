"""The residual U-Net of Viñals and Thiran, J. Imaging 9:256, 2023."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Shaped

from usjax.models import convolutions


class Conv(nn.Module):
    """A 3×3 convolution and SELU, or with `size=1` a bare 1×1 convolution."""

    features: int
    pytorch_init: bool
    resample: str = "same"
    size: int = 3
    gain: float = 1.0
    """Scales the variance of our own initialisation."""

    @nn.compact
    def __call__(self, x: Float[Array, "batch z x channel"]) -> Float[Array, "batch _ _ features"]:
        kernel_init: Any = nn.initializers.variance_scaling(self.gain, "fan_in", "normal")
        bias_init: Any = nn.initializers.zeros
        if self.pytorch_init:
            # PyTorch counts a transposed layer's fan-in from its outputs, which here equal its inputs.
            bound = (self.size**2 * x.shape[-1]) ** -0.5
            kernel_init = bias_init = functools.partial(jax.random.uniform, minval=-bound, maxval=bound)
        shape = (self.size, self.size, x.shape[-1], self.features)
        kernel = jnp.asarray(self.param("kernel", kernel_init, shape, jnp.float32), x.dtype)
        bias = jnp.asarray(self.param("bias", bias_init, shape[-1:], jnp.float32), x.dtype)[None, None, None]
        if self.size == 1:
            return x @ kernel[0, 0] + bias
        layer = convolutions.phased if jax.default_backend() == "cpu" else convolutions.plain
        return layer(x, kernel, bias, self.resample)


class Block(nn.Module):
    """`x + selu(conv(selu(conv(x))))`."""

    pytorch_init: bool

    @nn.compact
    def __call__(self, x: Float[Array, "batch z x channel"]) -> Float[Array, "batch z x channel"]:
        conv = functools.partial(Conv, x.shape[-1], self.pytorch_init)
        # A weak branch keeps the variance from doubling at every block.
        return x + conv(gain=0.01, name="second")(conv(name="first")(x))


class UNet(nn.Module):
    """Enhance normalised RF images, `(batch, z, x)` of any size. The defaults give 4,712,609 parameters.

    Attributes:
        width: Channels at full resolution. They double at each level.
        depth: How many times the image is halved.
        dtype: Of the layers' arithmetic. Parameters, and the sum with the input, stay in float32.
        initialization: `"identity"` starts as the identity; `"pytorch"` is the default of PyTorch.
        remat: Recompute each block in the backward pass, to save memory. The parameters are the same.
    """

    width: int = 16
    depth: int = 4
    dtype: Any = jnp.float32
    initialization: str = "identity"
    remat: bool = False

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
        pytorch_init = self.initialization == "pytorch"
        conv = functools.partial(Conv, pytorch_init=pytorch_init)
        block = functools.partial(nn.remat(Block) if self.remat else Block, pytorch_init=pytorch_init)

        _, rows, columns = images.shape
        padding = [(0, 0), (0, -rows % 2**self.depth), (0, -columns % 2**self.depth)]
        x = conv(self.width, size=1, name="expand")(jnp.pad(images, padding).astype(self.dtype)[..., None])
        skips = []
        for level in range(self.depth):
            skips.append(block(name=f"encode_{level}")(x))
            x = conv(2 * x.shape[-1], resample="down", name=f"down_{level}")(skips[-1])
        x = block(name="middle_1")(block(name="middle_0")(x))
        for level in reversed(range(self.depth)):
            x = conv(x.shape[-1], resample="up", name=f"up_{level}")(x)
            x = conv(x.shape[-1] // 2, name=f"narrow_{level}")(x)
            x = block(name=f"decode_{level}")(x + skips[level])
        residual = conv(1, size=1, gain=0.0, name="contract")(x)
        return images + residual[:, :rows, :columns, 0].astype(jnp.promote_types(self.dtype, jnp.float32))
