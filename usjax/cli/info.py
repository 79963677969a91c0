"""`usjax info`."""

from typing import Annotated

from typer import Argument

from usjax import workflows
from usjax.cli.text import print_table, say
from usjax.workflows.options import RecordingOptions

File = Annotated[str, Argument(metavar="FILE", help="Channel data, a cine, or the .h5 of `usjax doppler`.")]


def info(file: File, reading: RecordingOptions) -> None:
    """Show a file's parameters, and where each came from.

    For an unknown layout, list what the file holds and print a descriptor to fill in.
    """
    found = workflows.info(file, reading=reading)
    if found.descriptor is None:
        print_table([("parameter", "value", "from"), *found.parameters])
        return
    for line in found.descriptor.splitlines():
        say(line)
