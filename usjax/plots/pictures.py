"""B-mode pictures with millimetre axes."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from usjax.geometry import Grid, PolarGrid
from usjax.imaging import bmode, scan_convert
from usjax.io.errors import PathLike
from usjax.io.outputs.atomic import replacing

PANEL_INCHES = 5.5


def save_bmode(
    path: PathLike, envelopes: Mapping[str, Any], grid: Grid | PolarGrid, *, dynamic_range: float = 60.0
) -> None:
    """Write a PNG with one panel for each title in `envelopes`, all in dB below their common peak.

    Each value is one `(z, x)` envelope or analytic image. A polar one is scan-converted.
    """
    peak = max(float(np.abs(envelope).max()) for envelope in envelopes.values())
    panels = {title: decibels(envelope, grid, peak, dynamic_range) for title, envelope in envelopes.items()}
    with replacing(path) as (draft,), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # A title in a script that the font lacks.
        bmode_figure(panels, dynamic_range)[0].savefig(draft, format="png", bbox_inches="tight")


def bmode_figure(panels: Mapping[str, tuple[np.ndarray, Grid]], dynamic_range: float) -> tuple[Figure, list]:
    """A row of titled images in dB with a colour bar, and the artist of each."""
    left, right, bottom, top = _extent(next(iter(panels.values()))[1])
    sides = np.abs([right - left, bottom - top])
    width, height = np.maximum(PANEL_INCHES * sides / sides.max(), 1.5)
    figure = Figure((len(panels) * (width + 0.3) + 1.3, height + 0.9), dpi=150, layout="compressed")
    row, pictures = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0], []
    for axes, (title, panel) in zip(row, panels.items(), strict=True):
        pictures.append(draw_bmode(axes, *panel, range_db=(-dynamic_range, 0.0)))
        axes.set_title(title, parse_math=False, fontsize="medium")
        axes.label_outer()
    figure.colorbar(pictures[0], ax=row, label="dB")
    return figure, pictures


def draw_bmode(axes: Axes, image_db: Any, grid: Grid, *, range_db: tuple[float, float] = (-60.0, 0.0)) -> Any:
    """Draw a `(z, x)` image in dB on `axes`, and return what a colour bar needs."""
    shades: dict[str, Any] = {"cmap": "gray", "vmin": range_db[0], "vmax": range_db[1]}
    image_db, extent = np.clip(image_db, *range_db), _extent(grid)
    steps = [np.diff(axis) for axis in (grid.x, grid.z)]
    picture: Any
    if all(np.allclose(step, step[:1], rtol=0.01, atol=0) for step in steps):
        # Grey is linear in decibels, so resample those: four channels of colour cost several times more.
        picture = axes.imshow(image_db, extent=extent, interpolation_stage="data", **shades)
    else:
        picture = axes.pcolormesh(1e3 * grid.x, 1e3 * grid.z, image_db, **shades)
    axes.set(xlabel="x (mm)", ylabel="z (mm)", aspect="equal", ylim=extent[2:])
    return picture


def decibels(
    envelope: Any, grid: Grid | PolarGrid, peak: float, dynamic_range: float
) -> tuple[np.ndarray, Grid]:
    """An envelope in dB below `peak`, on a Cartesian grid."""
    if not 0 < dynamic_range < np.inf:
        raise ValueError(f"the dynamic range must be a positive number of decibels, not {dynamic_range}")
    envelope = np.abs(envelope)
    if isinstance(grid, PolarGrid):
        envelope, grid = scan_convert(envelope, grid)
    # As complex numbers, which `bmode` does not take for RF.
    image = bmode(
        np.nan_to_num(envelope).astype(np.complex64), reference=peak or 1.0, dynamic_range=dynamic_range
    )
    return np.asarray(image), grid


def _extent(grid: Grid) -> tuple[float, float, float, float]:
    """The outer edges of the pixels in millimetres: left, right, bottom and top."""
    edges = []
    for axis in (1e3 * np.asarray(grid.x), 1e3 * np.asarray(grid.z)):
        half = (axis[-1] - axis[0]) / (len(axis) - 1) / 2 if len(axis) > 1 else 0.05
        edges += [float(axis[0] - half), float(axis[-1] + half)]
    return edges[0], edges[1], edges[3], edges[2]
