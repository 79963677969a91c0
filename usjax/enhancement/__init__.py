"""Applying a trained enhancer to the RF image of one plane wave, or of a few."""

from usjax.enhancement.applying import enhance, load_enhancer, open_model
from usjax.enhancement.mapped import has_map, mean_level, model_grid
from usjax.enhancement.networks import build_network
from usjax.enhancement.requirements import straightest_wave

__all__ = [
    "build_network",
    "enhance",
    "has_map",
    "load_enhancer",
    "mean_level",
    "model_grid",
    "open_model",
    "straightest_wave",
]
