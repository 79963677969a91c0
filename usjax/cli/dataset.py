"""`usjax dataset`."""

import itertools
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option, Typer

from usjax.cli.progress import progress
from usjax.cli.text import print_table, printable

Name = Annotated[str, Argument(help="Such as simulated_rf/demo or invivo_rf. `usjax dataset list` has all.")]
DataDir = Annotated[
    Path | None, Option(help="Where datasets are kept: $TFDS_DATA_DIR or ~/tensorflow_datasets by default.")
]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change one setting. Repeat it for more.")
]

app = Typer(help="Build training data, and look at it.", rich_markup_mode=None)


@app.command()
def build(
    name: Name,
    source: Annotated[
        list[str] | None,
        Option(metavar="PATH|URL", help="A folder or a zip to build from. It may be repeated."),
    ] = None,
    data_dir: DataDir = None,
    maps: Annotated[
        str | None, Option(metavar="FILE|simulated", help="Normalisation maps, for want of speckle frames.")
    ] = None,
    assignments: Assignments = None,
    skip_corrupt: Annotated[bool, Option("--skip-corrupt", help="Leave out what cannot be read.")] = False,
    file_format: Annotated[
        Literal["array_record", "tfrecord"], Option("--format", help="tfrecord adds a copy for tfds.load.")
    ] = "array_record",
    beam: Annotated[bool, Option("--beam", help="Run on Apache Beam: by default, its local runner.")] = False,
    beam_option: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="Of the pipeline, such as runner=FlinkRunner.")
    ] = None,
) -> None:
    """Build a dataset, unless it is there and up to date. The same command goes on from a killed build."""
    from usjax.training.config import parse_overrides

    settings = parse_overrides(assignments or []) | ({"maps": maps} if maps else {})
    flags = [f"--{option.removeprefix('--')}" for option in beam_option or []]
    dataset = built(
        name,
        data_dir,
        settings,
        source=source,
        skip_corrupt=skip_corrupt,
        tfrecord=file_format == "tfrecord",
        beam=flags if beam or flags else None,
    )
    print(f"{dataset.folder} holds {_sizes(dataset)}")


@app.command("list")
def list_datasets(data_dir: DataDir = None) -> None:
    """List the datasets that can be built, and each version that is stored."""
    from tfds_builders import store
    from tfds_builders.base import read_record
    from usjax.io import reading

    def sizes(name: str, folder: Path) -> str:
        with reading(folder):
            return _sizes(store.load(name, data_dir, read_record(folder)["fingerprint"]))

    rows = [("Dataset", "Version", "Stored", "")]
    for name, (_, config) in store.catalog().items():
        stored = [(folder.name, sizes(name, folder)) for folder in reversed(store.versions(name, data_dir))]
        rows += [(name, *version, config.description) for version in stored or [("", "not built")]]
    print(f"In {store.data_root(data_dir)}")
    print_table(rows)


@app.command()
def show(
    name: Name,
    data_dir: DataDir = None,
    out: Annotated[
        Path | None, Option(help="The contact sheet: by default, a PNG named for it, here.")
    ] = None,
    count: Annotated[int, Option(min=1, max=48, help="How many pairs it has.")] = 9,
) -> None:
    """Draw a contact sheet of a dataset of RF pairs, and print its images' number and echogenicity."""
    from tfds_builders import store, summary
    from tfds_builders.base import read_record
    from tfds_builders.splits import Split
    from usjax.io.models import load_setup
    from usjax.plots.datasets import save_contact_sheet

    if (dataset := store.load(name, data_dir)) is None or dataset.folder is None:
        raise ValueError(f"{store.data_root(data_dir)} holds no {name}: make it with `usjax dataset build`")
    if not all(isinstance(source, Split) for source in dataset.splits.values()):
        raise ValueError(f"{name} holds no RF pairs to show: `usjax dataset list` gives its sizes")
    out = out or Path(f"{name.replace('/', '-')}.png")
    if out.suffix.lower() != ".png":
        raise ValueError(f"--out must end in .png, which {out} does not")

    groups = summary.groups(dataset).values()
    spread = [examples[:: max(1, len(examples) * len(groups) // count)] for examples in groups]
    in_turn = [each for turn in itertools.zip_longest(*spread) for each in turn if each]
    examples = [source[index] for source, index in in_turn[:count]]
    save_contact_sheet(out, examples, load_setup(dataset.folder).grid, name)

    print(f"{dataset.folder}: {_sizes(dataset)}")
    record = read_record(dataset.folder)
    if "maps" in record:
        print(printable(f"Maps: {record['maps']}. Skipped as corrupt: {len(record['skipped'])}"))
    print()
    _print_levels("", summary.table(dataset))
    if name.startswith("invivo_rf"):
        print()
        _print_levels("Published", [(group, *values) for group, values in summary.PUBLISHED.items()])
    print(f"\nWrote {out}")


def built(name: str, data_dir: Any, settings: dict[str, Any] | None = None, **options: Any) -> Any:
    """With no `settings`, a stored dataset is used as it is."""
    from tfds_builders import store

    def note(line: str) -> None:
        print(printable(line), flush=True)

    with progress("Building the dataset") as show:
        return store.build(name, data_dir, settings, on_progress=show, on_note=note, **options)


def of_run(name: str, data_dir: Any, fingerprint: str | None = None) -> Any:
    """The stored version with the run's `fingerprint`, or else the latest. It is built if there is none."""
    from tfds_builders import store

    return store.load(name, data_dir, fingerprint) or built(name, data_dir)


def _sizes(dataset: Any) -> str:
    return ", ".join(f"{len(source)} {split}" for split, source in dataset.splits.items())


def _print_levels(title: str, rows: list[tuple[Any, ...]]) -> None:
    print_table(
        [(title, "Images", "One wave (dB)", "All waves (dB)")]
        + [(group, f"{n:,}", f"{a:.2f} ± {b:.2f}", f"{c:.2f} ± {d:.2f}") for group, n, a, b, c, d in rows]
    )
