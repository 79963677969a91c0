"""The ways in which a user's copy of a cine differs from the scanner's: size, noise and compression."""

import io

import av
import numpy as np
from jaxtyping import Shaped, UInt8
from PIL import Image

Frames = UInt8[np.ndarray, "_frame _row _column"]
CODECS = {"none": (0, 1), "jpeg": (40, 95), "libx264": (16, 33), "mpeg4": (2, 9)}
"""The range of each codec's level."""


def resized(pictures: Shaped[np.ndarray, "*frame row column"], shape: tuple[int, int]) -> np.ndarray:
    """Frames, or a mask, at another size."""
    if pictures.dtype == bool:
        return resized(255 * pictures[None].astype(np.uint8), shape)[0] > 127
    pages = (Image.fromarray(each).resize(shape[::-1], Image.Resampling.BICUBIC) for each in pictures)
    return np.stack([np.asarray(page) for page in pages])


def noisy(frames: Frames, deviation: float, rng: np.random.Generator) -> Frames:
    """As a video capture gives them: black at 16, and noise over the whole screen."""
    captured = (16 + 0.92 * each + deviation * rng.standard_normal(each.shape, np.float32) for each in frames)
    return np.stack([np.clip(np.rint(each), 0, 255).astype(np.uint8) for each in captured])


def compressed(frames: Frames, codec: str, level: int) -> Frames:
    """Frames after JPEG at a quality, H.264 at a rate factor, or MPEG-4 at a quantiser."""
    if codec == "jpeg":
        pages = [io.BytesIO() for _ in frames]
        for frame, page in zip(frames, pages, strict=True):
            Image.fromarray(frame).save(page, "JPEG", quality=level)
        return np.stack([np.asarray(Image.open(page)) for page in pages])
    options = {
        "libx264": {"crf": str(level), "preset": "veryfast"},
        "mpeg4": {"qmin": str(level), "qmax": str(level)},
    }
    with av.open(file := io.BytesIO(), "w", "mp4") as movie:
        stream = movie.add_stream(codec, 30, options=options[codec] | {"threads": "1"})
        assert isinstance(stream, av.VideoStream)
        stream.codec_context.height, stream.codec_context.width = frames.shape[1:]
        for frame in frames:
            movie.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "gray")))
        movie.mux(stream.encode())
    with av.open(io.BytesIO(file.getvalue()), "r") as stored:
        return np.stack([frame.to_ndarray(format="gray") for frame in stored.decode(video=0)])


def degraded(frames: Frames, rng: np.random.Generator) -> tuple[Frames, str]:
    """The frames after a random capture and codec, and what those were."""
    noise, codec = int(rng.choice([0, 0, 0, 3])), str(rng.choice(list(CODECS)))
    frames, level = noisy(frames, noise, rng) if noise else frames, int(rng.integers(*CODECS[codec]))
    return frames if codec == "none" else compressed(frames, codec, level), f"noise {noise} {codec} {level}"
