"""Band gains that look for each artefact's source before they remove it."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Inexact, Shaped

from usjax.models.bands import BANDS, Bank
from usjax.models.cells import Cells, analysed, check_inputs, folded, interpolated, synthesised
from usjax.models.convolutions import Conv3x3
from usjax.models.evidence import Evidence, evidence_of
from usjax.models.layers import Dense
from usjax.models.lobes import lobe_levels

MOST_GAIN = 4.0
"""Enough to restore tissue's level from the one or two directions that clutter has left clean."""


class LobeNet(nn.Module):
    """Enhance RF or analytic images, `(batch, z, x)` of any size, scale and pixel size.

    Like `BandGains`, it gives each band of the image a real, positive gain, so the output scales with the
    input and keeps its phase. Its U-Net also reads how well each cell is focused, which band the echoes fill
    at each depth, and how bright the place is that each band's grating lobe would come from. Pixels that are
    0 count as outside the image, and stay 0.

    Attributes:
        width: Channels at the finest level. The others have twice as many.
        depth: How many times the cells are halved: at least once.
        blocks: At each level below the finest, which has one, on the way down. About as many lead back up.
    """

    width: int = 48
    depth: int = 3
    blocks: int = 2

    @nn.compact
    def __call__(
        self,
        images: Shaped[Array | np.ndarray, "..."],
        views: Shaped[Array | np.ndarray, "..."],
        pixel: tuple[float, float],
        analytic: bool = False,
    ) -> Inexact[Array, "batch z x"]:
        """`views` has each image's `View.array()`. `pixel` is static: the size in z and x, in wavelengths."""
        check_inputs("LobeNet", images, views)
        if self.depth < 1:
            raise ValueError(f"LobeNet's depth must be at least 1, not {self.depth}")
        real, pixel = not jnp.iscomplexobj(images), (pixel[0], pixel[1])
        bank = Bank.of(images.shape[1:], pixel, real, multiple=2**self.depth, wide=True)
        samples, peak, shape, context = analysed(images, views, bank, pixel)
        x = self._unet(shape, context, evidence_of(images, views, samples, pixel))
        x = nn.silu(Dense(2 * self.width)(_normalized(x)))
        common, offset, slope, clutter = (
            Dense(count, kernel_init=nn.initializers.zeros)(x) for count in (1, BANDS, BANDS, 1)
        )
        samples *= MOST_GAIN * nn.sigmoid(common + offset + slope * shape / 2 - math.log(MOST_GAIN - 1))
        output = jnp.where(images == 0, 0, synthesised(samples, nn.sigmoid(clutter - 4), bank) * peak)
        return output if analytic or not real else output.real

    @nn.nowrap
    def _unet(self, shape: Cells, context: Cells, evidence: Evidence) -> Cells:
        """The evidence for blocks of 2 × 2 cells joins at the second level, on the way down and up."""
        recorded, focus, spectrum, levels, twins = evidence
        x, skips = self._blocks(self._read(self.width, shape, context, focus), recorded, 1), []
        for level in range(self.depth):
            skips.append((x, recorded))
            x, recorded = Dense(2 * self.width)(folded(x * recorded)), folded(recorded).max(-1, keepdims=True)
            if level == 0:
                seen = twins.is_seen - twins.unseen
                x += self._read(2 * self.width, spectrum, lobe_levels(levels, twins), seen)
            x = self._blocks(x, recorded, self.blocks)
        for level, (skip, finer) in reversed(list(enumerate(skips))):
            if level == 0:
                # A twin may be an artefact itself, so it is read again, at the level that now seems true.
                revised = levels + Dense(2, kernel_init=nn.initializers.zeros)(_normalized(x))
                x = self._blocks(x + self._read(2 * self.width, lobe_levels(revised, twins)), recorded, 1)
            x, recorded = skip + interpolated(Dense(skip.shape[-1])(_normalized(x)) * recorded), finer
            x = self._blocks(x, recorded, self.blocks if level > 1 else 1)
        return x

    def _read(self, channels: int, *features: Cells) -> Cells:
        return Dense(channels)(nn.silu(Dense(2 * self.width)(jnp.concatenate(features, -1))))

    def _blocks(self, x: Cells, recorded: Cells, count: int) -> Cells:
        """To a convolution, a blank cell is like its own padding, so an image's margins change nothing."""
        for _ in range(count):
            weak = nn.initializers.variance_scaling(0.3, "fan_in", "normal")
            x += Dense(x.shape[-1], kernel_init=weak)(
                nn.silu(Conv3x3(x.shape[-1])(_normalized(x) * recorded))
            )
        return x


def _normalized(x: Cells) -> Cells:
    """Each cell's channels, scaled to an RMS of at most 2. Small values pass nearly as they are."""
    return x * jax.lax.rsqrt(1 + (x**2).mean(-1, keepdims=True) / 4)
