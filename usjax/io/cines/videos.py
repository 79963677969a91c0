"""Videos, through FFmpeg."""

import io
import re
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer

from usjax._core.limits import MAX_PIXELS
from usjax._core.records import Record
from usjax.io.cines.cine import Cine, check_size, stacked
from usjax.io.cines.colours import ColourSample

_OPTIONS = {
    # Not playlists, which name other files and URLs.
    "format_whitelist": "mov,avi,matroska,asf,mpeg,mpegts,mpegvideo,h264,hevc,ogg",
    "max_pixels": str(MAX_PIXELS),  # Opening a file decodes its first frame.
}
# Tags need not be UTF-8. From version 19, PyAV allows that by itself.
_ANY_TAGS: Record = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}


class UnknownCineError(ValueError):
    """The file is no video, which is the last kind of cine to be tried."""


def decode(file: io.BufferedIOBase, upright: bool = True) -> Cine:
    """The first video stream of an open file. If `upright`, turned and mirrored as a player shows it."""
    try:
        container = av.open(file, options=_OPTIONS, **_ANY_TAGS)
    except (av.FFmpegError, OSError) as error:
        raise UnknownCineError(
            "is not DICOM, a video, NIfTI, a picture or usjax's images, or is cut short"
        ) from error
    with container:
        if not container.streams.video or container.streams.video[0].codec_context is None:
            raise ValueError("holds no video that FFmpeg can decode")
        frames: list[np.ndarray] = []
        stream, times = container.streams.video[0], []
        stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
        try:
            packets = list(container.demux(stream))  # Counting them costs far less than decoding them.
            count = sum(packet.size > 0 for packet in packets)
            check_size(count, stream.codec_context.height, stream.codec_context.width)
            if any(packet.is_corrupt for packet in packets):
                raise ValueError("is damaged or cut short")
            sample, turn = ColourSample(count), _Turn()
            for frame in (frame for packet in packets for frame in packet.decode()):
                check_size(max(count, len(frames) + 1), frame.height, frame.width)
                if upright and not frames:
                    turn = _turn(frame)
                if len(frames) in sample.indices:
                    sample.add(turn.applied(frame.to_ndarray(format="rgb24")))
                frames.append(turn.applied(frame.to_ndarray(format="gray")).copy())
                times.append(frame.time)
        except av.FFmpegError as error:
            raise ValueError("is damaged or cut short, or its frames are past the limit on pixels") from error
        # An AVI counts the empty slots between its frames too.
        slots = round((times[-1] or 0) * (stream.average_rate or 0)) + 1 if times else 0
        if not frames or max(count, slots) < stream.frames:
            raise ValueError(f"is cut short: it holds {len(frames)} of its {stream.frames} frames")
        _check_duration(container, times)
        # A bare stream has no clock, and FFmpeg would make one up.
        timed = None not in times and container.format.name not in ("h264", "hevc")
        width = float(stream.sample_aspect_ratio or 1)
    return Cine(
        stacked(frames),
        times=np.sort(np.array(times, float)) if timed else None,
        aspect=width if turn.transposed else 1 / width,
        rf=False,
        colours=sample.colours(),
    )


class _Turn(NamedTuple):
    """From stored frames to shown ones: a transposition, then a direction along each axis."""

    transposed: bool = False
    down: int = 1
    across: int = 1

    def applied(self, picture: np.ndarray) -> np.ndarray:
        return (picture.swapaxes(0, 1) if self.transposed else picture)[:: self.down, :: self.across]


def _turn(frame: av.VideoFrame) -> _Turn:
    """By the display matrix, which shows (x, y) at (ax + cy, bx + dy), to the nearest quarter turn."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return _Turn()
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    transposed = abs(b) > abs(a)
    down, across = (b, c) if transposed else (d, a)
    return _Turn(transposed, -1 if down < 0 else 1, -1 if across < 0 else 1)


def _check_duration(container: InputContainer, times: list) -> None:
    """Matroska and ASF do not count their frames. FFmpeg withholds the length of an ASF file that is cut."""
    kind = container.format.name
    if kind == "asf" and container.duration is None:
        raise ValueError("is cut short")
    if kind.startswith("matroska") and container.duration and None not in times:
        tag = container.streams.video[0].metadata.get("DURATION", "")
        parts = re.fullmatch(r"(\d+):(\d+):([\d.]+)", tag)
        whole = np.dot([*map(float, parts.groups())], [3600, 60, 1]) if parts else container.duration / 1e6
        longest_step = np.diff(sorted(times)).max(initial=0.01)
        if (parts or len(container.streams) == 1) and whole - max(times) > 2.5 * longest_step:
            raise ValueError(f"is cut short: it holds {max(times):.3g} of its {whole:.3g} seconds")
