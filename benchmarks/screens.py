"""The sample cines with their true outlines, and simulated ones."""

import functools
from typing import NamedTuple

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
