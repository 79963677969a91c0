"""Searching for settings with Optuna. Each trial is an ordinary run, scored on the validation split."""

import json
import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax

from usjax._core.extras import require
from usjax.io.errors import check_version
from usjax.io.outputs.atomic import write_text
from usjax.training.config import BandConfig, Config, SpeckleConfig
from usjax.training.interface import Dataset, Task
from usjax.training.loop import best_score, train
from usjax.training.tasks.choosing import build_task
from usjax.training.workdir import locked

try:
    import optuna
    from optuna.trial import TrialState
    from sqlalchemy import URL
except ModuleNotFoundError:
    require("tuning", optuna="optuna", sqlalchemy="sqlalchemy")
    raise

VERSION = 1
STUDY, BEST = "study.db", "best.toml"
SPACE: dict[str, Any] = {
    "optimizer.learning_rate": "1e-4:1e-2:log",
    "optimizer.weight_decay": "1e-6:1e-2:log",
    "model.width": [8, 12, 16, 24],
    "batch": [4, 8, 16, 32],
    "loss.kl_weight": "0:1",
    "loss.floor_db": "-80:-40",
    "loss.limit_db": "40:80",
    "loss.bins": [20, 40, 80],
    "loss.steepness": "0.1:2:log",
}
BAND_SPACE: dict[str, Any] = {
    **{name: SPACE[name] for name in ("optimizer.learning_rate", "optimizer.weight_decay", "batch")},
    "model.width": [16, 32, 64],
    "model.depth": [2, 3, 4],
    "model.blocks": [1, 2],
}
SPECKLE_SPACE: dict[str, Any] = {
    **{name: SPACE[name] for name in ("optimizer.learning_rate", "optimizer.weight_decay")},
    "model.width": [4, 10, 16],
    "model.complementary_width": [2, 4, 10],
    "model.dropout": "0:0.5",
    "batch": [32, 64, 100],
}


def default_space(config: Config) -> dict[str, Any]:
    return {SpeckleConfig: SPECKLE_SPACE, BandConfig: BAND_SPACE}.get(type(config), SPACE)


def tune(
    dataset: Dataset,
    config: Config,
    workdir: str | os.PathLike[str],
    *,
    trials: int,
    space: Mapping[str, Any] | None = None,
    make_task: Callable[[Config, Dataset], Task] = build_task,
    pruner: Any = None,
    on_trial: Callable[[Any], Any] = lambda trial: None,
) -> Any:
    """Run trials until the study in `workdir` has finished `trials`, and return the Optuna study.

    A trial that was cut short goes on from its checkpoint. The best settings so far are in `best.toml`.

    Args:
        config: The settings that are not searched.
        space: By dotted name, a list of choices, or a range as `"low:high"` or `"low:high:log"`.
        pruner: By default Optuna's median rule, which sees each validation.
        on_trial: Called with each trial as it finishes.
    """
    space = default_space(config) if space is None else space
    if not space:
        raise ValueError("there is nothing to search: name at least one setting")
    ranges = {name: _distribution(config, name, values) for name, values in space.items()}
    path = Path(workdir).resolve()
    identity = {name: value for name, value in config.identity().items() if name not in space}
    identity |= {"steps": config.steps, "epochs": config.epochs, "validate_every": config.validate_every}
    identity |= {"data": dataset.fingerprint, "search": dict(space)}
    with locked(path):
        study = _open(path, identity, pruner or optuna.pruners.MedianPruner())
        while (number := len(finished(study))) < trials:
            # Seeded by the number, a trial that was cut short draws the same settings again.
            study.sampler = optuna.samplers.TPESampler(seed=config.seed + number)
            trial = study.ask(ranges)
            trial.set_user_attr("run", folder := f"trial-{number:03}")
            score = _attempt(trial, make_task, dataset, config, path / folder)
            study.tell(trial, score, TrialState.PRUNED if score is None else TrialState.COMPLETE)
            _write_best(study, config, path)
            on_trial(finished(study)[-1])
        if not _write_best(study, config, path):
            raise ValueError(f"no trial in {path} trained to its end: run more, or search other ranges")
    return study


def finished(study: Any) -> list[Any]:
    return study.get_trials(states=(TrialState.COMPLETE, TrialState.PRUNED))


def _open(path: Path, identity: dict[str, Any], pruner: Any) -> Any:
    if (path / BEST).exists() and not (path / STUDY).exists():
        raise ValueError(f"{path} already holds {BEST}, which is not ours: choose another workdir")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    storage = URL.create("sqlite", database=str(path / STUDY)).render_as_string()
    study = optuna.create_study(
        storage=storage, study_name="usjax", direction="maximize", pruner=pruner, load_if_exists=True
    )
    if "usjax" not in study.user_attrs:
        study.set_user_attr("usjax", {"version": VERSION, "settings": identity})
    record, now = study.user_attrs["usjax"], json.loads(json.dumps(identity))
    check_version(record["version"], VERSION, path)
    if changed := [name for name, value in record["settings"].items() if now.get(name) != value]:
        raise ValueError(f"{path} holds a study with other {', '.join(changed)}: choose another workdir")
    for trial in study.get_trials(states=(TrialState.RUNNING,)):  # We hold the lock, so it was cut short.
        study.tell(trial.number, state=TrialState.FAIL)
    return study


def _attempt(
    trial: Any, make_task: Callable[..., Task], dataset: Dataset, base: Config, folder: Path
) -> float | None:
    """The trial's best validation score, or None if it was pruned or its settings cannot train."""
    config = base.changed(trial.params)
    reported: dict[int, float] = {}
    for earlier in trial.study.get_trials(states=(TrialState.FAIL,)):
        if earlier.user_attrs.get("run") == folder.name:
            reported |= earlier.intermediate_values
    for step, score in reported.items():
        trial.report(score, step)

    def report(row: dict[str, Any]) -> None:
        if "validation" in row:
            if row["step"] not in reported:
                trial.report(row["validation"][task.score], row["step"])
            if row["step"] < config.length(len(dataset.split("train"))) and trial.should_prune():
                raise optuna.TrialPruned

    try:
        task = make_task(config, dataset)
    except ValueError as error:
        make_task(base, dataset)  # If this fails too, the trial is not to blame.
        trial.set_user_attr("error", str(error))
        return None
    try:
        score = best_score(train(task, dataset, config, folder, on_step=report), task.score)
    except optuna.TrialPruned:
        return None
    except (FloatingPointError, jax.errors.JaxRuntimeError) as error:
        if isinstance(error, RuntimeError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        trial.set_user_attr("error", str(error).partition(". ")[0])
        return None
    return score if math.isfinite(score) else None


def _write_best(study: Any, config: Config, path: Path) -> bool:
    if found := bool(study.get_trials(states=(TrialState.COMPLETE,))):
        write_text(path / BEST, config.changed(study.best_params).to_toml())
    return found


def _distribution(config: Config, name: str, values: Any) -> Any:
    """Optuna's form of a range or a list, whose ends or choices must be valid settings."""
    if isinstance(values, list) and values and not any(isinstance(value, list | dict) for value in values):
        for value in values:
            config.changed({name: value})
        return optuna.distributions.CategoricalDistribution(values)
    text = str(values)
    try:
        low, high = map(float, text.removesuffix(":log").split(":"))
    except ValueError:
        raise ValueError(f"cannot search {name}={text}: write low:high, low:high:log or [a, b, c]") from None
    low, high = (config.changed({name: end}).flat()[name] for end in (low, high))
    if low > high or (text.endswith(":log") and low <= 0):
        raise ValueError(f"cannot search {name}={text}: the range must rise, and for log be above 0")
    kinds = optuna.distributions
    kind = kinds.IntDistribution if isinstance(low, int) else kinds.FloatDistribution
    return kind(low, high, log=text.endswith(":log"))
