"""`usjax enhance`."""

from typing import Annotated

from typer import Option

from usjax import workflows
from usjax.cli.forms import LOCATION, NETWORK, File, out_help
from usjax.cli.progress import progress
from usjax.cli.text import say, say_note
from usjax.workflows.options import DynamicRange, GridOptions, ProcessingOptions, RecordingOptions


def enhance(
    file: File,
    out: Annotated[
        list[str],
        Option(
            "--out",
            "-o",
            metavar=LOCATION,
            help=out_help(".h5, .png, .pdf or .svg"),
        ),
    ],
    reading: RecordingOptions,
    grid: GridOptions,
    processing: ProcessingOptions,
    model: Annotated[
        str | None,
        Option(metavar="DIR", help="A trained run, or its model.h5, in place of the shipped weights."),
    ] = None,
    network: Annotated[
        str | None, Option(metavar=NETWORK, help="The network of --model, if it is your own.")
    ] = None,
    dynamic_range: DynamicRange = 60.0,
) -> None:
    """Make one plane wave's image look like a compound of many.

    It beamforms the wave nearest 0°, or the sum of those in --transmits, and enhances that image.
    """
    with progress() as show:
        done = workflows.enhance(
            file,
            out,
            model=model,
            network=network,
            reading=reading,
            grid=grid,
            processing=processing,
            dynamic_range=dynamic_range,
            on_progress=show,
        )
    used = f"transmit{'s' * (len(done.transmits) > 1)} {', '.join(map(str, done.transmits))}"
    angles = ", ".join(f"{angle:z.3g}°" for angle in done.angles_deg)
    normalization = f", {done.normalization}" if done.normalization else ""
    print(f"Used {used} of {done.transmits_in_file} (counted from 0), at {angles}{normalization}")
    for note in done.notes:
        say_note(note)
    say(f"Wrote {', '.join(map(str, done.files))}")
