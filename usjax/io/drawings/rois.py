"""ImageJ's selections: a `.roi` file, or the ROI Manager's zip of them. They are in pixels at any scale."""

import struct
import zipfile
from pathlib import Path

import numpy as np

from usjax._core.limits import MAX_NODES, MAX_TEXT_BYTES
from usjax.io.containers.streams import read_member
from usjax.io.drawings.drawing import Drawing, one_position

_POLYGON, _STRAIGHT_LINE, _FREE_LINE, _POLYLINE, _FREEHAND, _POINTS = 0, 3, 4, 5, 7, 10
_HEADER_BYTES, _HAS_SUBPIXELS = 64, 128


def read(path: Path) -> Drawing:
    if not zipfile.is_zipfile(path):
        _check_size(path.stat().st_size)
        return _drawing([path.read_bytes()])
    with zipfile.ZipFile(path) as archive:
        entries = [each for each in archive.infolist() if each.filename.endswith(".roi")]
        entries = [each for each in entries if not each.filename.startswith("__MACOSX")]
        if not 0 < len(entries) <= MAX_NODES:
            raise ValueError(f"holds {len(entries):,} ImageJ selections, where 1 to {MAX_NODES:,} are needed")
        _check_size(sum(each.file_size for each in entries))
        return _drawing([read_member(archive, each.filename) for each in entries])


def _check_size(size: int) -> None:
    if size > MAX_TEXT_BYTES:
        raise ValueError(f"is past the limit of {MAX_TEXT_BYTES:,} bytes of points")


def _drawing(selections: list[bytes]) -> Drawing:
    """Selections of one point each, as clicks that were added to the manager one by one, make one shape."""
    points = [_points(data) for data in selections]
    marks = np.concatenate([_marks(data, len(each)) for data, each in zip(selections, points, strict=True)])
    slices, counters = marks >> 8, marks & 0xFF
    position = one_position("slice", slices[slices > 0].tolist())
    lines = len(selections) if max(map(len, points)) > 1 else 1
    return Drawing(
        np.concatenate(points),
        frame=position - 1 if position else None,
        shapes=max(lines, len(np.unique(counters))),
        closed=selections[0][6] in (_POLYGON, _FREEHAND),
    )


def _points(data: bytes) -> np.ndarray:
    """`(row, column)` pixels."""
    if not data.startswith(b"Iout"):
        raise ValueError("is not an ImageJ selection")
    kind, top, left, count, subtype, options = struct.unpack_from(">6xBxhh4xH30xHH", data)
    if kind == _STRAIGHT_LINE:
        return np.frombuffer(data, ">f4", 4, 18).reshape(2, 2)[:, ::-1].astype(float)
    if kind not in (_POLYGON, _FREE_LINE, _POLYLINE, _FREEHAND, _POINTS) or subtype or not count:
        raise ValueError("is an ImageJ selection of another kind: draw a segmented line, or points")
    # All the x come before all the y: in whole pixels from the corner of their box, then as exact positions.
    is_exact = options & _HAS_SUBPIXELS
    if len(data) < _HEADER_BYTES + (12 if is_exact else 4) * count:
        raise ValueError("is cut short")
    if is_exact:
        return (
            np.frombuffer(data, ">f4", 2 * count, _HEADER_BYTES + 4 * count)
            .reshape(2, -1)[::-1]
            .T.astype(float)
        )
    return np.frombuffer(data, ">i2", 2 * count, _HEADER_BYTES).reshape(2, -1)[::-1].T + np.array(
        [top, left], float
    )


def _marks(data: bytes, count: int) -> np.ndarray:
    """For each point, 256 times its slice plus its counter. Slices count from 1, and 0 is any."""
    position, second_header = struct.unpack_from(">ii", data, 56)
    z, t, counters = struct.unpack_from(">8xii32xi", data, second_header) if second_header else (0, 0, 0)
    marks = np.frombuffer(data, ">u4", count, counters).astype(int) if counters else np.zeros(count, int)
    return np.where(marks >> 8, marks, marks + (max(position, z, t) << 8))
