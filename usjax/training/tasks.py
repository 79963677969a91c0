"""Which task a config asks for."""

from usjax.io.models import load_setup
from usjax.training.config import Config
from usjax.training.enhancer import EnhancerTask
from usjax.training.task import Dataset, Task


def build_task(config: Config, dataset: Dataset) -> Task:
    """The task that trains the network of `config` on a stored dataset."""
    if dataset.folder is None:
        raise ValueError("this dataset has no folder to read its maps from: make the task yourself")
    return EnhancerTask(config, dataset.split("train"), load_setup(dataset.folder))
