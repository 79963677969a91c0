"""`usjax beamform`."""

import dataclasses
import math
from pathlib import Path
from typing import Annotated

from typer import Option

import usjax
from usjax.cli.frames import in_blocks
from usjax.cli.grid import GridOptions
from usjax.cli.recording import File, RecordingOptions


def beamform(
    file: File,
    out: Annotated[Path, Option("--out", "-o", help="The HDF5 file to write. A PNG goes beside it.")],
    reading: RecordingOptions,
    where: GridOptions,
    dynamic_range: Annotated[float, Option(metavar="DB", min=1, help="Of the pictures.")] = 60.0,
) -> None:
    """Form images from channel data."""
    picture = out.with_suffix(".png")
    recording = reading.load(file)
    with (
        usjax.io.concerning(file),
        usjax.io.replacing(out, picture, inputs=[file, reading.describe]) as (data_draft, picture_draft),
    ):
        acquisition = recording.acquisition
        grid = where.grid(acquisition, recording.channels.shape[-1])
        settings = {"file": file.name} | dataclasses.asdict(reading)
        blocks = in_blocks(
            lambda block: usjax.beamform(block, acquisition, grid, analytic=True),
            recording.channels,
            math.prod(grid.shape),
            "Beamforming",
        )
        with usjax.io.writing_images(data_draft, grid, times=recording.times, settings=settings) as write:
            for index, images in enumerate(blocks):
                write(image=images.real, envelope=abs(images))
                if index == 0:
                    usjax.plots.save_bmode(
                        picture_draft, {file.name: images[0]}, grid, dynamic_range=dynamic_range
                    )
    print(f"Wrote {out} and {picture}")
