"""Input, output and target side by side, with their echogenicity histograms."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from usjax.geometry import Grid
from usjax.metrics.similarity import RANGE_DB
from usjax.plots.pictures import draw_bmode

LABELS = {"input": "One plane wave", "gain_matched": "Gain-matched", "model": "Enhanced", "target": "Target"}
COLORS = {"input": "tab:orange", "gain_matched": "tab:gray", "model": "tab:blue", "target": "black"}
PANELS = ("input", "model", "target")
PANEL_INCHES = 3.0


def comparison(
    examples: Sequence[Mapping[str, Any]], scores: Sequence[Mapping[str, Any]], grid: Grid, title: str
) -> Figure:
    """A row for each example. Both sequences are keyed by row: B-modes in dB, and that image's scores."""
    aspect = float(np.clip(np.ptp(grid.z) / np.ptp(grid.x), 0.5, 2))
    size = 4 * PANEL_INCHES + 1.6, len(examples) * (PANEL_INCHES * aspect + 0.35) + 0.7
    figure = Figure(size, dpi=110, layout="constrained")
    figure.suptitle(title, parse_math=False)
    rows = figure.subplots(len(examples), 4, squeeze=False)
    for (*panels, plot), images, score in zip(rows, examples, scores, strict=True):
        for axes, name in zip(panels, PANELS, strict=True):
            picture = draw_bmode(axes, images[name], grid, range_db=RANGE_DB)
            psnr = f", PSNR {score[name]['psnr']:.1f} dB" if "psnr" in score[name] else ""
            axes.set_title(LABELS[name] + psnr, fontsize="medium")
            axes.label_outer()
        for name, label in LABELS.items():
            shares = score[name]["histogram"]
            style = ":" if name == "gain_matched" else "-"
            plot.stairs(
                100 * shares,
                np.linspace(*RANGE_DB, len(shares) + 1),
                label=label,
                color=COLORS[name],
                ls=style,
            )
        plot.set(xlabel="Echogenicity (dB)", ylabel="Pixels (%)", xlim=RANGE_DB)
        figure.colorbar(picture, ax=panels[-1], label="dB", shrink=0.8)
    rows[0, -1].legend(fontsize="small", frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    return figure
