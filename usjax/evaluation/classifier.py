"""Scoring SpeckleDNet beside the texture baselines."""

import json
from collections.abc import Mapping

import numpy as np

from usjax.evaluation.texture import texture_classifiers, texture_features
from usjax.io import replacing
from usjax.io.locations import PathLike, locate
from usjax.metrics.classification import Curves, classification_scores, curves
from usjax.plots.curves import draw_curves
from usjax.training.interface import Dataset, Params, Source
from usjax.training.tasks.specklednet import SpeckleTask
from usjax.training.validation import Measurer

VERSION = 1
FILES = ("metrics.json", "details.json", "curves.png")
FITTED = 15_000
"""The most patches that a baseline is fitted to: the size of the paper's training set."""

Results = dict[str, tuple[dict[str, float], Curves]]


def evaluate_classifier(
    task: SpeckleTask,
    params: Params,
    dataset: Dataset,
    split: str = "test",
    *,
    precision: float | None = None,
    baselines: bool = True,
) -> Results:
    """Score a SpeckleDNet on `split`, beside the baselines `knn`, `random_forest` and `adaboost`.

    Each has its own threshold, chosen on the validation split for best F1, or for `precision`.
    """
    sources = dataset.split("validation"), dataset.split(split)
    scores = {}
    if baselines:
        training = dataset.split("train")
        classifiers = texture_classifiers(len(training))
        features, classes = _features(training, FITTED)
        held_out = [_features(source, len(source))[0] for source in sources]
        for name, classifier in classifiers.items():
            classifier.fit(features, classes)
            scores[name] = [classifier.predict_proba(part)[:, -1] for part in held_out]
    measure = Measurer(task.measure, task.prepare, task.validation_batch)
    validation, scored = (measure(params, source) for source in sources)
    scores["model"] = [validation["logit"], scored["logit"]]
    results = {}
    for name, (tuning, final) in scores.items():
        threshold = curves(tuning, validation["label"]).threshold(precision)
        results[name] = (
            classification_scores(final, scored["label"], threshold),
            curves(final, scored["label"]),
        )
    return results


def write_classifier_report(
    folder: PathLike, results: Results, title: str, about: Mapping[str, object]
) -> None:
    """Write `FILES` in `folder`. `about` joins the curves in `details.json`."""
    metrics = {name: scores for name, (scores, _) in results.items()}
    points = {
        name: {key: values.tolist() for key, values in curve._asdict().items()}
        for name, (_, curve) in results.items()
    }
    details = {"version": VERSION, "data": title, **about, "curves": points}
    files = [locate(folder) / name for name in FILES]
    with replacing(*files) as (metrics_draft, details_draft, picture_draft):
        metrics_draft.write_text(json.dumps(metrics, indent=2) + "\n", encoding="utf-8")
        details_draft.write_text(json.dumps(details) + "\n", encoding="utf-8")
        draw_curves(results, title).savefig(picture_draft, format="png")


def _features(source: Source, most: int) -> tuple[np.ndarray, np.ndarray]:
    indices = np.sort(np.random.default_rng(0).permutation(len(source))[:most]).tolist()
    rows = [
        (texture_features(example["target"]), example["label"])
        for example in map(source.__getitem__, indices)
    ]
    return np.array([row[0] for row in rows]), np.array([row[1] for row in rows])
