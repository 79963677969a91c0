"""Classifiers' curves, and the errors of nodes chosen in several ways."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from usjax.metrics.classification import Curves

LABELS = {
    "model": "SpeckleDNet",
    "knn": "KNN",
    "random_forest": "Random forest",
    "adaboost": "AdaBoost",
    "selected": "Selected",
    "corners": "Shi–Tomasi",
    "random": "Random",
}


def draw_curves(results: Mapping[str, tuple[Mapping[str, float], Curves]], title: str) -> Figure:
    """Precision-recall and ROC curves from each classifier's scores and curves. Dots mark the thresholds."""
    figure = Figure((10, 4.8), dpi=110, layout="constrained")
    figure.suptitle(title, parse_math=False)
    left, right = figure.subplots(1, 2)
    for name, (scores, curve) in reversed(list(results.items())):
        (line,) = left.step(curve.recall, curve.precision, label=f"{LABELS[name]}, AUPRC {curve.auprc:.3f}")
        left.plot(scores["recall"], scores["precision"], "o", color=line.get_color())
        rates = np.r_[0, curve.false_positive_rate], np.r_[0, curve.recall]
        right.plot(*rates, label=f"{LABELS[name]}, AUROC {curve.auroc:.3f}")
    left.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.01))
    right.set(xlabel="False positive rate", ylabel="Recall", xlim=(0, 1), ylim=(0, 1.01))
    left.legend(loc="lower left", frameon=False)
    right.legend(loc="lower right", frameon=False)
    return figure


def draw_node_errors(
    errors: Mapping[str, np.ndarray], counts: Sequence[int], unit: str, title: str
) -> Figure:
    """Each method's `(cine, count)` errors: their mean as a line, and each cine's as a dot."""
    figure = Figure((6.4, 4.4), dpi=110, layout="constrained")
    axes, places = figure.subplots(), np.arange(len(counts))
    for index, (name, values) in enumerate(errors.items()):
        (line,) = axes.plot(places + 0.08 * (index - 1), values.mean(axis=0), "s-", label=LABELS[name])
        axes.plot(line.get_xdata(), values.T, ".", color=line.get_color(), alpha=0.35)
    axes.set_xticks(places, map(str, counts))
    axes.set(xlabel="Nodes", ylabel=f"Mean tracking error ({unit})", ylim=0)
    axes.set_title(title, parse_math=False)
    figure.legend(loc="outside lower center", ncols=len(errors), frameon=False)
    return figure
