"""Ultrasound DICOM. Only pixels, geometry and timing are read."""

import itertools
import warnings
import zlib
from pathlib import Path

import numpy as np
import pydicom
from pydicom import filereader, uid

from usjax._core.records import Record
from usjax.io.cines.cine import Cine, check_size
from usjax.io.cines.dicom_pixels import grey_frames
from usjax.io.containers.streams import check_held, inflated

_PLANE, _CENTIMETRES = 1, 3
_TISSUE, _COLOUR_FLOW = 1, 2
_CORNERS = ("MinY0", "MinX0", "MaxY1", "MaxX1")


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
        if len(frames := grey_frames(dataset, count)) < count:
            raise ValueError(f"is cut short: it holds {len(frames)} of its {count} frames")
        return Cine(frames, times=_times(dataset, count), rf=False, **_geometry(dataset))


def _check_deflated(path: Path) -> None:
    """Refuse a deflated file that unpacks past the limit. pydicom would unpack it whole, at any size."""
    with path.open("rb") as file:
        filereader.read_preamble(file, force=True)
        meta = filereader.read_dataset(file, False, True, stop_when=lambda tag, *_: tag >> 16 != 2)
        if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
            for size in itertools.accumulate(map(len, inflated(file, path.stat().st_size, -zlib.MAX_WBITS))):
                check_held(size)


def _times(dataset: pydicom.Dataset, count: int) -> np.ndarray | None:
    step, vector = dataset.get("FrameTime"), dataset.get("FrameTimeVector")
    pointers = np.atleast_1d(dataset.get("FrameIncrementPointer") or [])
    if vector is not None and (not step or pydicom.tag.Tag("FrameTimeVector") in pointers):
        steps = np.array(vector, float, ndmin=1)
        steps = np.r_[0, steps] if len(steps) == count - 1 else steps  # Some omit the first 0.
        return np.cumsum(steps) / 1e3
    return np.arange(count) * float(step) / 1e3 if step else None


def _geometry(dataset: pydicom.Dataset) -> Record:
    ratio = np.array(dataset.get("PixelAspectRatio") or [1, 1], float, ndmin=1)
    found: Record = {"aspect": ratio[0] / ratio[-1]}
    listed = dataset.get("SequenceOfUltrasoundRegions") or []
    if not listed:
        millimetres = np.array(dataset.get("PixelSpacing") or [], float, ndmin=1)
        return found | {"spacing": tuple(millimetres / 1e3) if len(millimetres) == 2 else None}
    planes = [
        region
        for region in listed
        if region.get("RegionSpatialFormat") == _PLANE
        and region.get("RegionDataType") in (_TISSUE, _COLOUR_FLOW)
        and region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == _CENTIMETRES
    ]
    planes = [region for region in planes if region.RegionDataType == _TISSUE] or planes
    if not planes:
        return found
    corners = np.array([[each.get(f"RegionLocation{name}") or 0 for name in _CORNERS] for each in planes])
    (top, left), (bottom, right) = corners[:, :2].min(axis=0), corners[:, 2:].max(axis=0)
    steps = np.abs([[each.get(f"PhysicalDelta{axis}") or 0.0 for axis in "YX"] for each in planes]) / 100
    if found["aspect"] == 1:  # A pixel's shape outlasts a change of scale.
        found["aspect"] = steps[0, 0] / steps[0, 1]
    if bottom > dataset.Rows or right > dataset.Columns:  # The picture was resized, and its regions were not.
        return found
    if np.allclose(steps, steps[:1], rtol=1e-3, atol=0):  # Two views at different scales have no one spacing.
        found["spacing"] = tuple(steps[0])
    if top < bottom and left < right:
        found["region"] = (slice(int(top), int(bottom) + 1), slice(int(left), int(right) + 1))
    return found
