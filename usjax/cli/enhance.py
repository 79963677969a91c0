"""`usjax enhance`."""

import dataclasses
import math
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

import usjax
from usjax.cli.blocks import in_blocks
from usjax.cli.grid import GridOptions
from usjax.cli.like import like_command
from usjax.cli.recording import File, RecordingOptions, selection
from usjax.cli.text import printable


def enhance(
    file: File,
    out: Annotated[Path, Option("--out", "-o", help="The HDF5 file to write. A PNG goes beside it.")],
    reading: RecordingOptions,
    where: GridOptions,
    model: Annotated[
        Path | None,
        Option(metavar="DIR", help="A trained run, or its model.h5, in place of the shipped weights."),
    ] = None,
    dynamic_range: Annotated[float, Option(metavar="DB", min=1, help="Of the picture.")] = 60.0,
) -> None:
    """Form the image of the plane wave nearest 0°, or the sum of those in --transmits, and enhance it."""
    import numpy as np

    from usjax import enhancement
    from usjax.enhancement.requirements import check_acquisition, checked_grid, plane_angles
    from usjax.io.models import MODEL_FILE

    if out.suffix.lower() not in (".h5", ".hdf5"):
        raise BadParameter("it must end in .h5 or .hdf5; the picture goes beside it", param_hint="--out")
    picture, recording = out.with_suffix(".png"), reading.load(file)
    enhancer = enhancement.open_model(model)
    inputs = [file, reading.describe, model, model and model / MODEL_FILE]
    is_unet = enhancer.architecture["name"] == "unet"
    with (
        usjax.io.concerning(file),
        usjax.io.replacing(out, picture, inputs=inputs) as (data_draft, picture_draft),
    ):
        angles = np.rad2deg(plane_angles(recording.acquisition))
        several = reading.transmits is not None and enhancer.setup.scope is not None
        waves = list(range(len(angles))) if several else [int(np.abs(angles).argmin())]
        acquisition = recording.acquisition.select(waves)
        check_acquisition(enhancer, acquisition, like_command(file, reading))
        grid = where.grid(acquisition, recording.channels.shape[-1])
        if is_unet and isinstance(grid, usjax.Grid) and not (where.pixel_mm or where.shape):
            grid = enhancement.model_grid(enhancer, acquisition, grid)
        fix = "give a smaller --pixel-mm or a larger --shape, or neither, and no sector"
        checked_grid(
            grid, acquisition.wavelength, "unet" if is_unet else "real", fix
        )  # The file holds real RF.

        def before_and_after(block: Any) -> Any:
            before = usjax.beamform(block[:, waves], acquisition, grid, analytic=True)
            return np.stack([before, usjax.enhance(before, acquisition, grid, enhancer)], axis=1)

        numbers, total = _numbers_in_file(reading, file, len(angles))
        used = [numbers[wave] for wave in waves]
        settings = {
            "file": file.name,
            "model": model or "shipped",
            "used_transmits": used,
            "used_angles_deg": angles[waves],
        }
        settings |= dataclasses.asdict(reading)
        titles = f"{len(waves)} plane waves" if waves[1:] else "One plane wave", "Enhanced"
        blocks = in_blocks(before_and_after, recording.channels, math.prod(grid.shape), "Enhancing")
        with usjax.io.writing_images(data_draft, grid, times=recording.times, settings=settings) as write:
            for index, images in enumerate(blocks):
                write(input=images[:, 0].real, image=images[:, 1].real)
                if index == 0:
                    panels = dict(zip(titles, images[0], strict=True))
                    usjax.plots.save_bmode(picture_draft, panels, grid, dynamic_range=dynamic_range)
    line = f"Used transmit{'s' * (len(used) > 1)} {', '.join(map(str, used))} of {total} (counted from 0), "
    line += "at " + ", ".join(f"{angle:z.3g}°" for angle in angles[waves])
    if is_unet:
        mapped = enhancement.has_map(enhancer.setup, acquisition, grid)
        line += ", with the model's map" if mapped else ", normalised by its own depth profile"
    print(line)
    print(printable(f"Wrote {out} and {picture}"))


def _numbers_in_file(reading: RecordingOptions, file: Path, loaded: int) -> tuple[list[int], int]:
    """The file's own numbers for the transmits that were loaded, and how many it has."""
    if reading.transmits is None:
        return list(range(loaded)), loaded
    whole = dataclasses.replace(reading, transmits=None, sound_speed=None).load(file)
    every, chosen = range(len(whole.acquisition.transmits)), selection("--transmits", reading.transmits)
    numbers = every[chosen] if isinstance(chosen, slice) else [every[index] for index in chosen]
    return list(numbers), len(every)
