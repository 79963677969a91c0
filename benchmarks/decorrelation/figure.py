"""The scores against the correlation, and one scene at each level."""

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

import usjax
from benchmarks.decorrelation.scenes import IN_VIVO
from usjax._core.records import Record
from usjax.losses.objectives import KL_WEIGHT
from usjax.metrics.similarity import RANGE_DB

LOSSES = {"MSLAE": 0.0, "KLD-MSLAE": KL_WEIGHT}
"""The KL weight of each."""
SCORES = {"bias": "Bias (dB)", "psnr": "PSNR (dB)", "kl": "KL (nats)"}


def seeds_of(results: Record, level: int, loss: str, score: str) -> list[float]:
    return [run[score] for run in results["runs"] if (run["level"], run["loss"]) == (level, loss)]


def draw_scores(results: Record) -> Figure:
    """A dot for each seed, and a line through their means. Every level needs a run of each loss."""
    figure, levels = Figure((11, 3.6), layout="constrained"), results["levels"]
    correlations = [level["correlation"] for level in levels]
    for axes, (score, label) in zip(figure.subplots(1, len(SCORES)), SCORES.items(), strict=True):
        for loss, colour in zip(LOSSES, ("C1", "C0"), strict=True):
            values = [seeds_of(results, level, loss, score) for level in range(len(levels))]
            axes.plot(correlations, list(map(np.mean, values)), color=colour, label=loss)
            axes.plot(np.repeat(correlations, list(map(len, values))), np.concatenate(values), f"{colour}.")
        matched = [level["gain_matched"][score] for level in levels]
        axes.plot(correlations, matched, "--", color="grey", label="Gain-matched input")
        axes.axvline(correlations[IN_VIVO], color="black", linestyle=":", label="Most like the paper's data")
        axes.set(xlabel="RF correlation of input and target", ylabel=label)
        axes.set_yscale("log" if score == "kl" else "linear")
        axes.invert_xaxis()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.suptitle("The two losses on held-out scenes (simulated)")
    return figure


def draw_scene(images: dict[str, list[Float[np.ndarray, "z x"]]], grid: usjax.Grid) -> Figure:
    """A row for each name in `images`, and a column for each level, from −40 to 40 dB."""
    figure = Figure((11, 9), layout="constrained")
    extent = 1e3 * np.array([grid.x[0], grid.x[-1], grid.z[-1], grid.z[0]])
    rows = figure.subplots(len(images), len(images["Target"]), sharex=True, sharey=True)
    for row, (name, levels) in zip(rows, images.items(), strict=True):
        for level, (axes, image) in enumerate(zip(row, levels, strict=True)):
            axes.imshow(usjax.bmode(image, reference=1.0), "gray", clim=RANGE_DB, extent=extent)
            axes.set_title(f"{name}, level {level}", fontsize="medium")
    figure.supxlabel("x (mm)")
    figure.supylabel("z (mm)")
    return figure
