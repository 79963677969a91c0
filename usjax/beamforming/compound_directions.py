"""The direction along which a compounded image measures velocity."""

import numpy as np
from jaxtyping import Float

from usjax.acquisition import Acquisition
from usjax.beamforming.directions import beam_directions
from usjax.geometry import Grid, PolarGrid
from usjax.geometry.knots import interpolated

_UNREACHED = 1e-6
"""Where no wave reaches, all count alike."""


def compound_beams(
    acquisition: Acquisition, grid: Grid | PolarGrid, f_number: float | None, window: str
) -> Float[np.ndarray, "z x 2"]:
    """The mean of the waves' `beam_directions`, each weighted by its power in the compound.

    It is shorter than 1 by as much as steering and the receive aperture lower the Doppler shift.
    """

    def at(knots: Grid | PolarGrid) -> Float[np.ndarray, "2 row column"]:
        directions = np.asarray(beam_directions(acquisition, knots, f_number=f_number, window=window))
        coverage = acquisition.transmits.coverage(np.reshape(knots.points(), (-1, 2)), acquisition.wavelength)
        powers = np.ones(directions.shape[:3]) if coverage is None else np.square(coverage) + _UNREACHED
        powers = powers.reshape(*directions.shape[:3], 1)
        return np.moveaxis(np.sum(powers * directions, axis=0) / powers.sum(axis=0), -1, 0)

    return np.stack(list(interpolated(at, grid)), axis=-1)
