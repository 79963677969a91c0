"""Writing an evaluation's scores and picture."""

import json
from pathlib import Path

import jax
import numpy as np

from usjax.evaluation.scores import METRICS, ROWS, Scores, bmodes, pair
from usjax.io import replacing
from usjax.io.models import Enhancer
from usjax.plots.evaluation import comparison
from usjax.training.task import Source

VERSION = 1
FILES = ("metrics.json", "details.json", "comparison.png")
SHOWN = 2


def write_report(folder: Path, scores: Scores, model: Enhancer, examples: Source, title: str) -> None:
    """Write `FILES` in `folder`. The picture is of the first examples, not of chosen ones."""
    shown = range(min(SHOWN, len(examples)))
    draw = jax.jit(lambda example: bmodes(model, jax.tree.map(lambda image: image[None], example)))
    figure = comparison(
        [jax.tree.map(lambda image: np.asarray(image[0]), draw(pair(examples[index]))) for index in shown],
        [jax.tree.map(lambda values, index=index: values[index], scores.images) for index in shown],
        model.setup.grid,
        title,
    )
    details = {
        "version": VERSION,
        "data": title,
        "gain_db": model.gain_db,
        "target_echogenicity": scores.echogenicity("target"),
        "images": {row: {name: scores.images[row][name].tolist() for name in METRICS} for row in ROWS},
    }
    with replacing(*(folder / name for name in FILES)) as (summary_draft, details_draft, picture_draft):
        summary_draft.write_text(json.dumps(scores.summary(), indent=2) + "\n", encoding="utf-8")
        details_draft.write_text(json.dumps(details, indent=2) + "\n", encoding="utf-8")
        figure.savefig(picture_draft, format="png")
