"""Points, contours and tracks that a user gives."""

import numpy as np
from jaxtyping import Float

from usjax.io.containers.streams import first_bytes, read_text
from usjax.io.drawings import rois, tables
from usjax.io.drawings.drawing import Drawing
from usjax.io.drawings.order import check_order
from usjax.io.errors import PathLike, reading
from usjax.io.locations import local_file, locate
from usjax.io.tables import read_table

_TABLES = (".csv", ".txt", ".tsv", ".xls", ".xlsx")  # ImageJ's .xls is text.
_SELECTIONS = (".roi", ".zip")


def holds_points(path: PathLike) -> bool:
    """Whether a file is named as points are, and not as a mask."""
    return locate(path).suffix.lower() in (*_TABLES, *_SELECTIONS)


def load_points(path: PathLike, frame: int | None = None) -> Float[np.ndarray, "point 2"]:
    """`(row, column)` pixels from a table, or as ImageJ or napari saves them.

    Points from several frames are refused, as are points from another than `frame`, if that is given.
    """
    with reading(path):
        return _drawing(path, frame).points


def load_contour(
    path: PathLike, frame: int | None = None, aspect: float = 1.0
) -> Float[np.ndarray, "point 2"]:
    """As `load_points`, for one line, in order. `aspect` is a pixel's height over its width."""
    with reading(path):
        drawing = _drawing(path, frame)
        if drawing.shapes > 1:
            raise ValueError(f"holds {drawing.shapes} shapes or counters, and a wall is one: keep only that")
        if len(np.unique(drawing.points, axis=0)) < 2:
            raise ValueError(
                "holds one point, and a contour needs two or more distinct points. "
                "In ImageJ, save a line with File > Save As > Selection, not with Measure"
            )
        check_order(drawing.points * [aspect, 1], drawing.closed)
        return drawing.points


def _drawing(path: PathLike, frame: int | None) -> Drawing:
    head, suffix = first_bytes(path), locate(path).suffix.lower()
    if suffix in _SELECTIONS:
        drawing = rois.read(local_file(path))
    elif head.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise ValueError('is a workbook: save it as "CSV UTF-8"')
    else:
        drawing = tables.read(read_text(path, '"CSV UTF-8"'), is_txt=suffix == ".txt")
    if not np.isfinite(drawing.points).all():
        raise ValueError("holds NaN or infinity")
    if None not in (frame, drawing.frame) and frame != drawing.frame:
        raise ValueError(
            f"was drawn on frame {drawing.frame} (counted from 0), but tracking starts at frame {frame}: "
            "start there with `frames`, or if it was drawn on a cut clip, remove its slice or frame"
        )
    return drawing


def load_true_tracks(path: PathLike) -> Float[np.ndarray, "frame node 2"]:
    """Positions in pixels, from a CSV file with the columns `frame`, `node`, `row` and `column`."""
    rows = read_table(path, frame=int, node=str, row=float, column=float)
    nodes = dict.fromkeys(row["node"] for row in rows)
    known = {(row["frame"], row["node"]): (row["row"], row["column"]) for row in rows}
    wanted = [(frame, node) for frame in range(len(rows) // len(nodes)) for node in nodes]
    with reading(path):
        if len(rows) != len(known) or known.keys() != set(wanted):
            raise ValueError("must give every node once in every frame, counting frames from 0")
    return np.array([known[key] for key in wanted]).reshape(-1, len(nodes), 2)
