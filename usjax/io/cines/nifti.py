"""Cines and masks as single NIfTI files."""

import gzip
import math
from pathlib import Path

import nibabel
import numpy as np

from usjax.io.cines.cine import Cine, check_size
from usjax.io.containers.streams import check_held

_METRES = {"meter": 1.0, "mm": 1e-3, "micron": 1e-6}
_SECONDS = {"sec": 1.0, "msec": 1e-3, "usec": 1e-6}
_BEST_DEFLATE = 1032


def read(path: Path, packed: bool, rf: bool) -> Cine:
    """Read an array `(x, y, t)` or `(x, y, 1, t)`. Only the second form states a frame time."""
    with gzip.open(path) if packed else path.open("rb") as file:
        header = _header(file.read(nibabel.Nifti2Header.sizeof_hdr))
        shape, start = header.get_data_shape(), header.get_data_offset() or header.single_vox_offset
        if not 2 <= len(shape) <= 4 or min(shape) < 1 or (len(shape) == 4 and min(shape[2:]) > 1):
            raise ValueError(f"holds an array of shape {shape}, not (x, y, t): take one plane from it")
        check_size(math.prod(shape[2:]), *shape[1::-1])
        check_held(start)
        most = path.stat().st_size * (_BEST_DEFLATE if packed else 1)
        if start + math.prod(shape) * header.get_data_dtype().itemsize > most:
            raise ValueError(f"is cut short: it ends inside its array of shape {shape}")
        header.set_data_offset(start)
        frames = np.asarray(nibabel.arrayproxy.ArrayProxy(file, header, mmap=False))
        file.read(1)  # Reaching the end checks gzip's sum.
    frames = np.ascontiguousarray(frames.reshape(*shape[:2], -1).T)
    zooms, (space, time) = [abs(float(zoom)) for zoom in header.get_zooms()], header.get_xyzt_units()
    if space == "unknown" and zooms[:2] != [1, 1]:  # Sizes of 1 with no unit are what writers start from.
        space = "mm"
    spacing = (zooms[1] * _METRES[space], zooms[0] * _METRES[space]) if space in _METRES else None
    timed = len(shape) == 4 and shape[3] > 1 and time in _SECONDS
    times = np.arange(len(frames)) * zooms[3] * _SECONDS[time] if timed else None
    return Cine(frames, spacing, times, aspect=zooms[1] / zooms[0] if zooms[0] else 1.0, rf=rf)


def _header(head: bytes) -> nibabel.Nifti1Header:
    """The header, less its extensions, which nibabel would read whole whatever size they claim."""
    for kind in nibabel.Nifti1Header, nibabel.Nifti2Header:
        if kind.may_contain_header(head):
            header = kind(head[: kind.sizeof_hdr], check=False)
            if header["magic"] != kind.single_magic:
                raise ValueError("is a header whose data is in another file: save it as one .nii file")
            return header
    raise ValueError("is not NIfTI, or is cut short")
