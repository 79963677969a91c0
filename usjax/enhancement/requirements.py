"""What an enhancer needs of the waves, the probe and the grid."""

from typing import Any

import numpy as np

from usjax.acquisition import Acquisition
from usjax.geometry import AnyGrid, Grid, PlaneWaves
from usjax.io.models import Enhancer
from usjax.models.view import pixel_size

COARSEST = {"real": (6, 2), "complex": (3, 2), "unet": (6, 3)}
"""The fewest pixels per wavelength, in z and x, that hold an image with its grating lobes."""
MAX_STEERING_DEG = 10
MANY_WAVES = 15
"""The fewest that make a target rather than an input."""
TOLERANCE = 0.02
"""Sizes this close count as the same: the speed of sound in tissue varies by more."""
GRID_FIX = "beamform on usjax.default_grid(acquisition, samples)"
TRAIN = "usjax train --like FILE --workdir runs/mine"


def plane_angles(acquisition: Acquisition) -> np.ndarray:
    """Raises `ValueError` for anything but plane waves from a flat array."""
    if not isinstance(acquisition.transmits, PlaneWaves) or np.ptp(acquisition.probe.normals[:, 0]) > 1e-3:
        raise ValueError(
            "the enhancer is for plane waves from a flat array, and `usjax train --like FILE` trains for no "
            "others: beamform this data without it"
        )
    return np.asarray(acquisition.transmits.angles)


def straightest_wave(acquisition: Acquisition) -> int:
    """The transmit nearest 0°, for pairs and models of one wave. Raises `ValueError` if none is near."""
    steering = np.abs(np.rad2deg(plane_angles(acquisition)))
    if steering.min() > MAX_STEERING_DEG:
        raise ValueError(
            f"the enhancer is for the 0° wave, and the nearest is steered by {steering.min():.3g}°: "
            f"give it a wave within {MAX_STEERING_DEG}°"
        )
    return int(steering.argmin())


def check_acquisition(model: Enhancer, acquisition: Acquisition, command: str = TRAIN) -> None:
    """Refuse what the model was not trained for, naming the `command` that trains for it."""
    if model.setup.scope is None:
        straightest_wave(acquisition)
        return
    plane_angles(acquisition)
    if faults := model.setup.scope.exceeded_by(acquisition):
        if "waves" not in faults:
            fix = f"Train for this acquisition with: {command}"
        elif len(acquisition.transmits) < MANY_WAVES:
            fix = f"Choose fewer transmits, or train for this acquisition with: {command}"
        else:
            fix = f"Choose fewer transmits: `usjax train --like FILE` trains for {MANY_WAVES - 1} at most"
        raise ValueError(f"{'; '.join(faults.values())}. {fix}")


def checked_grid(grid: AnyGrid, wavelength: Any, kind: str, fix: str = GRID_FIX) -> Grid:
    """`grid`, if it is even, and as fine as `COARSEST[kind]`."""
    if not isinstance(grid, Grid) or not all(
        len(steps) and steps.min() > max(0, 0.99 * steps.max()) for steps in map(np.diff, (grid.z, grid.x))
    ):
        raise ValueError(f"the enhancer needs a Cartesian grid whose axes rise in even steps: {fix}")
    for name, size, fewest in zip("zx", pixel_size(grid, wavelength), COARSEST[kind], strict=True):
        if size * fewest > 1 + TOLERANCE:
            raise ValueError(
                f"pixels of λ/{1 / size:.3g} in {name} are too coarse to hold the RF image, which needs "
                f"λ/{fewest} ({1e3 * wavelength / fewest:.3g} mm) or finer: {fix}"
            )
    return grid
