"""Measuring regions of interest (ROIs) in an envelope."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from usjax import metrics
from usjax.geometry import AnyGrid
from usjax.io.targets import Targets, load_targets
from usjax.metrics import Disc, Rectangle, Region, Ring
from usjax.workflows.declaring import OptionError
from usjax.workflows.options import ROIOptions, Rows

MARGIN = 0.2
"""The share of a lesion's radius that is left out on each side of its edge."""
POINT_ZOOM = 3.6e-3
"""The side of the square that a report shows round a point."""


class ROIs(NamedTuple):
    """What `ROIOptions` names, in metres.

    Attributes:
        background: What every lesion is compared with, in place of a ring of its own.
        is_picmus: Whether the targets are a PICMUS phantom's, so that its own FWHM is measured too.
    """

    targets: Targets
    background: Disc | None
    is_picmus: bool

    def contrast_regions(self, lesion: Disc) -> tuple[Disc, Region]:
        """The lesion's inside, and its background: by default a ring of the same area."""
        inner, outer = 1 + MARGIN, math.hypot(1 - MARGIN, 1 + MARGIN)
        inside = Disc(lesion.center, (1 - MARGIN) * lesion.radius)
        return inside, self.background or Ring(lesion.center, inner * lesion.radius, outer * lesion.radius)

    def outlines(self) -> list[list[Region]]:
        """For each target, the region to zoom in on, and then any background."""
        outlines: list[list[Region]] = [[*self.contrast_regions(each)] for each in self.targets.lesions]
        outlines += [[Rectangle(point, POINT_ZOOM, POINT_ZOOM)] for point in self.targets.points]
        return outlines + [[region] for region in self.targets.speckle]

    def check_within(self, grid: AnyGrid) -> None:
        """Refuse ROIs outside the grid, without waiting for an image."""
        for group in self.outlines():
            metrics.contrast(np.ones(grid.shape), grid, group[0], group[-1])

    def measure(
        self, envelope: Float[np.ndarray | jax.Array, "z x"], grid: AnyGrid
    ) -> Iterator[tuple[str, dict[str, float]]]:
        """For each target, its kind and its values by name. They begin with its centre, `x_mm` and `z_mm`."""
        for lesion in self.targets.lesions:
            regions = self.contrast_regions(lesion)
            values = {
                "contrast_db": metrics.contrast(envelope, grid, *regions),
                "cnr": metrics.cnr(envelope, grid, *regions),
                "gcnr": metrics.gcnr(envelope, grid, *regions),
            }
            if (resolution := self.targets.resolution) is not None:
                values["picmus_contrast_db"] = metrics.picmus_contrast(envelope, grid, lesion, resolution)
            yield "lesions", _record(lesion.center, values)
        for point in self.targets.points:
            axial, lateral = metrics.point_fwhm(envelope, grid, point)
            values = {"axial_fwhm_mm": 1e3 * axial, "lateral_fwhm_mm": 1e3 * lateral}
            if self.is_picmus:
                axial, lateral = metrics.picmus_fwhm(envelope, grid, point)
                values |= {"picmus_axial_mm": 1e3 * axial, "picmus_lateral_mm": 1e3 * lateral}
            yield "points", _record(point, values)
        for region in self.targets.speckle:
            axial, lateral = metrics.speckle_resolution(envelope, grid, region)
            snr = metrics.speckle_snr(envelope, grid, region)
            values = {"snr": snr, "axial_mm": 1e3 * axial, "lateral_mm": 1e3 * lateral}
            yield "speckle", _record(region.center, values)


def read_rois(options: ROIOptions) -> ROIs:
    """The targets of the phantom file, and then those that the options list."""
    known = load_targets(options.phantom) if options.phantom else Targets()
    lesions = [Disc((x, z), radius) for x, z, radius in _metres("lesion_mm", options.lesion_mm, 3)]
    points = [(x, z) for x, z in _metres("point_mm", options.point_mm, 2)]
    speckle = [Rectangle((x, z), *sides) for x, z, *sides in _metres("speckle_mm", options.speckle_mm, 4)]
    resolution, background = known.resolution, None
    if options.resolution_mm is not None:
        resolution = _size("resolution_mm", options.resolution_mm)
    if options.background_mm is not None:
        ((x, z, radius),) = _metres("background_mm", [options.background_mm], 3)
        background = Disc((x, z), radius)
    targets = Targets(
        (*known.lesions, *lesions), (*known.points, *points), (*known.speckle, *speckle), resolution
    )
    if not (targets.lesions or targets.points or targets.speckle):
        raise OptionError("say where to measure, with `lesion_mm`, `point_mm`, `speckle_mm` or `phantom`")
    return ROIs(targets, background, is_picmus=bool(options.phantom))


def checked_rows(name: str, rows: Rows | None, count: int) -> list[list[float]]:
    """The rows of the option `name`, once each is known to be `count` finite numbers."""
    rows = [] if rows is None else rows
    if not all(np.shape(row) == (count,) and np.isfinite(row).all() for row in rows):
        raise OptionError(f"it must be a list of rows, each of {count} finite numbers, not {rows}", name)
    return [[float(value) for value in row] for row in rows]


def _metres(name: str, rows_mm: Rows | None, count: int) -> list[list[float]]:
    """Rows of a centre and then sizes."""
    rows = checked_rows(name, rows_mm, count)
    if any(max(abs(x), abs(z)) > 1000 for x, z, *_ in rows):
        raise OptionError("the centre must lie within 1000 mm of the probe", name)
    return [[1e-3 * x, 1e-3 * z, *(_size(name, size) for size in sizes)] for x, z, *sizes in rows]


def _size(name: str, millimetres: float) -> float:
    if not 0.01 <= millimetres <= 500:
        raise OptionError(f"a size must be from 0.01 to 500 mm, not {millimetres:g} mm", name)
    return 1e-3 * millimetres


def _record(center: tuple[float, float] | np.ndarray, values: dict) -> dict[str, float]:
    position = {"x_mm": round(1e3 * center[0], 6), "z_mm": round(1e3 * center[1], 6)}
    return {name: float(value) for name, value in (position | values).items()}
