"""Tracks drawn over their cine, and the curves that they give."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from usjax.io.errors import PathLike
from usjax.io.outputs.atomic import replacing
from usjax.plots.movies import encode
from usjax.plots.saving import save_figure
from usjax.tracking.motion import Motion
from usjax.tracking.tracks import Tracks

OVERLAY_PIXELS = 720
"""Along the longer side, at least."""
TRAIL_FRAMES = 5
COLOURS = LinearSegmentedColormap.from_list(
    "confidence", [(0, "red"), (0.4, "red"), (0.7, "yellow"), (1, "lime")]
)


def save_overlay(
    path: PathLike,
    frames: np.ndarray,
    sector: np.ndarray,
    tracks: Tracks,
    *,
    contour: np.ndarray | None = None,
    aspect: float = 1.0,
    fps: float = 20.0,
) -> None:
    """Write an MP4 in square pixels, with nodes from red (lost) to green. All outside `sector` is black."""
    with replacing(path) as (draft,):
        encode(draft, map(np.asarray, _overlays(frames, sector, tracks, contour, aspect)), fps, ".mp4")


def _overlays(
    frames: np.ndarray, sector: np.ndarray, tracks: Tracks, contour: np.ndarray | None, aspect: float
) -> Iterator[Image.Image]:
    sides = np.array(sector.shape) * [aspect, 1]
    size = 2 * np.ceil(sides * max(OVERLAY_PIXELS, *sector.shape) / sides.max() / 2).astype(int)
    black, white = np.percentile(frames[0][sector], [0, 99.9]) if sector.any() else (0, 1)
    colours = COLOURS(np.asarray(tracks.confidence, float), bytes=True)

    def on_screen(points: ArrayLike) -> np.ndarray:
        return ((np.asarray(points) + 0.5) * size / sector.shape - 0.5)[..., ::-1]

    places = on_screen(tracks.positions)
    for index, frame in enumerate(frames):
        grey = np.where(sector, np.clip((frame - black) / (white - black or 1), 0, 1), 0)
        picture = Image.fromarray((255 * grey).astype(np.uint8))
        picture = picture.resize((size[1], size[0]), Image.Resampling.BILINEAR).convert("RGB")
        pen = ImageDraw.Draw(picture)
        if contour is not None:
            pen.line(on_screen(contour[index]).ravel().tolist(), "deepskyblue", 2)
        trails = places[max(index - TRAIL_FRAMES, 0) : index + 1].swapaxes(0, 1)
        for trail, colour in zip(trails, map(tuple, colours[index, :, :3].tolist()), strict=True):
            pen.line(trail.ravel().tolist(), colour)
            pen.circle(trail[-1].tolist(), 2.5, colour)
        yield picture


def save_curves(path: PathLike, motion: Motion) -> None:
    """Write a picture of strain, displacement, velocity and confidence over time."""
    figure = Figure((8, 9), dpi=130, layout="constrained")
    strain, moved, speed, trust = figure.subplots(4, sharex=True, height_ratios=(3, 1.5, 1.5, 1))
    clock = motion.frames if motion.times is None else motion.times
    has_contour = motion.contour_confidence is not None
    for name, curve in motion.strains().items():
        if has_contour != name.endswith("principal"):
            style = {"color": "black", "linewidth": 2.5, "zorder": 3} if name.startswith("global") else {}
            strain.plot(clock, 100 * curve, label=name.replace("_", " "), **style)
    strain.set(ylabel="Strain (%)", title="Along the contour" if has_contour else "Median over the nodes")

    length, time = motion.units
    length, scale = ("mm", 1e3) if length == "m" else (length, 1)
    for axes, values in (moved, motion.displacement), (speed, motion.velocity):
        for axis, label in enumerate(("down", "right")):
            _spread(axes, clock, scale * values[..., axis], label)
    _spread(trust, clock, motion.confidence, "nodes")
    if motion.contour_confidence is not None:
        _spread(trust, clock, motion.contour_confidence, "contour")
    moved.set(ylabel=f"Displacement ({length})", title="Median and quartiles")
    speed.set(ylabel=f"Velocity ({length}/{time})")
    trust.set(ylabel="Confidence", ylim=(0, 1.02), xlabel="Frame" if motion.times is None else "Time (s)")
    for axes in strain, moved, speed, trust:
        axes.grid(alpha=0.3)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    figure.supxlabel("For research: not a medical device", fontsize="small", color="grey")
    save_figure(path, figure)


def _spread(axes: Axes, clock: np.ndarray, values: np.ndarray, label: str) -> None:
    low, middle, high = np.percentile(values, [25, 50, 75], axis=1)
    (line,) = axes.plot(clock, middle, label=label)
    axes.fill_between(clock, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
