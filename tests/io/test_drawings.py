"""Points as ImageJ and napari export them. The selections were saved by ImageJ 1.53t."""

import itertools
import zipfile

import numpy as np
import pytest

from usjax.io import FileError
from usjax.io.drawings.order import check_order
from usjax.io.points import load_contour, load_points

WALL = np.array([[90, 30], [66, 31], [42, 38], [28, 52], [41, 67], [65, 73], [91, 75]], float)
SELECTIONS = {
    "line": (
        "496f757400e40500001c001e005c004c0003000000000000000000000000000000000000000000000000000000000000"
        "0000008000000000000000000000006400000016002d003e0000003f41f20000425100004296800042b4800041e20000"
        "42b680000000000000000001000000010000000600000000000000000000000000000000000000000000000000000000"
        "0000000000000000000000000000000000000000"
    ),
    "whole": (
        "496f757400e40400001c001e005c004c0003000000000000000000000000000000000000000000000000000000000000"
        "0000000000000000000000000000004c00000016002d003e0000003f0000000000000000000000000000000000000000"
        "0000000000000000000000000000000000000000000000000000000000000000000000000000000000000000"
    ),
    "slices": (
        "496f757400e40a00001c001e005b00350002000000000000000000000000000000000001000000000000000000000000"
        "0000048000000000000000000000005800000016003e000041f000004250000042b4000041e000000000000000000000"
        "000000000000000000000000000000000000000000000000000000000000000000000000000000000000009800000000"
        "00000000000000000000040000000500"
    ),
}


def table(header, line, after=""):
    lines = [line.format(k=k, n=k + 1, y=y, x=x, late=int(k > 3)) for k, (y, x) in enumerate(WALL)]
    return "\r\n".join([*([header] if header else []), *lines, after])


SUMMARY = "8,Mean,0,52.3,60.4,4\n9,SD,0,19.7,24.5,0\n10,Min,0,30,28,4\n11,Max,0,75,91,4\n"
SHAPES = "index,shape-type,vertex-index,axis-0,axis-1,axis-2"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", table(" ,Label,Mean,X,Y,Slice", "{n},,0,{x},{y},4", SUMMARY)),
        ("a.csv", table(" ,X,Y", "{n},{x},{y}", "Mean,52,60\nSD,19,24\nMin,30,28\nMax,75,91")),
        ("a.xls", table(" \tLabel\tX\tY\tSlice", "{n}\ta.tif:4\t{x}\t{y}\t4")),
        ("a.csv", table(" ,X,Y,Ch,Slice,Frame", "{n},{x},{y},1,1,4")),
        ("a.txt", table("", "{x:.4f}\t{y:.4f}")),
        ("a.csv", table("index,axis-0,axis-1", "{k}.0,{y},{x}")),
        ("a.csv", table("index,axis-0,axis-1,axis-2", "{k}.0,3.0,{y},{x}")),
        ("a.csv", table(SHAPES, "0,path,{k},3.0,{y},{x}")),
        ("a.csv", table(SHAPES, "0,polygon,{k},3.0,{y},{x}")),
        ("a.csv", table("frame,row,column", "3,{y},{x}")),
    ],
)
def test_exports_give_the_wall(name, text, tmp_path):
    (tmp_path / name).write_bytes(text.encode())
    np.testing.assert_array_equal(load_contour(tmp_path / name, frame=3), WALL)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (table(" ,X,Y,Slice", "{n},{x},{y},1{late}"), r"several slices or frames \(slice 10, 11\)"),
        (table("index,axis-0,axis-1,axis-2", "{k},{late}.0,{y},{x}"), "several slices"),
        (table(" ,X,Y,Slice", "{n},{x},{y},4"), "drawn on frame 3 .* starts at frame 0"),
        (table(" ,X,Y,Counter", "{n},{x},{y},{late}"), "2 shapes or counters"),
        (table(SHAPES, "{late},path,{k},0,{y},{x}"), "2 shapes"),
        (table(SHAPES, "0,ellipse,{k},0,{y},{x}"), "napari ellipse"),
        (table(SHAPES, "0,polygon,{k},0,{y},{x}", "0,polygon,7,0,92,50"), "closed outline"),
        (table("x,y", "{x},{y}", "33,55"), "out of order"),
        (table("", "{x}\t{y}"), "must start with the header"),
        (" ,X,Y,Length\n1,0,0,112.8\n", "not with Measure"),
        ("PK\3\4", "workbook"),
    ],
)
def test_what_is_not_one_wall_on_one_frame_is_refused_by_name(text, message, tmp_path):
    (tmp_path / "a.csv").write_bytes(text.encode())
    with pytest.raises(FileError, match=f"a.csv: .*{message}"):
        load_contour(tmp_path / "a.csv", frame=0)


def test_imagej_selections(tmp_path):
    for name, text in SELECTIONS.items():
        (tmp_path / f"{name}.roi").write_bytes(bytes.fromhex(text))
    three = np.array([[90, 30], [28, 52], [91, 75]])
    np.testing.assert_array_equal(load_contour(tmp_path / "line.roi", frame=5), three + 0.25)
    np.testing.assert_array_equal(load_contour(tmp_path / "whole.roi", frame=2), three)
    with pytest.raises(FileError, match="drawn on frame 5"):
        load_points(tmp_path / "line.roi", frame=0)
    with pytest.raises(FileError, match="slice 4, 5"):
        load_points(tmp_path / "slices.roi")
    with zipfile.ZipFile(path := tmp_path / "RoiSet.zip", "w") as archive:
        archive.write(tmp_path / "whole.roi", "a.roi")
    np.testing.assert_array_equal(load_contour(path), three)
    with zipfile.ZipFile(path, "a") as archive:
        archive.write(tmp_path / "whole.roi", "b.roi")
    assert len(load_points(path)) == 6
    with pytest.raises(FileError, match="2 shapes"):
        load_contour(path)
    (tmp_path / "line.roi").write_bytes(bytes.fromhex(SELECTIONS["line"])[:80])
    with pytest.raises(FileError, match="cut short"):
        load_points(tmp_path / "line.roi")


def test_any_one_point_out_of_place_is_refused():
    for point, place in itertools.permutations(range(7), 2):
        with pytest.raises(ValueError, match="out of order"):
            check_order(np.insert(np.delete(WALL, point, 0), place, WALL[point], 0), closed=False)


@pytest.mark.parametrize("count", [7, 12, 40, 2000])
def test_walls_that_are_drawn_unevenly_are_in_order_until_half_is_reversed(count):
    rng = np.random.default_rng(count)
    for _ in range(3 if count > 100 else 15):
        along = (np.arange(count) + rng.uniform(-0.3, 0.3, count)) / (count - 1) - 0.5
        wall = np.c_[160 * np.cos(3.5 * along), rng.uniform(40, 80) * np.sin(3.5 * along)]
        around = 6.4 * (along - along[0]) / np.ptp(along)  # A little past its start.
        ring = 60 * np.c_[np.cos(around), np.sin(around)]
        line = np.c_[200 * along, 20 * np.sin(7 * along)]
        for points in wall, wall[::-1], wall[[0, count // 2, -1]], ring, line, wall.repeat(2, 0):
            check_order(points.round(), closed=False)
        with pytest.raises(ValueError, match="out of order"):
            check_order(np.r_[wall[: count // 2], wall[count // 2 :][::-1]], closed=False)
