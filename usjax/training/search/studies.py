"""Searching for settings with Optuna. Each trial is an ordinary run, scored on the validation split."""

import contextlib
import json
import math
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import jax

from usjax._core.extras import require
from usjax.enhancement import Network
from usjax.io.errors import check_version
from usjax.io.locations import Lease, Location, PathLike, Url, check_writable, locate
from usjax.io.outputs.atomic import write_text
from usjax.training import runs
from usjax.training.choosing import task_maker
from usjax.training.config import Config, with_network
from usjax.training.interface import Dataset, Task, score_of
from usjax.training.loop import best_score, train
from usjax.training.recording import RecordedTask
from usjax.training.tasks.enhancer import LossFunction
from usjax.training.workdir import locked

try:
    import optuna
    from optuna.distributions import BaseDistribution
    from optuna.pruners import BasePruner
    from optuna.trial import FrozenTrial, TrialState
    from sqlalchemy import URL
except ModuleNotFoundError:
    require("tuning", optuna="optuna", sqlalchemy="sqlalchemy")
    raise

VERSION = 2
"""Version 1 scored enhancers by PSNR, and goes on doing so."""
STUDY, BEST = "study.db", "best.toml"


def tune(
    dataset: Dataset,
    config: Config,
    workdir: PathLike,
    *,
    trials: int,
    space: Mapping[str, object] | None = None,
    network: Network | None = None,
    loss: LossFunction | None = None,
    make_task: Callable[[Config, Dataset], Task] | None = None,
    pruner: BasePruner | None = None,
    on_trial: Callable[[FrozenTrial], object] = lambda trial: None,
) -> optuna.Study:
    """Run trials until the study in `workdir` has finished `trials`, and return the Optuna study.

    A trial that was cut short goes on from its checkpoint. The best settings so far are in `best.toml`.

    Args:
        config: The settings that are not searched.
        space: By dotted name, a list of choices, or a range as `"low:high"` or `"low:high:log"`.
        network, loss: As for `build_task`. The fields of your own network are searched as `model.FIELD`.
        make_task: In place of `build_task`, for a `Task` of your own.
        pruner: By default Optuna's median rule, which sees each validation.
        on_trial: Called with each trial as it finishes.
    """
    config = with_network(config, network)
    make_task = make_task or task_maker(config, network, loss)
    space = config.search_space if space is None else space
    if not space:
        raise ValueError("there is nothing to search: name at least one setting")
    ranges = {name: _distribution(config, name, values) for name, values in space.items()}
    path = locate(workdir).resolve()
    check_writable(path)
    identity = {name: value for name, value in config.identity().items() if name not in space}
    identity |= {"steps": config.steps, "epochs": config.epochs, "validate_every": config.validate_every}
    identity |= {"data": dataset.fingerprint, "search": dict(space)}
    with locked(path) as held, _database(path, held) as (storage, upload):
        study = _open(path, storage, identity, pruner or optuna.pruners.MedianPruner())
        while (number := len(finished(study))) < trials:
            # Seeded by the number, a trial that was cut short draws the same settings again.
            study.sampler = optuna.samplers.TPESampler(seed=config.seed + number)
            trial = study.ask(ranges)
            trial.set_user_attr("run", folder := f"trial-{number:03}")
            upload()
            score = _attempt(trial, make_task, dataset, config, path / folder)
            study.tell(trial, score, TrialState.PRUNED if score is None else TrialState.COMPLETE)
            upload()
            _write_best(study, config, path)
            on_trial(finished(study)[-1])
        if not _write_best(study, config, path):
            raise ValueError(f"no trial in {path} trained to its end: run more, or search other ranges")
        return _in_memory(study, storage) if isinstance(path, Url) else study


def finished(study: optuna.Study) -> list[FrozenTrial]:
    return study.get_trials(states=(TrialState.COMPLETE, TrialState.PRUNED))


@contextlib.contextmanager
def _database(path: Location, held: Lease) -> Iterator[tuple[str, Callable[[], None]]]:
    """Optuna's name for the study's database, and a function that brings the one in `path` up to date.

    SQLite needs a local file, so a study in a bucket works on a copy.
    """

    def storage(file: Path) -> str:
        return URL.create("sqlite", database=str(file)).render_as_string()

    if isinstance(stored := path / STUDY, Path):
        yield storage(stored), lambda: None
        return
    with tempfile.TemporaryDirectory(prefix="usjax-study-") as scratch:
        copy = Path(scratch, STUDY)

        def upload() -> None:
            held.check()
            stored.upload(copy)

        if stored.exists():
            stored.download(copy)
        yield storage(copy), upload


def _in_memory(study: optuna.Study, storage: str) -> optuna.Study:
    """A copy that outlives the database."""
    memory = optuna.storages.InMemoryStorage()
    optuna.copy_study(from_study_name=study.study_name, from_storage=storage, to_storage=memory)
    return optuna.load_study(study_name=study.study_name, storage=memory)


def _open(path: Location, storage: str, identity: Mapping[str, object], pruner: BasePruner) -> optuna.Study:
    if (path / BEST).exists() and not (path / STUDY).exists():
        raise ValueError(f"{path} already holds {BEST}, which tuning did not write: choose another workdir")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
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
    trial: optuna.Trial, make_task: Callable[..., Task], dataset: Dataset, base: Config, folder: Location
) -> float | None:
    """The trial's best validation score, or None if it was pruned or its settings cannot train."""
    config = base.changed(trial.params)
    earlier = {row["step"]: row["validation"] for row in runs.logged_rows(folder) if "validation" in row}

    def report(row: runs.Row) -> None:
        if "validation" in row:
            if row["step"] not in earlier:
                trial.report(score_of(row["validation"], task.score), row["step"])
            if row["step"] < config.length(len(dataset.split("train"))) and trial.should_prune():
                raise optuna.TrialPruned

    try:
        task = make_task(config, dataset)
    except ValueError as error:
        make_task(base, dataset)  # If this fails too, the trial is not to blame.
        trial.set_user_attr("error", str(error))
        return None
    if trial.study.user_attrs["usjax"]["version"] == 1 and isinstance(task, RecordedTask):
        task.resume({})  # In the units and by the score of the earlier trials, which recorded nothing.
    for step, scores in earlier.items():  # From before it was cut short.
        trial.report(score_of(scores, task.score), step)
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


def _write_best(study: optuna.Study, config: Config, path: Location) -> bool:
    if found := bool(study.get_trials(states=(TrialState.COMPLETE,))):
        write_text(path / BEST, config.changed(study.best_params).to_toml())
    return found


def _distribution(config: Config, name: str, values: object) -> BaseDistribution:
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
