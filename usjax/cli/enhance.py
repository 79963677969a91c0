"""`usjax enhance`."""

import dataclasses
import math
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

import usjax
from usjax.cli.frames import in_blocks
from usjax.cli.grid import GridOptions
from usjax.cli.recording import File, RecordingOptions


def enhance(
    file: File,
    out: Annotated[Path, Option("--out", "-o", help="The HDF5 file to write. A PNG goes beside it.")],
    reading: RecordingOptions,
    where: GridOptions,
    model: Annotated[Path | None, Option(metavar="DIR", help="A trained run, or its model.h5.")] = None,
    dynamic_range: Annotated[float, Option(metavar="DB", min=1, help="Of the picture.")] = 60.0,
) -> None:
    """Form the image of the plane wave nearest 0°, and enhance it."""
    import numpy as np

    from usjax import enhancement
    from usjax.io.models import MODEL_FILE, load_enhancer

    if out.suffix.lower() not in (".h5", ".hdf5"):
        raise BadParameter("it must end in .h5 or .hdf5; the picture goes beside it", param_hint="--out")
    picture, recording = out.with_suffix(".png"), reading.load(file)
    if model is None:
        raise ValueError(enhancement.NO_MODEL)
    enhancer = load_enhancer(model)
    inputs = [file, reading.describe, model, model / MODEL_FILE]
    with (
        usjax.io.concerning(file),
        usjax.io.replacing(out, picture, inputs=inputs) as (data_draft, picture_draft),
    ):
        wave = enhancement.straightest_wave(recording.acquisition)
        acquisition = recording.acquisition.select(wave)
        angle = math.degrees(acquisition.transmits.angles[0])  # type: ignore[attr-defined]
        grid = where.grid(acquisition, recording.channels.shape[-1])
        if isinstance(grid, usjax.Grid) and not (where.pixel_mm or where.shape):
            grid = enhancement.model_grid(enhancer, acquisition, grid)

        def before_and_after(block: Any) -> Any:
            before = usjax.beamform(block[:, [wave]], acquisition, grid, analytic=True)
            return np.stack([before, usjax.enhance(before, acquisition, grid, enhancer)], axis=1)

        settings = {"file": file.name, "model": model, "transmit": wave, "angle_deg": angle}
        settings |= dataclasses.asdict(reading)
        blocks = in_blocks(before_and_after, recording.channels, math.prod(grid.shape), "Enhancing")
        with usjax.io.writing_images(data_draft, grid, times=recording.times, settings=settings) as write:
            for index, images in enumerate(blocks):
                write(input=images[:, 0].real, image=images[:, 1].real)
                if index == 0:
                    panels = dict(zip(("One plane wave", "Enhanced"), images[0], strict=True))
                    usjax.plots.save_bmode(picture_draft, panels, grid, dynamic_range=dynamic_range)
    mapped = enhancement.has_map(enhancer.setup, acquisition, grid)
    print(
        f"Used transmit {wave} of {len(recording.acquisition.transmits)} (counted from 0), at {angle:z.3g}°, "
        + ("with the model's map" if mapped else "normalised by its own depth profile")
    )
    print(f"Wrote {out} and {picture}")
