"""Cines stored as one array: NIfTI, and our own images."""

from pathlib import Path
from typing import Any

import numpy as np

from usjax.io import hdf5
from usjax.io.cines import Cine, check_size
from usjax.io.containers import open_tree

_METRES = {"meter": 1.0, "mm": 1e-3, "micron": 1e-6}
_SECONDS = {"sec": 1.0, "msec": 1e-3, "usec": 1e-6}


def read_nifti(path: Path) -> Cine:
    """`(x, y, t)` or `(x, y, 1, t)`. Only the second has a clock."""
    import nibabel

    image: Any = nibabel.load(path, mmap=False)
    shape, zooms = image.shape, image.header.get_zooms()
    if not 2 <= len(shape) <= 4 or (len(shape) == 4 and min(shape[2:]) > 1):
        raise ValueError(f"holds an array of shape {shape}, not (x, y, t): take one plane from it")
    check_size(*shape)
    frames = np.asarray(image.dataobj).reshape(*shape[:2], -1).T
    space, time = image.header.get_xyzt_units()
    spacing = (zooms[1] * _METRES[space], zooms[0] * _METRES[space]) if space in _METRES else None
    timed = len(shape) == 4 and shape[3] > 1 and time in _SECONDS
    times = np.arange(len(frames)) * float(zooms[3]) * _SECONDS[time] if timed else None
    return Cine(np.ascontiguousarray(frames), spacing, times, aspect=zooms[1] / zooms[0])


def read_images(path: Path) -> Cine:
    tree = open_tree(path)
    if tree.text("format") is None:
        raise ValueError("is HDF5, but not the output of usjax beamform or usjax enhance")
    hdf5.check_format(tree, hdf5.IMAGES)
    check_size(*tree.stored("image").shape)
    frames = tree.stored("image").whole(2**31)
    spacing = tuple(np.diff(tree.array(axis)).mean() for axis in "zx")
    return Cine(frames, spacing, tree.optional("times"))
