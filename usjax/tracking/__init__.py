"""Speckle tracking and strain."""

from usjax.tracking.privacy import find_showable
from usjax.tracking.radiofrequency import BMode, as_bmode
from usjax.tracking.sector import find_sector
from usjax.tracking.strain import (
    LongitudinalStrain,
    displacement,
    longitudinal_strain,
    principal_strains,
    resample_contour,
    strain_tensor,
    velocity,
)
from usjax.tracking.tracks import Tracks, track
from usjax.tracking.walls import midline

__all__ = [
    "BMode",
    "LongitudinalStrain",
    "Tracks",
    "as_bmode",
    "displacement",
    "find_sector",
    "find_showable",
    "longitudinal_strain",
    "midline",
    "principal_strains",
    "resample_contour",
    "strain_tensor",
    "track",
    "velocity",
]
