"""`usjax doppler`."""

from typing import Annotated

from typer import Argument, Option

from usjax import workflows
from usjax.cli.forms import LOCATION, out_help
from usjax.cli.progress import progress
from usjax.cli.text import say, say_note
from usjax.workflows.flow_options import DopplerOptions
from usjax.workflows.options import BeamformerOptions, DynamicRange, GridOptions, RecordingOptions

_OUT = out_help(".h5, .png, .pdf, .svg, .mp4 or .gif")


def doppler(
    file: Annotated[str, Argument(metavar="FILE", help="Channel data, or the .h5 of `usjax beamform`.")],
    out: Annotated[list[str], Option("--out", "-o", metavar=LOCATION, help=_OUT)],
    flow: DopplerOptions,
    reading: RecordingOptions,
    grid: GridOptions,
    processing: BeamformerOptions,
    dynamic_range: DynamicRange = 60.0,
) -> None:
    """Map blood flow: colour, power, vector and spectral Doppler."""
    with progress() as show:
        done = workflows.doppler(
            file,
            out,
            flow=flow,
            reading=reading,
            grid=grid,
            processing=processing,
            dynamic_range=dynamic_range,
            on_progress=show,
        )
    say(
        f"Nyquist limit {100 * done.nyquist:.3g} cm/s, at {done.frame_rate:.5g} frames a second "
        f"and {done.center_frequency / 1e6:.4g} MHz"
    )
    if done.ranks:
        least, most = min(done.ranks), max(done.ranks)
        say(f"The SVD filter's rank was {least}" + f" to {most}" * (most > least))
    if done.cutoff:
        say(f"The clutter filter cut off flow below {100 * done.cutoff:.2g} cm/s along the beam")
    for note in done.notes:
        say_note(note)
    say(f"Wrote {', '.join(map(str, done.files))}")
