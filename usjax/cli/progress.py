"""Showing the progress of long jobs."""

import contextlib
import sys
from collections.abc import Iterator

from usjax.workflows.reporting import OnProgress, Progress


@contextlib.contextmanager
def progress() -> Iterator[OnProgress]:
    """Yield a workflow's `on_progress`. It draws a bar on a terminal, or logs a line each tenth."""
    if sys.stderr.isatty():
        with contextlib.closing(_Bars()) as bars:
            yield bars.show
        return
    log = sys.stdout  # A job may silence its libraries by replacing it.
    latest = Progress("", 0, 0)

    def print_tenths(progress: Progress) -> None:
        nonlocal latest
        job, done, total, detail = progress
        before = latest.done if latest.job == job and latest.done < done else done - 1
        if 10 * done // total != 10 * before // total:
            print(f"{job} {done}/{total} {detail}".rstrip(), file=log, flush=True)
        latest = progress

    yield print_tenths


class _Bars:
    """One bar after another. Each stays on the terminal once its job has ended."""

    def __init__(self) -> None:
        from rich import console, progress

        self._bar = progress.Progress(
            *progress.Progress.get_default_columns(),
            progress.MofNCompleteColumn(),
            progress.TextColumn("{task.fields[detail]}", markup=False),
            console=console.Console(stderr=True),
            redirect_stdout=sys.stdout.isatty(),
        )

    def show(self, progress: Progress) -> None:
        job, done, total, detail = progress
        if any(task.description != job or task.completed > done for task in self._bar.tasks):
            self.close()
        if not self._bar.tasks:
            self._bar.add_task(job, total=total, detail=detail)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=done, total=total, detail=detail)
        if done == total:
            self.close()

    def close(self) -> None:
        for task in self._bar.task_ids:
            self._bar.stop()
            self._bar.remove_task(task)
