"""Images from channel data."""

from usjax.beamforming.adaptive import coherence_factor, dmas, minimum_variance
from usjax.beamforming.directions import beam_directions
from usjax.beamforming.focusing import autofocus
from usjax.beamforming.image import beamform
from usjax.beamforming.inverse import Measurement, measurement, reconstruct
from usjax.beamforming.planning import Plan, plan

__all__ = [
    "Measurement",
    "Plan",
    "autofocus",
    "beam_directions",
    "beamform",
    "coherence_factor",
    "dmas",
    "measurement",
    "minimum_variance",
    "plan",
    "reconstruct",
]
