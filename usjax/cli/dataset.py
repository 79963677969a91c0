"""`usjax dataset`."""

from collections.abc import Iterable, Mapping
from typing import Annotated

from typer import Argument, Option, Typer

import usjax
from usjax import workflows
from usjax.cli.commands import command
from usjax.cli.forms import LOCATION
from usjax.cli.progress import progress
from usjax.cli.text import print_table, say
from usjax.workflows.options import DataDir, DatasetFormat, ProcessingOptions, Settings

Name = Annotated[str, Argument(help="A dataset, such as simulated_rf/demo. See `usjax dataset list`.")]

app = Typer(help="Build training data, and look at it.", rich_markup_mode=None)


@app.command()
@command
def build(
    name: Name,
    processing: ProcessingOptions,
    source: Annotated[
        list[str] | None,
        Option(metavar=LOCATION, help="A folder or a zip to build from. It may be repeated."),
    ] = None,
    data_dir: DataDir = None,
    maps: Annotated[
        str | None,
        Option(
            metavar="PATH|simulated",
            help="Where the normalisation maps come from: a file of maps, `simulated`, or for "
            "recorded_rf a folder of recordings of uniform speckle.",
        ),
    ] = None,
    settings: Settings = None,
    skip_corrupt: Annotated[bool, Option("--skip-corrupt", help="Leave out unreadable files.")] = False,
    file_format: DatasetFormat = "array_record",
    beam: Annotated[bool, Option("--beam", help="Run on Apache Beam: by default, its local runner.")] = False,
    beam_option: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="An option for Beam, such as runner=FlinkRunner.")
    ] = None,
) -> None:
    """Build a dataset, unless it is stored and up to date. Run it again to resume an interrupted build."""
    with progress() as on_progress:
        dataset = workflows.build_dataset(
            name,
            source=source,
            data_dir=data_dir,
            maps=maps,
            settings=settings,
            processing=processing,
            skip_corrupt=skip_corrupt,
            file_format=file_format,
            beam=beam,
            beam_options=beam_option or (),
            on_progress=on_progress,
            on_note=say,
        )
    say(f"{dataset.folder} holds {_contents(dataset)}")


@app.command("list")
@command
def list_datasets(data_dir: DataDir = None) -> None:
    """List the datasets that can be built, and those that are stored."""
    found = workflows.list_datasets(data_dir)
    rows = [("Dataset", "Version", "Stored", "")]
    for entry in found.entries:
        stored = [(version, _sizes(sizes)) for version, sizes in entry.versions.items()]
        rows += [(entry.name, *version, entry.description) for version in stored or [("", "not built")]]
    say(f"In {found.data_dir}")
    print_table(rows)


@app.command()
@command
def show(
    name: Name,
    data_dir: DataDir = None,
    out: Annotated[
        str | None,
        Option(metavar=LOCATION, help="A .png, .pdf or .svg. By default, a PNG in the current folder."),
    ] = None,
    count: Annotated[int, Option(min=1, max=48, help="How many pairs to draw.")] = 9,
) -> None:
    """Draw a contact sheet of a dataset of RF pairs.

    It also prints the number of pairs and their echogenicity.
    """
    found = workflows.show_dataset(name, data_dir=data_dir, out=out, count=count)
    say(f"{found.dataset.folder}: {_contents(found.dataset)}")
    if found.maps is not None:
        say(f"Maps: {found.maps}. Skipped as corrupt: {found.skipped}")
    _print_levels("", found.levels)
    if found.published:
        _print_levels("Published", found.published)
    print()
    say(f"Wrote {found.picture}")


def _contents(dataset: "usjax.training.Dataset") -> str:
    return _sizes({split: len(source) for split, source in dataset.splits.items()})


def _sizes(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{size} {split}" for split, size in sizes.items())


def _print_levels(title: str, rows: Iterable[tuple[str, int, float, float, float, float]]) -> None:
    print()
    print_table(
        [(title, "Images", "Input (dB)", "Target (dB)")]
        + [(group, f"{n:,}", f"{a:.2f} ± {b:.2f}", f"{c:.2f} ± {d:.2f}") for group, n, a, b, c, d in rows]
    )
