"""B-mode pictures with millimetre axes."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import Colormap, Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from numpy.typing import ArrayLike

from usjax.geometry import Grid, PolarGrid
from usjax.imaging import bmode, envelope, scan_convert
from usjax.io.errors import PathLike
from usjax.plots.saving import drawable, save_figure

PANEL_INCHES = 5.5
Panel: TypeAlias = tuple[Float[np.ndarray, "z x"], Grid]
"""An image in dB, with its grid."""


def save_bmode(
    path: PathLike, envelopes: Mapping[str, ArrayLike], grid: Grid | PolarGrid, *, dynamic_range: float = 60.0
) -> None:
    """Write a picture with one panel for each title in `envelopes`, all in dB below their common peak.

    Args:
        path: A `.png`, `.pdf` or `.svg`.
        envelopes: Each is one `(z, x)` envelope, analytic image or real RF image. RF is drawn by its
            envelope, which needs rows at most λ/4 apart.
        grid: Where the pixels are. A sector is scan-converted.
        dynamic_range: In dB.
    """
    amplitudes = {title: amplitude(image, grid) for title, image in envelopes.items()}
    peak = max(float(each.max()) for each in amplitudes.values())
    panels = {title: decibels(each, grid, peak, dynamic_range) for title, each in amplitudes.items()}
    save_figure(path, bmode_figure(panels, dynamic_range)[0], cropped=True)


def amplitude(image: ArrayLike, grid: Grid | PolarGrid) -> Float[np.ndarray, "z x"]:
    """The envelope of an analytic or an RF image. An envelope stays as it is, and NaN becomes 0."""
    image = np.nan_to_num(image)
    if image.shape != grid.shape:
        raise ValueError(f"each image must have its grid's (z, x) shape {grid.shape}, not {image.shape}")
    if np.iscomplexobj(image):
        return np.abs(image)
    image = image.astype(float)
    above, below = image.clip(min=0).sum(), -image.clip(max=0).sum()
    if below and not above:
        raise ValueError("the image has no positive value, as if in dB: give its envelope, or use draw_bmode")
    # RF swings as far below zero as above. An envelope dips below only where it was interpolated.
    return np.asarray(envelope(image)) if below > above / 4 else np.abs(image)


def bmode_figure(
    panels: Mapping[str, Panel], dynamic_range: float
) -> tuple[Figure, list[AxesImage | QuadMesh]]:
    """A row of titled images in dB with a colour bar, and the artist of each."""
    left, right, bottom, top = _extent(next(iter(panels.values()))[1])
    sides = np.abs([right - left, bottom - top])
    width, height = np.maximum(PANEL_INCHES * sides / sides.max(), 1.5)
    figure = Figure((len(panels) * (width + 0.3) + 1.3, height + 0.9), dpi=150, layout="compressed")
    row, pictures = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0], []
    for axes, (title, panel) in zip(row, panels.items(), strict=True):
        pictures.append(draw_bmode(axes, *panel, range_db=(-dynamic_range, 0.0)))
        axes.set_title(drawable(title), parse_math=False, fontsize="medium")
        axes.label_outer()
    figure.colorbar(pictures[0], ax=row, label="dB")
    return figure, pictures


def draw_bmode(
    axes: Axes, image_db: ArrayLike, grid: Grid, *, range_db: tuple[float, float] = (-60.0, 0.0)
) -> AxesImage | QuadMesh:
    """Draw a `(z, x)` image in dB on `axes`, and return what a colour bar needs."""
    return draw_image(axes, np.clip(image_db, *range_db), grid, "gray", Normalize(*range_db))


def draw_image(
    axes: Axes, values: ArrayLike, grid: Grid, colors: str | Colormap, shades: Normalize
) -> AxesImage | QuadMesh:
    """Draw any map on millimetre axes."""
    extent = _extent(grid)
    steps = [np.diff(axis) for axis in (grid.x, grid.z)]
    picture: AxesImage | QuadMesh
    if all(np.allclose(step, step[:1], rtol=0.01, atol=0) for step in steps):
        # Grey is linear in decibels, so resample those: four channels of colour cost several times more.
        stage: Literal["data", "rgba"] = "data" if colors == "gray" else "rgba"
        picture = axes.imshow(values, colors, shades, extent=extent, interpolation_stage=stage)
    else:
        # Rasterised, or a PDF would hold a rectangle for each pixel.
        picture = axes.pcolormesh(
            1e3 * grid.x, 1e3 * grid.z, values, cmap=colors, norm=shades, rasterized=True
        )
    axes.set(xlabel="x (mm)", ylabel="z (mm)", aspect="equal", ylim=extent[2:])
    return picture


def decibels(
    amplitudes: Float[np.ndarray, "row column"], grid: Grid | PolarGrid, peak: float, dynamic_range: float
) -> Panel:
    """An envelope in dB below `peak`, on a Cartesian grid."""
    if not 0 < dynamic_range < np.inf:
        raise ValueError(f"the dynamic range must be a positive number of decibels, not {dynamic_range}")
    if isinstance(grid, PolarGrid):
        converted, grid = scan_convert(amplitudes, grid)
        amplitudes = np.asarray(converted)
    # As complex numbers, which `bmode` does not take for RF.
    image = bmode(amplitudes.astype(np.complex64), reference=peak or 1.0, dynamic_range=dynamic_range)
    return np.asarray(image), grid


def _extent(grid: Grid) -> tuple[float, float, float, float]:
    """The outer edges of the pixels in millimetres: left, right, bottom and top."""
    edges = []
    for axis in (1e3 * np.asarray(grid.x), 1e3 * np.asarray(grid.z)):
        half = (axis[-1] - axis[0]) / (len(axis) - 1) / 2 if len(axis) > 1 else 0.05
        edges += [float(axis[0] - half), float(axis[-1] + half)]
    return edges[0], edges[1], edges[3], edges[2]
