"""Pictures, animated or not, and folders of them."""

import contextlib
import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, ImageSequence

from usjax.io.cines.cine import Cine, check_size, stacked
from usjax.io.cines.colours import ColourSample, luma
from usjax.io.containers.streams import first_bytes
from usjax.io.containers.tree import counting_order
from usjax.io.errors import reading

PICTURES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".pgm")
_FORMATS = ("GIF", "PNG", "JPEG", "TIFF", "BMP", "PPM")  # For some others, Pillow runs a program.
_SIGNATURES = rb"GIF8|\x89PNG|\xff\xd8\xff|II[*+]\0|MM\0[*+]|BM|P[1-6f]\s"


def recognises(head: bytes) -> bool:
    return re.match(_SIGNATURES, head) is not None


def grey(picture: Image.Image) -> np.ndarray:
    return np.array(picture) if _is_grey(picture) else luma(np.asarray(picture.convert("RGB")))


def _is_grey(picture: Image.Image) -> bool:
    return picture.mode in ("L", "F") or picture.mode.startswith("I")


def _upright(picture: Image.Image, index: int, sample: ColourSample) -> Image.Image:
    """The picture as a viewer shows it, by its EXIF orientation. Its colours go to the `sample`."""
    picture.load()  # This turns a TIFF.
    if picture.format != "TIFF":
        picture = ImageOps.exif_transpose(picture)
    if index in sample.indices and not _is_grey(picture):
        sample.add(np.asarray(picture.convert("RGB")))
    return picture


def read(path: Path, levels: Callable[[Image.Image], np.ndarray] = grey) -> Cine:
    """A frame from each page of a picture, or from each picture in a folder."""
    if path.is_dir():
        return _read_folder(path, levels)
    frames, durations = [], []
    with _opened(path) as picture:
        count = getattr(picture, "n_frames", 1)
        check_size(count, picture.height, picture.width)
        sample = ColourSample(count)
        for index, page in enumerate(ImageSequence.Iterator(picture)):
            check_size(count, page.height, page.width)
            frames.append(levels(_upright(page, index, sample)))
            durations.append(page.info.get("duration", 0) / 1e3)
        if picture.format == "GIF" and path.read_bytes().rstrip(b"\0")[-2:] != b"\0;":
            raise ValueError("is cut short")
    times = np.cumsum([0, *durations[:-1]]) if count > 1 else None
    return Cine(stacked(frames), times=times, rf=False, colours=sample.colours())


def is_frame(name: str) -> bool:
    """Whether the file with this name, relative to a folder, is one of that folder's pictures."""
    return "/" not in name and not name.startswith(".") and Path(name).suffix.lower() in PICTURES


def _read_folder(folder: Path, levels: Callable[[Image.Image], np.ndarray]) -> Cine:
    files = {file.name: file for file in folder.iterdir() if is_frame(file.name)}
    frames, sample = [], ColourSample(len(files))
    for index, name in enumerate(_in_order(list(files))):
        with reading(files[name]), _opened(files[name]) as picture:
            check_size(len(files), picture.height, picture.width)
            frames.append(levels(_upright(picture, index, sample)))
    if not frames:
        raise ValueError(f"holds no pictures ({', '.join(PICTURES)}). For DICOM, name one file")
    return Cine(stacked(frames), rf=False, colours=sample.colours())


def _in_order(names: list[str]) -> list[str]:
    """The names in counting order. Decimal points that leave it open are refused, as in `t0.05`, `t0.1`."""
    ordered = counting_order(names)
    numbers = [tuple(map(float, re.findall(r"\d+(?:\.\d+)?", Path(name).stem))) for name in ordered]
    has_points = any(re.search(r"\d\.\d", Path(name).stem) for name in names)
    if has_points and len(set(numbers)) == len(numbers) and sorted(numbers) != numbers:
        raise ValueError("has decimal points in its names, which leave their order open: number the pictures")
    return ordered


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    first_bytes(path)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            # Given a name, Pillow would map a TIFF into memory, and scramble one that is stored on its side.
            with path.open("rb") as file, Image.open(file, formats=_FORMATS) as picture:
                if picture.format == "TIFF":  # If its list of pages is cut, Pillow warns and stops there.
                    warnings.filterwarnings("error", "Corrupt EXIF|Truncated File")
                yield picture
        except Image.DecompressionBombError as error:
            raise ValueError("has a picture past the limit on pixels") from error
        except Image.UnidentifiedImageError as error:
            raise ValueError(f"is damaged, or is none of {', '.join(_FORMATS)}") from error
