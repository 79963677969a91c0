"""Opening HDF5, MATLAB and NumPy files by their content. Nothing in one can run code or open another file."""

import functools
import io
import math
import shutil
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np

from usjax.io.containers.hdf5 import read_hdf5
from usjax.io.containers.mat5 import read_mat5
from usjax.io.containers.streams import KeptOpen, check_unpacked, first_bytes, open_member
from usjax.io.containers.tree import Stored, Tree, leaf
from usjax.io.errors import PathLike
from usjax.io.locations import local_file

_NPY_HEADER_BYTES = 2**14
_MAT5_MARKS = (b"\x00\x01IM", b"\x01\x00MI")


class UnknownContainerError(ValueError):
    """The file does not start as any container does."""


def open_tree(path: PathLike) -> Tree:
    """What the file at `path` holds. MATLAB arrays have MATLAB's axis order in every version."""
    path = local_file(path)
    head = first_bytes(path)
    tree = _open(path, head)
    tree.file_name, tree.is_matlab = path.name, head.startswith(b"MATLAB") or head[124:128] in _MAT5_MARKS
    return tree


def _open(path: Path, head: bytes) -> Tree:
    if head.startswith(b"\x93NUMPY"):
        file = KeptOpen(path.open("rb"))
        return Tree.of({"data": _npy(file, path.stat().st_size, lambda: file)})
    if head.startswith(b"PK"):
        return _npz(path)
    if h5py.is_hdf5(path):
        return read_hdf5(path, matlab=head.startswith(b"MATLAB"))
    if head[124:128] in _MAT5_MARKS:
        return read_mat5(KeptOpen(path.open("rb")), KeptOpen(tempfile.TemporaryFile()))
    if head.startswith(b"MATLAB"):
        raise ValueError("is a MATLAB file that is cut short or damaged, in its header")
    raise UnknownContainerError("is not an HDF5, MATLAB (v5 to v7.3), .npz or .npy file, or is cut short")


def _npy(stream: KeptOpen | io.BufferedIOBase, size: int, whole: Callable[[], KeptOpen]) -> Stored | str:
    """The array in a `stream` of `size` bytes. Only a read needs the `whole` file."""
    headers, head = np.lib.format, io.BytesIO(stream.read(_NPY_HEADER_BYTES))
    first = headers.read_magic(head) == (1, 0)
    shape, fortran, dtype = (headers.read_array_header_1_0 if first else headers.read_array_header_2_0)(head)
    if dtype.hasobject:
        return "(pickled objects, which are never loaded)"
    if not 0 <= math.prod(shape) * dtype.itemsize <= size - head.tell():
        raise ValueError(f"is cut short: it ends inside an array of shape {shape}")
    start = head.tell()
    stored = Stored(
        shape, dtype, lambda at: Stored.mapped(whole(), start, shape, dtype, "F" if fortran else "C").read(at)
    )
    return leaf(stored.whole()) if stored.size == 1 else stored


def _npz(path: Path) -> Tree:
    archive = zipfile.ZipFile(path)

    @functools.cache
    def unpacked(name: str) -> KeptOpen:
        """Into a nameless file, which checks the sum and lets frames be read singly."""
        check_unpacked(archive.getinfo(name).file_size)
        copy = KeptOpen(tempfile.TemporaryFile())  # noqa: SIM115
        with open_member(archive, name) as member:
            shutil.copyfileobj(member, copy)
        return copy

    @functools.cache
    def entry(name: str) -> Stored | str:
        with open_member(archive, f"{name}.npy") as member:
            return _npy(member, archive.getinfo(f"{name}.npy").file_size, lambda: unpacked(f"{name}.npy"))

    return Tree((name[:-4] for name in archive.namelist() if name.endswith(".npy")), entry)
