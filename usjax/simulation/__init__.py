"""Channel data from phantoms."""

from usjax.simulation.echoes import simulate
from usjax.simulation.phantoms import Phantom, point_phantom, random_phantom, uniform_phantom

__all__ = ["Phantom", "point_phantom", "random_phantom", "simulate", "uniform_phantom"]
