"""Speckle tracking and strain."""

from usjax.tracking.beats import find_beats
from usjax.tracking.landmarks import fit_wall
from usjax.tracking.privacy import blank_annotations, find_showable
from usjax.tracking.radiofrequency import BMode, as_bmode
from usjax.tracking.repeats import find_repeats
from usjax.tracking.sector import find_sector, find_trackable
from usjax.tracking.strain import (
    LongitudinalStrain,
    displacement,
    longitudinal_strain,
    principal_strains,
    resample_contour,
    strain_tensor,
    velocity,
    without_drift,
)
from usjax.tracking.tracks import Tracks, track
from usjax.tracking.walls import midline

__all__ = [
    "BMode",
    "LongitudinalStrain",
    "Tracks",
    "as_bmode",
    "blank_annotations",
    "displacement",
    "find_beats",
    "find_repeats",
    "find_sector",
    "find_showable",
    "find_trackable",
    "fit_wall",
    "longitudinal_strain",
    "midline",
    "principal_strains",
    "resample_contour",
    "strain_tensor",
    "track",
    "velocity",
    "without_drift",
]
