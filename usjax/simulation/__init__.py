"""Channel data from phantoms, and cines of a beating heart."""

from usjax.simulation.echoes import simulate
from usjax.simulation.heart import SimulatedHeart, random_heart, simulate_heart
from usjax.simulation.heart_anatomy import Ventricle
from usjax.simulation.heart_scanner import Scanner
from usjax.simulation.phantoms import Phantom, point_phantom, random_phantom, uniform_phantom

__all__ = [
    "Phantom",
    "Scanner",
    "SimulatedHeart",
    "Ventricle",
    "point_phantom",
    "random_heart",
    "random_phantom",
    "simulate",
    "simulate_heart",
    "uniform_phantom",
]
