"""`usjax measure`."""

import json
from collections.abc import Iterable
from typing import Annotated

from typer import Argument, Option

from usjax import workflows
from usjax.cli.text import print_table, say
from usjax.workflows.declaring import Help
from usjax.workflows.options import ROIOptions, Selection


def measure(
    file: Annotated[str, Argument(metavar="FILE", help="Images from usjax or PICMUS.")],
    rois: ROIOptions,
    frames: Annotated[
        Selection | None, Help("As in 3, 0,2,5 or 10:20. By default, all.", form="selection")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON rather than tables.")] = False,
) -> None:
    """Measure contrast, resolution and speckle in regions of interest (ROIs) of images."""
    measured = workflows.measure(file, rois, frames=frames)
    if as_json:
        assumed = {"assumed": [each._asdict() for each in measured.assumed]} if measured.assumed else {}
        print(json.dumps({"version": 1, **measured.rows, **assumed}, indent=2))
        return
    for note in measured.notes:
        say(note)
    for kind, rows in measured.rows.items():
        table: list[list[object]] = [[*rows[0]]]
        for frame in dict.fromkeys(int(row["frame"] or 0) for row in rows):
            own = [[*row.values()][1:] for row in rows if row["frame"] == frame]
            table += [[frame, *_cells(values)] for values in own]
            if len(own) > 1:
                table.append([frame, "mean", "", *_cells(measured.means(kind, frame).values())])
        print(f"\n{kind}")
        print_table(table)


def _cells(values: Iterable[float | None]) -> list[str]:
    """A dash marks what could not be measured."""
    return ["-" if value is None else f"{value:z.2f}" for value in values]
