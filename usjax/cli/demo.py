"""`usjax demo`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from usjax.cli.dataset import DataDir
from usjax.cli.evaluate import evaluate
from usjax.cli.places import Places
from usjax.cli.train import DEFAULT_WORKDIR, Recipe, run


def demo(
    network: Annotated[
        Literal["bands", "unet"], Option(help="Band gains, or a small one of the paper's U-Net.")
    ] = "bands",
    workdir: Annotated[Path | None, Option(help="The run's folder: runs/demo, or runs/demo-unet.")] = None,
    data_dir: DataDir = None,
) -> None:
    """Simulate a dataset, train a small enhancer on it, and score it. It takes a few minutes."""
    is_default = network == "bands"
    workdir = workdir or Path(f"{DEFAULT_WORKDIR}{'' if is_default else '-unet'}")
    run(Recipe("demo" if is_default else "unet", data_dir=data_dir).config(), workdir)
    evaluate(Places(), [workdir])
    print("Next, with the longer-trained weights that ship: usjax enhance FILE --out enhanced.h5")
