"""`usjax measure`."""

import json
import math
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import usjax
from usjax.cli.places import Places
from usjax.cli.recording import selection
from usjax.cli.text import print_table


def measure(
    file: Annotated[Path, Argument(metavar="FILE", help="Images from usjax or PICMUS.", readable=False)],
    places: Places,
    frames: Annotated[str | None, Option(help="As in 3, 0,2,5 or 10:20. By default, all.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON rather than tables.")] = False,
) -> None:
    """Measure contrast, resolution and speckle in images."""
    import numpy as np

    images, targets = usjax.io.load_images(file, frames=selection("--frames", frames)), places.targets()
    tables: dict[str, list[dict[str, Any]]] = {}
    with usjax.io.concerning(file), np.errstate(all="ignore"):  # A blank region measures as a dash.
        for frame in images.frames:
            for kind, (x, z), scores in places.scores(images.envelope(frame), images.grid, targets):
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
