"""Probes, transmitted waves and image grids. A point is `(x, z)` in metres."""

from usjax.geometry.delayed import DelayedWaves
from usjax.geometry.fitting import fit_transmits
from usjax.geometry.grids import AnyGrid, Grid, Points, PolarGrid
from usjax.geometry.probes import PRESETS, Probe
from usjax.geometry.transmits import DivergingWaves, FocusedWaves, PlaneWaves, SingleElements, Transmits

__all__ = [
    "PRESETS",
    "AnyGrid",
    "DelayedWaves",
    "DivergingWaves",
    "FocusedWaves",
    "Grid",
    "PlaneWaves",
    "Points",
    "PolarGrid",
    "Probe",
    "SingleElements",
    "Transmits",
    "fit_transmits",
]
