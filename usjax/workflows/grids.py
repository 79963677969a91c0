"""The grid that `GridOptions` asks for."""

import math

import numpy as np

from usjax._core.units import Values
from usjax.acquisition import Acquisition
from usjax.geometry.grids import Grid, PolarGrid, checked_shape
from usjax.imaging import default_grid
from usjax.workflows.options import GridOptions, Span


def choose_grid(
    acquisition: Acquisition, samples: int, options: GridOptions = GridOptions()
) -> Grid | PolarGrid:
    """`usjax.default_grid`, changed as the options say. It is Cartesian unless they ask for a sector.

    Args:
        samples: The length of the record, which sets the default depth.
    """
    default, wavelength = default_grid(acquisition, samples), float(acquisition.wavelength)
    was_polar, polar = isinstance(default, PolarGrid), options.polar or options.sector_deg is not None
    if polar == was_polar and options.given().keys() <= {"polar"}:
        checked_shape(*default.shape)
        return default

    # The default's extent, both as a sector and as a rectangle. Depths are measured from the probe's middle.
    if isinstance(default, PolarGrid):
        apex, sector = float(default.apex), _ends(default.angles)
        near, far = _ends(default.radii + apex)
        widest = _ends((far - apex) * np.sin(sector))
        if not polar:  # The ends of a convex probe lie above its middle.
            near = (near - apex) * np.cos(sector).min() + apex
    else:
        apex, sector = 0.0, (-math.pi / 4, math.pi / 4)
        (near, far), widest = _ends(default.z), _ends(default.x)

    if options.z_mm and 1e-3 * min(options.z_mm) > far:
        raise ValueError(f"`z_mm` lies past the record, which ends at a depth of {1e3 * far:.3g} mm")
    near, far = _scaled(options.z_mm, 1e-3) or (near, 1e-3 * options.depth_mm if options.depth_mm else far)
    steps = [1e-3 * options.pixel_mm] * 2 if options.pixel_mm else [wavelength / 8, wavelength / 4]
    if polar:
        sides = _scaled(options.sector_deg, math.pi / 180) or sector
        if isinstance(default, PolarGrid) and not options.pixel_mm:
            steps[1] = np.diff(default.angles).min()
        else:
            steps[1] /= max(far - apex, wavelength)  # The angle of that step at the greatest depth.
    else:
        sides = _scaled(options.x_mm, 1e-3) or widest

    spans = [(near, far), sides]
    for (low, high), unit in zip(spans, (1e3, 180 / math.pi if polar else 1e3), strict=True):
        if not 0 < high - low < math.inf:
            raise ValueError(
                f"the grid would run from {low * unit:g} to {high * unit:g}: its end must be above its start"
            )
    if far - near < wavelength:
        raise ValueError(f"the grid is only {1e3 * (far - near):g} mm deep. Was it given in metres?")
    counts = options.shape or [
        math.ceil((high - low) / step - 1e-6) + 1 for (low, high), step in zip(spans, steps, strict=True)
    ]
    checked_shape(*counts)
    down, across = (np.linspace(*span, count) for span, count in zip(spans, counts, strict=True))
    return PolarGrid(across, down - apex, apex) if polar else Grid(across, down)


def _ends(axis: Values) -> Span:
    return float(axis[0]), float(axis[-1])


def _scaled(span: Span | None, unit: float) -> Span | None:
    return span and (span[0] * unit, span[1] * unit)
