"""Which task a config asks for."""

from usjax.io.models import load_setup
from usjax.training.config import Config, SpeckleConfig
from usjax.training.enhancer import EnhancerTask
from usjax.training.speckle import SpeckleTask
from usjax.training.task import Dataset, Task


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
