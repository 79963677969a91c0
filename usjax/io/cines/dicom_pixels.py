"""The grey frames of a DICOM dataset, however they are coded."""

import io
import itertools
import struct
from collections.abc import Iterator

import av
import numpy as np
from PIL import Image
from pydicom import Dataset, encaps, pixels, uid

from usjax.io.cines import videos
from usjax.io.cines.cine import luma

# Named, since pydicom would first try GDCM if it is installed, which ends the process on damaged data.
_DECODERS = dict.fromkeys([uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEG2000], "pillow")
_DECODERS |= dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls")
_DECODERS |= {uid.JPEG2000Lossless: "pillow", uid.RLELossless: "pydicom"}
_LOSSLESS_JPEG = (uid.JPEGLossless, uid.JPEGLosslessSV1)
_START_OF_FRAME = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}


def grey_frames(dataset: Dataset, count: int) -> np.ndarray:
    """Up to `count` frames as grey levels, `(frame, row, column)`."""
    if dataset.file_meta.TransferSyntaxUID in uid.MPEGTransferSyntaxes:
        fragments = list(encaps.generate_fragments(dataset.PixelData))[1:]  # After the offset table.
        return videos.decode(io.BytesIO(b"".join(fragments))).frames[:count]
    frames, model = itertools.islice(_decoded(dataset, count), count), dataset.PhotometricInterpretation
    if model == "PALETTE COLOR":
        grey = np.stack([luma(pixels.apply_color_lut(frame, dataset)[..., :3]) for frame in frames])
        # Palettes have 16-bit entries, of which some scanners fill only the low byte.
        return (grey >> 8 if grey.max() > 255 else grey).astype(np.uint8)
    grey = np.stack([luma(frame) if frame.ndim == 3 else frame for frame in frames])
    if model == "MONOCHROME1":  # White is lowest. Inverting the bits mirrors a signed range too.
        return ~grey if dataset.PixelRepresentation else (2**dataset.BitsStored - 1) - grey
    return grey


def _decoded(dataset: Dataset, count: int) -> Iterator[np.ndarray]:
    syntax = dataset.file_meta.TransferSyntaxUID
    if not syntax.is_compressed:
        if len(dataset.PixelData) < pixels.utils.get_expected_length(dataset):
            raise ValueError("is cut short: it ends inside its frames")
        return pixels.iter_pixels(dataset)
    if syntax not in (*_DECODERS, *_LOSSLESS_JPEG):
        raise ValueError(f"is coded as {syntax.name}, which is not supported: export it uncompressed")
    coded = list(encaps.generate_frames(dataset.PixelData, number_of_frames=count))
    if syntax != uid.RLELossless:  # Decoders allocate by a frame's own header.
        for frame in coded:
            rows, columns, components = _declared_shape(frame, syntax)
            if (rows, columns) != (dataset.Rows, dataset.Columns) or components > 3:
                raise ValueError(f"is damaged: it holds a frame of {rows} × {columns} × {components}")
    if syntax in _LOSSLESS_JPEG:
        return (_lossless_jpeg(frame, dataset) for frame in coded)
    return pixels.iter_pixels(dataset, decoding_plugin=_DECODERS[syntax])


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
        return samples[..., 2] if "YBR" in dataset.PhotometricInterpretation else samples[..., ::-1]
    spare = max(8 * words.itemsize - dataset.BitsStored, 0)
    return (samples << spare).view(f"{'ui'[dataset.PixelRepresentation]}{words.itemsize}") >> spare
