"""Ultrasound DICOM. Only pixels, geometry and timing are read."""

import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import encaps, pixels, uid

from usjax.io import videos
from usjax.io.cines import Cine, check_size, luma

_PLANE, _CENTIMETRES = 1, 3
_TISSUE, _COLOUR_FLOW = 1, 2
_CORNERS = ("MinY0", "MinX0", "MaxY1", "MaxX1")
# GDCM reads all of these too, but can end the process on damaged data. It is kept for lossless JPEG.
_DECODERS = {uid.JPEGBaseline8Bit: "pillow", uid.JPEG2000: "pillow", uid.JPEG2000Lossless: "pillow"}
_DECODERS |= {uid.JPEGLSLossless: "pyjpegls", uid.JPEGLSNearLossless: "pyjpegls", uid.RLELossless: "pydicom"}


def recognises(head: bytes) -> bool:
    """By the preamble, or by a first tag of group 2 or 8 in a file that has none."""
    return head[128:132] == b"DICM" or (head[:2] in (b"\x02\0", b"\x08\0") and head[3:4] == b"\0")


def read(path: Path) -> Cine:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They quote the header's values, a patient's among them.
        dataset = pydicom.dcmread(path, force=True)
        if "PixelData" not in dataset:
            raise ValueError("holds no pixel data: it is cut short, or is DICOM of another kind")
        count = int(dataset.get("NumberOfFrames") or 1)
        check_size(count, dataset.Rows, dataset.Columns)
        frames = _frames(dataset)
        if len(frames) < count:
            raise ValueError(f"is cut short: it holds {len(frames)} of its {count} frames")
        return Cine(frames[:count], times=_times(dataset, count), **_geometry(dataset))


def _frames(dataset: Any) -> np.ndarray:
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = (
            uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        )
    syntax, model = dataset.file_meta.TransferSyntaxUID, dataset.PhotometricInterpretation
    if syntax in uid.MPEGTransferSyntaxes:
        fragments = list(encaps.generate_fragments(dataset.PixelData))[1:]  # After the offset table.
        return videos.decode(io.BytesIO(b"".join(fragments))).frames
    if not syntax.is_compressed and len(dataset.PixelData) < pixels.utils.get_expected_length(dataset):
        raise ValueError("is cut short: it ends inside its frames")
    frames = pixels.iter_pixels(dataset, decoding_plugin=_DECODERS.get(syntax, ""))
    if model == "PALETTE COLOR":
        grey = np.stack([luma(pixels.apply_color_lut(frame, dataset)[..., :3]) for frame in frames])
        # Palettes have 16-bit entries, of which some scanners fill only the low byte.
        return (grey >> 8 if grey.max() > 255 else grey).astype(np.uint8)
    grey = np.stack([luma(frame) if frame.ndim == 3 else frame for frame in frames])
    if model == "MONOCHROME1":  # White is lowest. Inverting the bits mirrors a signed range too.
        return ~grey if dataset.PixelRepresentation else (2**dataset.BitsStored - 1) - grey
    return grey


def _times(dataset: Any, count: int) -> np.ndarray | None:
    step, vector = dataset.get("FrameTime"), dataset.get("FrameTimeVector")
    pointers = np.atleast_1d(dataset.get("FrameIncrementPointer") or [])
    if vector is not None and (not step or pydicom.tag.Tag("FrameTimeVector") in pointers):
        steps = np.array(vector, float, ndmin=1)
        return (
            np.cumsum(np.r_[0, steps] if len(steps) == count - 1 else steps) / 1e3
        )  # Some omit the first 0.
    return np.arange(count) * float(step) / 1e3 if step else None


def _geometry(dataset: Any) -> dict[str, Any]:
    ratio = np.array(dataset.get("PixelAspectRatio") or [1, 1], float, ndmin=1)
    found: dict[str, Any] = {"aspect": ratio[0] / ratio[-1]}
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
    if bottom > dataset.Rows or right > dataset.Columns:  # The picture was resized, and its regions were not.
        return found
    steps = np.abs([[each.get(f"PhysicalDelta{axis}") or 0.0 for axis in "YX"] for each in planes]) / 100
    if np.allclose(steps, steps[:1], rtol=1e-3, atol=0):  # Two views at different scales have no one spacing.
        found["spacing"] = tuple(steps[0])
    if top < bottom and left < right:
        found["region"] = (slice(int(top), int(bottom) + 1), slice(int(left), int(right) + 1))
    return found
