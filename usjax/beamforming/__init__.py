"""Images from channel data."""

from usjax.beamforming.image import beamform
from usjax.beamforming.planning import Plan, plan

__all__ = ["Plan", "beamform", "plan"]
