"""Networks, in Flax linen."""

from usjax.models.band_gains import BandGains
from usjax.models.lobe_net import LobeNet
from usjax.models.specklednet import SpeckleDNet
from usjax.models.unet import UNet
from usjax.models.view import View

__all__ = ["BandGains", "LobeNet", "SpeckleDNet", "UNet", "View"]
