"""`usjax train`."""

import shlex
from typing import Annotated

from typer import Option

import usjax
from usjax import workflows
from usjax.cli.forms import NetworkToTrain
from usjax.cli.progress import progress
from usjax.cli.text import say, say_note
from usjax.workflows.options import Cluster, ProcessingOptions, Recipe, RecordingOptions


def train(
    recipe: Recipe,
    cluster: Cluster,
    reading: RecordingOptions,
    processing: ProcessingOptions,
    workdir: Annotated[
        str | None,
        Option(metavar="DIR", help="The run's folder. By default runs/demo, or runs/mine with --like."),
    ] = None,
    network: NetworkToTrain = None,
    like: Annotated[
        str | None,
        Option(
            metavar="FILE", help="Fine-tune the shipped enhancer for this recording's probe and transmits."
        ),
    ] = None,
    profile: Annotated[
        bool, Option("--profile", help="Write a JAX trace of a few steps, in the run's tensorboard/.")
    ] = False,
) -> None:
    """Train an enhancer or SpeckleDNet. Run the same command again to resume from the last checkpoint."""
    with progress() as show:
        trained = workflows.train(
            workdir,
            recipe,
            network=network,
            like=like,
            reading=reading,
            processing=processing,
            cluster=cluster,
            profile=profile,
            on_progress=show,
            on_note=say_note,
        )
    print_trained(trained)
    if like is not None:
        model = ["--model", str(trained.workdir), *processing.as_flags()]
        say(f"Next: usjax enhance FILE {shlex.join(model)} --out enhanced.h5")


def print_trained(trained: "workflows.Trained") -> None:
    if not usjax.training.hosts.is_leader():
        return
    if trained.stopped_early:
        print(f"Stopped early: the last {trained.config.patience} validations brought no gain.")
    if trained.kept_start:
        print("Training did not beat the starting weights on validation, so the model keeps those weights.")
    say(
        f"Trained to step {len(trained.log)}, waiting for data {trained.waiting:.0%} of the time. "
        f"The best model by validation is {trained.model}"
    )
