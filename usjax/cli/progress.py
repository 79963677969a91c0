"""A progress bar for long jobs."""

import contextlib
import sys
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress(label: str) -> Iterator[Callable[..., None]]:
    """Yield `show(done, total, note="")`. It draws a bar on a terminal, and a line each tenth in a log."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, TextColumn

    columns = (
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        TextColumn("{task.fields[note]}", markup=False),
    )
    log = sys.stdout  # A job may silence its libraries by replacing it.
    with Progress(*columns, console=Console(stderr=True), disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task(label, visible=False, start=False, note="")

        def show(done: int, total: int, note: str = "") -> None:
            bar.start_task(task)
            bar.update(task, completed=done, total=total, note=note, visible=True)
            if bar.disable and 10 * done // total != 10 * (done - 1) // total:
                print(f"{label} {done}/{total} {note}".rstrip(), file=log, flush=True)

        yield show
