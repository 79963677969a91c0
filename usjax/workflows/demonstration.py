"""From nothing to a scored enhancer."""

import dataclasses
from typing import Literal

from usjax.io.locations import PathLike
from usjax.workflows.declaring import check_option
from usjax.workflows.evaluating import Evaluation, evaluate
from usjax.workflows.options import DEFAULT_WORKDIR, DemoNetwork, Recipe
from usjax.workflows.reporting import OnNote, OnProgress, ignore
from usjax.workflows.runs import Trained
from usjax.workflows.training import train


@dataclasses.dataclass(frozen=True)
class Demo:
    """The demo's run, and its scores on the test split."""

    trained: Trained
    evaluation: Evaluation


def demo(
    workdir: PathLike | None = None,
    *,
    network: Literal["bands", "unet"] = "bands",
    data_dir: PathLike | None = None,
    on_progress: OnProgress = ignore,
    on_note: OnNote = ignore,
) -> Demo:
    """Simulate a dataset, train a small enhancer on it, and score it. It takes a few minutes.

    Args:
        workdir: The run's folder: by default `runs/demo`, or `runs/demo-unet`.
        network: The default band-gain network, or a small U-Net.
        data_dir: Where datasets are kept: `$TFDS_DATA_DIR` or `~/tensorflow_datasets` by default.
        on_progress, on_note: As in `train`.
    """
    check_option("network", network, DemoNetwork)
    is_default = network == "bands"
    workdir = workdir or (DEFAULT_WORKDIR if is_default else f"{DEFAULT_WORKDIR}-unet")
    recipe = Recipe("demo" if is_default else "unet", data_dir=data_dir)
    trained = train(workdir, recipe, on_progress=on_progress, on_note=on_note)
    evaluation = evaluate(workdir)
    assert isinstance(evaluation, Evaluation)
    return Demo(trained, evaluation)
