"""`usjax demo`."""

from typing import Annotated

from typer import Option

from usjax import workflows
from usjax.cli.evaluate import print_evaluation
from usjax.cli.progress import progress
from usjax.cli.text import say
from usjax.cli.train import print_trained
from usjax.workflows.options import DataDir, DemoNetwork


def demo(
    network: DemoNetwork = "bands",
    workdir: Annotated[
        str | None, Option(metavar="DIR", help="The run's folder. By default runs/demo or runs/demo-unet.")
    ] = None,
    data_dir: DataDir = None,
) -> None:
    """Simulate a dataset, train a small enhancer on it, and score it. It takes a few minutes."""
    with progress() as show:
        done = workflows.demo(workdir, network=network, data_dir=data_dir, on_progress=show, on_note=say)
    print_trained(done.trained)
    print_evaluation(done.evaluation)
    print("Next, try the longer-trained weights that come with usjax: usjax enhance FILE --out enhanced.h5")
