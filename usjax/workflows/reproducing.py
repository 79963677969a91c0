"""Running the experiments of Viñals and Thiran again."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import TypeAlias

from tfds_builders import store
from usjax import evaluation
from usjax._core.arguments import whole
from usjax.evaluation import paper
from usjax.evaluation.sections import Section
from usjax.evaluation.tables import Table
from usjax.io.locations import Location, PathLike, locate
from usjax.training.choosing import check_start
from usjax.training.config import Config, load_config
from usjax.training.interface import Dataset
from usjax.training.presets import SHIPPED
from usjax.workflows.declaring import OptionError
from usjax.workflows.evaluating import SIMULATED, closeup_tables, rois_within, with_closeups
from usjax.workflows.options import Cluster, Recipe, ROIOptions
from usjax.workflows.reporting import OnNote, OnProgress, ignore
from usjax.workflows.rois import ROIs
from usjax.workflows.runs import Trained, configure, connect, overrides, run, with_data

NOT_COMPARABLE = f"{SIMULATED} The published figures are in vivo, so compare only the order of the rows."
Splittings: TypeAlias = dict[str, tuple[Config, Dataset]]
"""For each way of splitting the images, the settings that train on it, and its dataset."""


@dataclasses.dataclass(frozen=True)
class Reproduction:
    """The paper's trainings, and our figures beside theirs.

    Attributes:
        runs: By the training's name, its run for each seed.
        report: The HTML page, with JSON and CSV files beside it. Several hosts train, but write none.
        sections: The scores behind each table.
        tables: Our rows above the published ones, as text.
        notes: How the experiment differs from the paper's.
    """

    runs: dict[str, list[Trained]]
    report: Location | None = None
    sections: list[Section] = dataclasses.field(default_factory=list, repr=False)
    tables: list[Table] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)


def reproduce(
    workdir: PathLike = "runs/paper",
    *,
    simulated: bool = False,
    seeds: int = 1,
    config_file: PathLike | None = None,
    settings: Mapping[str, object] | None = None,
    steps: int | None = None,
    start_from: PathLike | None = None,
    data_dir: PathLike | None = None,
    rois: ROIOptions = ROIOptions(),
    cluster: Cluster = Cluster(),
    on_start: Callable[[Location], object] = ignore,
    on_trained: Callable[[Trained], object] = ignore,
    on_progress: OnProgress = ignore,
    on_note: OnNote = ignore,
) -> Reproduction:
    """Run the four trainings of Viñals and Thiran, and score them. Make the same call again to resume.

    Args:
        workdir: For the runs and their report.
        simulated: Only compare the two losses, on the demo's data, with a small U-Net.
        seeds: How many times to repeat each training.
        config_file, settings, steps, start_from, data_dir: As in a `Recipe`, for every run.
        rois: The regions of interest to measure in the contrast phantom.
        cluster: The other hosts. Afterwards, call again on one host for the report.
        on_start, on_trained: Called with each run's folder before it, and with its result after it.
        on_progress, on_note: As in `train`.
    """
    folder, seeds = locate(workdir), whole("seeds", seeds, 1)
    recipe = Recipe(
        "unet" if simulated else "paper",
        config_file=config_file,
        settings=settings,
        steps=steps,
        start_from=start_from,
        data_dir=data_dir,
    )
    if ours := {"loss.kl_weight", "seed", *(() if simulated else ["data.name"])} & overrides(recipe).keys():
        raise OptionError(f"the experiment sets {min(ours)} itself", "settings")
    base = configure(recipe)
    if base.start_from == SHIPPED:
        raise ValueError("the shipped weights are not a U-Net's: give `start_from` a run of the U-Net")
    connect(cluster)
    check_start(base, folder)
    splittings = _splittings(base, simulated, on_progress, on_note)
    volunteers = splittings["volunteer"][1]
    if rois.given() and "phantom" not in volunteers.splits:
        raise OptionError("there is no phantom split to measure in: use `usjax evaluate` for other images")
    regions = rois_within(rois, volunteers)

    runs: dict[str, list[Trained]] = {}
    for seed in range(seeds):
        for name, training in paper.TRAININGS.items():
            if training.splitting in splittings:
                config, _ = splittings[training.splitting]
                config = config.changed({"loss.kl_weight": training.kl_weight, "seed": seed})
                on_start(run_folder := folder / f"{name}-seed{seed}")
                on_trained(trained := run(config, run_folder, on_progress, on_note))
                runs.setdefault(name, []).append(trained)
    if cluster.given():
        return Reproduction(runs)

    comparisons = paper.COMPARISONS[:1] if simulated else paper.COMPARISONS
    sections, tables, omissions = _compare(comparisons, runs, splittings, regions)
    notes = [NOT_COMPARABLE if simulated else _departures(base), *omissions]
    evaluation.write_report(folder / "report", sections, overview=tables, notes=notes)
    return Reproduction(runs, folder / "report" / "report.html", sections, tables, notes)


def _splittings(base: Config, simulated: bool, on_progress: OnProgress, on_note: OnNote) -> Splittings:
    """Those that have images to train and test on."""
    if simulated:
        return {"volunteer": with_data(base, None, on_progress, on_note)}
    if store.load("invivo_rf/volunteer", base.data.dir) is None:
        raise FileNotFoundError(
            f"{store.data_root(base.data.dir)} holds no invivo_rf: build it with "
            "`usjax dataset build invivo_rf --source PATH`, or use `simulated`"
        )
    found = {
        name: with_data(base.changed({"data.name": f"invivo_rf/{name}"}), None, on_progress, on_note)
        for name in ("volunteer", "carotid", "back")
    }
    needed = {"train", "validation", "test"}
    return {name: each for name, each in found.items() if name == "volunteer" or needed <= {*each[1].splits}}


def _compare(
    comparisons: tuple[paper.Comparison, ...],
    runs: dict[str, list[Trained]],
    splittings: Splittings,
    rois: ROIs | None,
) -> tuple[list[Section], list[Table], list[str]]:
    """The scores for each published table, the tables with our rows, and a sentence on each one missing."""
    sections, tables, omissions = [], [], []
    for comparison in comparisons:
        config, data = splittings.get(comparison.splitting, (None, None))
        compared = {name: [each.workdir for each in runs[name]] for name in comparison.rows if name in runs}
        if not (config and data and compared and comparison.split in data.splits):
            omissions.append(f"{comparison.title} is left out: the dataset has no such images.")
            continue
        every_seed = {folder.name: folder for folders in compared.values() for folder in folders}
        title = f"{config.data.name}, {comparison.split} split"
        section = evaluation.score_split(every_seed, data, comparison.split, title)
        if comparison.split == "phantom":
            section = with_closeups(section, rois)
            tables += [*closeup_tables(section), paper.PHANTOM]
            if not section.closeups:
                omissions.append(
                    "To measure what the paper's Table 6 does, run again with lesion and speckle ROIs."
                )
        else:
            rows = {name: [folder.name for folder in folders] for name, folders in compared.items()}
            tables.append(paper.beside_published(comparison, section.scores, rows))
        sections.append(section)
    if not sections:
        raise ValueError("the dataset has no test images: build it again with the test volunteers")
    return sections, tables, omissions


def _departures(config: Config) -> str:
    """A sentence on how the settings differ from the paper's."""
    ours, theirs = config.flat(), load_config(preset="paper").flat()
    decisive = {*config.identity(), "steps", "epochs"} - {"data.name"}
    changes = [
        f"{name} = {value}" for name, value in ours.items() if name in decisive and value != theirs[name]
    ]
    return f"Unlike the paper: {', '.join(changes)}." if changes else "The settings are the paper's."
