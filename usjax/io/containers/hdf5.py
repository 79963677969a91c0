"""What any HDF5 file holds, MATLAB's v7.3 included. Nothing in one can load a library or open a file."""

import math
import mmap
import re
import struct
from pathlib import Path

import h5py
import numpy as np

from usjax._core.limits import MAX_HELD_BYTES
from usjax.io.containers.streams import check_held
from usjax.io.containers.tree import Stored, Tree, check_entries, leaf
from usjax.io.containers.views import transposed

_BUILT_IN_FILTERS = {*range(1, 7), h5py.h5z.FILTER_LZF}


def read_hdf5(path: Path, matlab: bool) -> Tree:
    file = h5py.File(path, "r", rdcc_nbytes=2**25)  # Room for chunks that span several frames.

    def foreign(name: bytes, link: h5py.h5l.LinkInfo) -> bytes | None:
        return None if link.type in (h5py.h5l.TYPE_HARD, h5py.h5l.TYPE_SOFT) else name

    if name := file.id.links.visit(foreign, info=True):
        raise ValueError(f"{name.decode(errors='replace')!r} links to another file: copy its data in")
    return _group(file, matlab)


def _group(group: h5py.Group, matlab: bool) -> Tree:
    names = (name for name in group if not name.startswith("#"))  # MATLAB's own bookkeeping.
    return Tree(names, lambda name: _entry(group[name], matlab), _Attributes(group).get)


def _entry(node: h5py.HLObject, matlab: bool) -> Tree | Stored | str:
    if isinstance(node, h5py.Group):
        return _group(node, matlab)
    if not isinstance(node, h5py.Dataset):
        return "(a type)"
    _check_storage(node)
    if node.shape is None or (matlab and _Attributes(node).get("MATLAB_empty")):
        return Stored.holding(np.empty((0, 0)))

    if node.dtype.kind == "O" and not (matlab and h5py.check_ref_dtype(node.dtype)):
        return "(text)"
    if node.dtype.itemsize > 32 and (matlab or node.dtype.kind != "S"):
        return "(records)"

    stored = Stored(node.shape, node.dtype, node.__getitem__)
    if node.dtype.names == ("real", "imag"):
        parts = (
            Stored(node.shape, node.dtype[name], node.fields(name).__getitem__) for name in node.dtype.names
        )
        stored = Stored.complex(*parts)
    if not matlab:
        return leaf(stored.whole()) if node.dtype.kind == "S" and node.size == 1 else stored
    if h5py.check_ref_dtype(node.dtype):
        check_entries(stored.size)
        cells = {str(index): cell for index, cell in enumerate(stored.whole().ravel(), 1)}
        return Tree(cells, lambda name: _entry(node.file[cells[name]], matlab))
    if _Attributes(node).get("MATLAB_class") in (b"char", "char"):
        return stored.whole().astype("<u2").tobytes().decode("utf-16-le", errors="replace")
    return transposed(stored)


def _check_storage(dataset: h5py.Dataset) -> None:
    if dataset.is_virtual or dataset.external:
        raise ValueError(f"{dataset.name!r} keeps its data in another file: copy it in")
    settings = dataset.id.get_create_plist()
    filters = [settings.get_filter(index)[0] for index in range(settings.get_nfilters())]
    if unknown := set(filters) - _BUILT_IN_FILTERS:
        import hdf5plugin  # Importing it registers Blosc, Zstandard and the like.

        # For any other, HDF5 would load each library in its folder of plugins.
        if unknown := unknown - set(hdf5plugin.FILTERS.values()):
            raise ValueError(f"{dataset.name!r} needs the unknown filter {min(unknown)}: save it with gzip")
    if len(set(filters)) < len(filters):  # Each round would multiply the size that a chunk unpacks to.
        raise ValueError(f"{dataset.name!r} is compressed twice over: save it with gzip")
    if filters:
        check_held(math.prod(dataset.chunks) * dataset.dtype.itemsize)


class _Attributes:
    """Text of variable length lies in a heap, on which the HDF5 library loops for ever if it is damaged."""

    def __init__(self, node: h5py.HLObject) -> None:
        self.node = node

    def get(self, name: str) -> object:
        if name not in self.node.attrs:
            return None
        if self.node.attrs.get_id(name).dtype.hasobject:
            if (path := Path(self.node.file.filename)).stat().st_size > MAX_HELD_BYTES:
                return "(text)"  # The heaps are found by searching the whole file.
            _check_heaps(path)
        return self.node.attrs[name]


def _check_heaps(path: Path) -> None:
    """Each object of a heap must end further on, and within it. Object 0 is the free space."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for start in [found.start() for found in re.finditer(rb"GCOL\x01", content)]:
            at, end = start + 16, start + struct.unpack_from("<Q", content, start + 8)[0]
            while at + 16 <= end:
                index, size = struct.unpack_from("<H6xQ", content, at)
                at += 16 + size + -size % 8 if index else size
                if at > end or not (index or size):
                    raise ValueError("is damaged, in the heap that holds its text")
