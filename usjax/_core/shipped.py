"""The trained weights that come with the package."""

import functools
from importlib import resources

import numpy as np

WEIGHTS = resources.files("usjax") / "weights"


@functools.cache
def shipped_arrays(name: str) -> dict[str, np.ndarray]:
    """The arrays of `weights/NAME.npz`. They are read once, so do not change them."""
    with (WEIGHTS / f"{name}.npz").open("rb") as file, np.load(file) as stored:
        return dict(stored)
