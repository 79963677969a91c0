"""`usjax beamform`."""

from collections.abc import Sequence
from typing import Annotated

from typer import Option

from usjax import workflows
from usjax.cli.forms import LOCATION, File
from usjax.cli.progress import progress
from usjax.cli.text import say
from usjax.workflows.options import BeamformerOptions, DynamicRange, GridOptions, RecordingOptions


def beamform(
    file: File,
    out: Annotated[
        list[str],
        Option(
            "--out",
            "-o",
            metavar=LOCATION,
            help="A .h5, .uff, .png, .mp4 or .gif to write. Repeat it. A PNG goes beside it.",
        ),
    ],
    reading: RecordingOptions,
    grid: GridOptions,
    processing: BeamformerOptions,
    dynamic_range: DynamicRange = 60.0,
) -> None:
    """Form images from channel data."""
    with progress() as show:
        done = workflows.beamform(
            file,
            out,
            reading=reading,
            grid=grid,
            processing=processing,
            dynamic_range=dynamic_range,
            on_progress=show,
        )
    if ", part " in str(done.recording.format):
        say(f"Read {done.recording.format}: choose another with --part")
    print_assumed(done.assumed)
    say(f"Wrote {', '.join(map(str, done.files))}")


def print_assumed(parameters: Sequence["workflows.Parameter"]) -> None:
    if assumed := [f"{name} {value} ({source})" for name, value, source in parameters]:
        say(f"Not from the file: {'; '.join(assumed)}")
