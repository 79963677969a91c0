"""From a file of channel data to a file of enhanced images."""

import dataclasses
import math
import shlex

import numpy as np

import usjax
from usjax import enhancement
from usjax.enhancement.requirements import plane_angles
from usjax.geometry import Grid, PolarGrid
from usjax.io.locations import Location, PathLike, locate
from usjax.io.models import MODEL_FILE
from usjax.workflows.blocks import in_blocks
from usjax.workflows.declaring import OptionError, check_option
from usjax.workflows.grids import choose_grid
from usjax.workflows.options import DynamicRange, GridOptions, RecordingOptions
from usjax.workflows.recordings import Parameter, as_written, parameters, read_recording
from usjax.workflows.reporting import OnProgress, ignore

_GRID_FIX = "give a smaller `pixel_mm` or a larger `shape`, or neither, and no sector"


@dataclasses.dataclass(frozen=True)
class Enhanced:
    """What `enhance` did.

    Attributes:
        file, picture: The HDF5 file of `input` and `image`, and the PNG of the first frame.
        grid: Where the images are.
        transmits, angles_deg: The plane waves that were summed, by their numbers in the file.
        transmits_in_file: How many the file has.
        normalization: How the images were normalised, for a network that needs it.
        assumed: The parameters that the file does not give, and that were estimated or left at a default.
    """

    file: Location
    picture: Location
    grid: Grid = dataclasses.field(repr=False)
    transmits: list[int]
    angles_deg: list[float]
    transmits_in_file: int
    normalization: str | None
    assumed: list[Parameter]


def enhance(
    file: PathLike,
    out: PathLike,
    *,
    model: PathLike | None = None,
    network: enhancement.Network | None = None,
    reading: RecordingOptions = RecordingOptions(),
    grid: GridOptions | Grid = GridOptions(),
    dynamic_range: float = 60.0,
    on_progress: OnProgress = ignore,
) -> Enhanced:
    """Form the image of the plane wave nearest 0°, or the sum of `reading.transmits`, and enhance it.

    Args:
        file: Channel data.
        out: The HDF5 file to write. A PNG of the first frame, before and after, goes beside it.
        model: A run's folder or its `model.h5`. By default, the weights that ship with usjax.
        network: If the model was trained with a network of your own: that module, or `"module:Class"`.
        reading: How to read the file.
        grid: Changes to the default grid, or a grid of your own.
        dynamic_range: Of the picture, in dB.
        on_progress: Called after each block of frames.
    """
    check_option("dynamic_range", dynamic_range, DynamicRange)
    out = locate(out)
    if out.suffix.lower() not in (".h5", ".hdf5"):
        raise OptionError("it must end in .h5 or .hdf5; the picture goes beside it", "out")
    picture, recording = out.with_suffix(".png"), read_recording(file, reading)
    enhancer = enhancement.open_enhancer(model, network)
    inputs = [file, reading.describe, model, model and locate(model) / MODEL_FILE]
    with (
        usjax.io.concerning(file),
        usjax.io.replacing(out, picture, inputs=inputs) as (data_draft, picture_draft),
    ):
        angles = np.rad2deg(plane_angles(recording.acquisition))
        several = reading.transmits is not None and enhancer.domain.takes_sums
        waves = list(range(len(angles))) if several else [int(np.abs(angles).argmin())]
        acquisition = recording.acquisition.select(waves)
        enhancer.domain.check(acquisition, _like_command(file, reading))
        chosen: Grid | PolarGrid
        if isinstance(grid, GridOptions):
            chosen = choose_grid(acquisition, recording.channels.shape[-1], grid)
            if isinstance(chosen, Grid) and not (grid.pixel_mm or grid.shape):
                chosen = enhancer.preferred_grid(acquisition, chosen)
        else:
            chosen = grid
        # The file holds real RF, which needs finer rows than the analytic images do.
        grid = enhancer.checked_grid(chosen, acquisition, fix=_GRID_FIX)

        def before_and_after(block: np.ndarray) -> np.ndarray:
            before = usjax.beamform(block[:, waves], acquisition, grid, analytic=True)
            return np.stack([before, usjax.enhance(before, acquisition, grid, enhancer)], axis=1)

        assert recording.transmit_numbers and recording.transmits_in_file
        used = [recording.transmit_numbers[wave] for wave in waves]
        settings = {
            "file": locate(file).name,
            "model": model or "shipped",
            "used_transmits": used,
            "used_angles_deg": angles[waves],
            **as_written(reading),
        }
        titles = f"{len(waves)} plane waves" if waves[1:] else "One plane wave", "Enhanced"
        blocks = in_blocks(
            before_and_after,
            recording.channels,
            math.prod(grid.shape),
            label="Enhancing",
            on_progress=on_progress,
        )
        with usjax.io.writing_images(data_draft, grid, times=recording.times, settings=settings) as write:
            for index, images in enumerate(blocks):
                write(input=images[:, 0].real, image=images[:, 1].real)
                if index == 0:
                    panels = dict(zip(titles, images[0], strict=True))
                    usjax.plots.save_bmode(picture_draft, panels, grid, dynamic_range=dynamic_range)
    return Enhanced(
        out,
        picture,
        grid,
        transmits=used,
        angles_deg=angles[waves].tolist(),
        transmits_in_file=recording.transmits_in_file,
        normalization=enhancer.normalization(acquisition, grid),
        assumed=[each for each in parameters(recording) if each.is_assumed],
    )


def _like_command(file: PathLike, reading: RecordingOptions) -> str:
    """The command that trains for `file`, read as it is being read now."""
    every_frame = as_written(dataclasses.replace(reading, frames=None))
    options = [
        f"--{name.replace('_', '-')}={f'{value:.12g}' if isinstance(value, float) else value}"
        for name, value in every_frame.items()
        if value is not None
    ]
    return shlex.join(["usjax", "train", f"--like={file}", *options, "--workdir", "runs/mine"])
