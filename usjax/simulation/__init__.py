"""Channel data from phantoms and vessels, and cines of a beating heart."""

from usjax.simulation.heart.anatomy import Ventricle
from usjax.simulation.heart.cine import SimulatedHeart, random_heart, simulate_heart
from usjax.simulation.heart.hazy import hazy_heart
from usjax.simulation.heart.scanner import Scanner
from usjax.simulation.rf.draws import random_physics, random_probe, random_pulse
from usjax.simulation.rf.echoes import simulate
from usjax.simulation.rf.phantoms import Phantom, point_phantom, random_phantom, uniform_phantom
from usjax.simulation.rf.physics import Physics, Pulse, Reverberation
from usjax.simulation.rf.tissue import Canvas, tissue_phantom
from usjax.simulation.rf.vessels import Vessel, simulate_vessel

__all__ = [
    "Canvas",
    "Phantom",
    "Physics",
    "Pulse",
    "Reverberation",
    "Scanner",
    "SimulatedHeart",
    "Ventricle",
    "Vessel",
    "hazy_heart",
    "point_phantom",
    "random_heart",
    "random_phantom",
    "random_physics",
    "random_probe",
    "random_pulse",
    "simulate",
    "simulate_heart",
    "simulate_vessel",
    "tissue_phantom",
    "uniform_phantom",
]
