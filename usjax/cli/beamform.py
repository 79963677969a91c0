"""`usjax beamform`."""

from typing import Annotated

from typer import Option

from usjax import workflows
from usjax.cli.forms import LOCATION, File, out_help
from usjax.cli.progress import progress
from usjax.cli.text import say, say_note
from usjax.workflows.options import BeamformerOptions, DynamicRange, GridOptions, RecordingOptions


def beamform(
    file: File,
    out: Annotated[
        list[str],
        Option(
            "--out",
            "-o",
            metavar=LOCATION,
            help=out_help(".h5, .uff, .png, .pdf, .svg, .mp4 or .gif"),
        ),
    ],
    reading: RecordingOptions,
    grid: GridOptions,
    processing: BeamformerOptions,
    dynamic_range: DynamicRange = 60.0,
) -> None:
    """Beamform channel data into RF images and B-modes."""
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
    for note in done.notes:
        say_note(note)
    say(f"Wrote {', '.join(map(str, done.files))}")
