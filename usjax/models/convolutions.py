"""The networks' convolutions, each in a plain form and in a CPU's, which give the same function.

Kernels are `(3, 3, in, out)`. `resample` keeps the size (`same`), halves it (`down`) or doubles it (`up`).
Pixels align as in PyTorch with `padding=1`.
"""

import functools
import math
from collections.abc import Callable
from typing import TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from usjax._core.platforms import by_platform, isolated
from usjax._core.sharding import on_each_device, varying_like
from usjax.models.cpu import interleaved
from usjax.models.cpu.interleaved import LAYOUT, Features, Kernel
from usjax.models.cpu.tangents import sparse_jvp
from usjax.models.layers import Layer

Weights: TypeAlias = tuple[Kernel, Float[Array, "1 1 1 _"]]

SELU_SCALE, SELU_DEPTH = 1.0507009873554805, 1.7580993408473766
_TENSOR_WIDTH = 64


class _Convolution(Layer):
    """Its weights start as in PyTorch, or else with `gain` times the variance that keeps the scale."""

    features: int
    pytorch_init: bool = False
    gain: float = 1.0

    @nn.nowrap
    def weights(
        self, size: int, inputs: int
    ) -> tuple[Float[Array, "size size _ _"], Float[Array, "1 1 1 _"]]:
        kernel_init: Callable[..., Array] = nn.initializers.variance_scaling(self.gain, "fan_in", "normal")
        bias_init: Callable[..., Array] = nn.initializers.zeros
        if self.pytorch_init:
            # PyTorch counts a transposed layer's fan-in from its outputs, which here equal its inputs.
            bound = (size**2 * inputs) ** -0.5
            kernel_init = bias_init = functools.partial(jax.random.uniform, minval=-bound, maxval=bound)
        kernel = self.param("kernel", kernel_init, (size, size, inputs, self.features), jnp.float32)
        return kernel, self.param("bias", bias_init, (self.features,), jnp.float32)[None, None, None]


class Conv1x1(_Convolution):
    """A linear mix of each pixel's channels."""

    @nn.compact
    def __call__(self, x: Features) -> Features:
        kernel, bias = self.weights(1, x.shape[-1])
        return x @ kernel[0, 0] + bias


class SeluConv(_Convolution):
    """`selu(3×3 convolution + bias) + skip`. With `cpu`, its maps are `(z, x, batch, channel)`."""

    resample: str = "same"
    cpu: bool = False

    @nn.compact
    def __call__(self, x: Features, skip: Features | None = None) -> Features:
        return (for_cpu if self.cpu else plain)(x, self.weights(3, x.shape[-1]), self.resample, skip)


class Conv3x3(Layer):
    """`flax.linen.Conv(features, (3, 3))`, with the same parameters, and quicker on a CPU."""

    features: int
    kernel_init: nn.initializers.Initializer = nn.initializers.lecun_normal()
    bias_init: nn.initializers.Initializer = nn.initializers.zeros

    @nn.compact
    def __call__(self, x: Float[Array, "batch z x _"]) -> Float[Array, "batch z x _"]:
        kernel = self.param("kernel", self.kernel_init, (3, 3, x.shape[-1], self.features), jnp.float32)
        bias = self.param("bias", self.bias_init, (self.features,), jnp.float32)
        return _same_size(x, jnp.asarray(kernel, x.dtype)) + jnp.asarray(bias, x.dtype)[None, None, None]


@jax.jit
def _same_size(x: Features, kernel: Kernel) -> Features:
    def on_cpu(x: Features, kernel: Kernel) -> Features:
        return jnp.moveaxis(interleaved.convolve(jnp.moveaxis(x, 0, 2), kernel, "same"), 2, 0)

    def convolve(x: Features, kernel: Kernel) -> Features:
        on_accelerator = functools.partial(_convolve, resample="same")
        return by_platform(*varying_like((x, kernel)), cpu=on_cpu, accelerator=on_accelerator)

    return on_each_device(convolve, x, kernel, axes=1)


@functools.partial(jax.jit, static_argnames="resample")  # Layers of one shape are traced once.
def plain(x: Features, weights: Weights, resample: str = "same", skip: Features | None = None) -> Features:
    """The layer on `(batch, z, x, channel)` as one XLA convolution, which is what a GPU or TPU wants."""
    y = jax.nn.selu(_convolve(x, weights[0], resample) + weights[1])
    return y if skip is None else y + skip


@functools.partial(jax.jit, static_argnames="resample")
def for_cpu(x: Features, weights: Weights, resample: str = "same", skip: Features | None = None) -> Features:
    """The layer on `(z, x, batch, channel)`. A gradient stores only its output."""
    if skip is not None and x.dtype.itemsize < 4:  # Too coarse to recover SELU's value from the sum.
        return _fused(x, weights, None, resample) + skip
    return _fused(x, weights, skip, resample)


def _convolve(x: Features, kernel: Kernel, resample: str) -> Features:
    if resample == "same" and (group := _columns_to_group(x, kernel)) > 1:
        batch, rows, columns, _ = x.shape
        y = _convolve(x.reshape(batch, rows, columns // group, -1), _grouped(kernel, group), resample)
        return y.reshape(batch, rows, columns, -1)
    if resample != "up":
        stride = 2 if resample == "down" else 1
        return lax.conv_general_dilated(x, kernel, (stride,) * 2, [(1, 1)] * 2, dimension_numbers=LAYOUT)
    # Given a dilated input, a GPU would store the zeros between its pixels, and multiply them too.
    batch, rows, columns, _ = x.shape
    y = lax.conv_general_dilated(x, interleaved.four_phases(kernel), (1, 1), [(0, 1)] * 2, None, None, LAYOUT)
    y = y.reshape(batch, rows, columns, 2, 2 * kernel.shape[3]).swapaxes(2, 3)
    return y.reshape(batch, 2 * rows, 2 * columns, kernel.shape[3])


def _columns_to_group(x: Features, kernel: Kernel) -> int:
    """How many neighbouring columns to treat as one, so that a narrow layer has `_TENSOR_WIDTH` channels.

    That multiplies the arithmetic, but an H100 takes a layer and its gradients in as little as half the time.
    """
    inputs, outputs = kernel.shape[2:]
    if not {inputs, outputs} <= {16, 32}:
        return 1
    return math.gcd(_TENSOR_WIDTH // min(inputs, outputs), x.shape[2])


def _grouped(kernel: Kernel, group: int) -> Kernel:
    """The kernel that does the same to groups of columns, whose channels lie side by side."""
    _, _, inputs, outputs = kernel.shape
    shifted = [
        jnp.pad(kernel, [(0, 0), (group - 1 + n, 2 * group - 2 - n), (0, 0), (0, 0)]) for n in range(group)
    ]
    return jnp.concatenate(shifted, axis=-1).reshape(3, 3, group * inputs, group * outputs)


@functools.partial(jax.custom_jvp, nondiff_argnums=(3,))
def _fused(x: Features, weights: Weights, skip: Features | None, resample: str) -> Features:
    # Left to itself, XLA stores z and its exponential as well, and redoes the rest for each use.
    return isolated(functools.partial(_layer, _selu, resample), x, weights, skip)


@functools.partial(_fused.defjvp, symbolic_zeros=True)
def _fused_jvp(resample: str, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    x, weights, skip = primals
    y = _fused(x, weights, skip, resample)
    selu = y if skip is None else y - skip
    slope = jnp.where(selu > 0, SELU_SCALE, selu + SELU_DEPTH)
    linearized = functools.partial(_layer, lambda z: slope * z, resample)
    return y, sparse_jvp(linearized, primals, tangents)[1]


def _layer(
    activation: Callable[[Array], Array], resample: str, x: Features, weights: Weights, skip: Features | None
) -> Features:
    y = activation(interleaved.convolve(x, weights[0], resample) + weights[1])
    return y if skip is None else y + skip


def _selu(z: Features) -> Features:
    """SELU without `expm1`, which is slow."""
    negative = SELU_DEPTH * (jnp.exp(z.astype(jnp.promote_types(z.dtype, jnp.float32))) - 1)
    return jnp.where(z > 0, SELU_SCALE * z, negative.astype(z.dtype))
