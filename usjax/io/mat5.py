"""MATLAB files of versions 5 to 7, after MathWorks' "MAT-File Format".

SciPy's reader loads every array whole, and one wrong byte in a tag can crash the interpreter. This one
leaves large arrays on disk and checks each size against the file.
"""

import dataclasses
import math
import struct
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from usjax.io.tree import Stored, Tree

_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_TYPES |= {16: "u1", 17: "u2", 18: "u4"}  # Text
_COMPRESSED = 15
_CELL, _STRUCT, _CHAR, _NUMERIC = 1, 2, 4, range(6, 16)
_COMPLEX_FLAG = 0x800
_BLOCK = 2**20


@dataclasses.dataclass(frozen=True)
class _Element:
    """A tagged run of bytes."""

    file: Any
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
        dtype = np.dtype(self.byte_order + _TYPES[self.type])
        shape = shape or (self.size // dtype.itemsize,)
        if math.prod(shape) * dtype.itemsize != self.size:
            raise ValueError(f"is damaged: an array of shape {shape} has {self.size} bytes")
        if self.size > _BLOCK:
            return Stored.mapped(self.file, self.start, shape, dtype, "F")
        self.file.seek(self.start)
        return Stored.holding(np.frombuffer(self.file.read(self.size), dtype).reshape(shape, order="F"))

    def values(self) -> np.ndarray:
        return self.stored().whole()


def read_mat5(file: Any, scratch: Any) -> Tree:
    """The variables in `file`. Compressed ones are unpacked into `scratch`."""
    file.seek(126)
    byte_order = "<" if file.read(2) == b"IM" else ">"
    variables = {}
    for element in _Element(file, byte_order, 0, 128, file.seek(0, 2) - 128).children():
        matrix = _inflate(element, scratch) if element.type == _COMPRESSED else element
        _, _, name, *_ = matrix.children()
        variables[name.values().tobytes().decode("latin-1")] = matrix
    return Tree(filter(None, variables), lambda name: _entry(variables[name]))


def _inflate(element: _Element, scratch: Any) -> _Element:
    start, inflater = scratch.seek(0, 2), zlib.decompressobj()
    element.file.seek(element.start)
    for done in range(0, element.size, _BLOCK):
        packed = element.file.read(min(_BLOCK, element.size - done))
        while block := inflater.decompress(packed, _BLOCK):
            packed = inflater.unconsumed_tail
            scratch.write(block)
            if scratch.tell() - start > 2**32:
                raise ValueError("is damaged: a variable unpacks to more than the format's 4 GB")
    return next(_Element(scratch, element.byte_order, 0, start, scratch.tell() - start).children())


def _entry(matrix: _Element) -> Any:
    if not matrix.size:
        return Stored.holding(np.empty((0, 0)))
    flags, dimensions, _, *parts = matrix.children()
    kind, is_complex = flags.values()[0] & 0xFF, flags.values()[0] & _COMPLEX_FLAG
    if kind in _NUMERIC:
        arrays = [part.stored(tuple(dimensions.values().tolist())) for part in parts]
        return Stored.complex(*arrays) if is_complex else arrays[0]
    if kind == _CHAR:
        return "".join(map(chr, parts[0].values())) if parts else ""
    if kind == _CELL:
        return _cells(parts)
    if kind == _STRUCT:
        length, packed, values = int(parts[0].values()[0]), parts[1].values().tobytes(), parts[2:]
        names = [packed[start : start + length] for start in range(0, len(packed), length or 1)]
        fields = {
            name.partition(b"\0")[0].decode("latin-1"): values[index :: len(names)]
            for index, name in enumerate(names)
        }
        return Tree(
            fields, lambda name: _entry(fields[name][0]) if len(fields[name]) == 1 else _cells(fields[name])
        )
    return "(a MATLAB object, which is never loaded)"


def _cells(matrices: list[_Element]) -> Tree:
    return Tree(map(str, range(1, len(matrices) + 1)), lambda name: _entry(matrices[int(name) - 1]))
