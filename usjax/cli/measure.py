"""`usjax measure`."""

import dataclasses
import json
import math
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

import usjax
from usjax.cli.recording import numbers, selection
from usjax.cli.text import print_table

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
            known.resolution if self.resolution_mm is None else 1e-3 * self.resolution_mm,
        )
        if not (targets.lesions or targets.points or targets.speckle):
            raise BadParameter(
                "say where to measure, with --lesion-mm, --point-mm, --speckle-mm or --phantom"
            )
        return targets

    def background(self, lesion: Any) -> Any:
        """By default a ring round the lesion, with the area of its inside."""
        if self.background_mm:
            ((x, z, radius),) = _metres("background", [self.background_mm], 3)
            return usjax.metrics.Disc((x, z), radius)
        inner, outer = 1 + _MARGIN, math.hypot(1 - _MARGIN, 1 + _MARGIN)
        return usjax.metrics.Ring(lesion.center, inner * lesion.radius, outer * lesion.radius)


def measure(
    file: Annotated[Path, Argument(metavar="FILE", help="Images from usjax or PICMUS.", readable=False)],
    places: Places,
    frames: Annotated[str | None, Option(help="As in 3, 0,2,5 or 10:20. By default, all.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON rather than tables.")] = False,
) -> None:
    """Measure contrast, resolution and speckle in images."""
    images, targets = usjax.io.load_images(file, frames=selection("--frames", frames)), places.targets()
    tables: dict[str, list[dict[str, Any]]] = {}
    with usjax.io.concerning(file):
        for frame in images.frames:
            for kind, (x, z), scores in _scores(images.envelope(frame), images.grid, targets, places):
                row = {
                    name: float(value)
                    for name, value in ({"x_mm": 1e3 * x, "z_mm": 1e3 * z} | scores).items()
                }
                finite = {name: value if math.isfinite(value) else None for name, value in row.items()}
                tables.setdefault(kind, []).append({"frame": frame} | finite)
    if as_json:
        print(json.dumps({"version": 1} | tables, indent=2))
        return
    for kind, rows in tables.items():
        print(f"\n{kind}")
        print_table([list(rows[0]), *_with_means(rows)])


def _scores(
    envelope: Any, grid: Any, targets: Any, places: Places
) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    metrics = usjax.metrics
    for lesion in targets.lesions:
        regions = metrics.Disc(lesion.center, (1 - _MARGIN) * lesion.radius), places.background(lesion)
        measures = {"contrast_db": metrics.contrast, "cnr": metrics.cnr, "gcnr": metrics.gcnr}
        scores = {name: score(envelope, grid, *regions) for name, score in measures.items()}  # type: ignore[operator]
        if targets.resolution is not None:
            scores["picmus_contrast_db"] = metrics.picmus_contrast(envelope, grid, lesion, targets.resolution)
        yield "lesions", lesion.center, scores
    for point in targets.points:
        axial, lateral = metrics.point_fwhm(envelope, grid, point)
        scores = {"axial_fwhm_mm": 1e3 * axial, "lateral_fwhm_mm": 1e3 * lateral}
        if places.phantom:
            axial, lateral = metrics.picmus_fwhm(envelope, grid, point)
            scores |= {"picmus_axial_mm": 1e3 * axial, "picmus_lateral_mm": 1e3 * lateral}
        yield "points", point, scores
    for region in targets.speckle:
        axial, lateral = metrics.speckle_resolution(envelope, grid, region)
        snr = metrics.speckle_snr(envelope, grid, region)
        yield "speckle", region.center, {"snr": snr, "axial_mm": 1e3 * axial, "lateral_mm": 1e3 * lateral}


def _with_means(rows: list[dict[str, Any]]) -> Iterator[list[Any]]:
    """Each row as text, and after a frame's rows their mean. A dash marks what could not be measured."""
    for frame in dict.fromkeys(row["frame"] for row in rows):
        values = [list(row.values())[1:] for row in rows if row["frame"] == frame]
        yield from ([frame, *map(_text, row)] for row in values)
        if len(values) > 1:
            columns = [
                [value for value in column if value is not None] for column in zip(*values, strict=True)
            ]
            means = [statistics.fmean(column) if column else None for column in columns]
            yield [frame, "mean", "", *map(_text, means[2:])]


def _text(value: float | None) -> str:
    return "-" if value is None else f"{value:z.2f}"


def _metres(name: str, texts: Texts, count: int) -> list[list[float]]:
    return [[1e-3 * value for value in numbers(f"--{name}-mm", text, count)] for text in texts or []]
