"""Burning invented text into frames, as scanners, viewers and video editors do."""

import functools
from pathlib import Path
from typing import Literal, NamedTuple

import matplotlib
import numpy as np
from jaxtyping import Float
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from usjax.tracking.screens import Picture
from usjax.training.lettering.copies import Frames

Cover = Float[np.ndarray, "_row _column"]
"""The share of each pixel that is covered."""


class Ink(NamedTuple):
    """A grey level, or one for each pixel, and what is drawn behind the letters in a level of its own."""

    level: float | Picture
    opacity: float = 1
    backing: Literal["outline", "box"] | None = None
    backing_level: float = 0


class Inscription(NamedTuple):
    """Text in one of Matplotlib's fonts, or in a font file of the system's.

    Attributes:
        size: The font's, in pixels.
        place: The `(column, row)` of the text's middle, in the first frame.
        angle: Degrees anticlockwise.
        speed: The columns and rows by which it moves in each frame.
        smooth: Whether its edges are antialiased.
    """

    text: str
    font: str
    size: int
    place: tuple[float, float]
    angle: float = 0
    speed: tuple[int, int] = (0, 0)
    smooth: bool = True

    def cover(self, shape: tuple[int, ...], margin: int = 0, box: bool = False, frames: int = 1) -> Cover:
        """What the letters cover, or their box, widened by `margin` pixels, in any of so many `frames`."""
        stamp = self._stamp(margin, box)
        moments = range(frames if any(self.speed) else 1)
        return functools.reduce(np.maximum, (self._placed(stamp, shape, index) for index in moments))

    def levels_behind(self, frames: Frames) -> Picture:
        """The mean grey level of these frames, over half a letter about each pixel. Such ink shows least."""
        return ndimage.uniform_filter(frames.mean(axis=0, dtype=np.float32), self.size // 4 * 2 + 3)

    def burn(self, frames: Frames, ink: Ink) -> float:
        """Draw it in each of `frames`, and give the letters' mean contrast with what lies behind them."""
        layers = [(self._stamp(0, False), ink.level)]
        if ink.backing:
            layers.insert(0, (self._stamp(1 + self.size // 16, ink.backing == "box"), ink.backing_level))
        contrasts = []
        for index, alike in enumerate(frames[:, None] if any(self.speed) else frames[None]):
            for stamp, level in layers:
                cover = self._placed(stamp, frames.shape[1:], index)
                rows, columns = np.nonzero(cover)
                levels = np.broadcast_to(np.asarray(level, np.float32), cover.shape)[rows, columns]
                change = ink.opacity * cover[rows, columns] * (levels - alike[:, rows, columns])
                alike[:, rows, columns] = np.rint(alike[:, rows, columns] + change)
            contrasts.append(np.abs(change * cover[rows, columns]).sum() / len(alike) / max(cover.sum(), 1))
        return float(np.mean(contrasts))

    def _stamp(self, margin: int, box: bool) -> Image.Image:
        font = _font(self.font, self.size)
        bounds = ImageDraw.Draw(Image.new("L", (1, 1))).textbbox((0, 0), self.text, font, stroke_width=margin)
        left, top, right, bottom = map(int, bounds)
        upright = Image.new("L", (right - left + 1, bottom - top + 1), 255 * box)
        if not box:
            pen = ImageDraw.Draw(upright)
            pen.fontmode = "L" if self.smooth else "1"
            pen.text((-left, -top), self.text, 255, font, stroke_width=margin)
        return upright.rotate(self.angle, Image.Resampling.BILINEAR, expand=True)

    def _placed(self, stamp: Image.Image, shape: tuple[int, ...], index: int) -> Cover:
        left, top = np.rint(self.place + index * np.array(self.speed)) - np.array(stamp.size) // 2
        page = Image.new("L", (shape[1], shape[0]))
        page.paste(stamp, (int(left), int(top)))
        return np.asarray(page, np.float32) / 255


@functools.cache
def _font(name: str, size: int) -> ImageFont.FreeTypeFont:
    path = Path(matplotlib.get_data_path(), "fonts/ttf", f"{name}.ttf")
    return ImageFont.truetype(path if path.exists() else name, size, layout_engine=ImageFont.Layout.BASIC)
