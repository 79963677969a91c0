"""Opening the arrays that a descriptor names, in a recording and in the files of its folder."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import TYPE_CHECKING

import numpy as np

from usjax.io.containers.opening import open_tree
from usjax.io.containers.plain import json_tree, raw_array, text_array
from usjax.io.containers.tree import At, Stored, Tree
from usjax.io.containers.views import Order, indexed, reshaped
from usjax.io.errors import PathLike, reading
from usjax.io.locations import Location, locate
from usjax.io.tables import read_table

if TYPE_CHECKING:
    from usjax.io.channels.descriptor_schema import Array

_SEPARATORS = {".csv": ",", ".tsv": None, ".txt": None}


def within_folder(recording: PathLike, name: str) -> Location:
    """The file that a descriptor names. Descriptors are passed around, so none may read anything else."""
    folder, steps = locate(recording).parent, PurePosixPath(name.replace("\\", "/"))
    if steps.is_absolute() or PureWindowsPath(name).drive or "://" in name or ".." in steps.parts:
        raise ValueError(f"the file {name!r} must be named from the recording's folder, and lie within it")
    file = folder / steps
    if isinstance(folder, Path) and not Path(os.path.realpath(str(file))).is_relative_to(folder.resolve()):
        raise ValueError(f"the file {name!r} is a link that leads out of the recording's folder: copy it in")
    return file


class Arrays:
    """Those of one recording. Each file is opened when it is first needed, and is named in its own errors."""

    def __init__(self, recording: PathLike) -> None:
        self._recording = locate(recording)
        self._trees: dict[Location, Tree] = {}

    def tree(self, array: "Array") -> Tree:
        if (file := self._file(array)) not in self._trees:
            with reading(file):
                is_json = array.file and file.suffix.lower() == ".json"
                self._trees[file] = json_tree(file) if is_json else open_tree(file)
        return self._trees[file]

    def samples(self, name: str, array: "Array") -> Stored:
        """Channel data, unread."""
        with self._blaming(name, array):
            stored = self._cut(array, *self._whole(array, fills_file=True))

        def read(at: At) -> np.ndarray:
            with reading(self._file(array)):
                return stored.read(at)

        return Stored(stored.shape, stored.dtype, read) if array.file else stored

    def numbers(self, name: str, array: "Array", typed: object) -> np.ndarray:
        """The float64 values of a parameter: those `typed` in the descriptor, or else those of `array`."""
        with self._blaming(name, array):
            if typed is None:
                values = self._cut(array, *self._whole(array, fills_file=False)).whole()
            else:
                values = self._cut(array, Stored.holding(np.array(typed)), "C").whole()
            if values.dtype.kind == "c":
                raise ValueError(f"{array.key or 'it'!r} is complex, where real numbers belong")
            return values.astype(np.float64)

    def _file(self, array: "Array") -> Location:
        return within_folder(self._recording, array.file) if array.file else self._recording

    @contextlib.contextmanager
    def _blaming(self, name: str, array: "Array") -> Iterator[None]:
        """Name the file, and the descriptor's key if that does more than name an array."""
        with reading(self._file(array)):
            try:
                yield
            except ValueError as error:
                if type(error) is not ValueError or not array.model_fields_set & {"index", "reshape"}:
                    raise
                raise ValueError(f"for {name}, {error}") from error

    def _whole(self, array: "Array", *, fills_file: bool) -> tuple[Stored, Order]:
        """The array as it is stored, and the order in which its file's own users would reshape it."""
        file = self._file(array)
        if array.dtype:
            layout = array.raw_type, array.header_bytes, array.shape or [1 if array.header_bytes else -1]
            return raw_array(file, *layout, array.order or "C", fills_file=fills_file), "C"
        if array.file and (suffix := file.suffix.lower()) in _SEPARATORS:
            if array.key is None:
                return text_array(file, _SEPARATORS[suffix]), "C"
            rows = read_table(file, **{(column := array.key.lower()): float})
            return Stored.holding(np.array([row[column] for row in rows])), "C"
        tree = self.tree(array)
        return tree.stored(_key(tree, array.key)), "F" if tree.is_matlab else "C"

    @staticmethod
    def _cut(array: "Array", stored: Stored, order: Order) -> Stored:
        if array.picks:
            stored = indexed(stored, array.picks)
        return reshaped(stored, array.reshape, array.order or order) if array.reshape else stored


def _key(tree: Tree, key: str | None) -> str:
    """A file of one array needs no key, and MATLAB's users write `param.fs`."""
    if key is None:
        if len(tree.names) != 1:
            raise ValueError(f"needs a key, to choose among {', '.join(tree.ordered()[:20]) or 'nothing'}")
        return next(iter(tree.names))
    return key.replace(".", "/") if key not in tree and key.replace(".", "/") in tree else key
