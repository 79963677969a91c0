"""The settings of the grid that pairs are formed on."""

from typing import Annotated

import numpy as np
from jaxtyping import ArrayLike, Float
from pydantic import Field, PositiveFloat

from usjax._core.settings import Settings
from usjax.geometry import Grid

Pixels = Annotated[int, Field(ge=32, le=8192)]


class Geometry(Settings, frozen=True):
    """The defaults are those of Viñals and Thiran. Pixels are in wavelengths."""

    rows: Pixels = 1483
    columns: Pixels = 1189
    pixel_z: Annotated[float, Field(gt=0, le=1 / 6)] = 1 / 8
    pixel_x: Annotated[float, Field(gt=0, le=1 / 3)] = 1 / 8
    top_mm: PositiveFloat = 1.0

    def grid_for(self, wavelength: Float[ArrayLike, ""]) -> Grid:
        return Grid(
            x=self.pixel_x * wavelength * (np.arange(self.columns) - (self.columns - 1) / 2),
            z=self.pixel_z * wavelength * np.arange(self.rows) + self.top_mm * 1e-3,
        )
