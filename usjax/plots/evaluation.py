"""Input, outputs and target side by side, their echogenicity histograms, and zooms.

Images and histograms are keyed by row: `input`, `gain_matched`, `F/1.5`, each model's name, and `target`.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
from matplotlib import patches
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from usjax.geometry import Grid
from usjax.metrics.regions import Rectangle, Region, Ring
from usjax.metrics.similarity import RANGE_DB, Range
from usjax.plots.pictures import draw_bmode

Rows: TypeAlias = Mapping[str, np.ndarray]
Measures: TypeAlias = Mapping[str, np.ndarray | np.floating]
"""Of one image, by name."""

LABELS = {"input": "Input", "gain_matched": "Gain-matched", "model": "Enhanced", "target": "Target"}
STYLES = {
    "input": ("tab:orange", "-"),
    "gain_matched": ("tab:gray", ":"),
    "F/1.5": ("tab:gray", "-"),
    "target": ("black", "-"),
}
MODEL_COLORS = [
    f"tab:{name}" for name in ("blue", "green", "red", "purple", "cyan", "brown", "pink", "olive")
]
OUTLINE_COLORS = ("gold", "magenta", "deepskyblue", "lime", "red")
PANEL_INCHES = 3.0


def comparison(
    examples: Mapping[str, tuple[Rows, Mapping[str, Measures]]],
    grid: Grid | None,
    title: str,
    range_db: Range = RANGE_DB,
) -> Figure:
    """A row for each named example, from its B-modes in dB and scores. With no grid, axes count pixels."""
    first = next(iter(examples.values()))[0]
    panels, in_pixels = _panels(first), grid is None
    grid = grid or Grid(*(1e-3 * np.arange(count) for count in first["input"].shape[::-1]))
    figure = _figure(len(panels) + 1, [_aspect(grid)] * len(examples))
    figure.suptitle(title, parse_math=False)
    rows = figure.subplots(len(examples), len(panels) + 1, squeeze=False)
    for (*row, plot), (name, (images, scores)) in zip(rows, examples.items(), strict=True):
        for axes, panel in zip(row, panels, strict=True):
            picture = draw_bmode(axes, images[panel], grid, range_db=range_db)
            _title(axes, panel, f", PSNR {scores[panel]['psnr']:.1f} dB" if "psnr" in scores[panel] else "")
            if in_pixels:  # Their shape is unknown too.
                axes.set(xlabel="Column", ylabel="Row", aspect="auto")
            axes.label_outer()
        _draw_histograms(
            plot, name, {panel: np.asarray(values["histogram"]) for panel, values in scores.items()}
        )
        figure.colorbar(picture, ax=row[-1], label="dB", shrink=0.8)
    return _with_legend(figure, rows[0, -1])


def histograms(groups: Mapping[str, Rows]) -> Figure:
    """A plot for each titled group of images, from the share of pixels in each bin."""
    columns = min(len(groups), 3)
    rows = -(-len(groups) // columns)
    figure = Figure((max(4.2 * columns, 7), 3 * rows + 0.8), dpi=110, layout="constrained")
    for index, (title, shares) in enumerate(groups.items(), 1):
        _draw_histograms(figure.add_subplot(rows, columns, index), title, shares)
    return _with_legend(figure, figure.axes[0])


def zooms(
    images: Rows, grid: Grid, outlines: Sequence[Sequence[Region]], range_db: Range = RANGE_DB
) -> Figure:
    """The whole images with each group of regions outlined, and below them a zoom on each group's first."""
    panels = _panels(images)
    heights = [_aspect(grid), *[0.8] * len(outlines)]
    figure = _figure(len(panels), heights)
    rows = figure.subplots(len(heights), len(panels), squeeze=False, sharey="row", height_ratios=heights)
    colors = list(itertools.islice(itertools.cycle(OUTLINE_COLORS), len(outlines)))
    for panel, (whole, *zoomed) in zip(panels, rows.T, strict=True):
        picture = draw_bmode(whole, images[panel], grid, range_db=range_db)
        whole.set_autoscale_on(False)
        _title(whole, panel)
        for axes, group, color in zip(zoomed, outlines, colors, strict=True):
            draw_bmode(axes, images[panel], grid, range_db=range_db)
            for each, (index, region) in itertools.product((whole, axes), enumerate(group)):
                for shape in _shapes(region):
                    each.add_patch(shape).set(fill=False, edgecolor=color, linestyle="--" if index else "-")
            (x, z), reach = 1e3 * np.array(group[0].center), 1e3 * _reach(group[0])
            axes.set(xlim=(x - reach, x + reach), ylim=(z + reach, z - reach))
    for axes in rows[:, 1:].flat:
        axes.set_ylabel("")
    figure.colorbar(picture, ax=rows, label="dB", shrink=0.8 / len(rows), anchor=(0, 1))
    return figure


def _panels(images: Rows) -> list[str]:
    return [row for row in images if row != "gain_matched"]


def _aspect(grid: Grid) -> float:
    return float(np.clip(np.ptp(grid.z) / np.ptp(grid.x), 0.5, 2))


def _figure(columns: int, heights: Sequence[float]) -> Figure:
    size = columns * PANEL_INCHES + 1.6, PANEL_INCHES * sum(heights) + 0.4 * len(heights) + 0.9
    return Figure(size, dpi=110, layout="constrained")


def _title(axes: Axes, row: str, note: str = "") -> None:
    axes.set_title(LABELS.get(row, row) + note, fontsize="medium", parse_math=False)


def _draw_histograms(axes: Axes, title: str, shares: Rows) -> None:
    spare = ((color, style) for style in itertools.cycle(["-", "--"]) for color in MODEL_COLORS)
    for row, values in shares.items():
        color, style = STYLES.get(row) or next(spare)
        edges = np.linspace(*RANGE_DB, len(values) + 1)
        axes.stairs(100 * values, edges, label=LABELS.get(row, row), color=color, ls=style)
    axes.set(xlabel="Echogenicity (dB)", ylabel="Pixels (%)", xlim=RANGE_DB)
    axes.set_title(title, fontsize="small", parse_math=False)


def _with_legend(figure: Figure, axes: Axes) -> Figure:
    lines = list(axes.patches)
    legend = figure.legend(lines, [""] * len(lines), loc="outside lower right", ncols=4, frameon=False)
    for text, line in zip(legend.get_texts(), lines, strict=True):  # Matplotlib would drop a label like `_a`.
        text.set(text=line.get_label(), parse_math=False)
    return figure


def _shapes(region: Region) -> list[patches.Patch]:
    x, z = 1e3 * np.array(region.center)
    if isinstance(region, Rectangle):
        width, height = 1e3 * region.width, 1e3 * region.height
        return [patches.Rectangle((x - width / 2, z - height / 2), width, height)]
    radii = (region.inner, region.outer) if isinstance(region, Ring) else (region.radius,)
    return [patches.Circle((x, z), 1e3 * radius) for radius in radii]


def _reach(region: Region) -> float:
    """Half the side of a zoom, which for a lesion takes in the ring round it."""
    if isinstance(region, Rectangle):
        return 0.6 * max(region.width, region.height)
    return 2 * (region.outer if isinstance(region, Ring) else region.radius)
