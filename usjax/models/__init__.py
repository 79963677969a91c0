"""Networks, in Flax linen."""

from usjax.models.unet import UNet

__all__ = ["UNet"]
