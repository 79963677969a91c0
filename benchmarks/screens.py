"""The sample cines with their true outlines, and the ways in which users' copies of them differ."""

import functools
import io
from typing import NamedTuple

import av
import numpy as np
from PIL import Image, ImageDraw

import usjax
from benchmarks.harness import SAMPLE_DATA

Corners = list[tuple[float, float]]


class Clip(NamedTuple):
    """Grey frames, the pixels of the heart, and those of the whole scan."""

    frames: np.ndarray
    heart: np.ndarray
    scan: np.ndarray


# Model-labelled from each clip's mean picture. A fan is its apex (x, y), half angle, radius and first row.
_FOUR_CHAMBER = [
    (330, 85),
    (385, 120),
    (412, 220),
    (405, 330),
    (350, 392),
    (250, 372),
    (205, 320),
    (215, 220),
    (275, 115),
]
_DOPPLER = [(262, 110), (385, 110), (425, 210), (415, 300), (300, 335), (200, 305), (140, 250), (215, 190)]
_LONG_AXIS = [
    (310, 95),
    (385, 130),
    (440, 260),
    (520, 450),
    (500, 545),
    (290, 555),
    (175, 400),
    (180, 240),
    (230, 140),
]
OUTLINES: dict[str, tuple[Corners, tuple[float, ...], float]] = {
    "color3d_jpeg_baseline.dcm": (_FOUR_CHAMBER, (339.5, 19, 0.75, 383, 42), 1),
    "examples_ybr_color.dcm": (_FOUR_CHAMBER, (339.5, 19, 0.75, 383, 42), 0.5),
    "jpeg-ls-Palette.dcm": (_DOPPLER, (300, 2, 0.69, 352, 2), 1),
    "apical_long_axis.mp4": (_LONG_AXIS, (315, -88, 0.475, 676, 0), 1),
}


@functools.cache
def sample_clip(name: str) -> Clip:
    frames = usjax.load_cine(SAMPLE_DATA / "cines" / name).frames
    corners, (x, y, angle, radius, top), scale = OUTLINES[name]
    heart = Image.new("1", frames.shape[:0:-1])
    ImageDraw.Draw(heart).polygon([(scale * x, scale * y) for x, y in corners], 1)
    rows, columns = np.indices(frames.shape[1:]) / scale
    scan = (np.hypot(rows - y, columns - x) < radius) & (np.abs(np.arctan2(columns - x, rows - y)) < angle)
    return Clip(frames, np.asarray(heart), scan & (rows >= top))


@functools.cache
def simulated_clip(seed: int) -> Clip:
    """A heart on a random scanner. All of its sector counts as heart."""
    scanner = usjax.simulation.Scanner.random(np.random.default_rng(seed))
    heart = usjax.simulation.simulate_heart(seed, scanner=scanner)
    return Clip(heart.frames, heart.sector, heart.sector)


def resized(pictures: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Frames, or a mask, at another size."""
    if pictures.dtype == bool:
        return resized(255 * pictures[None].astype(np.uint8), shape)[0] > 127
    return np.stack(
        [Image.fromarray(each).resize(shape[::-1], Image.Resampling.BICUBIC) for each in pictures]
    )


def noisy(frames: np.ndarray, deviation: float, rng: np.random.Generator) -> np.ndarray:
    """As a video capture gives them: black at 16, and noise over the whole screen."""
    captured = (16 + 0.92 * each + deviation * rng.standard_normal(each.shape, np.float32) for each in frames)
    return np.stack([np.clip(np.rint(each), 0, 255).astype(np.uint8) for each in captured])


def compressed(frames: np.ndarray, codec: str, level: int) -> np.ndarray:
    """Frames after JPEG at a quality, H.264 at a rate factor, or MPEG-4 at a quantiser."""
    if codec == "jpeg":
        pages = [io.BytesIO() for _ in frames]
        for frame, page in zip(frames, pages, strict=True):
            Image.fromarray(frame).save(page, "JPEG", quality=level)
        return np.stack([Image.open(page) for page in pages])
    options = {
        "libx264": {"crf": str(level), "preset": "veryfast"},
        "mpeg4": {"qmin": str(level), "qmax": str(level)},
    }
    with av.open(file := io.BytesIO(), "w", "mp4") as movie:
        stream = movie.add_stream(codec, 30, options=options[codec] | {"threads": "1"})
        stream.height, stream.width = frames.shape[1:]
        for frame in frames:
            movie.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "gray")))
        movie.mux(stream.encode())
    with av.open(io.BytesIO(file.getvalue())) as movie:
        return np.stack([frame.to_ndarray(format="gray") for frame in movie.decode(video=0)])
