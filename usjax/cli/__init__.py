"""The `usjax` command. Modules here import JAX only once a command runs, which keeps `--help` instant."""

import atexit
import contextlib
import gc
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import metadata
from io import TextIOWrapper
from typing import Annotated

import typer

from usjax.cli import (
    beamform,
    dataset,
    demo,
    doppler,
    enhance,
    evaluate,
    info,
    measure,
    reproduce,
    simulate,
    speckle,
    track,
    train,
    tune,
)
from usjax.cli.commands import command
from usjax.cli.text import printable

_INTERRUPTED = 130

app = typer.Typer(
    help="Ultrafast ultrasound in JAX.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command()(command(info.info))
app.command()(command(beamform.beamform))
app.command()(command(doppler.doppler))
app.command()(command(measure.measure))
app.command()(command(simulate.simulate))
app.command()(command(enhance.enhance))
app.command()(command(track.track))
app.command()(command(train.train))
app.command()(command(evaluate.evaluate))
app.command()(command(tune.tune))
app.command()(command(reproduce.reproduce))
app.command()(command(demo.demo))
app.add_typer(dataset.app, name="dataset")
app.add_typer(speckle.app, name="speckle")


@app.callback(invoke_without_command=True)
def _options(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    if version:
        print(f"usjax {metadata.version('usjax')}")
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. If it fails, print one plain line on standard error and exit with a non-zero status."""
    if is_ours := "jax" not in sys.modules:  # Otherwise the process is a program's that calls us.
        # Imports and tracing make a million objects that stay. Spare the collector from searching them.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
        if isinstance(sys.stdout, TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")  # For ° and µ in any locale.
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that unfinished outputs are removed.
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _warn
            status = typer.main.get_command(app).main(
                list(arguments) or ["--help"], "usjax", standalone_mode=False
            )
    except typer.TyperException as error:
        status = _complain(error.format_message(), 2)
    except OSError as error:
        named = error.filename and error.strerror
        status = _complain(f"{error.filename}: {str(error.strerror).lower()}" if named else str(error), 1)
    except (ValueError, ImportError, MemoryError) as error:
        status = _complain(str(error) or "out of memory", 1)
    except RuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        status = _complain("out of memory: use a smaller grid or batch, or fewer transmits", 1)
    if status == _INTERRUPTED and is_ours:
        _complain("stopped", status)
        with contextlib.suppress(OSError):
            sys.stdout.flush()
        os._exit(status)  # XLA may still be compiling in a thread, and would crash as Python shuts down.
    if isinstance(status, int) and status:
        sys.exit(status)


def _complain(message: str, status: int) -> int:
    print(f"usjax: {printable(message)}", file=sys.stderr)
    return status


def _warn(message: Warning | str, *_: object, **__: object) -> None:
    """Show a warning as one plain line, without the source that gave it."""
    _complain(f"warning: {message}", 0)
