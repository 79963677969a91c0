"""Which run a folder holds."""

import contextlib
import json
import re
from typing import TypeAlias

from usjax._core.records import Record
from usjax.io.datasets.pseudonyms import coded_name
from usjax.io.errors import check_version
from usjax.io.locations import Location, check_bucket
from usjax.training.config import Config, load_config
from usjax.training.settings import FROM_PYTHON

VERSION = 2
"""Version 2 adds the `task`, and divides the pairs by the references there."""
RECORD, CONFIG, LOG, CHECKPOINTS = "run.json", "config.toml", "metrics.jsonl", "checkpoints"
TRAINED_ON, BOARD, MANIFEST = "trained_on.json", "tensorboard", "last_checkpoint.json"
KEEPER = "keeper.json"
"""On every host of a job: which of them keeps the run."""
KEPT = "kept-step-"
"""With a step's number, the folder of a model and a log that training would have replaced."""

Row: TypeAlias = Record
"""One step in the log: its number, loss and timings, and any scores under `validation`."""
STARTING = "starting_validation"
"""In the first row of a run with `start_from`: the scores of those weights, before any step."""


def has_run(path: Location) -> bool:
    return (path / RECORD).is_file()


def saved_config(path: Location) -> Config:
    """The settings that the run in `path` last ran with."""
    if not has_run(path):
        check_bucket(path)
        raise FileNotFoundError(f"{path} holds no run: make one with `usjax train --workdir {path}`")
    _record(path)
    return load_config(path / CONFIG)


def data_fingerprint(path: Location) -> str:
    return _record(path)["data"]


def identity(path: Location) -> tuple[str, dict[str, object]]:
    """The fingerprint of the run's data, and the settings that decide its weights."""
    record = _record(path)
    return record["data"], record["settings"]


def task_record(path: Location) -> Record:
    """What the run's task told of itself. Version 1 has nothing."""
    return _record(path).get("task", {})


def is_from_python(path: Location) -> bool:
    """Whether the run trained on arrays that are in no stored dataset."""
    if task_record(path):
        return saved_config(path).data.name == FROM_PYTHON
    # Version 1 named a dataset whatever it had. But a stored one's fingerprint is always a hash.
    return not re.fullmatch("[0-9a-f]{64}", data_fingerprint(path))


def trained_on(path: Location) -> set[str]:
    """The names of the examples that the run trained on, or that the run it started from did."""
    saved_config(path)
    if not (path / TRAINED_ON).is_file():
        raise ValueError(f"{path} has no {TRAINED_ON}: to write it, run its `usjax train` command again")
    names = set(json.loads((path / TRAINED_ON).read_bytes()))
    # Version 1 named recorded examples by their files.
    return names if task_record(path) or is_from_python(path) else set(map(coded_name, names))


def logged_lines(path: Location) -> list[bytes]:
    """The lines of the run's log, without a last one that a kill cut short."""
    lines = (path / LOG).read_bytes().splitlines(keepends=True) if (path / LOG).exists() else []
    return [line for line in lines if line.endswith(b"\n")]


def logged_rows(path: Location) -> list[Row]:
    """The rows of the run's log, up to any that a crash of the machine has left unreadable."""
    rows = []
    with contextlib.suppress(json.JSONDecodeError, UnicodeDecodeError):
        for line in logged_lines(path):
            rows.append(json.loads(line))
    return rows


def check_same_run(path: Location, config: Config, fingerprint: str | None = None) -> None:
    """Refuse other settings, or other data, than the run in `path` began with."""
    record = _record(path)
    # A setting that is newer than the run had its default there.
    before, now = type(config)().identity() | record["settings"], config.identity()
    if before["model.name"] != now["model.name"]:
        raise ValueError(
            f"{path} holds a different run, whose model.name is {before['model.name']}, not "
            f"{now['model.name']}. Choose another workdir, or give `network` {before['model.name']} "
            f"and that run's settings, {path / CONFIG}"
        )
    if fingerprint == record["data"]:  # They are the same examples, by whatever name.
        del now["data.name"]
    if changes := [
        f"{name} is {before[name]}, not {now[name]}"
        for name in now
        if now[name] != before.get(name, now[name])
    ]:
        raise ValueError(
            f"{path} holds a different run, whose {' and '.join(changes)}. "
            f"Choose another workdir, or resume that run with `usjax train --config {path / CONFIG}`"
        )
    if fingerprint not in (None, record["data"]):
        raise ValueError(
            f"{path} holds a run on other data: {config.data.name} has changed since it began. "
            "Give the `data_dir` that has the old data, or train in another workdir"
        )


def _record(path: Location) -> Record:
    try:
        record = json.loads((path / RECORD).read_bytes())
        version = int(record["version"])
    except (ValueError, KeyError, TypeError):
        raise ValueError(
            f"{path / RECORD} is not the record of a usjax run: choose another workdir"
        ) from None
    check_version(version, VERSION, path)
    return record
