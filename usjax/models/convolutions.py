"""The U-Net's layer, a 3×3 convolution with a bias and SELU, in two forms that give the same function.

Features are `(batch, z, x, channel)` and kernels `(3, 3, in, out)`. `resample` keeps the size (`same`),
halves it (`down`) or doubles it (`up`). Pixels align as in PyTorch with `padding=1`.
"""

from typing import Any, TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

Features: TypeAlias = Float[Array, "batch _ _ _"]
Kernel: TypeAlias = Float[Array, "_ _ _ _"]

LAYOUT = ("NHWC", "HWIO", "NHWC")
SELU_SCALE, SELU_DEPTH = 1.0507009873554805, 1.7580993408473766


def plain(x: Features, kernel: Kernel, bias: Float[Array, "1 1 1 _"], resample: str) -> Features:
    """The layer as one XLA convolution, which is what a GPU or TPU wants."""
    if resample == "up":
        return jax.nn.selu(_convolve(x, kernel, [(1, 2)] * 2, dilation=2) + bias)
    return jax.nn.selu(_convolve(x, kernel, [(1, 1)] * 2, stride=2 if resample == "down" else 1) + bias)


def phased(x: Features, kernel: Kernel, bias: Float[Array, "1 1 1 _"], resample: str) -> Features:
    """The layer with no dilated convolution, forwards or backwards, since those are slow on a CPU."""
    if resample == "same":
        return _selu(_convolve(x, kernel, [(1, 1)] * 2) + bias)
    return _selu((_up if resample == "up" else _down)(x, kernel) + bias)


def _convolve(
    x: Features, kernel: Kernel, padding: list[tuple[int, int]], stride: int = 1, dilation: int = 1
) -> Features:
    return lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, (dilation, dilation), dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def _up(x: Features, kernel: Kernel) -> Features:
    """Even outputs see the middle tap, and odd ones the outer two. Pairs of columns form as channels."""
    batch, rows, columns, _ = x.shape
    kernel = jnp.concatenate([jnp.pad(kernel[:, 1:2], [(0, 0), (0, 1), (0, 0), (0, 0)]), kernel[:, ::2]], -1)
    even, odd = _convolve(x, kernel[1:2], [(0, 0), (0, 1)]), _convolve(x, kernel[::2], [(0, 1), (0, 1)])
    return jnp.stack([even, odd], 2).reshape(batch, 2 * rows, 2 * columns, -1)


@jax.custom_jvp
def _down(x: Features, kernel: Kernel) -> Features:
    return _convolve(x, kernel, [(1, 1)] * 2, stride=2)


@_down.defjvp
def _down_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # A stride is quick, but its transpose is a dilation. So differentiate with 2×2 pixels as channels.
    def folded(x: Features, kernel: Kernel) -> Features:
        batch, rows, columns, channels = x.shape
        x = x.reshape(batch, rows // 2, 2, columns // 2, 2 * channels).swapaxes(2, 3)
        kernel = jnp.pad(kernel, [(1, 0), (1, 0), (0, 0), (0, 0)]).reshape(2, 2, 2, 2 * channels, -1)
        return _convolve(lax.collapse(x, 3), lax.collapse(kernel.swapaxes(1, 2), 2, 4), [(1, 0)] * 2)

    return _down(*primals), jax.jvp(folded, primals, tangents)[1]


@jax.custom_jvp
def _selu(x: Features) -> Features:
    """SELU without `expm1`, and with a derivative that needs only the output, which is kept anyway."""
    negative = SELU_DEPTH * (jnp.exp(x.astype(jnp.promote_types(x.dtype, jnp.float32))) - 1)
    return jnp.where(x > 0, SELU_SCALE * x, negative.astype(x.dtype))


_selu.defjvps(lambda dot, y, _: dot * jnp.where(y > 0, SELU_SCALE, y + SELU_DEPTH))


class Conv3x3(nn.Module):
    """`flax.linen.Conv(features, (3, 3))`, with the same parameters, and quicker on a CPU."""

    features: int
    kernel_init: Any = nn.initializers.lecun_normal()
    bias_init: Any = nn.initializers.zeros

    @nn.compact
    def __call__(self, x: Features) -> Features:
        kernel = self.param("kernel", self.kernel_init, (3, 3, x.shape[-1], self.features), jnp.float32)
        bias = self.param("bias", self.bias_init, (self.features,), jnp.float32)
        kernel, bias = jnp.asarray(kernel, x.dtype), jnp.asarray(bias, x.dtype)[None, None, None]
        if jax.default_backend() == "cpu":
            return _interleaved(x, kernel) + bias
        return _convolve(x, kernel, [(1, 1)] * 2) + bias


@jax.custom_jvp
def _interleaved(x: Features, kernel: Kernel) -> Features:
    """XLA shares only long rows between cores, so the batch becomes one image, columns interleaved."""
    batch, rows, columns, channels = x.shape
    x = x.transpose(1, 2, 0, 3).reshape(1, rows, columns * batch, channels)
    y = lax.conv_general_dilated(x, kernel, (1, 1), [(1, 1), (batch, batch)], None, (1, batch), LAYOUT)
    return y.reshape(rows, columns, batch, -1).transpose(2, 0, 1, 3)


def _flattened(x: Features, kernel: Kernel) -> Features:
    """With channels laid along the row, the kernel's gradient is a product with 3 × channels rows, not 3."""
    channels = x.shape[-1]
    x, kernel = lax.collapse(x, 2)[..., None], lax.collapse(kernel, 1, 3)[:, :, None]
    return lax.conv_general_dilated(x, kernel, (1, channels), [(1, 1), (channels,) * 2], None, None, LAYOUT)


_interleaved.defjvps(
    lambda dot, _, x, kernel: _interleaved(dot, kernel), lambda dot, _, x, kernel: _flattened(x, dot)
)
