"""Videos, animated pictures and folders of pictures."""

import re
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image, ImageSequence

from usjax.io.cines import Cine, check_size, luma
from usjax.io.errors import reading
from usjax.io.tree import Tree

PICTURES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".pgm")
# Not playlists, which name other files and URLs.
_CONTAINERS = "mov,avi,matroska,asf,mpeg,mpegts,mpegvideo,h264,hevc,ogg"
_UNKNOWN = "is not DICOM, a video, NIfTI, a picture or usjax's images, or is cut short"


def read(path: Path) -> Cine:
    try:
        picture = Image.open(path, formats=("GIF", "PNG", "JPEG", "TIFF", "BMP", "PPM"))
    except Image.UnidentifiedImageError:
        with path.open("rb") as file:
            return decode(file)
    frames: list[np.ndarray] = []
    with picture:
        durations = []
        for page in ImageSequence.Iterator(picture):
            check_size(len(frames) + 1, page.height, page.width)
            frames.append(_grey(page))
            durations.append(page.info.get("duration", 0) / 1e3)
        if picture.format == "GIF" and path.read_bytes().rstrip(b"\0")[-2:] != b"\0;":
            raise ValueError("is cut short")
    return Cine(_stack(frames), times=np.cumsum([0, *durations[:-1]]) if len(frames) > 1 else None)


def decode(file: Any) -> Cine:
    """The first video stream of an open file."""
    try:
        container = av.open(file, options={"format_whitelist": _CONTAINERS})
    except (av.FFmpegError, OSError) as error:
        raise ValueError(_UNKNOWN) from error
    with container:
        if not container.streams.video:
            raise ValueError("holds no video")
        frames: list[np.ndarray] = []
        stream, times, packets = container.streams.video[0], [], 0
        try:
            for packet in container.demux(stream):
                if packet.is_corrupt:
                    raise ValueError("is damaged or cut short")
                packets += packet.size > 0
                for frame in packet.decode():
                    check_size(len(frames) + 1, frame.height, frame.width)
                    frames.append(np.array(frame.to_ndarray(format="gray")))
                    times.append(frame.time)
        except av.FFmpegError as error:
            raise ValueError("is damaged or cut short") from error
        # An AVI counts the empty slots between its frames too.
        slots = round((times[-1] or 0) * (stream.average_rate or 0)) + 1 if times else 0
        if not frames or max(packets, slots) < stream.frames:
            raise ValueError(f"is cut short: it holds {len(frames)} of its {stream.frames} frames")
        _check_duration(container, times)
        # A bare stream has no clock, and FFmpeg would make one up.
        timed = None not in times and container.format.name not in ("h264", "hevc")
        aspect = 1 / float(stream.sample_aspect_ratio or 1)
    return Cine(_stack(frames), times=np.sort(np.array(times, float)) if timed else None, aspect=aspect)


def _check_duration(container: Any, times: list[Any]) -> None:
    """Matroska and ASF do not count their frames. FFmpeg withholds the length of an ASF file that is cut."""
    kind = container.format.name
    if kind == "asf" and container.duration is None:
        raise ValueError("is cut short")
    if kind.startswith("matroska") and container.duration and None not in times:
        tag = container.streams.video[0].metadata.get("DURATION", "")
        parts = re.fullmatch(r"(\d+):(\d+):([\d.]+)", tag)
        whole = np.dot([*map(float, parts.groups())], [3600, 60, 1]) if parts else container.duration / 1e6
        if (parts or len(container.streams) == 1) and whole - max(times) > 2.5 * np.diff(sorted(times)).max(
            initial=0.01
        ):
            raise ValueError(f"is cut short: it holds {max(times):.3g} of its {whole:.3g} seconds")


def _counting_order(names: list[str]) -> list[str]:
    """In `t0.05` and `t0.1`, the digits after the point may be a fraction or a second count."""
    ordered = Tree.of(dict.fromkeys(names)).ordered()
    numbers = [tuple(map(float, re.findall(r"\d+(?:\.\d+)?", Path(name).stem))) for name in ordered]
    has_points = any(re.search(r"\d\.\d", Path(name).stem) for name in names)
    if has_points and len(set(numbers)) == len(numbers) and sorted(numbers) != numbers:
        raise ValueError("has decimal points in its names, which leave their order open: number the pictures")
    return ordered


def read_folder(folder: Path) -> Cine:
    """One frame from each picture, with `frame_2` before `frame_10`."""
    files = {file.name: file for file in folder.iterdir() if file.suffix.lower() in PICTURES}
    frames = []
    for name in _counting_order([name for name in files if not name.startswith(".")]):
        with reading(files[name]), Image.open(files[name]) as picture:
            check_size(len(files), picture.height, picture.width)
            frames.append(_grey(picture))
    if not frames:
        raise ValueError(f"holds no pictures ({', '.join(PICTURES)}). For DICOM, name one file")
    return Cine(_stack(frames))


def _grey(picture: Image.Image) -> np.ndarray:
    if picture.mode in ("L", "F") or picture.mode.startswith("I"):
        return np.array(picture)
    return luma(np.asarray(picture.convert("RGB")))


def _stack(frames: list[np.ndarray]) -> np.ndarray:
    if len(sizes := sorted({frame.shape for frame in frames})) > 1:
        raise ValueError(f"its frames differ in size, from {sizes[0]} to {sizes[-1]}")
    return np.stack(frames)
