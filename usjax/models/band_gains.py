"""A small enhancer: a smooth gain for each direction and frequency of the image."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Inexact, Shaped

from usjax.models.bands import BANDS, Bank
from usjax.models.cells import Cells, analysed, check_inputs, folded, synthesised, unfolded
from usjax.models.convolutions import Conv3x3
from usjax.models.layers import Dense


class BandGains(nn.Module):
    """Enhance RF or analytic images, `(batch, z, x)` of any size, scale and pixel size.

    The artefacts of a plane wave arrive from particular directions, so they fill only some of the image's
    bands, whereas tissue fills all that the array can see. A small U-Net reads the bands' relative levels and
    gives each a gain from 0 to 2, and says where only clutter is left. So the output scales with the input,
    and can draw no new echo.

    Attributes:
        width: Channels at the finest level. The others have twice as many.
        depth: How many times the cells are halved.
        blocks: At each level, on the way down and again on the way up.
    """

    width: int = 32
    depth: int = 3
    blocks: int = 1

    @nn.compact
    def __call__(
        self,
        images: Shaped[Array | np.ndarray, "..."],
        views: Shaped[Array | np.ndarray, "..."],
        pixel: tuple[float, float],
        analytic: bool = False,
    ) -> Inexact[Array, "batch z x"]:
        """`views` has each image's `View.array()`. `pixel` is static: the size in z and x, in wavelengths."""
        check_inputs("BandGains", images, views)
        real = not jnp.iscomplexobj(images)
        bank = Bank.of(images.shape[1:], pixel, real, multiple=2 ** max(self.depth, 1))
        samples, peak, shape, context = analysed(images, views, bank, tuple(pixel))

        x = Dense(self.width)(nn.silu(Dense(2 * self.width)(jnp.concatenate([shape, context], axis=-1))))
        skips = []
        for _ in range(self.depth):
            skips.append(self._blocks(x))
            x = Dense(2 * self.width)(folded(skips[-1]))
        x = self._blocks(self._blocks(x))
        for skip in reversed(skips):
            x = self._blocks(skip + unfolded(Dense(4 * skip.shape[-1])(x)))
        x = nn.silu(Dense(2 * self.width)(x))
        common, offset, slope, clutter = (
            Dense(count, kernel_init=nn.initializers.zeros)(x) for count in (1, BANDS, BANDS, 1)
        )
        # Through the slope, a band's own excess can turn it down without passing the U-Net's few channels.
        samples *= 2 * nn.sigmoid(common + offset + slope * shape / 2)
        output = synthesised(samples, nn.sigmoid(clutter - 4), bank) * peak
        return output if analytic or not real else output.real

    def _blocks(self, x: Cells) -> Cells:
        for _ in range(self.blocks):
            weak = nn.initializers.variance_scaling(0.3, "fan_in", "normal")
            x += Dense(x.shape[-1], kernel_init=weak)(nn.silu(Conv3x3(x.shape[-1])(x)))
        return x
