"""Running the node experiment of Shiri et al. on simulated hearts, or on cines with true tracks."""

import dataclasses
import json
from collections.abc import Iterator, Sequence

from usjax._core.arguments import whole
from usjax.evaluation import nodes as experiment
from usjax.io import concerning, load_cine, replacing
from usjax.io.locations import Location, PathLike
from usjax.io.points import load_true_tracks
from usjax.plots.curves import draw_node_errors
from usjax.workflows.declaring import OptionError
from usjax.workflows.outputs import results_folder
from usjax.workflows.reporting import OnProgress, Progress, ignore

VERSION = 1


@dataclasses.dataclass(frozen=True)
class NodeErrors:
    """Block matching's true error on `selected` nodes, on `corners` and on `random` nodes.

    Attributes:
        files: `nodes.json` and `nodes.png`.
        title: What was tracked.
        unit: `mm` if every cine states its spacing, and otherwise `px`.
        summary: For each of the three, the error's `mean` and `std`, and the true `motion`. The last two add
            the `reduction` that selected nodes bring, and its p-values `p_counts` and `p_cines`.
    """

    files: list[Location]
    title: str
    unit: str
    summary: dict[str, dict[str, float | None]]


def speckle_nodes(
    out: PathLike = "runs/nodes",
    *,
    cine: Sequence[PathLike] = (),
    tracks: Sequence[PathLike] = (),
    counts: Sequence[int] | None = None,
    hearts: int = 12,
    difficulty: float = 1.0,
    distance: float = 8.0,
    model: PathLike | None = None,
    on_progress: OnProgress = ignore,
) -> NodeErrors:
    """Run the paper's node experiment: block matching's true error on selected, corner and random nodes.

    Args:
        out: The folder for the results.
        cine: A list of your cines, in place of simulated hearts.
        tracks: For each, a CSV file of true positions: frame, node, row, column.
        counts: The numbers of nodes to try. By default 10 to 30, in fives.
        hearts, difficulty: How many to simulate, and how poor their view is, from 0 to 1.
        distance: The least distance between nodes, in pixels.
        model: A run of SpeckleDNet, in place of the shipped weights.
        on_progress: Called after each cine.
    """
    counts = sorted({whole("counts", count, 1) for count in counts or experiment.COUNTS})
    if isinstance(cine, PathLike) or isinstance(tracks, PathLike):
        raise OptionError("`cine` and `tracks` must be lists of files")
    if len(cine) != len(tracks):
        raise OptionError("give one `tracks` for each `cine`, in the same order")
    folder = results_folder(out, cine)
    recorded, unit = _recorded(cine, tracks)
    total = len(recorded) or whole("hearts", hearts, 1)
    kind = "recorded cines" if recorded else f"simulated hearts of difficulty {difficulty:g}"
    title, files = f"{total} {kind}", [folder / "nodes.json", folder / "nodes.png"]

    def cases() -> Iterator[experiment.Case]:
        for index in range(total):
            yield recorded[index] if recorded else experiment.simulated_case(index, difficulty)
            on_progress(Progress("Tracking", index + 1, total))

    with replacing(*files, inputs=[*cine, *tracks]) as (numbers, picture):
        results = experiment.node_experiment(cases(), counts, distance=distance, model=model)
        summary = experiment.summarize_nodes(results)
        errors = {name: each["error"] for name, each in results.items()}
        record = {"version": VERSION, "data": title, "unit": unit, "counts": counts, "summary": summary}
        record["errors"] = {name: values.tolist() for name, values in errors.items()}
        numbers.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
        draw_node_errors(errors, counts, unit, title).savefig(picture, format="png")
    return NodeErrors(files, title, unit, summary)


def _recorded(cines: Sequence[PathLike], tables: Sequence[PathLike]) -> tuple[list[experiment.Case], str]:
    """The cases, and their unit: millimetres if every cine states its spacing."""
    loaded, cases = [load_cine(path) for path in cines], []
    scaled = all(cine.spacing is not None for cine in loaded)
    for cine, table in zip(loaded, tables, strict=True):
        spacing = [1e3 * step for step in cine.spacing] if scaled and cine.spacing is not None else (1, 1)
        with concerning(table):
            cases.append(experiment.recorded_case(cine.frames, load_true_tracks(table), spacing))
    return cases, "mm" if scaled else "px"
