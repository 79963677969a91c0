"""MATLAB files of versions 5 to 7, after MathWorks' "MAT-File Format".

SciPy's reader loads every array whole, and one wrong byte in a tag can crash the interpreter. This one
leaves large arrays on disk and checks each size against the file.
"""

import dataclasses
import itertools
import math
import struct
from collections.abc import Iterator

import numpy as np

from usjax.io.containers.streams import BLOCK, KeptOpen, check_unpacked, inflated
from usjax.io.containers.tree import Stored, Tree, check_entries

_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_TYPES |= {16: "u1", 17: "u2", 18: "u4"}  # Text
_COMPRESSED = 15
_CELL, _STRUCT, _CHAR, _NUMERIC = 1, 2, 4, range(6, 16)
_COMPLEX_FLAG = 0x800


@dataclasses.dataclass(frozen=True, slots=True)
class _Element:
    """A tagged run of bytes."""

    file: KeptOpen
    byte_order: str
    type: int
    start: int
    size: int

    def children(self) -> Iterator["_Element"]:
        position, end = self.start, self.start + self.size
        while position < end:
            self.file.seek(position)
            kind, size = struct.unpack(f"{self.byte_order}II", self.file.read(8))
            if kind >> 16:  # Up to four bytes share the eight of their tag.
                kind, size, start, after = kind & 0xFFFF, min(kind >> 16, 4), position + 4, position + 8
            else:
                start = position + 8
                after = start + size + (0 if kind == _COMPRESSED else -size % 8)
            if start + size > end:
                raise ValueError("is cut short or damaged: an array runs past its end")
            yield _Element(self.file, self.byte_order, kind, start, size)
            position = after

    def stored(self, shape: tuple[int, ...] | None = None) -> Stored:
        if self.type not in _TYPES:
            raise ValueError("is damaged: an array has a type that MATLAB does not write")
        dtype = np.dtype(self.byte_order + _TYPES[self.type])
        shape = shape or (self.size // dtype.itemsize,)
        if math.prod(shape) * dtype.itemsize != self.size:
            raise ValueError(f"is damaged: an array of shape {shape} has {self.size} bytes")
        if self.size > BLOCK:
            return Stored.mapped(self.file, self.start, shape, dtype, "F")
        self.file.seek(self.start)
        return Stored.holding(np.frombuffer(self.file.read(self.size), dtype).reshape(shape, order="F"))

    def values(self) -> np.ndarray:
        return self.stored().whole()


def read_mat5(file: KeptOpen, scratch: KeptOpen) -> Tree:
    """The variables in `file`. Compressed ones are unpacked into `scratch`."""
    file.seek(126)
    byte_order = "<" if file.read(2) == b"IM" else ">"
    elements = list(_Element(file, byte_order, 0, 128, file.seek(0, 2) - 128).children())
    sizes = [_unpacked_size(element) if element.type == _COMPRESSED else 0 for element in elements]
    check_unpacked(sum(sizes))
    variables = {}
    for element, size in zip(elements, sizes, strict=True):
        matrix = _unpack(element, size, scratch) if size else element
        _, _, name = itertools.islice(matrix.children(), 3)
        variables[name.values().tobytes().decode("latin-1")] = matrix
    return Tree(filter(None, variables), lambda name: _entry(variables[name]))


def _unpacked_size(element: _Element) -> int:
    """As the tag of the variable within declares it."""
    element.file.seek(element.start)
    tag = next(inflated(element.file, min(element.size, 1024)))
    return 8 + struct.unpack_from(f"{element.byte_order}II", tag)[1]


def _unpack(element: _Element, size: int, scratch: KeptOpen) -> _Element:
    start = scratch.seek(0, 2)
    element.file.seek(element.start)
    for block in inflated(element.file, element.size):
        scratch.write(block)
        if scratch.tell() - start > size + 8:
            raise ValueError("is damaged: a variable unpacks to more than it declares")
    return next(_Element(scratch, element.byte_order, 0, start, scratch.tell() - start).children())


def _entry(matrix: _Element) -> Tree | Stored | str:
    if not matrix.size:
        return Stored.holding(np.empty((0, 0)))
    children = matrix.children()
    flags, dimensions, _ = itertools.islice(children, 3)
    kind, is_complex = flags.values()[0] & 0xFF, flags.values()[0] & _COMPLEX_FLAG
    if kind not in (_CELL, _STRUCT, _CHAR, *_NUMERIC):
        return "(a MATLAB object, which is never loaded)"
    shape = tuple(dimensions.stored().whole(64).tolist())
    if kind == _CELL:
        return _cells(_take(children, math.prod(shape)))
    parts = _take(children, 2)
    if kind in _NUMERIC:
        arrays = [part.stored(shape) for part in parts]
        return Stored.complex(*arrays) if is_complex else arrays[0]
    if kind == _CHAR:
        return "".join(map(chr, parts[0].values())) if parts else ""
    length, packed = int(parts[0].values()[0]) or 1, parts[1].values().tobytes()
    starts = range(0, len(packed), length)
    check_entries(len(starts))
    values = _take(children, len(starts) * math.prod(shape))
    fields = {
        packed[start : start + length].partition(b"\0")[0].decode("latin-1"): values[index :: len(starts)]
        for index, start in enumerate(starts)
    }
    return Tree(
        fields, lambda name: _entry(fields[name][0]) if len(fields[name]) == 1 else _cells(fields[name])
    )


def _take(children: Iterator[_Element], count: int) -> list[_Element]:
    check_entries(count)
    return list(itertools.islice(children, count))


def _cells(matrices: list[_Element]) -> Tree:
    return Tree(map(str, range(1, len(matrices) + 1)), lambda name: _entry(matrices[int(name) - 1]))
