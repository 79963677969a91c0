"""SpeckleDNet, of Shiri et al., Asian Journal of Medical Technology, 2022."""

import functools
import math
from typing import Any, TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Shaped

from usjax._core.platforms import by_platform
from usjax._core.sharding import on_each_device, reshape_each
from usjax.models.layers import Conv, Dense

Windows: TypeAlias = Float[Array, "batch _ _"]
POOL = 0
MAIN_PATHS = {
    "published": ((2, 8), (16, 16, POOL)),
    "three": ((2, 4), (16,)),
    "four": ((2, 4), (8, 16, POOL)),
    "five": ((2, 4), (8, 8, POOL, 16, POOL)),
}
"""Filters, in units of `width`, before and after the paths merge. The last three are the paper's Table 2."""
INITIALIZERS = {
    "he": (nn.initializers.he_normal(), nn.initializers.lecun_normal()),
    "glorot": (nn.initializers.glorot_uniform(), nn.initializers.glorot_uniform()),
}
"""Of the convolutions' kernels, and of the dense layers'. Biases start at zero."""
WIDE = 128
"""From so many filters, a CPU is quicker at a product of matrices than at a convolution, even to infer."""


class SpeckleDNet(nn.Module):
    """The logit that a window's speckle can be tracked. The defaults give 3,063,489 parameters.

    It takes the window, and the window twice its size about the same centre in the next frame. Both are
    resized to `input_sizes`, with grey levels from 0 to 1.

    Attributes:
        main: The layers of the authors' code, or the paper's candidate of three, four or five convolutions.
        width: The paper's w for the main path.
        size: Of the resized target window.
        complementary_layers: The paper searches 2, 4 and 6. With 0, the network has a single path.
        complementary_width: The paper's w for that path.
        correlation: Add a path, not in the paper, that starts from the two windows' normalised
            cross-correlation. Convolutions are slow to learn that comparison by themselves.
        dropout: The share of features dropped in training, which needs a `dropout` key.
        initialization: `"he"`, or `"glorot"` for the uniform weights that Keras gives the authors' code.
    """

    main: str = "published"
    width: int = 16
    size: int = 30
    complementary_layers: int = 4
    complementary_width: int = 4
    correlation: bool = False
    dropout: float = 0.3
    initialization: str = "he"

    @property
    def input_sizes(self) -> tuple[int, int]:
        """The sides of the target and complementary inputs. The second makes the paths meet at one size."""
        return self.size, 2 * ((self.size - 4) // 2 + 2 * max(self.complementary_layers, 1)) - 2

    def check(self) -> None:
        """Refuse options that make no network."""
        if self.main not in MAIN_PATHS:
            raise ValueError(f"main must be one of {', '.join(MAIN_PATHS)}, not {self.main!r}")
        if self.initialization not in INITIALIZERS:
            raise ValueError(f"initialization must be 'he' or 'glorot', not {self.initialization!r}")
        if min(self.width, self.complementary_width) < 1 or self.complementary_layers < 0:
            raise ValueError("widths must be at least 1, and complementary_layers at least 0")
        if self.correlation and self.complementary_layers < 2:
            raise ValueError("correlation needs the next frame: set complementary_layers to 2 or more")
        side = (self.size - 4) // 2
        for filters in MAIN_PATHS[self.main][1]:
            side = max(side // 2, 1) if filters == POOL else side - 2
            if side < 1:
                raise ValueError(f"size {self.size} is too small for the {self.main!r} layers: raise it")

    @nn.compact
    def __call__(
        self,
        target: Shaped[Array | np.ndarray, "..."],
        complementary: Shaped[Array | np.ndarray, "..."] | None = None,
        train: bool = False,
    ) -> Float[Array, " batch"]:
        self.check()
        given = [target, complementary][: 2 if self.complementary_layers else 1]
        shapes = [getattr(patches, "shape", None) for patches in given]
        if shapes != [(*target.shape[:1], side, side) for side in self.input_sizes[: len(given)]]:
            wanted = " and ".join(f"(batch, {side}, {side})" for side in self.input_sizes[: len(given)])
            raise ValueError(f"this SpeckleDNet takes {wanted}, not {' and '.join(map(str, shapes))}")
        if not all(jnp.issubdtype(jnp.result_type(patches), jnp.floating) for patches in given):
            raise TypeError("SpeckleDNet takes grey levels from 0 to 1: divide 8-bit patches by 255")

        conv_init, dense_init = INITIALIZERS[self.initialization]
        dense = functools.partial(Dense, kernel_init=dense_init)

        def conv(x: Array, filters: int, name: str, drop: bool = False) -> Array:
            method = _convolve if train or filters >= WIDE else None
            layer = Conv(
                filters,
                (3, 3),
                padding="VALID",
                kernel_init=conv_init,
                conv_general_dilated=method,
                name=name,
            )
            return nn.Dropout(self.dropout, deterministic=not (train and drop))(nn.relu(layer(x)))

        primary, merge = MAIN_PATHS[self.main]
        x = jnp.asarray(target)[..., None]
        for index, filters in enumerate(primary):
            x = conv(x, filters * self.width, f"main_{index}", drop=True)
        paths = [_pool(x)]
        if complementary is not None and self.complementary_layers:
            width = self.complementary_width
            x = _pool(conv(jnp.asarray(complementary)[..., None], 2 * width, "complementary_0"))
            for index in range(1, self.complementary_layers):
                x = conv(x, 4 * width, f"complementary_{index}", drop=True)
            paths.append(x)
            if self.correlation:
                x = _similarity(target, complementary, x.shape[1] + 4)
                paths.append(conv(conv(x, 4 * width, "correlation_0"), 4 * width, "correlation_1"))
        x = jnp.concatenate(paths, axis=-1)
        for index, filters in enumerate(merge):
            x = _pool(x) if filters == POOL else conv(x, filters * self.width, f"merge_{index}")
        x = nn.relu(dense(32 * self.width, name="hidden")(reshape_each(x, math.prod(x.shape[1:]))))
        return dense(1, name="logit")(x)[:, 0]


def _convolve(
    x: Float[Array, "batch _ _ _"], kernel: Float[Array, "3 3 _ _"], *layout: Any, **options: Any
) -> Float[Array, "batch _ _ _"]:
    """An unpadded `lax.conv_general_dilated`. On a CPU it is a product, whose gradient is quick in a loop."""

    def product(x: Array, kernel: Array) -> Array:
        side = x.shape[1] - 2
        taps = [x[:, row : row + side, column : column + side] for row, column in np.ndindex(3, 3)]
        return jnp.concatenate(taps, axis=-1) @ kernel.reshape(-1, kernel.shape[-1])

    def plain(x: Array, kernel: Array) -> Array:
        return jax.lax.conv_general_dilated(x, kernel, *layout, **options)

    return by_platform(x, kernel, cpu=product, accelerator=plain)


def _pool(x: Float[Array, "batch _ _ channel"]) -> Float[Array, "batch _ _ channel"]:
    """The maximum of 2×2 pixels. Unlike `nn.max_pool`, its gradient is quick on a CPU."""
    _, side, _, channels = x.shape
    if (half := side // 2) == 0:
        return x
    return reshape_each(x[:, : 2 * half, : 2 * half], half, 2, half, 2, channels).max(axis=(2, 4))


@functools.partial(jax.jit, static_argnums=2)
def _similarity(target: Windows, complementary: Windows, shifts: int) -> Float[Array, "batch shift shift 2"]:
    return on_each_device(lambda pair: _correlation(*pair, shifts=shifts), (target, complementary), axes=1)


def _correlation(
    target: Windows, complementary: Windows, *, shifts: int
) -> Float[Array, "batch shift shift 2"]:
    """The correlation at the central shifts, with a logarithm of it that tells 0.99 from 0.9."""
    batch, side, _ = complementary.shape
    half = side // 2
    template = jax.image.resize(target, (batch, half, half), "linear")  # To the other window's scale.
    template, region = (x - x.mean((1, 2), keepdims=True) for x in (template, complementary))
    first = (side - half + 1 - shifts) // 2
    lag = np.arange(side)[None] - first - np.arange(shifts)[:, None]
    box = ((lag >= 0) & (lag < half)).astype(np.float32)
    spectrum = jnp.fft.rfft2(region) * jnp.fft.rfft2(template, (side, side)).conj()
    product = jnp.fft.irfft2(spectrum, (side, side))[:, first : first + shifts, first : first + shifts]
    # The variance is the small difference of these sums, so their inputs must not be rounded.
    total, squares = (
        jnp.einsum("ir,brc,jc->bij", box, x, box, precision="highest") for x in (region, region**2)
    )
    floor = half**2 * (0.5 / 255) ** 2  # Half a grey level of noise, so that flat windows match nothing.
    energy = jnp.sum(template**2, (1, 2), keepdims=True) + floor
    correlation = product / jnp.sqrt(energy * (jnp.maximum(squares - total**2 / half**2, 0) + floor))
    return jnp.stack([correlation, -jnp.log(1.003 - jnp.clip(correlation, 0, 1))], axis=-1)
