"""Small made-up data and models, for tests that need no simulation."""

import jax
import numpy as np

import usjax
from usjax.io.models import Enhancer, Setup
from usjax.models import UNet

ACQUISITION = usjax.Acquisition(usjax.Probe.preset("9L-D"), usjax.PlaneWaves([0.0]), 20e6)


def grid(per_z=8, per_x=4):
    """6 λ × 8 λ, with this many pixels per wavelength."""
    x, z = ((np.arange(size * per) + 0.5) / per for size, per in [(8, per_x), (6, per_z)])
    return usjax.Grid((x - 4) * ACQUISITION.wavelength, (z + 10) * ACQUISITION.wavelength)


def setup():
    fading = np.broadcast_to(np.linspace(4, 1, 48, dtype="f")[:, None], (48, 32))
    return Setup(ACQUISITION.probe, 1540.0, grid(), fading, 87 * fading)


def examples(count=8, scale=1.0):
    """Each target is half its input."""
    images = scale * np.random.default_rng(0).normal(size=(count, 48, 32)).astype("f")
    return [{"input": image, "target": image / 2} for image in images]


def weights(init, spread):
    """Drawn in NumPy, since compiling an initialiser takes seconds."""
    rng, shapes = np.random.default_rng(0), jax.eval_shape(init, jax.random.key(0))
    return jax.tree.map(lambda leaf: rng.normal(0, spread, leaf.shape).astype("f"), shapes)


def model(spread=0.3):
    """With no spread, the identity."""
    architecture = {"name": "unet", "width": 2, "depth": 0}
    params = weights(lambda key: UNet(2, 0).init(key, np.zeros((1, 2, 2), "f")), spread)
    return Enhancer(architecture, params, setup(), gain_db=-4.0, levels_db=(-10.0, 5.0))
