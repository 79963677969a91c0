"""What a run records of its task and its data: those that it really has, whatever its settings name."""

from typing import Protocol, runtime_checkable

from usjax._core.records import Record
from usjax.io.locations import Location
from usjax.training import runs
from usjax.training.config import Config
from usjax.training.interface import Dataset, Task
from usjax.training.scoring import score_before_levels
from usjax.training.settings import FROM_PYTHON


@runtime_checkable
class RecordedTask(Task, Protocol):
    """A task that tells its run what it trains."""

    def settings(self, run: Config) -> Config:
        """Those of the `run`, with the network, loss and augmentation that the task really has."""

    def record(self) -> Record:
        """For `run.json`. A run goes on only with the same `network` and `loss`."""

    def resume(self, record: Record) -> None:
        """Take up what the run recorded when it began. Version 1 of a run recorded nothing."""

    def check_model(self, workdir: Location) -> None:
        """Refuse to go on if the run's model was made by other code than the task's network has."""


def as_used(task: Task, dataset: Dataset, config: Config) -> Config:
    """`config`, with the task's own network, loss and augmentation, and the name and folder of `dataset`."""
    if isinstance(task, RecordedTask):
        config = task.settings(config)
    return with_dataset(config, dataset)


def with_dataset(config: Config, dataset: Dataset) -> Config:
    """`config`, naming `dataset` as its data."""
    return config.changed({"data.name": dataset.name or FROM_PYTHON, "data.dir": dataset.data_dir})


def record_of(task: Task) -> Record:
    """The task's class, and whatever else it tells."""
    own = task.record() if isinstance(task, RecordedTask) else {}
    return {"class": f"{type(task).__module__}:{type(task).__qualname__}"} | own


def stored_score(task: Task, workdir: Location) -> str:
    """The score that the run in `workdir` began with."""
    return runs.task_record(workdir).get("score", score_before_levels(task.score))


def check_model(task: Task, workdir: Location) -> None:
    if isinstance(task, RecordedTask):
        task.check_model(workdir)


def resume_task(task: Task, recorded: Record, workdir: Location) -> None:
    """Refuse a task with another network or loss than the run's. Otherwise give it the run's record."""
    ours = record_of(task)
    for name in ("network", "loss") if recorded else ():
        if ours.get(name) != recorded.get(name):
            before, now = (each.get(name, f"that of {each['class']}") for each in (recorded, ours))
            raise ValueError(
                f"{workdir} holds a different run, whose {name} is {before}, not {now}. Choose another "
                "workdir, or resume it with the call that began it"
            )
    if isinstance(task, RecordedTask):
        task.resume(recorded)
