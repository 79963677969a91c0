"""Tables of points: typed, ImageJ's results and XY coordinates, and napari's layers."""

import re

import numpy as np

from usjax._core.records import Record
from usjax.io.drawings.drawing import Drawing, one_position
from usjax.io.tables import parse_table

_SUMMARIES = {"mean", "sd", "min", "max", "average", "stddev", "sum", "total"}
_XY_LINE = re.compile(r"-?\d+(\.\d+)?\t-?\d+(\.\d+)?")


def read(text: str, is_txt: bool) -> Drawing:
    """ImageJ's XY coordinates have no header, so they are known by their tabs and by the suffix `.txt`."""
    if is_txt and all(map(_XY_LINE.fullmatch, text.strip().splitlines())):
        text = f"x\ty\n{text}"
    # napari numbers its axes. The last two are rows and columns.
    last = max(map(int, re.findall(r"axis-(\d)\b", text, re.IGNORECASE)), default=0)
    aliases = {f"axis-{last - 1}": "row", f"axis-{last}": "column"} if last else {"x": "column", "y": "row"}
    rows = parse_table(text, aliases, {"row": float, "column": float})
    while len(rows) > 1 and _is_summary(rows[-1]):
        rows.pop()
    kinds = {row.get("shape-type") for row in rows}
    if boxes := kinds & {"rectangle", "ellipse"}:
        raise ValueError(f"holds the corners of a napari {boxes.pop()}: draw a path, or points")
    shapes = {row.get("index") if "shape-type" in row else row.get("counter") for row in rows}
    points = np.array([[row["row"], row["column"]] for row in rows])
    return Drawing(points, _frame(rows), len(shapes), closed="polygon" in kinds)


def _is_summary(row: Record) -> bool:
    """ImageJ's Summarize names its rows under Label, or in place of their numbers. So do spreadsheets."""
    return any(isinstance(cell, str) and cell.lower() in _SUMMARIES for cell in row.values())


def _frame(rows: list[Record]) -> int | None:
    positions = {}
    for name in filter(re.compile(r"slice|frame|axis-\d").fullmatch, rows[0]):
        cells = [row[name].replace(",", ".") for row in rows]
        numbers = [float(cell) for cell in cells if re.fullmatch(r"-?\d+(\.\d*)?(e[-+]?\d\d)?", cell, re.I)]
        positions[name] = one_position(name, numbers)
    if "axis-0" in positions:  # With more axes, nothing says which is time.
        return positions["axis-0"] if "axis-1" not in positions else None
    position = positions.get("frame", positions.get("slice"))
    is_imagej = rows[0].keys() & {"slice", "ch", "area"} or rows[0].get("") == "1"
    if is_imagej:  # It counts from 1.
        return position - 1 if position else None
    return position
