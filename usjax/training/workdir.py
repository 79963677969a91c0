"""A run's folder, while we train in it: its log, its checkpoints and its best model."""

import collections
import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from usjax.io.errors import unwritable
from usjax.io.locations import (
    InUseError,
    Lease,
    Location,
    PathLike,
    Url,
    file_sizes,
    lease,
    local_copy,
    locate,
    remove,
)
from usjax.io.models import MODEL_FILE
from usjax.io.outputs.atomic import replacing, write_text
from usjax.training import checkpoints, runs
from usjax.training.board import Board
from usjax.training.config import Config
from usjax.training.runs import BOARD, CHECKPOINTS, CONFIG, LOG, MANIFEST, RECORD, TRAINED_ON, VERSION, Row
from usjax.training.steps import State


class Workdir:
    """A claimed folder on a disk. The log is never behind the newest checkpoint.

    Attributes:
        location: The run's folder.
        path: The local folder in which to write the run's files, such as its model.
        rows: The log up to the newest checkpoint, one row for each step.
    """

    def __init__(self, location: Location, path: Path, held: Lease) -> None:
        self.location, self.path, self._held = location, path, held
        step = checkpoints.newest(location)
        lines = runs.logged_lines(location)[:step]  # Later steps will be taken again.
        if len(lines) < step:
            raise ValueError(f"{location / LOG} has lost rows: restore it, or train in another workdir")
        self.rows: list[Row] = [json.loads(line) for line in lines]
        checkpoints.record(location, held)
        self._begin_log(b"".join(lines))
        self._saver = checkpoints.Saver(path / CHECKPOINTS)
        self._log = (path / LOG).open("ab")
        self._board: Board | None = None
        self._background = ThreadPoolExecutor(1, "usjax checkpoints")
        self._saves: list[Future[None]] = []

    def log(self, row: Row, picture: np.ndarray | None = None) -> None:
        with self._writing():
            self._board = self._board or Board(self.path / BOARD, row["step"] - 1)
            self._board.add(row, picture)
            self._log.write(json.dumps(row).encode() + b"\n")
            self._log.flush()

    def save(self, state: State) -> None:
        """Save NumPy arrays in the background. If that fails, the next save or `close` raises."""
        with self._writing():
            self._prepare_save()
        self._saves.append(self._background.submit(self._store, state))

    def restore(self, like: State) -> State:
        step = len(self.rows)
        return self._saver.restore(step, like, self.location / CHECKPOINTS / str(step))

    def note_examples(self, names: Collection[str]) -> None:
        write_text(self.location / TRAINED_ON, json.dumps(sorted(names), indent=0))

    def close(self) -> None:
        """Wait for the saves under way."""
        with self._writing(), contextlib.ExitStack() as stack:
            for close in self._saver.close, self._log.close, self._close_board, self._background.shutdown:
                stack.callback(close)
            self._wait()

    def _begin_log(self, kept: bytes) -> None:
        with (self.path / LOG).open("ab") as log:
            log.truncate(len(kept))

    def _prepare_save(self) -> None:
        self._wait()
        os.fsync(self._log.fileno())
        if self._board:
            self._board.flush()

    def _store(self, state: State) -> None:
        self._saver.save(state)
        checkpoints.record(self.location, self._held)

    def _wait(self) -> None:
        while self._saves:
            self._saves.pop(0).result()

    def _close_board(self) -> None:
        board, self._board = self._board, None
        if board:
            board.close()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            is_remote = str(error.filename).startswith(str(self.location))
            raise unwritable(self.location if is_remote else self.path, error) from error


class BucketWorkdir(Workdir):
    """A claimed folder in a bucket. Its files are written in a temporary folder, and a thread uploads them.

    Each save sends the model and TensorBoard's events, then the log, then the checkpoint. Training never
    waits for it: a checkpoint whose upload has not begun gives way to a newer one.
    """

    location: Url

    def __init__(self, location: Url, scratch: Path, held: Lease) -> None:
        self._outbox, self._unsent = scratch / "outbox", collections.deque[tuple[str, Path]]()
        self._has_failed = False
        for folder in self._outbox, scratch / "run":
            folder.mkdir()
        super().__init__(location, scratch / "run", held)

    def restore(self, like: State) -> State:
        name = f"{CHECKPOINTS}/{len(self.rows)}"
        for part in (self.location / name).files():
            (self.path / name / part).parent.mkdir(parents=True, exist_ok=True)
            (self.location / name / part).download(self.path / name / part)
        try:
            return super().restore(like)
        finally:
            remove(self.path / name)

    def close(self) -> None:
        """Wait for the saves under way, and send what was logged after the last."""
        super().close()
        if not self._has_failed:
            with self._writing():
                self._collect()
                self._send_files()

    def _begin_log(self, kept: bytes) -> None:
        (self.path / LOG).write_bytes(kept)
        self._sent_log = kept

    def _prepare_save(self) -> None:
        self._saves = [save for save in self._saves if not save.cancel()]
        while self._saves and self._saves[0].done():
            self._saves.pop(0).result()
        self._close_board()  # An object cannot be appended to, so later events go in a file of their own.
        self._collect()

    def _collect(self) -> None:
        """Move the finished files to where training cannot change them while they are sent."""
        batch = Path(tempfile.mkdtemp(dir=self._outbox))
        for entry in list(self.path.iterdir()):
            if entry.name not in (LOG, CHECKPOINTS):
                entry.rename(batch / entry.name)
        self._unsent.extend((name, batch / name) for name in file_sizes(batch))

    def _store(self, state: State) -> None:
        if self._has_failed:
            return
        self._has_failed = True
        folder = self._saver.save(state)
        self._send_files()
        for part in sorted(file_sizes(folder), key=lambda part: part == checkpoints.LAST_PART):
            self._held.check()
            (self.location / CHECKPOINTS / folder.name / part).upload(folder / part)
        remove(folder)
        checkpoints.record(self.location, self._held)
        self._has_failed = False

    def _send_files(self) -> None:
        # Of a model that was exported several times, only the last is sent.
        files = [self._unsent.popleft() for _ in range(len(self._unsent))]
        for name, file in dict(files).items():
            self._held.check()
            (self.location / name).upload(file)
        for _, file in files:
            file.unlink()
        if (log := b"".join(runs.logged_lines(self.path))) != self._sent_log:
            self._held.check()
            (self.location / LOG).write_bytes(log)
            self._sent_log = log


@contextlib.contextmanager
def locked(folder: Location, on_note: Callable[[str], object] = lambda note: None) -> Iterator[Lease]:
    """Keep other processes out of a folder. One that was killed does not keep us out."""
    with contextlib.ExitStack() as stack:
        try:
            held = stack.enter_context(lease(folder, on_note=on_note))
        except InUseError as error:
            raise ValueError(
                f"{folder} is in use by a live run: stop it, or choose another workdir"
            ) from error
        yield held


@contextlib.contextmanager
def claim(
    folder: PathLike,
    config: Config,
    fingerprint: str,
    task: Mapping[str, object],
    on_note: Callable[[str], object] = lambda note: None,
) -> Iterator[Workdir]:
    """Open a folder that is new or holds this same run, and keep other processes out of it."""
    path = locate(folder).resolve()
    with contextlib.ExitStack() as stack:
        held = stack.enter_context(locked(path, on_note))
        if runs.has_run(path):
            runs.check_same_run(path, config, fingerprint)
            checkpoints.check_none_lost(path)
            _keep_unaccounted_progress(path, on_note)
        else:
            check_unused(path)
            record = {"version": VERSION, "data": fingerprint, "task": task, "settings": config.identity()}
            write_text(path / RECORD, json.dumps(record, indent=2))
        if isinstance(path, Url):
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="usjax-run-")))
            run: Workdir = BucketWorkdir(path, scratch, held)
        else:
            run = Workdir(path, path, held)
        stack.callback(run.close)
        write_text(path / CONFIG, config.to_toml())
        yield run


def _keep_unaccounted_progress(path: Location, on_note: Callable[[str], object]) -> None:
    """Copy the model and log of a run without a manifest, if its log goes past its newest checkpoint.

    0.1.0 wrote no manifest. So a run that it saved on SIGTERM, and whose checkpoint was then deleted, looks
    just like one that was killed. Either takes those steps again, and loses nothing by it.
    """
    logged, saved = len(runs.logged_lines(path)), checkpoints.newest(path)
    if (path / MANIFEST).exists() or logged <= saved:
        return
    kept = path / f"{runs.KEPT}{logged}"
    names = [file.name for file in path.iterdir() if file.is_file() and not file.name.startswith(".")]
    with replacing(*(kept / name for name in names)) as drafts:
        for name, draft in zip(names, drafts, strict=True):
            shutil.copyfile(local_copy(path / name), draft)
    on_note(
        f"Steps {saved + 1} to {logged} have no checkpoint, and will be repeated. "
        f"Their model and log are copied to {kept}"
    )


def check_folder(path: Location) -> None:
    places = (path,) if isinstance(path, Url) else (path, *path.parents)
    if file := next((each for each in places if each.is_file()), None):
        raise ValueError(f"{file} is a file, and a run needs a folder: choose another `workdir`")


def check_unused(path: Location) -> None:
    """Refuse a folder without a run, if starting one there would overwrite something."""
    check_folder(path)
    if taken := [name for name in (CONFIG, LOG, CHECKPOINTS, MANIFEST, MODEL_FILE) if (path / name).exists()]:
        raise ValueError(
            f"{path} already holds {taken[0]}, which usjax did not write: choose another workdir"
        )
