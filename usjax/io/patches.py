"""Labelled speckle: the pickles of Shiri et al."""

import functools
import io
import pickle
import pickletools
import re
from typing import Any, cast

import numpy as np

from usjax._core.limits import MAX_PARAMETER_VALUES
from usjax.io.containers.streams import first_bytes
from usjax.io.errors import PathLike, reading
from usjax.io.locations import local_file

_CONSTRUCTORS = ("_reconstruct", "_frombuffer", "ndarray", "dtype", "scalar")


def load_patches(path: PathLike) -> tuple[list[np.ndarray], list[np.ndarray], np.ndarray]:
    """Target patches, complementary patches and classes (0 or 1) from a pickle, which cannot run code."""
    with reading(path):
        first_bytes(file := local_file(path))
        parts = _unpickle(file.read_bytes())
        if not isinstance(parts, list) or len(parts) != 3:
            raise ValueError("must hold three sequences: target patches, complementary patches and labels")
        if len({len(part) for part in parts}) != 1:
            raise ValueError(f"its three sequences differ in length: {[len(part) for part in parts]}")
        classes = np.asarray(parts[2]).reshape(-1)
        if len(classes) != len(parts[0]) or not np.isin(classes, (0, 1)).all():
            raise ValueError("each label must be one number, 0 or 1")
        return [*map(_patch, parts[0])], [*map(_patch, parts[1])], classes.astype(int)


def _patch(values: object) -> np.ndarray:
    patch = np.asarray(values, float)
    patch = patch[..., 0] if patch.shape[2:] == (1,) else patch
    if patch.ndim != 2 or not patch.size or not (patch.min() >= 0 and patch.max() <= 255):
        raise ValueError("each patch must be a 2-D array of grey levels from 0 to 255")
    return np.rint(patch).astype(np.uint8)


def _unpickle(content: bytes) -> object:
    # Listing the operations checks each length against the file. Loading would allocate first.
    names = set()
    try:
        for operation, argument, _ in pickletools.genops(content):
            names.add(operation.name)
            if operation.name.endswith("PUT") and argument > len(content):  # type: ignore[operator]
                raise ValueError("it numbers more objects than it holds")
    except ValueError as error:
        raise ValueError(f"is not a pickle, or is damaged or cut short ({str(error)[:80]})") from error
    if re.search("DICT|SET", " ".join(names)):  # Hashing a nest of shared tuples may never end.
        raise ValueError("holds a dict or a set, but may hold only NumPy arrays, lists and numbers")
    value = _Unpickler(io.BytesIO(content)).load()
    if _expanded_size(value, {}) > MAX_PARAMETER_VALUES + 4 * len(content):
        raise ValueError("repeats its parts until it is past the limit on size")
    return _plain(value)


def _expanded_size(value: object, sizes: dict[int, int]) -> int:
    if not isinstance(value, list | tuple | _Call):
        return len(value) if isinstance(value, bytes | bytearray | str) else 1
    if id(value) not in sizes:
        parts = (value.arguments, value.state) if isinstance(value, _Call) else value
        sizes[id(value)] = 1 + sum(_expanded_size(part, sizes) for part in parts)
    return sizes[id(value)]


class _Call:
    """Stands in for each of NumPy's constructors, so that even NumPy never acts on a pickle's word."""

    state: tuple | None = None

    def __init__(self, *arguments: object) -> None:
        self.arguments: tuple = arguments

    def __setstate__(self, state: object) -> None:
        self.state = cast(tuple, state)


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.encode = functools.cache(str.encode)  # One long string may be used many times over.

    def find_class(self, module: str, name: str) -> object:
        if (module, name) == ("_codecs", "encode"):  # How protocol 2 spells bytes.
            return lambda text, _: self.encode(text, "latin-1")
        if module.partition(".")[0] == "numpy" and name in _CONSTRUCTORS:
            return _Call
        raise ValueError(f"refers to {module}.{name}, but may hold only NumPy arrays, lists and numbers")


def _plain(value: Any) -> Any:
    """Nested lists of numbers and arrays of numbers."""
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if not isinstance(value, _Call):
        return value
    if value.state is not None:
        _, shape, dtype, fortran, data = value.state
    elif len(value.arguments) == 2:
        (dtype, data), shape, fortran = value.arguments, (), False
    else:
        data, dtype, shape, order = value.arguments
        fortran = order == "F"
    if isinstance(data, list):  # An array of objects, as patches of several sizes are.
        return _plain(np.fromiter(data, object).reshape(shape).tolist())
    kind = np.dtype(str(dtype.arguments[0])).newbyteorder(dtype.state[1])
    if kind.kind not in "biuf":
        raise ValueError(f"holds an array of {kind}, not of numbers")
    return np.frombuffer(data, kind).reshape(shape, order="F" if fortran else "C")
