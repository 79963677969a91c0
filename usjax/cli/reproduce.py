"""`usjax reproduce`."""

from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

from usjax.cli.dataset import Assignments, DataDir
from usjax.cli.evaluate import SIMULATED, check_places, print_tables, with_closeups
from usjax.cli.places import Places
from usjax.cli.train import Cluster, ConfigFile, Recipe, StartFrom, Steps, run, with_data

NOT_COMPARABLE = f"{SIMULATED} The published figures are in vivo, so compare only the order of the rows."


def reproduce(
    cluster: Cluster,
    places: Places,
    workdir: Annotated[Path, Option(help="For the runs and their report.")] = Path("runs/paper"),
    simulated: Annotated[
        bool,
        Option("--simulated", help="Only compare the two losses, on the demo's data, with a small U-Net."),
    ] = False,
    seeds: Annotated[int, Option(min=1, help="How many times to repeat each training.")] = 1,
    config_file: ConfigFile = None,
    assignments: Assignments = None,
    steps: Steps = None,
    start_from: StartFrom = None,
    data_dir: DataDir = None,
) -> None:
    """Run the four trainings of Viñals and Thiran, and print their figures beside ours.

    The same command again goes on where it stopped. Regions to measure are in the contrast phantom.
    """
    from usjax import evaluation
    from usjax.evaluation import paper, tables
    from usjax.training.tasks.choosing import check_start

    preset: Any = "unet" if simulated else "paper"
    recipe = Recipe(preset, config_file, assignments, steps, start_from=start_from, data_dir=data_dir)
    if ours := {"loss.kl_weight", "seed", *(() if simulated else ["data.name"])} & recipe.overrides().keys():
        raise BadParameter(f"the experiment sets {min(ours)} itself", param_hint="--set")
    base, shared = recipe.config(), cluster.connect()
    check_start(base, workdir)
    stored = {"volunteer": with_data(base)} if simulated else _invivo(base)
    volunteers = stored["volunteer"][1]
    if places != Places() and "phantom" not in volunteers.splits:
        raise BadParameter("there is no phantom split to measure in: use `usjax evaluate` for other images")
    check_places(places, volunteers)

    folders: dict[str, dict[str, Path]] = {}
    for seed in range(seeds):
        for name, training in paper.TRAININGS.items():
            if training.splitting in stored:
                folder = folders.setdefault(name, {})[f"{name}-seed{seed}"] = workdir / f"{name}-seed{seed}"
                print(f"\n{folder.name}", flush=True)
                changes = {"loss.kl_weight": training.kl_weight, "seed": seed}
                run(stored[training.splitting][0].changed(changes), folder)
    if shared:
        print(
            "For the report, run the same command where the runs are, without the options for several hosts."
        )
        return

    sections, overview = [], []
    notes = [NOT_COMPARABLE] if simulated else [_departures(base)]
    for comparison in paper.COMPARISONS[:1] if simulated else paper.COMPARISONS:
        config, data = stored.get(comparison.splitting, (None, None))
        runs = {name: folders[name] for name in comparison.rows if name in folders}
        if not (data and runs and comparison.split in data.splits):
            notes.append(f"{comparison.title} is left out: the dataset has no such images.")
            continue
        title = f"{config.data.name}, {comparison.split} split"
        every_seed = {row: folder for each in runs.values() for row, folder in each.items()}
        section = evaluation.score_split(every_seed, data, comparison.split, title)
        if comparison.split == "phantom":
            section = with_closeups(section, places)
            overview += [table for each in section.closeups for table in tables.closeup_tables(section, each)]
            overview.append(paper.PHANTOM)
            if not section.closeups:
                notes.append("For our side of Table 6, run again with --lesion-mm and --speckle-mm.")
        else:
            rows = {name: list(each) for name, each in runs.items()}
            overview.append(paper.beside_published(comparison, section.scores, rows))
        sections.append(section)
    if not sections:
        raise ValueError("the dataset has no test images: build it again with the test volunteers")
    print()
    print_tables(overview)
    evaluation.write_report(workdir / "report", sections, overview=overview, notes=notes)
    print(*notes, f"Wrote {workdir / 'report' / 'report.html'}, with JSON and CSV files beside it", sep="\n")


def _invivo(base: Any) -> dict[str, Any]:
    """The config and dataset of each splitting that has images to train and test on."""
    from tfds_builders import store

    if store.load("invivo_rf/volunteer", base.data.dir) is None:
        raise FileNotFoundError(
            f"{store.data_root(base.data.dir)} holds no invivo_rf: build it with "
            "`usjax dataset build invivo_rf --source PATH`, or use --simulated"
        )
    names = ("volunteer", "carotid", "back")
    found = {name: with_data(base.changed({"data.name": f"invivo_rf/{name}"})) for name in names}
    whole = {"train", "validation", "test"}
    return {name: each for name, each in found.items() if name == "volunteer" or whole <= set(each[1].splits)}


def _departures(config: Any) -> str:
    """A sentence on how the settings differ from the paper's."""
    from usjax.training import load_config

    ours, theirs = config.flat(), load_config(preset="paper").flat()
    decisive = {*config.identity(), "steps", "epochs"} - {"data.name"}
    changes = [
        f"{name} = {value}" for name, value in ours.items() if name in decisive and value != theirs[name]
    ]
    return f"Unlike the paper: {', '.join(changes)}." if changes else "The settings are the paper's."
