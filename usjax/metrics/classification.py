"""Scores of a two-class decision. An example is called positive if its score is at least the threshold."""

from typing import NamedTuple

import numpy as np

from usjax._core.arguments import ArrayInput, static_array, static_number


class Curves(NamedTuple):
    """A point for each distinct score, from the highest down."""

    thresholds: np.ndarray
    precision: np.ndarray
    recall: np.ndarray
    false_positive_rate: np.ndarray

    @property
    def auprc(self) -> float:
        """Average precision, which does not interpolate between the points."""
        return float(np.diff(self.recall, prepend=0) @ self.precision)

    @property
    def auroc(self) -> float:
        return float(np.trapezoid(np.r_[0, self.recall], np.r_[0, self.false_positive_rate]))

    def threshold(self, precision: float | None = None) -> float:
        """The threshold of best F1, or of most recall at `precision`. Out of reach, it passes nothing."""
        if precision is None:
            merit = self.precision * self.recall / np.maximum(self.precision + self.recall, 1e-12)
        else:
            merit = np.where(self.precision >= precision, self.recall, 0)
        return float(self.thresholds[merit.argmax()] if merit.any() else self.thresholds[0] + 1)


def curves(scores: ArrayInput, labels: ArrayInput) -> Curves:
    """The precision-recall and ROC curves.

    >>> round(curves([0.9, 0.8, 0.3, 0.1], [1, 0, 1, 0]).auprc, 3)
    0.833
    """
    scores, labels = static_array("scores", scores), static_array("labels", labels)
    if scores.ndim != 1 or scores.shape != labels.shape:
        raise ValueError(
            f"scores and labels must be lists of one length, not {scores.shape} and {labels.shape}"
        )
    if scores.dtype.kind == "c" or np.isnan(scores).any() or not np.isin(labels, (0, 1)).all():
        raise ValueError("scores must be real and not NaN, and labels 0 or 1")
    labels = labels.astype(bool)
    if labels.all() or not labels.any():
        raise ValueError("every example has the same label: scoring needs some of each class")
    values, ranks = np.unique(-np.asarray(scores, float), return_inverse=True)
    true, false = (np.bincount(ranks, kind).cumsum() for kind in (labels, ~labels))
    return Curves(-values, true / (true + false), true / true[-1], false / false[-1])


def classification_scores(scores: ArrayInput, labels: ArrayInput, threshold: float) -> dict[str, float]:
    """Accuracy, precision, recall and F1 at `threshold`, and the areas under both curves."""
    curve = curves(scores, labels)
    labels, called = np.asarray(labels, bool), np.asarray(scores) >= static_number("threshold", threshold)
    hits = np.sum(called & labels)
    return {
        "accuracy": float(np.mean(called == labels)),
        "precision": float(hits / max(called.sum(), 1)),
        "recall": float(hits / labels.sum()),
        "f1": float(2 * hits / (called.sum() + labels.sum())),
        "auroc": curve.auroc,
        "auprc": curve.auprc,
        "threshold": threshold,
    }
