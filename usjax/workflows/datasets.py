"""Building, listing and looking at datasets."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from tfds_builders import store
from usjax._core.arguments import whole
from usjax.evaluation import echogenicity
from usjax.evaluation.echogenicity import Levels
from usjax.io import reading
from usjax.io.datasets.folders import KEPT
from usjax.io.datasets.stored import MANIFEST, Split, read_json
from usjax.io.locations import Location, PathLike, locate
from usjax.io.models import stored_setup
from usjax.io.outputs import PICTURE_SUFFIXES
from usjax.losses import calibrate
from usjax.training.interface import Dataset
from usjax.workflows.declaring import OptionError, check_option
from usjax.workflows.options import DatasetFormat, ProcessingOptions
from usjax.workflows.outputs import check_suffixes
from usjax.workflows.reporting import OnNote, OnProgress, Progress, ignore

_FROM_RECORDINGS = ("recorded_rf", "simulated_probes/like")


@dataclasses.dataclass(frozen=True)
class DatasetEntry:
    """A dataset that can be built.

    Attributes:
        versions: For each stored version, the newest first, the number of examples in each split.
    """

    name: str
    description: str
    versions: dict[str, dict[str, int]]


@dataclasses.dataclass(frozen=True)
class DatasetList:
    """Every dataset that can be built, with what the data folder holds of it."""

    data_dir: Location
    entries: list[DatasetEntry]


@dataclasses.dataclass(frozen=True)
class DatasetSummary:
    """What `show_dataset` found.

    Attributes:
        picture: The contact sheet.
        maps: Where the normalisation maps came from, if there are any.
        skipped: How many files were left out as corrupt.
        levels: For the whole dataset and then each group: its name, its number of images, and the mean and
            standard deviation in dB of the inputs' pixels and then of the targets'.
        published: The paper's figures in the same form, for its dataset.
    """

    dataset: Dataset
    picture: Location
    maps: str | None
    skipped: int
    levels: list[Levels]
    published: list[Levels]


def build_dataset(
    name: str,
    *,
    source: PathLike | Sequence[PathLike] | None = None,
    data_dir: PathLike | None = None,
    maps: PathLike | None = None,
    settings: Mapping[str, object] | None = None,
    processing: ProcessingOptions = ProcessingOptions(),
    skip_corrupt: bool = False,
    file_format: Literal["array_record", "tfrecord"] = "array_record",
    beam: bool = False,
    beam_options: Sequence[str] = (),
    on_progress: OnProgress = ignore,
    on_note: OnNote = ignore,
) -> Dataset:
    """Build a dataset, unless it is stored and up to date. Call it again to resume an interrupted build.

    Args:
        name: Such as `simulated_rf/demo` or `invivo_rf`. `list_datasets` has all.
        source: The folder, zip or URL to build from, or several.
        data_dir: Where datasets are kept: `$TFDS_DATA_DIR` or `~/tensorflow_datasets` by default.
        maps: For a source without frames of uniform speckle: a file of normalisation maps, or `"simulated"`.
        settings: Changes to the dataset's settings, by name.
        processing: The filters and the receive apodization, for `recorded_rf` and `simulated_probes/like`.
        skip_corrupt: Leave out what cannot be read.
        file_format: `tfrecord` adds a copy for `tfds.load`.
        beam: Run on Apache Beam: by default, on its local runner.
        beam_options: Of Beam's pipeline, such as `"runner=FlinkRunner"`. They imply `beam`.
        on_progress: Called as examples are made.
        on_note: Called with a sentence on anything that was skipped or assumed.
    """
    check_option("file_format", file_format, DatasetFormat)
    if processing.as_settings() and not name.startswith(_FROM_RECORDINGS):
        raise OptionError(f"`band`, `tgc`, `f_number` and `window` are for {' and '.join(_FROM_RECORDINGS)}")
    flags = [f"--{option.removeprefix('--')}" for option in beam_options]
    return store.build(
        name,
        data_dir,
        dict(settings or {}) | processing.as_settings() | ({"maps": str(maps)} if maps else {}),
        source=source,
        skip_corrupt=skip_corrupt,
        tfrecord=file_format == "tfrecord",
        beam=flags if beam or flags else None,
        on_progress=_counting(on_progress),
        on_note=on_note,
    )


def open_dataset(
    name: str,
    data_dir: PathLike | None,
    fingerprint: str | None = None,
    *,
    source: PathLike | None = None,
    settings: Mapping[str, object] | None = None,
    on_progress: OnProgress = ignore,
    on_note: OnNote = ignore,
) -> Dataset:
    """The stored version with a run's `fingerprint`, or else the latest. It is built if there is none."""
    dataset = store.load(name, data_dir, fingerprint) or store.build(
        name, data_dir, settings, source=source, on_progress=_counting(on_progress), on_note=on_note
    )
    if dataset.folder and dataset.folder.name.startswith(KEPT):
        on_note(f"{name} has been rebuilt since the run began. Using the run's own data, in {dataset.folder}")
    return dataclasses.replace(dataset, name=name, data_dir=str(store.data_root(data_dir)))


def list_datasets(data_dir: PathLike | None = None) -> DatasetList:
    """List the datasets that can be built, and each version that is stored.

    Args:
        data_dir: As in `build_dataset`.
    """

    entries = []
    for name, (_, config) in store.catalog().items():
        versions = {}
        for version, stored in reversed(store.versions(name, data_dir).items()):
            with reading(stored.folder):
                versions[version] = {
                    split: len(indices) for split, indices in stored.splits(config.name).items()
                }
        entries.append(DatasetEntry(name, config.description or "", versions))
    return DatasetList(store.data_root(data_dir), entries)


def show_dataset(
    name: str, *, data_dir: PathLike | None = None, out: PathLike | None = None, count: int = 9
) -> DatasetSummary:
    """Draw a contact sheet of a stored dataset of RF pairs, and give its images' number and echogenicity.

    Args:
        name, data_dir: As in `build_dataset`.
        out: A `.png`, `.pdf` or `.svg`. By default a PNG named for the dataset, in the current folder.
        count: How many pairs to draw. They are spread over the body regions, subjects or splits.
    """
    from usjax.plots.datasets import save_contact_sheet  # Only this workflow needs Matplotlib.

    count = whole("count", count, 1, 48)
    if (dataset := store.load(name, data_dir)) is None or dataset.folder is None:
        raise ValueError(f"{store.data_root(data_dir)} holds no {name}: make it with `usjax dataset build`")
    if not all(isinstance(source, Split) for source in dataset.splits.values()):
        raise ValueError(f"{name} holds no RF pairs to show: `usjax dataset list` gives its sizes")
    out = locate(out or f"{name.replace('/', '-')}.png")
    check_suffixes([out], PICTURE_SUFFIXES)

    groups = echogenicity.groups(dataset).values()
    spread = [examples[:: max(1, len(examples) * len(groups) // count)] for examples in groups]
    in_turn = [each for turn in itertools.zip_longest(*spread) for each in turn if each]
    examples = [source[index] for source, index in in_turn[:count]]
    setup = stored_setup(dataset.folder)
    reference = 1.0 if setup else calibrate([example["target"] for example in examples])["reference"]
    save_contact_sheet(out, examples, setup.grid if setup else None, name, reference)

    manifest = read_json(dataset.folder / MANIFEST)
    published = echogenicity.PUBLISHED if name.startswith("invivo_rf") else {}
    return DatasetSummary(
        dataset,
        out,
        maps=manifest.get("maps"),
        skipped=len(manifest.get("skipped", ())),
        levels=echogenicity.table(dataset, reference),
        published=[(group, *values) for group, values in published.items()],
    )


def _counting(on_progress: OnProgress) -> Callable[..., object]:
    return lambda done, total, detail="": on_progress(Progress("Building the dataset", done, total, detail))
