"""Which task a config asks for, and whether it can start."""

from pathlib import Path

from usjax.enhancement import open_model
from usjax.io.models import load_setup
from usjax.training import finding, hosts, starting
from usjax.training.config import Config, SpeckleConfig
from usjax.training.interface import Dataset, Task
from usjax.training.presets import SHIPPED
from usjax.training.tasks.enhancer import EnhancerTask
from usjax.training.tasks.specklednet import SpeckleTask
from usjax.training.workdir import check_folder


def build_task(config: Config, dataset: Dataset) -> Task:
    """The task that trains the network of `config` on a stored dataset."""
    patches = "complementary" in dataset.split("train")[0]
    if patches != isinstance(config, SpeckleConfig):
        held, fix = ("patches", "--preset speckle") if patches else ("no patches", "--dataset echo_patches")
        raise ValueError(
            f"{config.data.name} holds {held}, so it cannot train {config.model.name}: give {fix}"
        )
    if isinstance(config, SpeckleConfig):
        return SpeckleTask(config)
    if dataset.folder is None:
        raise ValueError("this dataset has no folder to read its maps from: make the task yourself")
    return EnhancerTask(config, dataset.split("train"), load_setup(dataset.folder))


def check_start(config: Config, workdir: Path | None) -> None:
    """Refuse a wrong folder or wrong starting weights on all hosts, before any builds a dataset."""
    if workdir:
        hosts.on_each(lambda: check_folder(workdir))
    if config.start_from is None or (workdir and finding.copies(workdir)):
        return
    if config.start_from != SHIPPED:
        starting.inherited_examples(config)
    elif (
        not isinstance(config, SpeckleConfig)
        and (needed := open_model(None).architecture) != config.model.model_dump()
    ):
        raise ValueError(f"the shipped weights need the model settings {needed}: use --preset enhancer")
