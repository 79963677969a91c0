"""`usjax train`."""

import dataclasses
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import BadParameter, Option

from usjax.cli.dataset import Assignments, DataDir, of_run
from usjax.cli.like import DATASET, build_like
from usjax.cli.progress import progress
from usjax.cli.recording import RecordingOptions

ConfigFile = Annotated[Path | None, Option("--config", help="A TOML file that changes the preset.")]
Steps = Annotated[int | None, Option(min=1, help="Train up to this step.")]
StartFrom = Annotated[
    Path | None, Option(help="An earlier run, whose best weights to start from, or `shipped`.")
]
DEFAULT_WORKDIR = Path("runs/demo")


@dataclasses.dataclass(frozen=True)
class Recipe:
    preset: Annotated[
        Literal["demo", "enhancer", "like", "unet", "paper", "speckle", "speckle-paper"] | None,
        Option(
            help="The settings to start from: by default demo. Then two each for the U-Net and SpeckleDNet."
        ),
    ] = None
    config_file: ConfigFile = None
    assignments: Assignments = None
    steps: Steps = None
    seed: Annotated[int | None, Option(min=0, help="For the weights, the order and the crops.")] = None
    checkpoint_every: Annotated[int | None, Option(min=1, help="In steps.")] = None
    start_from: StartFrom = None
    dataset: Annotated[str | None, Option(help="Such as simulated_rf/demo. Built if need be.")] = None
    data_dir: DataDir = None

    def overrides(self) -> dict[str, Any]:
        from usjax.training.config import parse_overrides

        options = {"steps": self.steps, "seed": self.seed, "checkpoint_every": self.checkpoint_every}
        texts = {"start_from": self.start_from, "data.name": self.dataset, "data.dir": self.data_dir}
        given = {name: value for name, value in options.items() if value is not None}
        given_texts = {name: str(value) for name, value in texts.items() if value is not None}
        return parse_overrides(self.assignments or []) | given | given_texts

    def config(self) -> Any:
        from usjax.training.config import load_config
        from usjax.training.presets import SHIPPED

        config = load_config(self.config_file, self.overrides(), preset=self.preset or "demo")
        if config.start_from in (None, SHIPPED):
            return config
        return config.changed({"start_from": str(Path(config.start_from).resolve())})


@dataclasses.dataclass(frozen=True)
class Cluster:
    distributed: Annotated[
        bool, Option("--distributed", help="Join the other hosts of a Slurm, MPI, Kubernetes or TPU job.")
    ] = False
    coordinator: Annotated[
        str | None, Option(metavar="ADDRESS:PORT", help="Or join them here, where host 0 listens.")
    ] = None
    hosts: Annotated[int | None, Option(min=1, help="With --coordinator: how many processes train.")] = None
    host: Annotated[int | None, Option(min=0, help="With --coordinator: which this is, from 0.")] = None

    def connect(self) -> bool:
        """Join the other hosts, and say whether any were asked for."""
        if self == Cluster():
            return False
        if len({self.coordinator is None, self.hosts is None, self.host is None}) > 1:
            raise BadParameter("give --coordinator, --hosts and --host together")
        from usjax.training import hosts

        hosts.connect(self.coordinator, self.hosts, self.host)
        return True


def train(
    recipe: Recipe,
    cluster: Cluster,
    reading: RecordingOptions,
    workdir: Annotated[
        Path | None, Option(help="The run's folder: runs/demo, or with --like, runs/mine.")
    ] = None,
    like: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            readable=False,
            help="Fine-tune the shipped enhancer for this recording's probe and transmits.",
        ),
    ] = None,
    profile: Annotated[
        bool, Option("--profile", help="Write a JAX trace of a few steps, in the run's tensorboard/.")
    ] = False,
) -> None:
    """Train an enhancer or SpeckleDNet. The same command again goes on from the last checkpoint."""
    from usjax.training.tasks.choosing import check_start

    if like is None:
        if reading != RecordingOptions():
            raise BadParameter("the options for reading a recording need --like FILE")
        config = recipe.config()
        cluster.connect()
        run(config, workdir or DEFAULT_WORKDIR, profile)
        return
    if recipe.dataset or recipe.data_dir or cluster != Cluster():
        raise BadParameter("--like builds its own dataset in the run's folder, and trains on one host")
    workdir = workdir or Path("runs/mine")
    config = dataclasses.replace(recipe, preset=recipe.preset or "like").config()
    check_start(config, workdir)
    config = config.changed({"data.name": DATASET, "data.dir": str(build_like(like, reading, workdir))})
    run(config, workdir, profile)
    print(f"Next: usjax enhance FILE --model {shlex.quote(str(workdir))} --out enhanced.h5")


def with_data(config: Any, workdir: Path | None = None) -> tuple[Any, Any]:
    """The config with its data folder spelt out, and its dataset: for a run that has begun, the same one."""
    from tfds_builders.store import data_root
    from usjax.training import finding
    from usjax.training.tasks import choosing as tasks

    tasks.check_start(config, workdir)
    folder, fingerprint = finding.data_of(workdir, config) if workdir else (None, None)
    config = config.changed({"data.dir": str(data_root(config.data.dir or folder))})
    return config, of_run(config.data.name, config.data.dir, fingerprint)


def run(config: Any, workdir: Path, profile: bool = False) -> None:
    """Train with a progress bar."""
    from usjax import training
    from usjax.io.models import MODEL_FILE
    from usjax.training.loop import waiting_share

    config, data = with_data(config, workdir)
    task = training.build_task(config, data)
    total, latest = config.length(len(data.split("train"))), ""
    with progress("Training") as show:

        def report(row: dict[str, Any]) -> None:
            nonlocal latest
            if "validation" in row:
                latest = f", validation {task.score} {row['validation'][task.score]:.2f}"
            if training.hosts.is_leader():
                show(row["step"], total, f"loss {row['loss']:.4f}{latest}")

        try:
            rows = training.train(task, data, config, workdir, on_step=report, profile=profile)
        except FloatingPointError as error:
            raise ValueError(str(error)) from error
        except KeyboardInterrupt:
            print("Stopped. The same command goes on from the last checkpoint.", file=sys.stderr)
            raise
    if training.hosts.is_leader():
        if len(rows) < total:
            print(f"Stopped early: the last {config.patience} validations brought no gain.")
        print(
            f"Trained to step {len(rows)}, waiting for data {waiting_share(rows):.0%} of the time. "
            f"The best model by validation is {workdir / MODEL_FILE}"
        )
