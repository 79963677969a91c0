"""Ultrasound DICOM. Only pixels, geometry and timing are read."""

import dataclasses
import itertools
import warnings
import zlib
from pathlib import Path

import pydicom
from pydicom import filereader, uid

from usjax.io.cines.cine import Cine, check_size
from usjax.io.cines.dicom_header import cine_frames, frame_times, geometry
from usjax.io.cines.dicom_pixels import decode
from usjax.io.containers.streams import check_held, inflated


def recognises(head: bytes) -> bool:
    """Whether a file is DICOM, by its preamble, or if it has none by a first tag of group 2 or 8."""
    return head[128:132] == b"DICM" or (head[:2] in (b"\x02\0", b"\x08\0") and head[3:4] == b"\0")


def read(path: Path) -> Cine:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They quote the header's values, a patient's among them.
        _check_deflated(path)
        dataset = pydicom.dcmread(path, force=True)
        if "PixelData" not in dataset:
            raise ValueError("holds no pixel data: it is cut short, or is DICOM of another kind")
        if "TransferSyntaxUID" not in dataset.file_meta:
            implicit = dataset.original_encoding[0]
            dataset.file_meta.TransferSyntaxUID = (
                uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
            )
        count = int(dataset.get("NumberOfFrames") or 1)
        check_size(count, dataset.Rows, dataset.Columns)
        chosen = cine_frames(dataset, count)
        stored = decode(dataset, count)
        times = frame_times(dataset, count, chosen)
        return dataclasses.replace(
            stored,
            frames=stored.frames if chosen.tolist() == list(range(count)) else stored.frames[chosen],
            times=stored.times if times is None else times,
            **geometry(dataset, count),
        )


def _check_deflated(path: Path) -> None:
    """Refuse a deflated file that unpacks past the limit. pydicom would unpack it whole, at any size."""
    with path.open("rb") as file:
        filereader.read_preamble(file, force=True)
        meta = filereader.read_dataset(file, False, True, stop_when=lambda tag, *_: tag >> 16 != 2)
        if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
            for size in itertools.accumulate(map(len, inflated(file, path.stat().st_size, -zlib.MAX_WBITS))):
                check_held(size)
