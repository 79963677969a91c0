"""The direction along which a compounded image measures velocity."""

import numpy as np
from jaxtyping import Float

from usjax.acquisition import Acquisition
from usjax.beamforming.directions import beam_directions
from usjax.geometry import Grid, PolarGrid

_KNOTS = 33
"""Along each axis. The directions change slowly, so they are interpolated between these."""
_UNREACHED = 1e-6
"""Where no wave reaches, all count alike."""


def compound_beams(
    acquisition: Acquisition, grid: Grid | PolarGrid, f_number: float | None, window: str
) -> Float[np.ndarray, "z x 2"]:
    """The mean of the waves' `beam_directions`, each weighted by its power in the compound.

    It is shorter than 1 by as much as steering and the receive aperture lower the Doppler shift.
    """
    axes = (grid.z, grid.x) if isinstance(grid, Grid) else (grid.radii, grid.angles)
    places = [np.linspace(0, len(axis) - 1, min(len(axis), _KNOTS)) for axis in axes]
    down, across = (np.interp(at, np.arange(len(axis)), axis) for at, axis in zip(places, axes, strict=True))
    knots = Grid(across, down) if isinstance(grid, Grid) else PolarGrid(across, down, grid.apex)
    directions = np.asarray(beam_directions(acquisition, knots, f_number=f_number, window=window))
    coverage = acquisition.transmits.coverage(np.reshape(knots.points(), (-1, 2)), acquisition.wavelength)
    powers = np.ones(directions.shape[:3]) if coverage is None else np.square(coverage) + _UNREACHED
    powers = powers.reshape(*directions.shape[:3], 1)
    beams = np.sum(powers * directions, axis=0) / powers.sum(axis=0)
    rows, columns = (
        np.stack([np.interp(np.arange(count), at, one) for one in np.eye(len(at))], axis=1)
        for at, count in zip(places, grid.shape, strict=True)
    )
    return np.stack([rows @ beams[..., part] @ columns.T for part in (0, 1)], axis=-1).astype(np.float32)
