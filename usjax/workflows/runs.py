"""The steps that every workflow that trains takes: from a recipe to its settings, its dataset and a run."""

import dataclasses

import jax

from tfds_builders.store import data_root
from usjax import training
from usjax.enhancement import Network
from usjax.io.locations import Location, locate
from usjax.io.models import MODEL_FILE
from usjax.training import finding, hosts
from usjax.training.choosing import check_start, task_maker
from usjax.training.config import Config, load_config
from usjax.training.interface import Dataset
from usjax.training.loop import kept_its_start, waiting_share
from usjax.training.presets import SHIPPED
from usjax.training.recording import with_dataset
from usjax.training.tasks.enhancer import LossFunction
from usjax.workflows.datasets import open_dataset
from usjax.workflows.declaring import OptionError
from usjax.workflows.options import Cluster, Recipe
from usjax.workflows.reporting import OnNote, OnProgress, Progress


@dataclasses.dataclass(frozen=True)
class Trained:
    """A run that has come to its end.

    Attributes:
        workdir: The run's folder.
        model: The file of the best model by validation.
        config: The settings that it ran with.
        log: The rows of `metrics.jsonl`, one for each step since the run began.
        stopped_early: Whether `patience` ended it before its last step.
        waiting: The share of its time that went in waiting for data.
        kept_start: Whether `model` holds the weights of `start_from`, since no step validated better.
    """

    workdir: Location
    model: Location
    config: Config = dataclasses.field(repr=False)
    log: list[dict] = dataclasses.field(repr=False)
    stopped_early: bool
    waiting: float
    kept_start: bool = False


def overrides(recipe: Recipe) -> dict[str, object]:
    """What the recipe sets itself, by dotted name."""
    numbers = {"steps": recipe.steps, "seed": recipe.seed, "checkpoint_every": recipe.checkpoint_every}
    texts = {"start_from": recipe.start_from, "data.name": recipe.dataset, "data.dir": recipe.data_dir}
    return (
        dict(recipe.settings or {})
        | {name: value for name, value in numbers.items() if value is not None}
        | {name: str(value) for name, value in texts.items() if value is not None}
    )


def configure(recipe: Recipe, network: Network | None = None) -> Config:
    """The recipe's settings. The run that it starts from is named in full, so it is found from any folder."""
    config = load_config(recipe.config_file, overrides(recipe), preset=recipe.preset, network=network)
    if config.start_from is None or config.start_from == SHIPPED:
        return config
    return config.changed({"start_from": str(locate(config.start_from).resolve())})


def check_data(recipe: Recipe, data: Dataset | None) -> None:
    if data is not None and (recipe.dataset or recipe.data_dir):
        raise OptionError("give `data`, or the recipe's `dataset`, not both")


def connect(cluster: Cluster) -> None:
    """Join the other hosts, if any are asked for."""
    if cluster.given():
        hosts.connect(cluster.coordinator, cluster.hosts, cluster.host)


def with_data(
    config: Config,
    workdir: Location | None,
    on_progress: OnProgress,
    on_note: OnNote,
    data: Dataset | None = None,
) -> tuple[Config, Dataset]:
    """The config with its data folder spelt out, and its dataset: for a run that has begun, the same one.

    `data` takes the place of the dataset that the config names.
    """
    check_start(config, workdir)
    if data is not None:
        return with_dataset(config, data), data
    folder, fingerprint = finding.data_of(workdir, config) if workdir else (None, None)
    if workdir and not fingerprint and jax.process_count() > 1 and hosts.is_leader():
        on_note(f"No host has a run in {workdir}, so a new one starts, and {hosts.name()} keeps it")
    config = config.changed({"data.dir": str(data_root(config.data.dir or folder))})
    data = open_dataset(
        config.data.name, config.data.dir, fingerprint, on_progress=on_progress, on_note=on_note
    )
    return config, data


def run(
    config: Config,
    workdir: Location,
    on_progress: OnProgress,
    on_note: OnNote,
    *,
    profile: bool = False,
    network: Network | None = None,
    loss: LossFunction | None = None,
    data: Dataset | None = None,
) -> Trained:
    """Train on the config's dataset, or go on from the last checkpoint. Only host 0 reports progress."""
    make_task = task_maker(config, network, loss)
    config, data = with_data(config, workdir, on_progress, on_note, data)
    task = make_task(config, data)
    total, latest = config.length(len(data.split("train"))), ""

    def report(row: dict) -> None:
        nonlocal latest
        if "validation" in row:
            name = task.score if task.score in row["validation"] else task.score.removeprefix("-")
            latest = f", validation {name} {row['validation'][name]:.2f}"
        if hosts.is_leader():
            on_progress(Progress("Training", row["step"], total, f"loss {row['loss']:.4f}{latest}"))

    try:
        log = training.train(task, data, config, workdir, on_step=report, profile=profile, on_note=on_note)
    except FloatingPointError as error:
        raise ValueError(str(error)) from error
    except KeyboardInterrupt as interrupt:
        interrupt.add_note("Stopped. Run the same command again to resume from the last checkpoint.")
        raise
    kept_start = kept_its_start(log, task.score)
    return Trained(
        workdir, workdir / MODEL_FILE, config, log, len(log) < total, waiting_share(log), kept_start
    )
