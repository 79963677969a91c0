"""`usjax simulate`."""

from typing import Annotated

from typer import Option

from usjax import workflows
from usjax.cli.forms import LOCATION
from usjax.cli.text import say
from usjax.workflows.declaring import Help
from usjax.workflows.flow_options import VesselOptions
from usjax.workflows.options import PhantomKind, PhysicsKind, Rows, ScannerOptions


def simulate(
    out: Annotated[str, Option("--out", "-o", metavar=LOCATION, help="The HDF5 file to write.")],
    scanner: ScannerOptions,
    vessel: VesselOptions,
    phantom: PhantomKind = None,
    physics: PhysicsKind = "ideal",
    point_mm: Annotated[
        Rows | None, Help("The position of a point target. Repeat it for several.", "X,Z", "rows")
    ] = None,
    frames: Annotated[
        int, Option(min=1, help="The number of frames. Each is a new phantom, except with --phantom vessel.")
    ] = 1,
    noise_db: Annotated[
        float | None, Option(help="Electronic noise, relative to the echoes' RMS. By default there is none.")
    ] = None,
    seed: Annotated[int, Option(min=0, max=2**32 - 1, help="The same seed gives the same file.")] = 0,
) -> None:
    """Simulate channel data from a phantom."""
    done = workflows.simulate(
        out,
        scanner=scanner,
        vessel=vessel,
        phantom=phantom,
        physics=physics,
        point_mm=point_mm,
        frames=frames,
        noise_db=noise_db,
        seed=seed,
    )
    say(f"Wrote {done.file}: simulated data of shape {done.shape} as (frame, transmit, element, sample)")
