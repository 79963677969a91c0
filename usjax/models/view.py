"""Where an image lies under its probe, and which waves insonified it."""

from typing import NamedTuple, TypeAlias

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float

from usjax.acquisition import Acquisition
from usjax.geometry import Grid

Field: TypeAlias = float | np.floating | jax.Array
"""A number, or within a network an array of one for each image."""


class View(NamedTuple):
    """Lengths are in wavelengths, from the middle of the array, and angles in radians.

    Attributes:
        top, left: The first pixel.
        aperture: From one end of the array to the other.
        pitch, width: Of its elements.
        waves: How many plane waves were summed.
        steering, spread: The mean of their angles, and the standard deviation.
    """

    top: Field
    left: Field
    aperture: Field
    pitch: Field
    width: Field
    waves: Field
    steering: Field
    spread: Field

    @classmethod
    def of(cls, acquisition: Acquisition, grid: Grid) -> "View":
        probe, angles = acquisition.probe, np.asarray(acquisition.angles)
        middle = np.asarray(probe.positions).mean(axis=0)
        lengths = (
            grid.z[0] - middle[1],
            grid.x[0] - middle[0],
            probe.pitch * probe.elements,
            probe.pitch,
            probe.width,
        )
        scaled = (float(length / acquisition.wavelength) for length in lengths)
        return cls(*scaled, len(angles), angles.mean(), angles.std())  # type: ignore[call-arg]

    def array(self) -> Float[np.ndarray, " 8"]:
        return np.array(self, np.float32)

    def moved(self, down: float, across: float) -> "View":
        """The view of a crop that starts `down` and `across` wavelengths from the first pixel."""
        return self._replace(top=self.top + down, left=self.left + across)

    def mirrored(self, span: float) -> "View":
        """The view of the image flipped in x, if its last column is `span` wavelengths from its first."""
        return self._replace(left=-self.left - span, steering=-self.steering)


def pixel_size(grid: Grid, wavelength: ArrayLike) -> tuple[float, float]:
    """A pixel's size in z and x, in wavelengths. It is rounded, so that like grids share compiled code."""
    z, x = (float(f"{(axis[-1] - axis[0]) / (len(axis) - 1) / wavelength:.4g}") for axis in (grid.z, grid.x))
    return z, x
