"""The U-Net's 3×3 convolutions, on `(batch, z, x, channel)`, with kernels `(3, 3, in, out)`."""

from jax import Array, lax
from jaxtyping import Float

LAYOUT = ("NHWC", "HWIO", "NHWC")


def plain(
    x: Float[Array, "b z x i"], kernel: Float[Array, "3 3 i o"], resample: str
) -> Float[Array, "b _ _ o"]:
    """One convolution that keeps the size (`same`), halves it (`down`) or doubles it (`up`)."""
    if resample == "up":
        return lax.conv_general_dilated(x, kernel, (1, 1), [(1, 2)] * 2, (2, 2), dimension_numbers=LAYOUT)
    stride = 2 if resample == "down" else 1
    return lax.conv_general_dilated(x, kernel, (stride, stride), [(1, 1)] * 2, dimension_numbers=LAYOUT)
