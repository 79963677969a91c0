"""Applying a trained enhancer to the RF image of one plane wave, or of a few."""

from usjax.enhancement.applying import enhance, load_enhancer
from usjax.enhancement.interface import Method
from usjax.enhancement.networks import Network
from usjax.enhancement.normalized import mean_level
from usjax.enhancement.opening import open_enhancer, open_model
from usjax.enhancement.requirements import straightest_wave

__all__ = [
    "Method",
    "Network",
    "enhance",
    "load_enhancer",
    "mean_level",
    "open_enhancer",
    "open_model",
    "straightest_wave",
]
