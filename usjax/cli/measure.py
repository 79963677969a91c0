"""`usjax measure`."""

import itertools
import json
from collections.abc import Iterable
from typing import Annotated

from typer import Argument, Option

from usjax import workflows
from usjax.cli.text import print_table, say
from usjax.workflows.declaring import Help
from usjax.workflows.options import ROIOptions, Selection


def measure(
    file: Annotated[
        str, Argument(metavar="FILE", help="The output of beamform or enhance, or a PICMUS image.")
    ],
    rois: ROIOptions,
    frames: Annotated[
        Selection | None,
        Help("The frames to measure, from 0: 3, 0,2,5 or 10:20. By default, all.", form="selection"),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON rather than tables.")] = False,
) -> None:
    """Measure contrast, resolution and speckle in images.

    Give the regions of interest (ROIs) in millimetres, or a PICMUS phantom's file.
    """
    measured = workflows.measure(file, rois, frames=frames)
    if as_json:
        assumed = {"assumed": [each._asdict() for each in measured.assumed]} if measured.assumed else {}
        before = {"input": measured.input.rows} if measured.input else {}
        print(json.dumps({"version": 1, **measured.rows, **before, **assumed}, indent=2))
        return
    for note in measured.notes:
        say(note)
    for kind, rows in measured.rows.items():
        table = _table(measured, kind)
        if measured.input:
            table = [_side_by_side(*pair) for pair in zip(_table(measured.input, kind), table, strict=True)]
        print(f"\n{kind}{', as input / enhanced' if measured.input else ''}")
        print_table([[*rows[0]], *table])


def _table(measured: "workflows.Measurements", kind: str) -> list[list[str]]:
    """A line for each ROI in each frame, and one for the frame's mean if it has several."""
    table = []
    for frame, rows in itertools.groupby(measured.rows[kind], lambda row: int(row["frame"] or 0)):
        own = [[*row.values()][1:] for row in rows]
        table += [[str(frame), *_cells(values)] for values in own]
        if len(own) > 1:
            table.append([str(frame), "mean", "", *_cells(measured.means(kind, frame).values())])
    return table


def _side_by_side(before: list[str], after: list[str]) -> list[str]:
    """The frame and the ROI's position, and then each measure of both."""
    return [*after[:3], *map(" / ".join, zip(before[3:], after[3:], strict=True))]


def _cells(values: Iterable[float | None]) -> list[str]:
    """A dash marks what could not be measured."""
    return ["-" if value is None else f"{value:z.2f}" for value in values]
