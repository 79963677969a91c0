"""Maps that change slowly over a grid, from their values at a few knots."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from usjax.geometry.grids import Grid, PolarGrid

_KNOTS = 33
"""Along each axis."""


def interpolated(
    function: Callable[[Grid | PolarGrid], Float[np.ndarray, "*part row column"]], grid: Grid | PolarGrid
) -> Float[np.ndarray, "*part z x"]:
    """`function(grid)`, in float32, by bilinear interpolation from a coarser grid with the same edges."""
    axes = (grid.z, grid.x) if isinstance(grid, Grid) else (grid.radii, grid.angles)
    places = [np.linspace(0, len(axis) - 1, min(len(axis), _KNOTS)) for axis in axes]
    down, across = (np.interp(at, np.arange(len(axis)), axis) for at, axis in zip(places, axes, strict=True))
    knots = Grid(across, down) if isinstance(grid, Grid) else PolarGrid(across, down, grid.apex)
    rows, columns = (
        np.stack([np.interp(np.arange(count), at, one) for one in np.eye(len(at))], axis=1)
        for at, count in zip(places, grid.shape, strict=True)
    )
    return np.asarray(rows @ function(knots) @ columns.T, np.float32)
