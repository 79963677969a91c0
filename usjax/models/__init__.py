"""Networks, in Flax linen."""

from usjax.models.speckle import SpeckleDNet
from usjax.models.unet import UNet

__all__ = ["SpeckleDNet", "UNet"]
