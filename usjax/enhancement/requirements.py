"""What an enhancer needs of the waves, the probe and the grid."""

from typing import Any

import numpy as np
import scipy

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
LONGEST_PULSE = 0.68
"""As an image's correlation over a wavelength in depth. Past it, the shipped weights dim speckle by 8 dB."""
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
        raise ValueError(
            f"the enhancer needs a Cartesian grid whose axes rise in even steps, of two or more pixels: {fix}"
        )
    for name, size, fewest in zip("zx", pixel_size(grid, wavelength), COARSEST[kind], strict=True):
        if size * fewest > 1 + TOLERANCE:
            raise ValueError(
                f"pixels of {size:.3g} λ in {name} are too coarse to hold the RF image, which needs "
                f"λ/{fewest} ({1e3 * wavelength / fewest:.3g} mm) or finer: {fix}"
            )
    return grid


def check_images(images: np.ndarray, row: float) -> None:
    """Refuse what does not oscillate in depth as RF does, on rows that are `row` wavelengths apart."""
    if not np.isfinite(images).all():
        raise ValueError("the images hold NaN or infinity: set such pixels to 0")
    step = _correlation(_some_columns(images), 1)
    # An echo turns about twice a wavelength. Noise turns any way, so that its steps cancel.
    turns = np.angle(step) / (2 * np.pi) % 1 / row
    is_slow = step.real > np.cos(np.pi * row)
    if images.shape[-2] * row > 4 and (is_slow or (step.imag and abs(step) > 0.7 and turns > 4.5)):
        raise ValueError(
            "the images do not oscillate in depth as RF does: give what beamform gives, not an envelope "
            "or a B-mode. Multiply a baseband IQ image by exp(4πi · z / λ) first"
        )


def check_pulse(model: Enhancer, images: np.ndarray, row: float, bandwidth: float) -> None:
    """Refuse a pulse far longer than in training: it fills few bands, so tissue would pass for haze.

    Files often state a narrower `bandwidth` than their echoes have, so the images decide.
    """
    if bandwidth >= model.setup.probe.bandwidth / 2 or images.shape[-2] * row <= 4:
        return
    some = _some_columns(images)
    analytic = some if np.iscomplexobj(images) else scipy.signal.hilbert(some.real, axis=-2)
    if abs(_correlation(analytic, round(1 / row))) > LONGEST_PULSE:
        raise ValueError(
            f"the enhancer was trained for short pulses, not a bandwidth of {bandwidth:.0%}. Train for this "
            f"acquisition with: {TRAIN}"
        )


def _some_columns(images: np.ndarray) -> np.ndarray:
    return images[..., :: max(1, images.shape[-1] // 32)].astype(complex)


def _correlation(images: np.ndarray, rows: int) -> complex:
    above, below = images[..., :-rows, :], images[..., rows:, :]
    return complex(np.vdot(above, below) / (np.linalg.norm(above) * np.linalg.norm(below) or 1))
