"""From a file of channel data to a file of enhanced images."""

import contextlib
import dataclasses
import math
import shlex
from collections.abc import Sequence

import numpy as np

import usjax
from usjax import enhancement
from usjax.beamforming.processing import PLAIN
from usjax.enhancement.requirements import plane_angles
from usjax.geometry import Grid, PolarGrid
from usjax.io.channels.summary import Parameter, assumptions
from usjax.io.locations import Location, PathLike, locate
from usjax.io.models import MODEL_FILE
from usjax.io.outputs import PICTURE_SUFFIXES
from usjax.workflows.beamforming import for_one_run, form_images
from usjax.workflows.blocks import in_blocks
from usjax.workflows.declaring import check_option
from usjax.workflows.grids import choose_grid
from usjax.workflows.options import (
    BeamformerOptions,
    DynamicRange,
    GridOptions,
    ProcessingOptions,
    RecordingOptions,
)
from usjax.workflows.outputs import HDF5_SUFFIXES, is_picture, with_picture
from usjax.workflows.recordings import (
    as_written,
    files_read,
    provenance_settings,
    read_recording,
    reading_notes,
)
from usjax.workflows.reporting import OnProgress, ignore

_GRID_FIX = "give a smaller `pixel_mm` or a larger `shape`, on a Cartesian grid. The default grid suits it"


@dataclasses.dataclass(frozen=True)
class Enhanced:
    """What `enhance` did.

    Attributes:
        files: Those written, with the picture.
        grid: Where the images are.
        transmits, angles_deg: The plane waves that were summed, by their numbers in the file.
        transmits_in_file: How many the file has.
        normalization: How the images were normalised, for a network that needs it.
        assumed: The parameters that the file does not give, and that were estimated or left at a default.
        notes: The sentences that the command prints on how the file was read and the image was formed.
    """

    files: list[Location]
    grid: Grid = dataclasses.field(repr=False)
    transmits: list[int]
    angles_deg: list[float]
    transmits_in_file: int
    normalization: str | None
    assumed: list[Parameter]
    notes: list[str]


def enhance(
    file: PathLike,
    out: PathLike | Sequence[PathLike],
    *,
    model: PathLike | None = None,
    network: enhancement.Network | None = None,
    reading: RecordingOptions = RecordingOptions(),
    grid: GridOptions | Grid = GridOptions(),
    processing: ProcessingOptions = ProcessingOptions(),
    dynamic_range: float = 60.0,
    on_progress: OnProgress = ignore,
) -> Enhanced:
    """Form the image of the plane wave nearest 0°, or the sum of `reading.transmits`, and enhance it.

    Args:
        file: Channel data.
        out: An HDF5 file of `input` and `image` to write, or a `.png`, `.pdf` or `.svg` of the first frame
            before and after, or several. Unless one is a picture, a PNG goes beside the first.
        model: A run's folder or its `model.h5`. By default, the weights that ship with usjax.
        network: If the model was trained with a network of your own: that module, or `"module:Class"`.
        reading: How to read the file.
        grid: Changes to the default grid, or a grid of your own.
        processing: The filters and the receive apodization of the image that is enhanced. Those that you
            leave at their defaults are taken from the model's training data.
        dynamic_range: Of the picture, in dB.
        on_progress: Called after each block of frames.
    """
    check_option("dynamic_range", dynamic_range, DynamicRange)
    outputs = with_picture(out, (*HDF5_SUFFIXES, *PICTURE_SUFFIXES))
    recording, enhancer = read_recording(file, reading), enhancement.open_enhancer(model, network)
    setup = enhancer.model.setup
    given, processing = processing, processing.over(setup.processing if setup else PLAIN)
    forming = BeamformerOptions(**vars(processing))
    inputs = [*files_read(file, reading), model, model and locate(model) / MODEL_FILE]
    with contextlib.ExitStack() as stack:
        stack.enter_context(usjax.io.concerning(file))
        drafts = stack.enter_context(usjax.io.replacing(*outputs, inputs=inputs))
        angles = np.rad2deg(plane_angles(recording.acquisition))
        several = reading.transmits is not None and enhancer.domain.takes_sums
        waves = list(range(len(angles))) if several else [int(np.abs(angles).argmin())]
        acquisition = recording.acquisition.select(waves)
        enhancer.domain.check(acquisition, _like_command(file, reading, processing))
        chosen: Grid | PolarGrid
        if isinstance(grid, GridOptions):
            chosen = choose_grid(acquisition, recording.channels.shape[-1], grid)
            if isinstance(chosen, Grid) and not (grid.pixel_mm or grid.shape):
                chosen = enhancer.preferred_grid(acquisition, chosen)
        else:
            chosen = grid
        # The file holds real RF, which needs finer rows than the analytic images do.
        grid = enhancer.checked_grid(chosen, acquisition, fix=_GRID_FIX)
        forming = for_one_run(forming, acquisition, grid, recording.channels.shape)

        def before_and_after(block: np.ndarray) -> np.ndarray:
            before = form_images(block[:, waves], acquisition, grid, forming)
            after = usjax.enhance(before, acquisition, grid, enhancer, demodulation_frequency=0)
            return np.stack([before, after], axis=1)

        assert recording.transmit_numbers and recording.transmits_in_file
        used = [recording.transmit_numbers[wave] for wave in waves]
        settings = {
            **provenance_settings(file, recording, reading),
            **vars(processing),
            "model": model or "shipped",
            "used_transmits": used,
            "used_angles_deg": angles[waves],
        }
        titles = f"{len(waves)} plane waves" if waves[1:] else "One plane wave", "Enhanced"
        blocks = in_blocks(
            before_and_after,
            recording.channels,
            math.prod(grid.shape),
            label="Enhancing",
            on_progress=on_progress,
        )
        writers = [
            stack.enter_context(
                usjax.io.writing_images(draft, grid, times=recording.times, settings=settings)
            )
            for draft in drafts
            if not is_picture(draft)
        ]
        for index, images in enumerate(blocks):
            for write in writers:
                write(input=images[:, 0].real, image=images[:, 1].real)
            if index == 0:
                panels = dict(zip(titles, images[0], strict=True))
                for draft in filter(is_picture, drafts):
                    usjax.plots.save_bmode(draft, panels, grid, dynamic_range=dynamic_range)
    inherited = f"The image was formed as the model's training data was: {shlex.join(processing.as_flags())}"
    return Enhanced(
        outputs,
        grid,
        transmits=used,
        angles_deg=angles[waves].tolist(),
        transmits_in_file=recording.transmits_in_file,
        normalization=enhancer.normalization(acquisition, grid),
        assumed=assumptions(recording),
        notes=reading_notes(recording) + ([inherited] if processing != given else []),
    )


def _like_command(file: PathLike, reading: RecordingOptions, processing: ProcessingOptions) -> str:
    """The command that trains for `file`, read as it is being read now."""
    every_frame = as_written(dataclasses.replace(reading, frames=None))
    options = [
        f"--{name.replace('_', '-')}={f'{value:.12g}' if isinstance(value, float) else value}"
        for name, value in every_frame.items()
        if value is not None
    ]
    return shlex.join(
        ["usjax", "train", f"--like={file}", *options, *processing.as_flags(), "--workdir", "runs/mine"]
    )
