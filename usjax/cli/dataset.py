"""`usjax dataset`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from usjax.cli.progress import progress

DataDir = Annotated[
    Path | None, Option(help="Where datasets are kept: $TFDS_DATA_DIR or ~/tensorflow_datasets by default.")
]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change one setting. Repeat it for more.")
]

app = Typer(help="Build training data.", rich_markup_mode=None)


@app.command()
def build(
    name: Annotated[str, Argument(help="simulated_rf/demo (or simulated_rf), or simulated_rf/paper.")],
    data_dir: DataDir = None,
    assignments: Assignments = None,
) -> None:
    """Build a dataset, unless it is there and up to date."""
    from usjax.training.config import parse_overrides

    dataset = built(name, data_dir, parse_overrides(assignments or []))
    sizes = ", ".join(f"{len(source)} {split}" for split, source in dataset.splits.items())
    print(f"{dataset.folder} is up to date: {sizes}")


def built(name: str, data_dir: Any, settings: dict[str, Any] | None = None) -> Any:
    from tfds_builders import store

    with progress("Building the dataset") as show:
        return store.build(name, data_dir, settings, on_progress=show)


def of_run(name: str, data_dir: Any, fingerprint: str | None = None) -> Any:
    """The stored version that has the run's `fingerprint`, or else the latest. It is built if there is none."""
    from tfds_builders import store

    return store.load(name, data_dir, fingerprint) or built(name, data_dir)
