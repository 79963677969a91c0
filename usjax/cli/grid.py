"""The options that say where to form an image."""

import dataclasses
import math
from typing import Annotated, Any

from typer import BadParameter, Option

import usjax

Span = tuple[float, float]


@dataclasses.dataclass(frozen=True)
class GridOptions:
    x_mm: Annotated[Span | None, Option(metavar="FROM TO", help="The extent along the array.")] = None
    z_mm: Annotated[Span | None, Option(metavar="FROM TO", help="The extent in depth.")] = None
    depth_mm: Annotated[float | None, Option(help="The greatest depth alone.")] = None
    pixel_mm: Annotated[float | None, Option(help="The size of square pixels.")] = None
    shape: Annotated[
        tuple[int, int] | None, Option(metavar="ROWS COLUMNS", help="The number of pixels instead.")
    ] = None
    polar: Annotated[bool, Option("--polar", help="Use a sector. Pictures are scan-converted.")] = False
    sector_deg: Annotated[Span | None, Option(metavar="FROM TO", help="The sector's angles.")] = None

    def __post_init__(self) -> None:
        for pair in [("z_mm", "depth_mm"), ("pixel_mm", "shape"), ("x_mm", "polar"), ("x_mm", "sector_deg")]:
            if all(getattr(self, name) for name in pair):
                raise BadParameter(" and ".join(map(_flag, pair)) + " cannot be used together")
        for name in ("depth_mm", "pixel_mm", "shape"):
            value = min(self.shape) if name == "shape" and self.shape else getattr(self, name)
            if value is not None and not 1e-6 < value < math.inf:
                raise BadParameter("it must be above zero", param_hint=_flag(name))
        for name in ("x_mm", "z_mm", "depth_mm", "sector_deg"):
            ends, most = getattr(self, name) or (), 180 if name == "sector_deg" else 1000
            if not all(abs(end) <= most for end in (ends if isinstance(ends, tuple) else [ends])):
                raise BadParameter(f"it must lie within ±{most}: check its unit", param_hint=_flag(name))

    def grid(self, acquisition: "usjax.Acquisition", samples: int) -> Any:
        """The default grid, changed as the options say. It is Cartesian unless they ask for a sector."""
        import numpy as np

        from usjax.geometry.grids import checked_shape

        default: Any = usjax.default_grid(acquisition, samples)
        wavelength, was_polar = float(acquisition.wavelength), isinstance(default, usjax.PolarGrid)
        polar = self.polar or self.sector_deg is not None
        if polar == was_polar and dataclasses.replace(self, polar=False) == GridOptions():
            checked_shape(*default.shape)
            return default

        if was_polar:
            apex, sector = float(default.apex), default.angles[[0, -1]]
            near, far = default.radii[[0, -1]] + apex
        else:
            apex, sector, (near, far) = 0.0, (-math.pi / 4, math.pi / 4), default.z[[0, -1]]
        if was_polar and not polar:  # The ends of a convex probe lie above its middle.
            near = (near - apex) * np.cos(sector).min() + apex
        if self.z_mm and 1e-3 * min(self.z_mm) > far:
            raise ValueError(f"--z-mm lies past the record, which ends at a depth of {1e3 * far:.3g} mm")
        near, far = _scaled(self.z_mm, 1e-3) or (near, 1e-3 * self.depth_mm if self.depth_mm else far)
        steps = [1e-3 * self.pixel_mm] * 2 if self.pixel_mm else [wavelength / 8, wavelength / 4]
        if polar:
            sides = _scaled(self.sector_deg, math.pi / 180) or sector
            by_default = was_polar and not self.pixel_mm
            steps[1] = np.diff(default.angles).min() if by_default else steps[1] / max(far - apex, wavelength)
        else:
            widest = (far - apex) * np.sin(sector) if was_polar else default.x[[0, -1]]
            sides = _scaled(self.x_mm, 1e-3) or widest

        spans: list[Any] = [(near, far), tuple(sides)]
        for (low, high), unit in zip(spans, (1e3, 180 / math.pi if polar else 1e3), strict=True):
            if not 0 < high - low < math.inf:
                raise ValueError(f"the grid would run from {low * unit:g} to {high * unit:g}: it must rise")
        if far - near < wavelength:
            raise ValueError(f"the grid is only {1e3 * (far - near):g} mm deep. Was it given in metres?")
        counts = self.shape or [
            math.ceil((high - low) / step - 1e-6) + 1 for (low, high), step in zip(spans, steps, strict=True)
        ]
        checked_shape(*counts)
        down, across = (
            np.linspace(low, high, count) for (low, high), count in zip(spans, counts, strict=True)
        )
        return usjax.PolarGrid(across, down - apex, apex) if polar else usjax.Grid(across, down)


def _scaled(span: Span | None, unit: float) -> Span | None:
    return span and (span[0] * unit, span[1] * unit)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
