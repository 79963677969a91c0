"""Videos, through FFmpeg."""

import io
import re

import av
import numpy as np
from av.container import InputContainer

from usjax._core.limits import MAX_PIXELS
from usjax._core.records import Record
from usjax.io.cines.cine import Cine, check_size, stacked

_OPTIONS = {
    # Not playlists, which name other files and URLs.
    "format_whitelist": "mov,avi,matroska,asf,mpeg,mpegts,mpegvideo,h264,hevc,ogg",
    "max_pixels": str(MAX_PIXELS),  # Opening a file decodes its first frame.
}
# Tags need not be UTF-8. From version 19, PyAV allows that by itself.
_ANY_TAGS: Record = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}


def decode(file: io.BufferedIOBase) -> Cine:
    """The first video stream of an open file."""
    try:
        container = av.open(file, options=_OPTIONS, **_ANY_TAGS)
    except (av.FFmpegError, OSError) as error:
        raise ValueError(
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
            for frame in (frame for packet in packets for frame in packet.decode()):
                check_size(max(count, len(frames) + 1), frame.height, frame.width)
                frames.append(np.array(frame.to_ndarray(format="gray")))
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
        aspect = 1 / float(stream.sample_aspect_ratio or 1)
    return Cine(
        stacked(frames), times=np.sort(np.array(times, float)) if timed else None, aspect=aspect, rf=False
    )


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
