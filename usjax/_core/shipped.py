"""The trained weights that come with the package."""

import functools
from pathlib import Path

import numpy as np

WEIGHTS = Path(__file__).parents[1] / "weights"


@functools.cache
def shipped_arrays(name: str) -> dict[str, np.ndarray]:
    """The arrays of `weights/NAME.npz`. They are read once, so do not change them."""
    with np.load(WEIGHTS / f"{name}.npz") as stored:
        return dict(stored)
