"""The options that say where in an image to measure."""

import dataclasses
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

import usjax
from usjax.cli.recording import numbers

Texts = list[str] | None
_MARGIN = 0.2
"""The share of a lesion's radius that is left out on each side of its edge."""


@dataclasses.dataclass(frozen=True)
class Places:
    phantom: Annotated[Path | None, Option(help="A PICMUS phantom file, for all its targets.")] = None
    lesion_mm: Annotated[Texts, Option(metavar="X,Z,RADIUS", help="For contrast. Repeat it.")] = None
    background_mm: Annotated[
        str | None, Option(metavar="X,Z,RADIUS", help="A disc to compare lesions with, in place of a ring.")
    ] = None
    point_mm: Annotated[Texts, Option(metavar="X,Z", help="For the width of an echo. Repeat it.")] = None
    speckle_mm: Annotated[Texts, Option(metavar="X,Z,WIDTH,HEIGHT", help="Uniform speckle. Repeat it.")] = (
        None
    )
    resolution_mm: Annotated[float | None, Option(help="Lateral, which PICMUS's contrast needs.")] = None

    def targets(self) -> "usjax.io.Targets":
        known = usjax.io.load_targets(self.phantom) if self.phantom else usjax.io.Targets()
        metrics = usjax.metrics
        targets = usjax.io.Targets(
            (*known.lesions, *(metrics.Disc((x, z), r) for x, z, r in _metres("lesion", self.lesion_mm, 3))),
            (*known.points, *((x, z) for x, z in _metres("point", self.point_mm, 2))),
            (
                *known.speckle,
                *(metrics.Rectangle(box[:2], *box[2:]) for box in _metres("speckle", self.speckle_mm, 4)),
            ),
            known.resolution if self.resolution_mm is None else _size("--resolution-mm", self.resolution_mm),
        )
        if not (targets.lesions or targets.points or targets.speckle):
            raise BadParameter(
                "say where to measure, with --lesion-mm, --point-mm, --speckle-mm or --phantom"
            )
        return targets

    def regions(self, lesion: Any) -> list[Any]:
        """The lesion's inside, and its background: by default a ring of the same area."""
        inside = usjax.metrics.Disc(lesion.center, (1 - _MARGIN) * lesion.radius)
        if self.background_mm:
            ((x, z, radius),) = _metres("background", [self.background_mm], 3)
            return [inside, usjax.metrics.Disc((x, z), radius)]
        inner, outer = 1 + _MARGIN, math.hypot(1 - _MARGIN, 1 + _MARGIN)
        return [inside, usjax.metrics.Ring(lesion.center, inner * lesion.radius, outer * lesion.radius)]

    def scores(self, envelope: Any, grid: Any, targets: Any) -> Iterator[tuple[str, Any, dict[str, Any]]]:
        """For each target, its kind, its centre and its measures."""
        metrics = usjax.metrics
        for lesion in targets.lesions:
            regions = self.regions(lesion)
            measures = {"contrast_db": metrics.contrast, "cnr": metrics.cnr, "gcnr": metrics.gcnr}
            scores = {name: score(envelope, grid, *regions) for name, score in measures.items()}  # type: ignore[operator]
            if targets.resolution is not None:
                scores["picmus_contrast_db"] = metrics.picmus_contrast(
                    envelope, grid, lesion, targets.resolution
                )
            yield "lesions", lesion.center, scores
        for point in targets.points:
            axial, lateral = metrics.point_fwhm(envelope, grid, point)
            scores = {"axial_fwhm_mm": 1e3 * axial, "lateral_fwhm_mm": 1e3 * lateral}
            if self.phantom:
                axial, lateral = metrics.picmus_fwhm(envelope, grid, point)
                scores |= {"picmus_axial_mm": 1e3 * axial, "picmus_lateral_mm": 1e3 * lateral}
            yield "points", point, scores
        for region in targets.speckle:
            axial, lateral = metrics.speckle_resolution(envelope, grid, region)
            snr = metrics.speckle_snr(envelope, grid, region)
            yield "speckle", region.center, {"snr": snr, "axial_mm": 1e3 * axial, "lateral_mm": 1e3 * lateral}


def _metres(name: str, texts: Texts, count: int) -> list[list[float]]:
    """Rows of a centre and then sizes."""
    option = f"--{name}-mm"
    rows = [numbers(option, text, count) for text in texts or []]
    for row in rows:
        if max(map(abs, row[:2])) > 1000:
            raise BadParameter("the centre must lie within 1000 mm of the probe", param_hint=option)
    return [[1e-3 * x, 1e-3 * z, *(_size(option, size) for size in sizes)] for x, z, *sizes in rows]


def _size(option: str, millimetres: float) -> float:
    if not 0.01 <= millimetres <= 500:
        raise BadParameter(f"a size must be from 0.01 to 500 mm, not {millimetres:g} mm", param_hint=option)
    return 1e-3 * millimetres
