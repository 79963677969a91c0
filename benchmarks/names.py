"""Burning invented text into frames, and the noise and compression that follow."""

import functools
from pathlib import Path
from typing import NamedTuple

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from benchmarks.screens import compressed, noisy

CODECS = {"none": (0, 1), "jpeg": (40, 95), "libx264": (16, 33), "mpeg4": (2, 9)}
OPACITY = {"translucent": (0.4, 0.8), "faint": (0.15, 0.4)}


class Inscription(NamedTuple):
    """Text about a `(column, row)`, turned anticlockwise by `angle` degrees, in one of Matplotlib's fonts."""

    text: str
    font: str
    size: int
    place: tuple[float, float]
    angle: float = 0

    def cover(self, shape: tuple[int, ...], stroke: int = 0, box: bool = False) -> np.ndarray:
        """The share of each pixel that the letters cover, or their box, widened by `stroke` pixels."""
        font = _font(self.font, self.size)
        side = 2 * (int(max(map(font.getlength, self.text.splitlines()))) // 2 + 2 * self.size + stroke)
        pen = ImageDraw.Draw(upright := Image.new("L", (side, side)))
        layout = {"xy": (side / 2, side / 2), "font": font, "anchor": "mm", "stroke_width": stroke}
        if box:
            pen.rectangle(pen.textbbox(text=self.text, **layout), 255)
        else:
            pen.text(text=self.text, fill=255, **layout)
        page, corner = Image.new("L", shape[::-1]), [round(each - side / 2) for each in self.place]
        page.paste(upright.rotate(self.angle, Image.Resampling.BILINEAR), tuple(corner))
        return np.asarray(page, np.float32) / 255

    def burn(self, frames: np.ndarray, level: float, opacity: float = 1, outlined: bool = False) -> float:
        """Draw it in each of `frames`, and give the mean change that this makes under the letters."""
        letters = self.cover(frames.shape[1:])
        edge = self.cover(frames.shape[1:], 1 + self.size // 16) if outlined else letters
        rows, columns = np.nonzero(edge)
        before, ink = frames[:, rows, columns], opacity * letters[rows, columns]
        after = np.rint(before * (1 - outlined * edge[rows, columns]) * (1 - ink) + level * ink)
        frames[:, rows, columns] = after
        return float(np.abs(after - before).sum() / len(frames) / max(edge.sum(), 1))


def degraded(frames: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, str]:
    """The frames after a random capture and codec, and what those were."""
    noise, codec = int(rng.choice([0, 0, 0, 3])), str(rng.choice(list(CODECS)))
    frames, quality = noisy(frames, noise, rng) if noise else frames, int(rng.integers(*CODECS[codec]))
    return frames if codec == "none" else compressed(
        frames, codec, quality
    ), f"noise {noise} {codec} {quality}"


@functools.cache
def _font(name: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf", f"{name}.ttf"), size)
