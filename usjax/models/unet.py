"""The residual U-Net of Viñals and Thiran, J. Imaging 9:256, 2023."""

import functools

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float, Shaped

from usjax.models.convolutions import Conv1x1, Features, SeluConv
from usjax.models.running import Residual, add_residual


class Block(nn.Module):
    """`x + selu(conv(selu(conv(x))))`."""

    pytorch_init: bool
    cpu: bool

    @nn.compact
    def __call__(self, x: Features) -> Features:
        conv = functools.partial(SeluConv, x.shape[-1], pytorch_init=self.pytorch_init, cpu=self.cpu)
        # A weak branch keeps the variance from doubling at every block.
        return conv(gain=0.01, name="second")(conv(name="first")(x), skip=x)


class Layers(Residual):
    """From images with one channel, whose sides divide by 2 ** depth, to what is added to them."""

    width: int = 16
    depth: int = 4
    pytorch_init: bool = False
    remat: bool = False

    @nn.compact
    def __call__(self, x: Features) -> Features:
        mix = functools.partial(Conv1x1, pytorch_init=self.pytorch_init)
        conv = functools.partial(SeluConv, pytorch_init=self.pytorch_init, cpu=self.cpu)
        block = functools.partial(nn.remat(Block) if self.remat else Block, self.pytorch_init, self.cpu)

        def expand(x: Features) -> Features:
            return mix(self.width, name="expand")(x)

        def contract(x: Features) -> Features:
            return mix(1, gain=0.0, name="contract")(x)

        def encode(level: int, x: Features) -> tuple[Features, Features]:
            skip = block(name=f"encode_{level}")(x if level else expand(x))
            return skip, conv(2 * skip.shape[-1], resample="down", name=f"down_{level}")(skip)

        def decode(level: int, x: Features, skip: Features) -> Features:
            x = conv(x.shape[-1], resample="up", name=f"up_{level}")(x)
            x = conv(skip.shape[-1], name=f"narrow_{level}")(x, skip=skip)
            x = block(name=f"decode_{level}")(x)
            return x if level else contract(x)

        skips, values = [], x.size * self.width
        for level in range(self.depth):
            skip, x = self.stage(functools.partial(encode, level), x, size=values // 2**level)
            skips.append(skip)
        x = block(name="middle_0")(x if self.depth else expand(x))
        x = block(name="middle_1")(x)
        for level in reversed(range(self.depth)):
            x = self.stage(functools.partial(decode, level), x, skips[level], size=values // 2**level)
        return x if self.depth else contract(x)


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
        self._check(images)
        tiny = images.size * self.width**2 <= 2**16  # Then the plain layers win, by compiling sooner.
        form = "plain" if tiny and self.layers == "auto" else self.layers
        layers = Layers(False, self.width, self.depth, self.initialization == "pytorch", self.remat)
        return add_residual(self, layers, images, multiple=2**self.depth, dtype=self.dtype, form=form)

    @nn.nowrap
    def _check(self, images: Shaped[Array | np.ndarray, "..."]) -> None:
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
