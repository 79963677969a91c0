"""The frames of a DICOM dataset, however they are coded."""

import io
import math
import struct
from collections.abc import Iterable

import av
import numpy as np
from jaxtyping import UInt8
from PIL import Image, JpegImagePlugin
from pydicom import Dataset, encaps, pixels, uid

from usjax.io.cines import videos
from usjax.io.cines.cine import Cine
from usjax.io.cines.colours import ColourSample, luma

_PADDING = 4096
"""Writers round the pixels up to a block, by fewer bytes than this."""
_LOSSY_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
# Named, since pydicom would first try GDCM if it is installed, which ends the process on damaged data.
_DECODERS = dict.fromkeys([*_LOSSY_JPEG, uid.JPEG2000], "pillow")
_DECODERS |= dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls")
_DECODERS |= {uid.JPEG2000Lossless: "pillow", uid.RLELossless: "pydicom"}
_LOSSLESS_JPEG = (uid.JPEGLossless, uid.JPEGLosslessSV1)
_START_OF_FRAME = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}


def decode(dataset: Dataset, count: int) -> Cine:
    """The stored frames, which must be the `count` that the header declares. Only video brings times."""
    if dataset.file_meta.TransferSyntaxUID in uid.MPEGTransferSyntaxes:
        video = videos.decode(io.BytesIO(b"".join(_fragments(dataset))), upright=False)
        _check_count(len(video.frames), count)
        return video
    frames, model, sample = [], dataset.PhotometricInterpretation, ColourSample(count)
    for index, frame in enumerate(_decoded(dataset, count)):
        if model == "PALETTE COLOR":
            frame = pixels.apply_color_lut(frame, dataset)[..., :3]
        if frame.ndim == 3 and index in sample.indices:
            sample.add(frame)
        frames.append(luma(frame) if frame.ndim == 3 else frame)
    grey = np.stack(frames)
    if model == "PALETTE COLOR":  # Its entries have 16 bits, of which some scanners fill only the low byte.
        grey = (grey >> 8 if grey.max() > 255 else grey).astype(np.uint8)
    if model == "MONOCHROME1":  # White is lowest. Inverting the bits mirrors a signed range too.
        grey = ~grey if dataset.PixelRepresentation else (2**dataset.BitsStored - 1) - grey
    return Cine(grey, rf=False, colours=sample.colours())


def _check_count(held: float, declared: int) -> None:
    if held < declared:
        raise ValueError(f"is cut short: it holds {int(held)} of its {declared} frames")
    if held > declared:
        raise ValueError(
            f"has pixels that outnumber the header's: enough for {held:.6g} frames, where it declares "
            f"{declared}. If it holds 3-D volumes, export a 2-D cine"
        )


def _fragments(dataset: Dataset) -> list[bytes]:
    return list(encaps.generate_fragments(dataset.PixelData))[1:]  # After the offset table.


def _decoded(dataset: Dataset, count: int) -> Iterable[np.ndarray]:
    """Each frame as RGB, or as one value for each pixel."""
    syntax = dataset.file_meta.TransferSyntaxUID
    if not syntax.is_compressed:
        return _uncompressed(dataset, count)
    if syntax not in (*_DECODERS, *_LOSSLESS_JPEG):
        raise ValueError(f"is coded as {syntax.name}, which is not supported: export it uncompressed")
    # Frames all start alike. Without an offset table, pydicom would join the undeclared ones into one.
    starts = [fragment[:4] for fragment in _fragments(dataset)]
    _check_count(max(starts.count(starts[0]), count), count)
    coded = list(encaps.generate_frames(dataset.PixelData, number_of_frames=count))
    _check_count(len(coded), count)
    if syntax != uid.RLELossless:  # Decoders allocate by a frame's own header.
        for frame in coded:
            rows, columns, components = _declared_shape(frame, syntax)
            if (rows, columns) != (dataset.Rows, dataset.Columns) or components > 3:
                raise ValueError(f"is damaged: it holds a frame of {rows} × {columns} × {components}")
    if syntax in _LOSSLESS_JPEG:
        return (_lossless_jpeg(frame, dataset) for frame in coded)
    if syntax in _LOSSY_JPEG and _jpeg_header(coded[0])[-1] == 3:
        is_rgb = dataset.PhotometricInterpretation == "RGB" and _is_unmarked_rgb(coded[0])
        return (_colour_jpeg(frame, as_stored=is_rgb) for frame in coded)
    return pixels.iter_pixels(dataset, decoding_plugin=_DECODERS[syntax])


def _uncompressed(dataset: Dataset, count: int) -> Iterable[np.ndarray]:
    shape, size = (dataset.Rows, dataset.Columns, 3), len(dataset.PixelData)
    is_halved = dataset.PhotometricInterpretation == "YBR_FULL_422"
    if is_halved and 0 <= size - (whole := count * math.prod(shape)) <= 1:
        # It was decompressed, by a program that left the tag as it was.
        first = np.frombuffer(dataset.PixelData, np.uint8, whole // count)
        first = first.reshape(-1, 3, order="F" if dataset.get("PlanarConfiguration") else "C")
        dataset.PhotometricInterpretation, is_halved = "YBR_FULL" if _is_ycbcr(first) else "RGB", False
    expected = pixels.utils.get_expected_length(dataset)
    if not 0 <= size - expected < min(_PADDING, max(expected / count, 2)):
        _check_count(count * size / expected, count)
    if not is_halved:
        return pixels.iter_pixels(dataset)
    # Two pixels are stored as Y, Y, Cb, Cr. pydicom's `iter_pixels` cannot read several such frames.
    pairs = np.frombuffer(dataset.PixelData, np.uint8, expected).reshape(count, -1, 4)
    full = (frame[:, [0, 2, 3, 1, 2, 3]].reshape(shape) for frame in pairs)
    return (pixels.convert_color_space(frame, "YBR_FULL", "RGB") for frame in full)


def _colour_jpeg(frame: bytes, as_stored: bool) -> UInt8[np.ndarray, "row column 3"]:
    """RGB, by the frame's own markers, which outrank the DICOM tag. Without any, it is taken for YCbCr."""
    picture = Image.open(io.BytesIO(frame), formats=["JPEG"])
    if as_stored:
        picture.draft("YCbCr", picture.size)  # Asking for what it presumes stops Pillow from converting.
    return np.asarray(picture)


def _is_unmarked_rgb(frame: bytes) -> bool:
    """Whether a frame that is tagged RGB is so, although nothing in its JPEG stream says it."""
    picture = JpegImagePlugin.JpegImageFile(io.BytesIO(frame))
    names = bytes(component[0] for component in picture.layer)
    is_subsampled = len({component[1:3] for component in picture.layer}) > 1
    if {"jfif", "adobe_transform"} & picture.info.keys() or names == b"RGB" or is_subsampled:
        return False
    return not _is_ycbcr(_colour_jpeg(frame, as_stored=True))


def _is_ycbcr(samples: UInt8[np.ndarray, "*pixel 3"]) -> bool:
    """A screen is mostly grey: three equal samples in RGB, but any one and two of 128 in YCbCr."""
    first, others = np.split(samples.astype(np.int16), [1], axis=-1)
    return bool(2 * np.abs(others - 128).mean() < np.abs(others - first).mean())


def _declared_shape(frame: bytes, syntax: str) -> tuple[int, ...]:
    if syntax in uid.JPEG2000TransferSyntaxes:
        picture = Image.open(io.BytesIO(frame), formats=["JPEG2000"])
        return picture.height, picture.width, len(picture.getbands())
    return _jpeg_header(frame)[1:]


def _jpeg_header(frame: bytes) -> tuple[int, ...]:
    """The bits, rows, columns and components of a JPEG or JPEG-LS frame."""
    at = 2
    while (marker := frame[at + 1]) not in _START_OF_FRAME:
        at += 1 if marker == 0xFF or frame[at] != 0xFF else 2 + int.from_bytes(frame[at + 2 : at + 4])
    return struct.unpack_from(">BHHB", frame, at + 4)


def _lossless_jpeg(frame: bytes, dataset: Dataset) -> np.ndarray:
    """Decode one frame with FFmpeg, which aligns samples to a word's top bit, and orders colours as BGR."""
    decoder = av.CodecContext.create("mjpeg", "r")
    decoder.options = {"err_detect": "explode"}
    try:
        (picture,) = decoder.decode(av.Packet(frame))
    except (av.FFmpegError, ValueError) as error:
        raise ValueError("holds lossless JPEG that is damaged, or in colours of over 8 bits") from error
    is_colour = len(picture.format.components) > 1
    if is_colour and picture.format.name != "bgr24":
        return picture.to_ndarray(format="rgb24")
    words: np.ndarray = picture.to_ndarray()
    samples = words >> (-_jpeg_header(frame)[0] % 8)
    if is_colour:
        stored = samples[..., ::-1]
        is_ycbcr = "YBR" in dataset.PhotometricInterpretation or _is_ycbcr(stored)
        return pixels.convert_color_space(stored, "YBR_FULL", "RGB") if is_ycbcr else stored
    spare = max(8 * words.itemsize - dataset.BitsStored, 0)
    return (samples << spare).view(f"{'ui'[dataset.PixelRepresentation]}{words.itemsize}") >> spare
