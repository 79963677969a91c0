"""Scoring runs on data that they did not train on."""

import dataclasses
import json
from collections.abc import Sequence

import usjax
from usjax import evaluation
from usjax.enhancement import networks
from usjax.evaluation import tables
from usjax.evaluation.scores import Networks, listed, open_methods
from usjax.evaluation.sections import Closeup, Section
from usjax.io.locations import Location, PathLike, check_writable, locate
from usjax.io.models import MODEL_FILE, load_enhancer, stored_setup
from usjax.training import runs
from usjax.training.config import Config, SpeckleConfig
from usjax.training.interface import Dataset, names_of
from usjax.training.settings import FROM_PYTHON
from usjax.workflows.datasets import open_dataset
from usjax.workflows.declaring import OptionError
from usjax.workflows.options import DEFAULT_WORKDIR, ROIOptions
from usjax.workflows.reporting import OnNote, OnProgress, ignore
from usjax.workflows.rois import ROIs, read_rois

SIMULATED = "These images are simulated."
TILES = "Each is a tile, measured from its own corner. Tiles of random probes are drawn as if at 5.2 MHz."


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """The scores of enhancers.

    Attributes:
        report: The HTML page. `metrics.json`, CSV files and `comparison.png` are beside it.
        sections: One for each split. `sections[0].scores.summary()["model"]` has the means of one run.
        tables: The same as text, each with a `title` and `rows`.
    """

    report: Location
    sections: list[Section] = dataclasses.field(repr=False)
    tables: list[tables.Table]


@dataclasses.dataclass(frozen=True)
class ClassifierEvaluation:
    """The scores of SpeckleDNet.

    Attributes:
        files: The metrics, the details and the picture of the curves.
        title: The dataset, the split and its size.
        scores: For `model` and each texture baseline, its metrics by name.
        simulated, labelled_by: Where the patches and their labels came from.
    """

    files: list[Location]
    title: str
    scores: dict[str, dict[str, float]]
    simulated: bool
    labelled_by: str


def evaluate(
    workdir: PathLike | Sequence[PathLike] = DEFAULT_WORKDIR,
    *,
    split: str | Sequence[str] = "test",
    network: Networks = None,
    dataset: str | None = None,
    data_dir: PathLike | None = None,
    data: Dataset | None = None,
    unseen_only: bool = False,
    image: str | Sequence[str] = (),
    rois: ROIOptions = ROIOptions(),
    range_db: tuple[float, float] = (-40, 40),
    out: PathLike | None = None,
    precision: float | None = None,
    baselines: bool = True,
    on_progress: OnProgress = ignore,
    on_note: OnNote = ignore,
) -> Evaluation | ClassifierEvaluation:
    """Score each run's best model on data that it did not train on, and write a report.

    Args:
        workdir: A run's folder, or several enhancers' to compare.
        split: The split to score on, or for enhancers several.
        network: For a run of your own network: that module, or `"module:Class"`. Or several, for several.
        dataset, data_dir: By default the first run's.
        data: Your own examples, such as `Dataset.from_pairs(...)`, in place of a stored dataset.
        unseen_only: Leave out images that a run trained on, rather than refuse them.
        image: The name of an image to picture and measure in place of the first, or several.
        rois: The regions of interest to measure in those images.
        range_db: Black and white in the pictures.
        out: The report's folder. By default it is within the first run's.
        precision: For SpeckleDNet: set the thresholds for this precision, not for the best F1.
        baselines: For SpeckleDNet: score the texture baselines too.
        on_progress, on_note: Called while the dataset is built, if it is missing.

    Returns:
        An `Evaluation` for enhancers, and a `ClassifierEvaluation` for SpeckleDNet.
    """
    folders = list(dict.fromkeys(map(locate, [workdir] if isinstance(workdir, PathLike) else workdir)))
    splits = list(dict.fromkeys([split] if isinstance(split, str) else split))
    images = [image] if isinstance(image, str) else list(image)
    if not (folders and splits):
        raise OptionError("give at least one `workdir` and one `split`")
    if not range_db[0] < range_db[1]:
        raise OptionError("LOW must be below HIGH", "range_db")
    own = runs.saved_config(folders[0])
    if data is not None and (dataset or data_dir):
        raise OptionError("give `data` or `dataset`, not both")
    if data is None and dataset is None and runs.is_from_python(folders[0]):
        raise OptionError(
            f"{folders[0]} was trained on arrays from Python, which are not stored: give `dataset`, such as "
            "rf_pairs once it is built from them, or in Python call usjax.workflows.evaluate with data="
        )
    _check_networks(folders, own, network)
    out = locate(out) if out else _report_folder(folders, dataset, splits)
    check_writable(out)
    if data is None:
        stored, fingerprint = dataset or own.data.name, runs.data_fingerprint(folders[0])
        wanted = None if dataset else fingerprint  # A dataset that is named is taken as it is now.
        data = open_dataset(
            stored, data_dir or own.data.dir, wanted, on_progress=on_progress, on_note=on_note
        )
        if dataset is None and data.fingerprint != fingerprint and not isinstance(own, SpeckleConfig):
            raise ValueError(
                f"{folders[0]} holds a run on other data: {stored} has changed since it began. To score the "
                f"run on the new data, give `dataset` {stored}. Or give the `data_dir` that has the old"
            )
        if dataset is None:
            runs.check_same_run(folders[0], own, data.fingerprint)
    name = data.name or FROM_PYTHON

    if isinstance(own, SpeckleConfig):
        if len(folders) > 1 or len(splits) > 1 or images or rois.given():
            raise OptionError("SpeckleDNet is scored one run and one split at a time, with no images or ROIs")
        return _evaluate_classifier(folders[0], own, data, name, splits[0], out, precision, baselines)
    if precision is not None or name.startswith("echo_patches"):
        raise OptionError(
            f"`precision` and echo_patches are for SpeckleDNet, and {folders[0]} holds an enhancer"
        )
    if (out / "metrics.json").exists() and not (out / "details.json").exists():
        raise ValueError(f"{out} holds a metrics.json that usjax did not write: choose another `out`")
    held = {each for part in splits for each in names_of(data.split(part))}
    if held and (missing := [each for each in images if each not in held]):
        raise OptionError(f"there is no {missing[0]}; names are like {min(held)}", "image")
    regions = rois_within(rois, data)

    sections, text = [], []
    for part in splits:
        title = f"{name}, {part} split"
        section = evaluation.score_split(
            _rows(folders), data, part, title, unseen_only=unseen_only, network=network
        )
        sections.append(section := with_closeups(section, regions, images))
        text += [*tables.score_tables(section), *closeup_tables(section)]
    notes = [SIMULATED] if name.startswith("simulated") else []
    notes += [TILES] if name.startswith("simulated_probes") else []
    evaluation.write_report(out, sections, notes=notes, range_db=range_db)
    return Evaluation(out / "report.html", sections, text)


def rois_within(options: ROIOptions, data: Dataset) -> ROIs | None:
    """The ROIs, if any. Those outside the dataset's images are refused now, not after hours of work."""
    if not options.given():
        return None
    if (setup := stored_setup(data.folder)) is None:
        raise OptionError("ROIs are in millimetres, and these pairs have no grid: leave the ROIs out")
    rois = read_rois(options)
    rois.check_within(setup.grid)
    return rois


def with_closeups(section: Section, rois: ROIs | None, names: Sequence[str] = ()) -> Section:
    """The section with the named images pictured, and the ROIs measured in them, or else in the first."""
    chosen = [section.names.index(name) for name in names if name in section.names]
    measured = chosen if names else [0]
    closeups = [] if rois is None else [_closeup(section, index, rois) for index in measured]
    return dataclasses.replace(section, shown=chosen or section.shown, closeups=closeups)


def closeup_tables(section: Section) -> list[tables.Table]:
    return [table for closeup in section.closeups for table in tables.closeup_tables(section, closeup)]


def _check_networks(folders: list[Location], first: Config, network: Networks) -> None:
    """Refuse a missing or different network now, not after a dataset has been built."""
    for folder in folders:
        task = runs.task_record(folder)
        if not (folder / MODEL_FILE).exists() and not str(task.get("class", "usjax.")).startswith("usjax."):
            raise ValueError(
                f"{folder} was trained by your own Task, {task['class']}, which saved no {MODEL_FILE}: to "
                "evaluate a network here, train it with `network`"
            )
    if isinstance(first, SpeckleConfig):
        for each in listed(network):
            networks.check_named(each, first.model.name)
    else:
        open_methods({str(folder): load_enhancer(folder) for folder in folders}, network)


def _closeup(section: Section, index: int, rois: ROIs) -> Closeup:
    records: dict[str, list[dict]] = {}
    assert section.grid is not None
    for row, rf in section.rf_images(index).items():
        for kind, values in rois.measure(usjax.envelope(rf), section.grid):
            records.setdefault(kind, []).append({"row": row, **values})
    return Closeup(index, rois.outlines(), records)


def _report_folder(folders: list[Location], dataset: str | None, splits: list[str]) -> Location:
    """Within the first run's, under a name that keeps the reports of different requests apart."""
    parts = ["evaluation" if len(folders) == 1 else "comparison"]
    parts += [dataset.replace("/", "-")] if dataset else []
    parts += splits if splits != ["test"] else []
    return folders[0] / "-".join(parts)


def _rows(folders: list[Location]) -> dict[str, Location]:
    """One run's row is `model`. Several go by their folders' names, or by whole paths where those clash."""
    if len(folders) == 1:
        return {"model": folders[0]}
    names = [folder.resolve().name for folder in folders]
    taken = [*names, "input", "gain_matched", "target"]
    return {
        name if taken.count(name) == 1 else str(folder.resolve()): folder
        for name, folder in zip(names, folders, strict=True)
    }


def _evaluate_classifier(
    workdir: Location,
    config: SpeckleConfig,
    data: Dataset,
    name: str,
    split: str,
    out: Location,
    precision: float | None,
    baselines: bool,
) -> ClassifierEvaluation:
    """Score a run's best SpeckleDNet on one split of the dataset `name`."""
    from usjax.evaluation import classifier  # Enhancers need neither its baselines nor its plots.

    if split == "train":
        raise OptionError("the classifiers were fitted to that split: choose test or validation", "split")
    if not name.startswith("echo_patches") or data.folder is None:
        raise OptionError(f"SpeckleDNet is scored on echo_patches, not on {name}", "dataset")
    if precision is not None and not 0 <= precision <= 1:
        raise OptionError(f"it must be from 0 to 1, not {precision}", "precision")
    if name == config.data.name:  # Rebuilt, it may have moved training subjects into this split.
        runs.check_same_run(workdir, config, data.fingerprint)
    task = usjax.training.SpeckleTask(config)
    precision = config.precision if precision is None else precision
    results = classifier.evaluate_classifier(
        task, task.load(workdir), data, split, precision=precision, baselines=baselines
    )
    about = json.loads((data.folder / "metadata.json").read_bytes()) | {"requested_precision": precision}
    title = f"{name}, {split} split: {len(data.split(split)):,} patches"
    classifier.write_classifier_report(out, results, title, about)
    return ClassifierEvaluation(
        [out / file for file in classifier.FILES],
        title,
        scores={row: scores for row, (scores, _) in results.items()},
        simulated=about["simulated"],
        labelled_by=about["labelled_by"],
    )
