"""The staged search of Shiri et al. for SpeckleDNet's architecture, by AUPRC on the validation split."""

import itertools
import json
from collections.abc import Callable, Sequence

from usjax._core.records import Record
from usjax.io.locations import PathLike, check_writable, locate
from usjax.io.outputs.atomic import write_text
from usjax.training.config import SpeckleConfig
from usjax.training.interface import Dataset
from usjax.training.loop import best_score, train
from usjax.training.tasks.specklednet import SpeckleTask

VERSION = 1
RESULTS, BEST = "search.json", "best.toml"
MAIN_PATHS, COMPLEMENTARY_LAYERS = ("three", "four", "five"), (2, 4, 6)
WIDTHS, SIZES = (10, 16, 22), (14, 22, 30, 38, 46)


def staged_search(
    dataset: Dataset,
    config: SpeckleConfig,
    workdir: PathLike,
    *,
    mains: Sequence[str] = MAIN_PATHS,
    widths: Sequence[int] = WIDTHS,
    sizes: Sequence[int] = SIZES,
    layers: Sequence[int] = COMPLEMENTARY_LAYERS,
    on_trial: Callable[[Record], object] = lambda row: None,
) -> list[Record]:
    """Search the main path alone, then its input size, then the complementary path. Return a row a trial.

    Each trial is an ordinary run in `workdir`, so the same call goes on where it stopped. One whose input is
    too small for its layers has an `auprc` of None. The winner's settings are left in `best.toml`.
    """
    path, rows = locate(workdir), []
    check_writable(path)
    if (path / BEST).exists() and not (path / RESULTS).exists():
        raise ValueError(f"{path} already holds {BEST}, which is not a search's: choose another workdir")
    dual = {"correlation": config.model.correlation}
    stages: dict[str, list[Record]] = {
        "main": [{"main": main, "width": width} for main, width in itertools.product(mains, widths)],
        "size": [{"size": size} for size in sizes],
        "complementary": [
            {"complementary_layers": count, "complementary_width": width} | dual
            for count, width in itertools.product(layers, widths)
        ],
    }
    best = config.changed({"model.complementary_layers": 0, "model.correlation": False})
    for stage, candidates in stages.items():
        scored = []
        for changes in candidates:
            trial = best.changed({f"model.{name}": value for name, value in changes.items()})
            model = trial.model
            run = f"{model.main}-w{model.width}-{model.size}px"
            if model.complementary_layers:
                run += f"-{model.complementary_layers}-w{model.complementary_width}"
            try:
                task = SpeckleTask(trial)
            except ValueError:
                score = None
            else:
                score = best_score(train(task, dataset, trial, path / run), task.score)
                scored.append((score, trial))
            rows.append({"stage": stage, "run": run, "model": model.model_dump(), "auprc": score})
            on_trial(rows[-1])
        if not scored:
            raise ValueError(f"no input of the {stage} stage is large enough for its layers: raise the sizes")
        best = max(scored, key=lambda pair: pair[0])[1]
    write_text(path / RESULTS, json.dumps({"version": VERSION, "trials": rows}, indent=2) + "\n")
    write_text(path / BEST, best.to_toml())  # Second: alone, it would be taken for someone else's.
    return rows
