"""`usjax evaluate`."""

import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

import usjax
from usjax.cli.dataset import DataDir, of_run
from usjax.cli.places import Places
from usjax.cli.recording import numbers
from usjax.cli.speckle import evaluate_run
from usjax.cli.text import print_table
from usjax.cli.train import DEFAULT_WORKDIR

POINT_ZOOM = 3.6e-3
SIMULATED = "These images are simulated."
TILES = "Each is a tile, measured from its own corner. Tiles of random probes are drawn as if at 5.2 MHz."


def evaluate(
    places: Places,
    workdir: Annotated[list[Path] | None, Option(help="A run's folder. Repeat it to compare runs.")] = None,
    split: Annotated[list[str] | None, Option(help="By default test. Repeat it for more.")] = None,
    dataset: Annotated[str | None, Option(help="By default the first run's.")] = None,
    data_dir: DataDir = None,
    unseen_only: Annotated[
        bool, Option("--unseen-only", help="Leave out images that a run trained on, rather than stop.")
    ] = False,
    image: Annotated[
        list[str] | None, Option(metavar="NAME", help="One to picture and measure, not the first. Repeat it.")
    ] = None,
    range_db: Annotated[str, Option(metavar="LOW,HIGH", help="Black and white in the pictures.")] = "-40,40",
    out: Annotated[Path | None, Option(help="The report's folder. By default in the first run's.")] = None,
    precision: Annotated[
        float | None, Option(min=0, max=1, help="For SpeckleDNet: set thresholds for this, not for best F1.")
    ] = None,
    baselines: Annotated[bool, Option(help="For SpeckleDNet: score the texture baselines too.")] = True,
) -> None:
    """Score the best models of runs on whole images, or patches, that they did not train on."""
    from usjax import evaluation
    from usjax.evaluation import tables
    from usjax.training import runs

    folders = list(dict.fromkeys(workdir or [DEFAULT_WORKDIR]))
    splits = list(dict.fromkeys(split or ["test"]))
    low, high = numbers("--range-db", range_db, 2)
    if not low < high:
        raise BadParameter("LOW must be below HIGH", param_hint="--range-db")
    own = runs.saved_config(folders[0])
    name = dataset or own.data.name
    data = of_run(name, data_dir or own.data.dir, runs.data_fingerprint(folders[0]))
    if dataset is None:
        runs.check_same_run(folders[0], own, data.fingerprint)
    parts = ["evaluation" if len(folders) == 1 else "comparison"]
    parts += [name.replace("/", "-")] if dataset else []
    parts += splits if splits != ["test"] else []
    out = out or folders[0] / "-".join(parts)
    if isinstance(own, usjax.training.SpeckleConfig):
        if len(folders) > 1 or len(splits) > 1 or image or places != Places():
            raise BadParameter(
                "SpeckleDNet is scored one run and one split at a time, with no images or regions"
            )
        evaluate_run(folders[0], data, name, splits[0], out, precision, baselines)
        return
    if precision is not None or name.startswith("echo_patches"):
        raise BadParameter(
            f"--precision and echo_patches are for SpeckleDNet, and {folders[0]} holds an enhancer"
        )
    if (out / "metrics.json").exists() and not (out / "details.json").exists():
        raise ValueError(f"{out} holds a metrics.json that is not a report of ours: choose another --out")
    held = {each for part in splits for each in data.split(part).names}
    if missing := [each for each in image or [] if each not in held]:
        raise BadParameter(f"there is no {missing[0]}; names are like {min(held)}", param_hint="--image")
    check_places(places, data)

    sections = []
    for part in splits:
        title = f"{name}, {part} split"
        section = evaluation.score_split(_rows(folders), data, part, title, unseen_only=unseen_only)
        sections.append(section := with_closeups(section, places, image or []))
        print_tables(tables.score_tables(section))
        print_tables(table for each in section.closeups for table in tables.closeup_tables(section, each))
    notes = [SIMULATED] if name.startswith("simulated") else []
    notes += [TILES] if name.startswith("simulated_probes") else []
    evaluation.write_report(out, sections, notes=notes, range_db=(low, high))
    print(f"Wrote {out / 'report.html'}, with metrics.json, CSV files and comparison.png beside it")


def print_tables(tables: Iterable[Any]) -> None:
    for table in tables:
        print_table([[table.title]])
        print_table(table.rows)
        print()


def check_places(places: Places, data: Any) -> None:
    """Refuse regions outside the images now, rather than after hours of work."""
    import numpy as np

    from usjax.io.models import load_setup

    if places != Places():
        grid = load_setup(data.folder).grid
        for group in _outlines(places):
            usjax.metrics.contrast(np.ones(grid.shape), grid, group[0], group[-1])


def with_closeups(section: Any, places: Places, names: Sequence[str] = ()) -> Any:
    """The section with the named images pictured, and `places` measured in them, or else in the first."""
    from usjax.evaluation.scores import rf_images

    chosen = [section.names.index(name) for name in names if name in section.names]
    closeups = []
    for index in (chosen if names else [0]) if places != Places() else []:
        records: dict[str, list[dict[str, Any]]] = {}
        for row, rf in rf_images(section.models, section.examples[index], section.setup).items():
            for kind, (x, z), scores in places.scores(usjax.envelope(rf), section.grid, places.targets()):
                values = {"x_mm": round(1e3 * x, 6), "z_mm": round(1e3 * z, 6)} | scores
                records.setdefault(kind, []).append({"row": row} | {k: float(v) for k, v in values.items()})
        closeups.append(usjax.evaluation.Closeup(index, _outlines(places), records))
    return dataclasses.replace(section, shown=chosen or section.shown, closeups=closeups)


def _outlines(places: Places) -> list[list[Any]]:
    targets, metrics = places.targets(), usjax.metrics
    return [
        *map(places.regions, targets.lesions),
        *([metrics.Rectangle(point, POINT_ZOOM, POINT_ZOOM)] for point in targets.points),
        *([region] for region in targets.speckle),
    ]


def _rows(folders: list[Path]) -> dict[str, Path]:
    """One run's row is `model`. Several go by their folders' names, or by whole paths where those clash."""
    if len(folders) == 1:
        return {"model": folders[0]}
    names = [folder.resolve().name for folder in folders]
    taken = [*names, "input", "gain_matched", "target"]
    return {
        name if taken.count(name) == 1 else str(folder.resolve()): folder
        for name, folder in zip(names, folders, strict=True)
    }
