"""Labelled speckle: the pickles of Shiri et al., and tables of labels or true tracks."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from usjax.io.errors import PathLike, reading
from usjax.io.tables import read_table


def load_patches(path: PathLike) -> tuple[list[np.ndarray], list[np.ndarray], np.ndarray]:
    """Target patches, complementary patches and classes (0 or 1) from a pickle, which cannot run code."""
    with reading(path), Path(path).open("rb") as file:
        parts = _plain(_Unpickler(file).load())
        if not isinstance(parts, list) or len(parts) != 3:
            raise ValueError("must hold three sequences: target patches, complementary patches and labels")
        if len({len(part) for part in parts}) != 1:
            raise ValueError(f"its three sequences differ in length: {[len(part) for part in parts]}")
        classes = np.asarray(parts[2]).reshape(-1)
        if len(classes) != len(parts[0]) or not np.isin(classes, (0, 1)).all():
            raise ValueError("each label must be one number, 0 or 1")
        return [*map(_patch, parts[0])], [*map(_patch, parts[1])], classes.astype(int)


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


def _patch(values: Any) -> np.ndarray:
    patch = np.asarray(values, float)
    patch = patch[..., 0] if patch.shape[2:] == (1,) else patch
    if patch.ndim != 2 or not patch.size or not (patch.min() >= 0 and patch.max() <= 255):
        raise ValueError("each patch must be a 2-D array of grey levels from 0 to 255")
    return np.rint(patch).astype(np.uint8)


class _Call:
    """Stands in for each of NumPy's constructors, so that even NumPy never acts on a pickle's word."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("_codecs", "encode"):  # How protocol 2 spells bytes.
            return lambda text, _: text.encode("latin-1")
        if module.partition(".")[0] == "numpy" and name in (
            "_reconstruct",
            "_frombuffer",
            "ndarray",
            "dtype",
            "scalar",
        ):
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
