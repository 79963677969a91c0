"""Opening HDF5, MATLAB and NumPy files by their content. Nothing in one can run code or open another file."""

import functools
import shutil
import tempfile
import weakref
import zipfile
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from usjax.io.errors import PathLike
from usjax.io.mat5 import read_mat5
from usjax.io.tree import MAX_PARAMETER_VALUES, Stored, Tree, leaf

_BUILT_IN_FILTERS = range(h5py.h5z.FILTER_RESERVED)


def open_tree(path: PathLike) -> Tree:
    """What the file at `path` holds. MATLAB arrays have MATLAB's axis order in every version."""
    path = Path(path)
    if path.exists() and not path.is_file():
        raise ValueError("is not a regular file")
    with path.open("rb") as file:
        head = file.read(128)
    if not head:
        raise ValueError("is empty")
    if head.startswith(b"\x93NUMPY"):
        return Tree.of({"data": _npy(_Kept(path.open("rb")))})
    if head.startswith(b"PK"):
        return _npz(path)
    if h5py.is_hdf5(path):
        return _hdf5(path, matlab=head.startswith(b"MATLAB"))
    if head[124:] in (b"\x00\x01IM", b"\x01\x00MI"):
        return read_mat5(_Kept(path.open("rb")), _Kept(tempfile.TemporaryFile()))
    raise ValueError("is not an HDF5, MATLAB (v5 to v7.3), .npz or .npy file, or is cut short")


class _Kept:
    """A file that stays open for as long as an array refers to it."""

    def __init__(self, file: Any) -> None:
        for method in ("fileno", "flush", "read", "seek", "tell", "write"):
            setattr(self, method, getattr(file, method))
        weakref.finalize(self, file.close)


def _npy(file: Any) -> Stored | str:
    headers = np.lib.format
    file.seek(0)
    first = headers.read_magic(file) == (1, 0)
    shape, fortran, dtype = (headers.read_array_header_1_0 if first else headers.read_array_header_2_0)(file)
    if dtype.hasobject:
        return "(pickled objects, which are never loaded)"
    stored = Stored.mapped(file, file.tell(), shape, dtype, "F" if fortran else "C")
    return leaf(stored.whole()) if stored.size == 1 else stored


def _npz(path: Path) -> Tree:
    archive = zipfile.ZipFile(path)

    @functools.cache
    def unpack(name: str) -> Stored | str:
        """Into a nameless file, which checks the sum and lets frames be read singly."""
        if archive.getinfo(f"{name}.npy").file_size > shutil.disk_usage(tempfile.gettempdir()).free:
            raise ValueError(f"{name!r} is too large to unpack in {tempfile.gettempdir()}: set TMPDIR")
        copy: Any = _Kept(tempfile.TemporaryFile())  # noqa: SIM115
        with archive.open(f"{name}.npy") as member:
            shutil.copyfileobj(member, copy)
        return _npy(copy)

    return Tree((name[:-4] for name in archive.namelist() if name.endswith(".npy")), unpack)


def _hdf5(path: Path, matlab: bool) -> Tree:
    file = h5py.File(path, "r", rdcc_nbytes=2**25)  # Room for chunks that span several frames.

    def foreign(name: bytes, link: Any) -> bytes | None:
        return None if link.type in (h5py.h5l.TYPE_HARD, h5py.h5l.TYPE_SOFT) else name

    if name := file.id.links.visit(foreign, info=True):
        raise ValueError(f"{name.decode(errors='replace')!r} links to another file: copy its data in")
    return _hdf5_entry(file, matlab)


def _hdf5_entry(node: Any, matlab: bool) -> Any:
    if isinstance(node, h5py.Group):
        names = (name for name in node if not name.startswith("#"))  # MATLAB's own bookkeeping.
        return Tree(names, lambda name: _hdf5_entry(node[name], matlab), node.attrs)
    if node.is_virtual or node.external:
        raise ValueError(f"{node.name!r} keeps its data in another file: copy it in")
    settings = node.id.get_create_plist()
    if any(
        settings.get_filter(index)[0] not in _BUILT_IN_FILTERS for index in range(settings.get_nfilters())
    ):
        import hdf5plugin  # noqa: F401  Importing it registers Blosc, Zstandard and the like.
    if node.shape is None or (matlab and node.attrs.get("MATLAB_empty")):
        return Stored.holding(np.empty((0, 0)))

    if node.dtype.kind == "O" and not (matlab and h5py.check_ref_dtype(node.dtype)):
        return "(text)"  # Of variable length: if it is damaged, the HDF5 library can loop for ever on it.

    stored = Stored(node.shape, node.dtype, node.__getitem__)
    if node.dtype.names == ("real", "imag"):
        parts = (
            Stored(node.shape, node.dtype[name], node.fields(name).__getitem__) for name in node.dtype.names
        )
        stored = Stored.complex(*parts)
    if not matlab:
        text = node.dtype.kind == "S" and node.size == 1 and node.dtype.itemsize < MAX_PARAMETER_VALUES
        return leaf(stored.whole()) if text else stored
    if h5py.check_ref_dtype(node.dtype):
        cells = {str(index): cell for index, cell in enumerate(stored.whole().ravel(), 1)}
        return Tree(cells, lambda name: _hdf5_entry(node.file[cells[name]], matlab))
    if node.attrs.get("MATLAB_class") in (b"char", "char"):
        return stored.whole().astype("<u2").tobytes().decode("utf-16-le", errors="replace")
    return Stored(stored.shape[::-1], stored.dtype, lambda at: np.transpose(stored.read(at[::-1])))
