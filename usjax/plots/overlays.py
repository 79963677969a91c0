"""Tracks and walls drawn over their cine: the reference frame, and the movie."""

import dataclasses
import functools
import math
from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Float, UInt8
from matplotlib.colors import LinearSegmentedColormap, to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import AutoMinorLocator, MaxNLocator
from PIL import Image, ImageDraw, ImageFont

from usjax.io.errors import PathLike
from usjax.io.outputs.atomic import replacing
from usjax.plots.movies import encode
from usjax.plots.saving import save_figure
from usjax.plots.tracks import segment_colour, segment_style
from usjax.tracking.motion import Motion
from usjax.tracking.privacy import Blanking
from usjax.tracking.radiofrequency import BMode
from usjax.tracking.still_detail import Evening

OVERLAY_PIXELS = 720
"""Along the longer side, at least."""
REFERENCE_PIXELS = 480
"""The reference frame is enlarged if its longer side has under this many."""
TRAIL_FRAMES = 5
COLOURS = LinearSegmentedColormap.from_list(
    "confidence", [(0, "red"), (0.4, "red"), (0.7, "yellow"), (1, "lime")]
)
MARGINS = (36, 20, 48, 64)
"""Around the reference frame, in pixels: above, to the right, below and to the left."""


@dataclasses.dataclass(frozen=True, eq=False)
class Screen:
    """What pictures show of a cine: its `bmode`, blanked as by `Cine.blanked`, one frame at a time."""

    bmode: BMode
    showable: Bool[np.ndarray, "row column"]
    rf: bool = False

    def pictures(self, shape: tuple[int, ...]) -> Iterator[UInt8[np.ndarray, "row column"]]:
        """Each frame, resampled to `shape`."""
        for index, grey in enumerate(self._stretched()):
            picture = Image.fromarray(grey if self.rf else self._blanking.blank(grey, self._evening, index))
            yield np.asarray(picture.resize((shape[1], shape[0]), Image.Resampling.BILINEAR))

    def reference(self) -> UInt8[np.ndarray, "row column"]:
        """The first frame, on the cine's own pixels."""
        return next(self.pictures(self.showable.shape))

    def _stretched(self) -> Iterator[UInt8[np.ndarray, "row column"]]:
        shown = self._blanking.showable
        black, white = np.percentile(self.bmode.frames[0][shown], [0, 99.9]) if shown.any() else (0, 1)
        gains = shown * np.float32(255 / (white - black or 1))
        for frame in self.bmode.frames:
            yield ((frame - np.float32(black)) * gains).clip(0, 255).astype(np.uint8)

    @functools.cached_property
    def _blanking(self) -> Blanking:
        return Blanking(self.bmode.resample(self.showable))

    @functools.cached_property
    def _evening(self) -> Evening:
        return self._blanking.evening(self._stretched(), len(self.bmode.frames), white=255)


def save_reference(path: PathLike, screen: Screen, motion: Motion) -> None:
    """Write the first frame and any wall, with axes. Each pixel of the cine is a whole number of pixels."""
    (rows, columns), (top, right, bottom, left) = screen.showable.shape, MARGINS
    zoom = math.ceil(REFERENCE_PIXELS / max(rows, columns))
    picture = screen.reference().repeat(zoom, axis=0).repeat(zoom, axis=1)
    tall, wide = picture.shape
    width, height, dpi = left + wide + right, top + tall + bottom, 128  # A power of two divides exactly.
    figure = Figure((width / dpi, height / dpi), dpi=dpi)
    axes = figure.add_axes((left / width, bottom / height, wide / width, tall / height), facecolor="none")
    figure.figimage(np.dstack(3 * [picture]), left, bottom, origin="upper", zorder=-1)
    for index, piece in enumerate([] if motion.contour is None else _pieces(motion.contour[0], motion)):
        axes.plot(*piece.T[::-1], color=segment_colour(index), linewidth=0.8)
    axes.set(xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5))
    axes.set_title(f"Frame {motion.frames[0]}", fontsize=8)
    for axis, label, length in (axes.xaxis, "Column", columns), (axes.yaxis, "Row", rows):
        axis.set_label_text(label, fontsize=7)
        axis.set_major_locator(MaxNLocator(max(zoom * length // 40, 3), steps=[1, 2, 5, 10], integer=True))
        axis.set_minor_locator(AutoMinorLocator(5))
    axes.tick_params(labelsize=6, pad=2)
    axes.spines[:].set_visible(False)  # They would cover the outermost pixels.
    save_figure(path, figure)


def save_overlay(path: PathLike, screen: Screen, motion: Motion, *, fps: float = 20.0) -> None:
    """Write an MP4 in square pixels, with nodes from red (lost) to green, and the wall's segments."""
    with replacing(path) as (draft,):
        encode(draft, map(np.asarray, _overlays(screen, motion)), fps, ".mp4")


def _overlays(screen: Screen, motion: Motion) -> Iterator[Image.Image]:
    shape = screen.showable.shape
    sides, longest = np.array(shape) * [motion.aspect, 1], max(OVERLAY_PIXELS, *screen.bmode.frames.shape[1:])
    size = 2 * np.ceil(sides * longest / sides.max() / 2).astype(int)
    colours = COLOURS(np.asarray(motion.confidence, float), bytes=True)
    font, scale = ImageFont.load_default(longest / 55), longest / OVERLAY_PIXELS

    def on_screen(points: np.ndarray) -> np.ndarray:
        return ((points + 0.5) * size / shape - 0.5)[..., ::-1]

    places, wall = on_screen(motion.positions), motion.measured_contour()
    for index, grey in enumerate(screen.pictures(tuple(size.tolist()))):
        picture = Image.fromarray(grey).convert("RGB")
        pen = ImageDraw.Draw(picture)
        trails = places[max(index - TRAIL_FRAMES, 0) : index + 1].swapaxes(0, 1)
        for trail, colour in zip(trails, map(tuple, colours[index, :, :3].tolist()), strict=True):
            pen.line(trail.ravel().tolist(), colour, round(scale))
            pen.circle(trail[-1].tolist(), 2.5 * scale, colour)
        if wall is not None:
            _draw_wall(pen, on_screen(wall[index]), motion, font, scale)
        yield picture


def _draw_wall(
    pen: ImageDraw.ImageDraw,
    wall: Float[np.ndarray, "point 2"],
    motion: Motion,
    font: ImageFont.FreeTypeFont | ImageFont.ImageFont,
    scale: float,
) -> None:
    """Each segment in its colour, with its name or number beside it, or in grey if it has no strain.

    `wall` is in `(x, y)`.
    """
    pieces = _pieces(wall, motion)
    for index, (name, piece) in enumerate(zip(motion.segment_names or (), pieces, strict=True)):
        colour, label = segment_style(motion, index, name)
        colour, label = to_hex(colour), label.removeprefix("segment ")
        pen.line(piece.ravel().tolist(), colour, round(3 * scale))
        x, y = piece[len(piece) // 2]
        length, gap = pen.textlength(label, font), pen.textlength("mm", font)
        start = x + gap if x >= wall[:, 0].mean() else x - gap - length
        start = max(min(start, pen.im.size[0] - length), 0)
        pen.text((start, y), label, colour, font, "lm", stroke_width=round(2 * scale), stroke_fill="black")


def _pieces(wall: Float[np.ndarray, "point 2"], motion: Motion) -> list[Float[np.ndarray, "step 2"]]:
    """The points of each segment."""
    borders = np.array(()) if motion.segment_borders is None else motion.segment_borders
    steps = np.linspace(borders[:-1], borders[1:], 17, axis=1)
    return list(np.stack([np.interp(steps, np.arange(len(wall)), axis) for axis in wall.T], axis=-1))
