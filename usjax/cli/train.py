"""`usjax train`."""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from usjax.cli.dataset import Assignments, DataDir, built, of_run
from usjax.cli.progress import progress

Workdir = Annotated[Path, Option(help="The run's folder.")]
DEFAULT_WORKDIR = Path("runs/demo")


def train(
    workdir: Workdir = DEFAULT_WORKDIR,
    preset: Annotated[Literal["demo", "paper"], Option(help="The settings to start from.")] = "demo",
    config_file: Annotated[Path | None, Option("--config", help="A TOML file that changes them.")] = None,
    assignments: Assignments = None,
    steps: Annotated[int | None, Option(min=1, help="Train up to this step.")] = None,
    seed: Annotated[int | None, Option(min=0, help="For the weights, the order and the crops.")] = None,
    checkpoint_every: Annotated[int | None, Option(min=1, help="In steps.")] = None,
    dataset: Annotated[str | None, Option(help="Such as simulated_rf/demo. Built if need be.")] = None,
    data_dir: DataDir = None,
) -> None:
    """Train an enhancer. The same command again goes on from the last checkpoint."""
    from tfds_builders.store import data_root
    from usjax import training
    from usjax.io.models import MODEL_FILE, load_setup
    from usjax.training import runs
    from usjax.training.config import parse_overrides

    options = {"steps": steps, "seed": seed, "checkpoint_every": checkpoint_every}
    options |= {"data.name": dataset, "data.dir": data_dir and str(data_dir)}  # type: ignore[dict-item]
    overrides = parse_overrides(assignments or []) | {k: v for k, v in options.items() if v is not None}
    config = training.load_config(config_file, overrides, preset=preset)
    folder = config.data.dir
    if resuming := runs.has_run(workdir):
        runs.check_same_run(workdir, config)
        folder = folder or runs.saved_config(workdir).data.dir
    config = training.load_config(
        config_file, overrides | {"data.dir": str(data_root(folder))}, preset=preset
    )

    data = (of_run if resuming else built)(config.data.name, config.data.dir)
    task = training.EnhancerTask(config, data.split("train"), load_setup(data.folder))
    total, latest = config.length(len(data.split("train"))), ""
    with progress("Training") as show:

        def report(row: dict[str, Any]) -> None:
            nonlocal latest
            if "validation" in row:
                latest = f", validation {task.score} {row['validation'][task.score]:.2f}"
            show(row["step"], total, f"loss {row['loss']:.4f}{latest}")

        try:
            rows = training.train(task, data, config, workdir, on_step=report)
        except FloatingPointError as error:
            raise ValueError(str(error)) from error
        except KeyboardInterrupt:
            print("Stopped. The same command goes on from the last checkpoint.", file=sys.stderr)
            raise
    print(f"Trained to step {len(rows)}. The best model by validation is {workdir / MODEL_FILE}")
