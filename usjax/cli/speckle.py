"""`usjax speckle`."""

from typing import Annotated

from typer import Option, Typer

from usjax import workflows
from usjax.cli.commands import command
from usjax.cli.forms import LOCATION
from usjax.cli.progress import progress
from usjax.cli.text import print_table, say
from usjax.workflows.options import SpeckleRecipe

Numbers = list[int] | None

app = Typer(help="Search for SpeckleDNet's layers, and test its choice of nodes.", rich_markup_mode=None)


@app.command()
@command
def search(
    recipe: SpeckleRecipe,
    workdir: Annotated[str, Option(metavar="DIR", help="The search's folder.")] = "runs/search",
    main: Annotated[
        list[str] | None,
        Option(
            help="A layout of the main path, from the paper's Table 2: three, four or five. By default, all."
        ),
    ] = None,
    width: Annotated[
        Numbers,
        Option(min=1, help="The paper's w, which scales both paths' channels. By default 10, 16 and 22."),
    ] = None,
    size: Annotated[
        Numbers, Option(min=1, help="An input size in pixels. By default 14, 22, 30, 38, 46.")
    ] = None,
    layers: Annotated[
        Numbers, Option(min=2, help="A number of layers for the complementary path. By default 2, 4 and 6.")
    ] = None,
) -> None:
    """Search in stages for SpeckleDNet's best layers.

    As in Shiri et al. (2022), networks are compared by their validation AUPRC. Run it again to resume.

    Repeat --main, --width, --size and --layers to replace the paper's candidates.
    """
    with progress() as show:
        found = workflows.speckle_search(
            workdir,
            recipe,
            mains=main,
            widths=width,
            sizes=size,
            layers=layers,
            on_trial=_print_trial,
            on_progress=show,
            on_note=say,
        )
    say(f"The best settings, for `usjax train --config`, are in {found.config_file}")


def _print_trial(trial: "workflows.Trial") -> None:
    outcome = trial.error or f"AUPRC {trial.score:.4f}"
    say(f"{trial.stage}: {trial.workdir.name}: {outcome}")


@app.command()
@command
def nodes(
    out: Annotated[
        str, Option(metavar="DIR", help="The folder for nodes.json and nodes.png.")
    ] = "runs/nodes",
    cine: Annotated[
        list[str] | None,
        Option(metavar=LOCATION, help="Your cine, in place of simulated hearts. May be repeated."),
    ] = None,
    tracks: Annotated[
        list[str] | None,
        Option(metavar=LOCATION, help="For each --cine, a CSV of true positions: frame, node, row, column."),
    ] = None,
    count: Annotated[
        Numbers,
        Option(min=1, help="A number of nodes to try. May be repeated. By default 10, 15, 20, 25 and 30."),
    ] = None,
    hearts: Annotated[int, Option(min=1, help="The number of hearts to simulate.")] = 12,
    difficulty: Annotated[
        float, Option(min=0, max=1, help="The hearts' image quality: 0 is clear, and 1 is poor.")
    ] = 1.0,
    distance: Annotated[float, Option(min=1, help="The least distance between nodes, in pixels.")] = 8.0,
    model: Annotated[
        str | None, Option(metavar="DIR", help="A SpeckleDNet run, to use in place of the shipped weights.")
    ] = None,
) -> None:
    """Compare the tracking error of selected, corner and random nodes."""
    from usjax.plots.curves import LABELS

    with progress() as show:
        found = workflows.speckle_nodes(
            out,
            cine=cine or (),
            tracks=tracks or (),
            counts=count,
            hearts=hearts,
            difficulty=difficulty,
            distance=distance,
            model=model,
            on_progress=show,
        )
    unit, formats = found.unit, {"motion": ".2f", "reduction": ".0%", "p_counts": ".2g", "p_cines": ".2g"}
    rows = [
        ["", f"Error ({unit})", f"True motion ({unit})", "Selected is lower by", "p (counts)", "p (cines)"]
    ]
    for name, row in found.summary.items():
        cells = ["" if row.get(key) is None else format(row[key], spec) for key, spec in formats.items()]
        rows.append([LABELS[name], f"{row['mean']:.2f} ± {row['std']:.2f}", *cells])
    print(found.title)
    print_table(rows)
    say(f"Wrote nodes.json and nodes.png in {found.files[0].parent}")
