"""`usjax evaluate`."""

from typing import Annotated

from typer import Option

from usjax import workflows
from usjax.cli.forms import NETWORK
from usjax.cli.progress import progress
from usjax.cli.text import print_table, print_tables, say
from usjax.workflows.declaring import Help
from usjax.workflows.options import DEFAULT_WORKDIR, DataDir, ROIOptions, Span

CLASSIFIER_COLUMNS = {
    "accuracy": "Accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "auroc": "AUROC",
    "auprc": "AUPRC",
}


def evaluate(
    rois: ROIOptions,
    workdir: Annotated[
        list[str] | None, Option(metavar="DIR", help="A run's folder. Repeat it to compare runs.")
    ] = None,
    network: Annotated[
        list[str] | None,
        Option(metavar=NETWORK, help="A run's network, if it is your own. Repeat it for more."),
    ] = None,
    split: Annotated[
        list[str] | None, Option(help="The split to score, by default test. Repeat it for several.")
    ] = None,
    dataset: Annotated[
        str | None, Option(help="The dataset to score on. By default, the first run's.")
    ] = None,
    data_dir: DataDir = None,
    unseen_only: Annotated[
        bool, Option("--unseen-only", help="Skip any image that a run trained on, instead of failing.")
    ] = False,
    image: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="An image to draw and measure, named as in images.csv. May be repeated."),
    ] = None,
    range_db: Annotated[
        Span | None, Help("The levels drawn as black and white. By default -40,40.", "LOW,HIGH", "numbers")
    ] = None,
    out: Annotated[
        str | None, Option(metavar="DIR", help="The report's folder. By default, one inside the first run's.")
    ] = None,
    precision: Annotated[
        float | None,
        Option(
            min=0, max=1, help="For SpeckleDNet: set each threshold for this precision, not for the best F1."
        ),
    ] = None,
    baselines: Annotated[bool, Option(help="For SpeckleDNet: score the texture baselines too.")] = True,
) -> None:
    """Score trained models, and write a report.

    Each run's best model is scored on data that it did not train on.
    """
    with progress() as show:
        scored = workflows.evaluate(
            workdir or DEFAULT_WORKDIR,
            split=split or "test",
            network=network,
            dataset=dataset,
            data_dir=data_dir,
            unseen_only=unseen_only,
            image=image or (),
            rois=rois,
            range_db=range_db or (-40, 40),
            out=out,
            precision=precision,
            baselines=baselines,
            on_progress=show,
            on_note=say,
        )
    if isinstance(scored, workflows.Evaluation):
        print_evaluation(scored)
    else:
        _print_classifiers(scored)


def print_evaluation(scored: "workflows.Evaluation") -> None:
    print_tables(scored.tables)
    say(f"Wrote {scored.report}, with metrics.json, CSV files and comparison.png beside it")


def _print_classifiers(scored: "workflows.ClassifierEvaluation") -> None:
    from usjax.plots.curves import LABELS

    rows = [
        [LABELS[row], *(f"{scores[name]:.3f}" for name in CLASSIFIER_COLUMNS)]
        for row, scores in scored.scores.items()
    ]
    say(scored.title)
    print_table([["", *CLASSIFIER_COLUMNS.values()], *rows])
    say(f"{'The patches are simulated. ' * scored.simulated}Labelled by {scored.labelled_by}.")
    say(f"Wrote {', '.join(file.name for file in scored.files)} in {scored.files[0].parent}")
