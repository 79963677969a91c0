"""Opening a cine: a scanner's DICOM, a video, NIfTI, a folder of pictures, or our own images."""

from pathlib import Path

import h5py
import numpy as np

from usjax.io.cines import pictures
from usjax.io.cines.cine import Cine
from usjax.io.containers.streams import first_bytes
from usjax.io.errors import PathLike
from usjax.io.locations import reading_copy


def load_cine(path: PathLike, *, rf: bool = False) -> Cine:
    """Read ultrasound DICOM, MP4, AVI, GIF, NIfTI, a folder of pictures or usjax's HDF5 images.

    The format is told from the content. Spacing and times are None unless the file states them.

    Args:
        path: The file or folder.
        rf: Say that a NIfTI file holds RF, which that format cannot state. usjax's images state it
            themselves. DICOM, video and pictures always hold grey levels, and are refused as RF.
    """
    with reading_copy(path, only=pictures.is_frame) as path, np.errstate(all="ignore"):
        cine = _read(path, rf)
        if rf and not cine.rf:
            raise ValueError("gives grey levels, not RF. To track RF, save it as NIfTI")
        return cine


def _read(path: Path, rf: bool) -> Cine:
    from usjax.io.cines import dicom, videos, volumes

    if path.is_dir():
        return pictures.read(path)
    if dicom.recognises(head := first_bytes(path)):
        return dicom.read(path)
    if h5py.is_hdf5(path):
        return volumes.read_images(path)
    if path.name.lower().endswith((".nii", ".nii.gz")):
        from usjax.io.cines import nifti

        return nifti.read(path, packed=head.startswith(b"\x1f\x8b"), rf=rf)
    if pictures.recognises(head):
        return pictures.read(path)
    with path.open("rb") as file:
        return videos.decode(file)
