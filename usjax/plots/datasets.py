"""A contact sheet of training pairs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from usjax.geometry import Grid
from usjax.imaging import bmode
from usjax.io.errors import PathLike
from usjax.metrics.similarity import RANGE_DB
from usjax.plots.pictures import draw_bmode
from usjax.plots.saving import save_figure

PAIRS_ACROSS = 3
PANEL_INCHES = 2.1
NAME_LENGTH = 48


def save_contact_sheet(
    path: PathLike,
    examples: Sequence[Mapping[str, Any]],
    grid: Grid | None,
    title: str,
    reference: float = 1.0,
) -> None:
    """Write a picture of each example's `input` beside its `target`, under its `name`.

    Args:
        grid: With None, the axes count pixels.
        reference: The amplitude that reads 0 dB.
    """
    across = min(len(examples), PAIRS_ACROSS)
    down = math.ceil(len(examples) / across)
    aspect = float(np.clip(np.ptp(grid.z) / np.ptp(grid.x), 0.4, 2)) if grid else 1.0
    size = across * (2 * PANEL_INCHES + 0.6) + 0.9, down * (PANEL_INCHES * aspect + 0.7) + 0.4
    figure = Figure(size, dpi=110, layout="constrained")
    figure.suptitle(f"{title}: input, then target", parse_math=False)
    sheet, margin = figure.subfigures(1, 2, squeeze=False, width_ratios=[size[0] - 0.9, 0.9])[0]
    for cell, example in zip(sheet.subfigures(down, across, squeeze=False).flat, examples, strict=False):
        name = example["name"]
        name = name if len(name) <= NAME_LENGTH else "…" + name[-NAME_LENGTH:]
        cell.suptitle(name, parse_math=False, fontsize="medium")
        for axes, image in zip(cell.subplots(1, 2, sharey=True), ("input", "target"), strict=True):
            levels = bmode(example[image], reference=reference)
            if grid:
                picture = draw_bmode(axes, levels, grid, range_db=RANGE_DB)
            else:
                picture = axes.imshow(levels, cmap="gray", vmin=RANGE_DB[0], vmax=RANGE_DB[1], aspect="auto")
                axes.set(xlabel="column", ylabel="row")
            axes.set_anchor("N")
            axes.label_outer()
    margin.colorbar(picture, cax=margin.add_axes((0.1, 0.25, 0.2, 0.5)), label="dB")
    save_figure(path, figure)
