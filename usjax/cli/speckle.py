"""`usjax speckle`, and what `usjax evaluate` does for SpeckleDNet."""

import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import BadParameter, Option, Typer

from usjax.cli.groups import grouped
from usjax.cli.progress import progress
from usjax.cli.text import print_table, printable
from usjax.cli.train import Recipe, with_data

VERSION = 1
Numbers = list[int] | None

app = Typer(help="Search for SpeckleDNet's layers, and test its choice of nodes.", rich_markup_mode=None)


@dataclasses.dataclass(frozen=True)
class SpeckleRecipe(Recipe):
    preset: Annotated[Literal["speckle-paper", "speckle"], Option(help="The settings to start from.")] = (
        "speckle-paper"
    )


@app.command()
@grouped
def search(
    recipe: SpeckleRecipe,
    workdir: Annotated[Path, Option(help="The search's folder.")] = Path("runs/search"),
    main: Annotated[list[str] | None, Option(help="A main path. By default three, four and five.")] = None,
    width: Annotated[Numbers, Option(min=1, help="A w for both paths. By default 10, 16 and 22.")] = None,
    size: Annotated[Numbers, Option(min=1, help="An input size. By default 14, 22, 30, 38 and 46.")] = None,
    layers: Annotated[
        Numbers, Option(min=2, help="Of the complementary path. By default 2, 4 and 6.")
    ] = None,
) -> None:
    """Run the paper's staged search by AUPRC. The same command again goes on with it.

    Repeat --main, --width, --size and --layers to replace the paper's candidates.
    """
    from usjax.training.config import SpeckleConfig
    from usjax.training.search.staged import BEST, staged_search

    def report(row: dict[str, Any]) -> None:
        outcome = (
            "its input is too small for its layers" if row["auprc"] is None else f"AUPRC {row['auprc']:.4f}"
        )
        print(f"{row['stage']}: {row['run']}: {outcome}", flush=True)

    if not isinstance(config := recipe.config(), SpeckleConfig):
        raise BadParameter("this search is SpeckleDNet's: for an enhancer, use `usjax tune`")
    given: dict[str, Any] = {"mains": main, "widths": width, "sizes": size, "layers": layers}
    config, data = with_data(config)
    staged_search(
        data, config, workdir, on_trial=report, **{name: each for name, each in given.items() if each}
    )
    print(f"The best settings, for `usjax train --config`, are in {workdir / BEST}")


@app.command()
def nodes(
    out: Annotated[Path, Option(help="The folder for nodes.json and nodes.png.")] = Path("runs/nodes"),
    cine: Annotated[list[Path] | None, Option(help="Yours, in place of simulated hearts. Repeat it.")] = None,
    tracks: Annotated[
        list[Path] | None, Option(help="For each --cine, a CSV of true positions: frame, node, row, column.")
    ] = None,
    count: Annotated[
        Numbers, Option(min=1, help="Of nodes. Repeat it. By default 10 to 30, in fives.")
    ] = None,
    hearts: Annotated[int, Option(min=1, help="How many to simulate.")] = 12,
    difficulty: Annotated[float, Option(min=0, max=1, help="Of those hearts. 0 is a clear view.")] = 1.0,
    distance: Annotated[float, Option(min=1, help="The least between nodes, in pixels.")] = 8.0,
    model: Annotated[Path | None, Option(help="A run, in place of the shipped weights.")] = None,
) -> None:
    """Run the paper's node experiment: block matching's true error on selected, corner and random nodes."""
    from usjax.evaluation import nodes as experiment
    from usjax.io import replacing
    from usjax.plots.curves import LABELS, draw_node_errors

    cine, tracks, counts = cine or [], tracks or [], sorted(set(count or experiment.COUNTS))
    if len(cine) != len(tracks):
        raise BadParameter("give one --tracks for each --cine, in the same order")
    if out.exists() and any(path.exists() and out.samefile(path) for path in cine):
        raise BadParameter(f"{out} is an input: name another folder", param_hint="--out")
    recorded, unit = _recorded(cine, tracks)
    total = len(recorded) or hearts
    title = (
        f"{total} recorded cines" if recorded else f"{total} simulated hearts of difficulty {difficulty:g}"
    )

    def cases() -> Iterator[Any]:
        with progress("Tracking") as show:
            for index in range(total):
                yield recorded[index] if recorded else experiment.simulated_case(index, difficulty)
                show(index + 1, total)

    with replacing(out / "nodes.json", out / "nodes.png", inputs=[*cine, *tracks]) as (numbers, picture):
        results = experiment.node_experiment(cases(), counts, distance=distance, model=model)
        summary = experiment.summarize_nodes(results)
        errors = {name: each["error"] for name, each in results.items()}
        record = {"version": VERSION, "data": title, "unit": unit, "counts": counts, "summary": summary}
        record["errors"] = {name: values.tolist() for name, values in errors.items()}
        numbers.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
        draw_node_errors(errors, counts, unit, title).savefig(picture, format="png")

    formats = {"motion": ".2f", "reduction": ".0%", "p_counts": ".2g", "p_cines": ".2g"}
    rows = [
        ["", f"Error ({unit})", f"True motion ({unit})", "Selected err less by", "p (counts)", "p (cines)"]
    ]
    for name, row in summary.items():
        cells = ["" if row.get(key) is None else format(row[key], spec) for key, spec in formats.items()]
        rows.append([LABELS[name], f"{row['mean']:.2f} ± {row['std']:.2f}", *cells])
    print(title)
    print_table(rows)
    print(f"Wrote nodes.json and nodes.png in {out}")


def evaluate_run(
    workdir: Path, data: Any, name: str, split: str, out: Path, precision: float | None, baselines: bool
) -> None:
    """Score a run's best SpeckleDNet on one split of the dataset `name`."""
    from usjax.evaluation.classifier import FILES, evaluate_classifier, write_classifier_report
    from usjax.plots.curves import LABELS
    from usjax.training import SpeckleTask, runs

    config: Any = runs.saved_config(workdir)
    if split == "train":
        raise BadParameter(
            "the classifiers are fitted to it: choose test or validation", param_hint="--split"
        )
    if not name.startswith("echo_patches"):
        raise BadParameter(f"SpeckleDNet is scored on echo_patches, not on {name}", param_hint="--dataset")
    if name == config.data.name:  # Rebuilt, it may have moved training subjects into this split.
        runs.check_same_run(workdir, config, data.fingerprint)
    task, precision = SpeckleTask(config), config.precision if precision is None else precision
    results = evaluate_classifier(
        task, task.load(workdir), data, split, precision=precision, baselines=baselines
    )
    about = json.loads((data.folder / "metadata.json").read_bytes()) | {"requested_precision": precision}
    title = f"{name}, {split} split: {len(data.split(split)):,} patches"
    write_classifier_report(out, results, title, about)

    columns = {
        "accuracy": "Accuracy",
        "precision": "Precision",
        "recall": "Recall",
        "f1": "F1",
        "auroc": "AUROC",
        "auprc": "AUPRC",
    }
    rows = [[LABELS[row], *(f"{scores[key]:.3f}" for key in columns)] for row, (scores, _) in results.items()]
    print(title)
    print_table([["", *columns.values()], *rows])
    print(
        printable(f"{'The patches are simulated. ' * about['simulated']}Labelled by {about['labelled_by']}.")
    )
    print(f"Wrote {', '.join(FILES)} in {out}")


def _recorded(cines: list[Path], tables: list[Path]) -> tuple[list[Any], str]:
    """The cases, and their unit: millimetres if every cine states its spacing."""
    from usjax.evaluation.nodes import recorded_case
    from usjax.io import concerning, load_cine
    from usjax.io.points import load_true_tracks

    loaded, cases = [load_cine(path) for path in cines], []
    scaled = all(cine.spacing is not None for cine in loaded)
    for cine, table in zip(loaded, tables, strict=True):
        spacing = [1e3 * step for step in cine.spacing] if scaled and cine.spacing is not None else (1, 1)
        with concerning(table):
            cases.append(recorded_case(cine.frames, load_true_tracks(table), spacing))
    return cases, "mm" if scaled else "px"
