"""A run's checkpoints: which are whole, whether any are lost, and saving them with Orbax.

A checkpoint is a folder named after its step. It is whole once it holds `LAST_PART`: on a disk Orbax renames
the finished folder into place, and in a bucket that part is uploaded last. The run's manifest then records
it. The manifest lies outside `checkpoints/`, so it still tells of a checkpoint that someone has deleted.
"""

import contextlib
import json
import logging
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import orbax.checkpoint as ocp

from usjax.io.errors import FileError, reading
from usjax.io.locations import Lease, Location, file_sizes, remove
from usjax.io.outputs.atomic import write_text
from usjax.io.urls import NO_ROOM
from usjax.training import runs
from usjax.training.config import Config
from usjax.training.runs import CHECKPOINTS, MANIFEST, Row
from usjax.training.steps import State

KEPT = 2
LAST_PART = "_CHECKPOINT_METADATA"
_UNFINISHED = ".orbax-checkpoint-tmp"

HasEnded = Callable[[Config, list[Row]], bool]
"""Whether a run with these settings has ended, once it has logged these rows."""


def newest(workdir: Location) -> int:
    """The step of the run's newest whole checkpoint, or 0. Looking changes nothing."""
    return max(_whole(workdir), default=0)


def check_none_lost(workdir: Location, has_ended: HasEnded | None = None) -> None:
    """Refuse a run whose newest checkpoint is gone. Training it again would replace its model and its log.

    Args:
        has_ended: For a run without a manifest, whose settings alone may not say how long it is.
    """
    if (workdir / MANIFEST).exists():
        with reading(workdir / MANIFEST):
            manifest = json.loads((workdir / MANIFEST).read_bytes())
            saved, parts = int(manifest["step"]), dict(manifest["files"])
        found = newest(workdir)
        is_lost = found < saved or (found == saved and not parts.items() <= _parts(workdir, saved).items())
    else:
        saved = _saved_by_log(workdir, has_ended)
        is_lost = saved > 0
    if is_lost:
        raise ValueError(
            f"{workdir} has lost its checkpoint of step {saved}, and training there again would overwrite "
            f"its model and log. Restore {workdir / CHECKPOINTS / str(saved)}, or train in another workdir, "
            f"where `start_from` {workdir} takes over the best weights"
        )


def record(workdir: Location, held: Lease) -> None:
    """Put the newest checkpoint in the manifest. Then delete those that are unfinished, or old."""
    kept = sorted(_whole(workdir))[-KEPT:]
    step = max(kept, default=0)
    manifest = {"step": step, "files": _parts(workdir, step)}
    held.check()
    write_text(workdir / MANIFEST, json.dumps(manifest, indent=2))
    for folder in _folders(workdir):
        if folder.name not in map(str, kept):
            held.check()
            (folder / LAST_PART).unlink(missing_ok=True)  # First: the rest must not pass for whole.
            remove(folder)


class Saver:
    """Orbax, in a local folder. Every host has the whole state, so this one saves without the others."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()  # Orbax refuses a relative path.
        self._folder.mkdir(exist_ok=True)
        host = jax.process_index()
        alone = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
        options = ocp.CheckpointManagerOptions(
            create=False, enable_async_checkpointing=False, multiprocessing_options=alone
        )
        handler = ocp.StandardCheckpointHandler(multiprocessing_options=alone)
        self._manager = ocp.CheckpointManager(self._folder, options=options, item_handlers=handler)
        self.close = self._manager.close

    def save(self, state: State) -> Path:
        """Write NumPy arrays, which restore on any number of devices, and return their folder.

        Raises:
            OSError: If that fails. Nothing of the checkpoint is left, and earlier ones are untouched.
        """
        folder = self._folder / str(int(state.step))
        try:
            with _without_tracebacks():
                self._manager.save(int(state.step), args=ocp.args.StandardSave(state))
            (folder / LAST_PART).stat()
        except Exception as error:  # TensorStore raises ValueError for a full disk.
            _remove_failed(folder)
            for number in NO_ROOM:
                if os.strerror(number) in str(error):
                    raise OSError(number, os.strerror(number)) from error
            raise OSError(f"Orbax failed: {error}") from error
        return folder

    def restore(self, step: int, like: State, shown: Location) -> State:
        """The state at `step`. An error names the checkpoint as `shown`."""
        try:
            with _without_tracebacks():
                return self._manager.restore(step, args=ocp.args.StandardRestore(like))
        except Exception as error:  # A damaged file can raise nearly anything.
            cause = str(error).partition("\n")[0][:200]
            raise FileError(shown, f"is damaged, or is of another network ({cause})") from error


def _remove_failed(folder: Path) -> None:
    """Remove what a failed save wrote. TensorStore's other writes end later, and make their folders anew."""
    for _ in range(5):
        time.sleep(0.2)
        for left in (folder, *folder.parent.glob(f"{folder.name}{_UNFINISHED}*")):
            with contextlib.suppress(OSError):
                remove(left)


@contextlib.contextmanager
def _without_tracebacks() -> Iterator[None]:
    """Keep a failure to the one exception that is raised.

    Each of Orbax's threads logs the exception that it passes on. TensorStore's other requests end later, and
    find that Orbax has closed its event loop, so after a failure that one complaint stays hidden.
    """
    loggers, complain = [logging.getLogger(name) for name in ("absl", "asyncio")], sys.unraisablehook

    def is_wanted(entry: logging.LogRecord) -> bool:
        return entry.levelno < logging.ERROR or entry.thread == threading.main_thread().ident

    sys.unraisablehook = lambda fault: (
        None if str(fault.exc_value) == "Event loop is closed" else complain(fault)
    )
    for logger in loggers:
        logger.addFilter(is_wanted)
    try:
        yield
        sys.unraisablehook = complain
    finally:
        for logger in loggers:
            logger.removeFilter(is_wanted)


def _folders(workdir: Location) -> list[Location]:
    """Those of all checkpoints, whole or not."""
    folder = workdir / CHECKPOINTS
    found: list[Location] = list(folder.iterdir()) if folder.is_dir() else []
    return [each for each in found if re.fullmatch(rf"\d+({re.escape(_UNFINISHED)}.*)?", each.name)]


def _whole(workdir: Location) -> list[int]:
    return [
        int(each.name) for each in _folders(workdir) if each.name.isdigit() and (each / LAST_PART).exists()
    ]


def _parts(workdir: Location, step: int) -> dict[str, int]:
    sizes = file_sizes(workdir / CHECKPOINTS / str(step))
    # A file manager's hidden files come and go.
    return {name: size for name, size in sizes.items() if not re.search(r"(^|/)\.", name)}


def _saved_by_log(workdir: Location, has_ended: HasEnded | None) -> int:
    """The step of a checkpoint that is missing though the log shows that it was saved, or 0.

    Runs stored by 0.1.0 have no manifest. They logged a step, and then saved it in the background. A save
    that was cut short left an unfinished folder, or no later row.
    """
    rows, found = runs.logged_rows(workdir), newest(workdir)
    if len(rows) <= found:
        return 0
    if isinstance(workdir, Path) and not (workdir / CHECKPOINTS).is_dir():  # It was made before the log.
        return len(rows)
    config, last = runs.saved_config(workdir), len(rows)
    is_last_step = last % config.validate_every or last >= (config.steps or last + 1)
    ended = "validation" in rows[-1] and (is_last_step or (has_ended and has_ended(config, rows)))
    due = [step for step in range(found + 1, last) if step % config.checkpoint_every == 0]
    due += [last] if ended else []
    if not due or any(each.name.startswith(f"{due[0]}{_UNFINISHED}") for each in _folders(workdir)):
        return 0
    return due[-1]
