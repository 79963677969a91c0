"""A run's folder: whose it is, its log and its checkpoints."""

import contextlib
import itertools
import json
import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np
import orbax.checkpoint as ocp

from usjax.io.models import MODEL_FILE
from usjax.io.outputs.atomic import write_text
from usjax.training.board import Board
from usjax.training.config import Config
from usjax.training.runs import (
    BOARD,
    CHECKPOINTS,
    CONFIG,
    LOG,
    RECORD,
    TRAINED_ON,
    VERSION,
    check_same_run,
    has_run,
)
from usjax.training.steps import State


class Workdir:
    """The log and checkpoints of a claimed folder. The log is never behind the newest checkpoint.

    Attributes:
        rows: The log up to that checkpoint, one row for each step.
    """

    def __init__(self, path: Path, manager: ocp.CheckpointManager, log: Any) -> None:
        self.path, self._manager, self._log = path, manager, log
        self._board: Board | None = None
        step = manager.latest_step() or 0
        log.seek(0)
        lines = list(itertools.islice(log, step))
        if len(lines) < step:
            raise ValueError(f"{path / LOG} has lost rows: restore it, or train in another workdir")
        log.truncate(sum(map(len, lines)))  # Later steps will be taken again.
        self.rows: list[dict[str, Any]] = [json.loads(line) for line in lines]

    def log(self, row: dict[str, Any], picture: np.ndarray | None = None) -> None:
        self._board = self._board or Board(self.path / BOARD, row["step"] - 1)
        self._board.add(row, picture)
        self._log.write(json.dumps(row).encode() + b"\n")
        self._log.flush()

    def save(self, state: State) -> None:
        """Save NumPy arrays in the background. They restore on any number of devices."""
        os.fsync(self._log.fileno())
        if self._board:
            self._board.flush()
        self._manager.save(int(state.step), args=ocp.args.StandardSave(state))

    def restore(self, like: State) -> State:
        return self._manager.restore(len(self.rows), args=ocp.args.StandardRestore(like))

    def note_examples(self, names: Collection[str]) -> None:
        write_text(self.path / TRAINED_ON, json.dumps(sorted(names), indent=0))

    def close(self) -> None:
        if self._board:
            self._board.close()


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other processes out of a folder. The lock goes with the process, however that ends."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(path / ".lock", blocking=False))
        except filelock.Timeout:
            raise ValueError(f"{path} is in use by a live run: stop it, or choose another workdir") from None
        yield


@contextlib.contextmanager
def claim(folder: str | os.PathLike[str], config: Config, fingerprint: str) -> Iterator[Workdir]:
    """Open a folder that is new or holds this same run, and keep other processes out of it."""
    path = Path(folder).resolve()  # Orbax fails on a relative path, and only in a background thread.
    with contextlib.ExitStack() as stack:
        stack.enter_context(locked(path))
        if has_run(path):
            check_same_run(path, config, fingerprint)
        else:
            check_unused(path)
            record = {"version": VERSION, "data": fingerprint, "settings": config.identity()}
            write_text(path / RECORD, json.dumps(record, indent=2))
        write_text(path / CONFIG, config.to_toml())
        manager = stack.enter_context(_checkpoints(path / CHECKPOINTS))
        run = Workdir(path, manager, stack.enter_context((path / LOG).open("a+b")))
        yield stack.enter_context(contextlib.closing(run))


def check_folder(path: Path) -> None:
    if file := next((each for each in (path, *path.parents) if each.is_file()), None):
        raise ValueError(f"{file} is a file, and a run needs a folder: choose another --workdir")


def check_unused(path: Path) -> None:
    """Refuse a folder without a run, if starting one there would overwrite something."""
    check_folder(path)
    if taken := [name for name in (CONFIG, LOG, CHECKPOINTS, MODEL_FILE) if (path / name).exists()]:
        raise ValueError(f"{path} already holds {taken[0]}, which is not ours: choose another workdir")


def newest_checkpoint(path: Path) -> int:
    """The step of the run's newest whole checkpoint, or 0. Looking changes nothing."""
    folder = path / CHECKPOINTS
    return max(ocp.utils.checkpoint_steps(folder), default=0) if folder.is_dir() else 0


def _checkpoints(folder: Path) -> ocp.CheckpointManager:
    """Every host has the whole state, so this one saves it without waiting for the others."""
    folder.mkdir(exist_ok=True)
    host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
    options = ocp.CheckpointManagerOptions(
        max_to_keep=2, cleanup_tmp_directories=True, create=False, multiprocessing_options=alone
    )
    handler = ocp.StandardCheckpointHandler(multiprocessing_options=alone)
    return ocp.CheckpointManager(folder, options=options, item_handlers=handler)
