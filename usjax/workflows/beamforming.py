"""From a file of channel data to files of images."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Complex, Num

import usjax
from usjax.acquisition import Acquisition
from usjax.beamforming.aperture import Aperture, steers_into_lobes
from usjax.beamforming.margins import image_margin
from usjax.beamforming.planning import repays_compiling
from usjax.beamforming.processing import Processing
from usjax.geometry import Grid, PolarGrid
from usjax.io.channels.recording import Recording
from usjax.io.channels.summary import Parameter, assumptions
from usjax.io.locations import Location, PathLike
from usjax.workflows.blocks import in_blocks
from usjax.workflows.declaring import check_option
from usjax.workflows.grids import choose_grid
from usjax.workflows.options import BeamformerOptions, DynamicRange, GridOptions, RecordingOptions
from usjax.workflows.outputs import HDF5_SUFFIXES, with_picture, writing
from usjax.workflows.recordings import files_read, provenance_settings, read_recording, reading_notes
from usjax.workflows.reporting import OnProgress, ignore


@dataclasses.dataclass(frozen=True)
class Beamformed:
    """What `beamform` did.

    Attributes:
        files: Those written, with the picture.
        recording, grid: What was read, and where its images are.
        assumed: The parameters that the file does not give, and that were estimated or left at a default.
        notes: The sentences that the command prints on how the file was read, those parameters among them.
    """

    files: list[Location]
    recording: Recording = dataclasses.field(repr=False)
    grid: Grid | PolarGrid = dataclasses.field(repr=False)
    assumed: list[Parameter]
    notes: list[str]


def beamform(
    file: PathLike,
    out: PathLike | Sequence[PathLike],
    *,
    reading: RecordingOptions = RecordingOptions(),
    grid: GridOptions | Grid | PolarGrid = GridOptions(),
    processing: BeamformerOptions = BeamformerOptions(),
    dynamic_range: float = 60.0,
    on_progress: OnProgress = ignore,
) -> Beamformed:
    """Form images from channel data, a block of frames at a time.

    Args:
        file: Channel data.
        out: A `.h5`, `.uff`, `.png`, `.pdf`, `.svg`, `.mp4` or `.gif` to write, or several. Unless one is a
            picture, a PNG of the first frame goes beside the first.
        reading: How to read the file.
        grid: Changes to the default grid, or a grid of your own.
        processing: The filters, the receive apodization and the beamformer.
        dynamic_range: Of the pictures, in dB.
        on_progress: Called after each block.
    """
    check_option("dynamic_range", dynamic_range, DynamicRange)
    outputs, recording = with_picture(out), read_recording(file, reading)
    acquisition = recording.acquisition
    settings = provenance_settings(file, recording, reading) | vars(processing)
    with contextlib.ExitStack() as stack:
        stack.enter_context(usjax.io.concerning(file))
        drafts = stack.enter_context(usjax.io.replacing(*outputs, inputs=files_read(file, reading)))
        if isinstance(grid, GridOptions):
            grid = choose_grid(acquisition, recording.channels.shape[-1], grid)
        shape, margin = recording.channels.shape, None
        if shape[0] > 1 and any(each.suffix.lower() in HDF5_SUFFIXES for each in outputs):  # For Doppler.
            margin = image_margin(acquisition, grid, shape[-1], processing.f_number)
            settings["steered_apertures"] = bool(acquisition.aperture_follows_beam)
            settings["steered_into_lobes"] = steers_into_lobes(acquisition)
        writers = [
            stack.enter_context(writing(draft, grid, recording.times, settings, dynamic_range, margin))
            for draft in drafts
        ]
        options = for_one_run(processing, acquisition, grid, shape)
        form = functools.partial(form_images, acquisition=acquisition, grid=grid, options=options)
        pixels = math.prod(grid.shape)
        for images in in_blocks(
            form, recording.channels, pixels, label="Beamforming", on_progress=on_progress
        ):
            check_overflow(images)
            for write in writers:
                write(images)
    return Beamformed(outputs, recording, grid, assumptions(recording), reading_notes(recording))


def check_overflow(images: Complex[np.ndarray, "*frame z x"]) -> None:
    if not np.isfinite(images).all():
        raise ValueError("the image overflows: scale the samples down, or use less `tgc`")


def for_one_run(
    options: BeamformerOptions, acquisition: Acquisition, grid: Grid | PolarGrid, shape: tuple[int, ...]
) -> BeamformerOptions:
    """The options, with the method that is quickest for channels of this `shape`, compiling included."""
    if (options.beamformer, options.method) != ("das", "auto") or options.f_number is None:
        return options
    repaid = repays_compiling(
        acquisition, grid, shape[-1], Aperture(options.f_number, options.window), shape[0]
    )
    return options if repaid else dataclasses.replace(options, method="das")


def form_images(
    channels: Num[np.ndarray | jax.Array, "frame transmit element sample"],
    acquisition: Acquisition,
    grid: Grid | PolarGrid,
    options: BeamformerOptions,
) -> Complex[jax.Array, "frame z x"]:
    """The analytic image of each frame."""
    channels = Processing(options.band, options.tgc).filtered(channels, acquisition)
    if options.beamformer == "least-squares":
        _check_rows(grid, acquisition.wavelength / 6)
        return usjax.beamforming.reconstruct(
            channels, acquisition, grid, method=options.method, analytic=True
        )
    if options.beamformer == "das":
        beamformer = functools.partial(usjax.beamform, method=options.method, analytic=True)
    else:
        beamformer = getattr(usjax.beamforming, options.beamformer.replace("-", "_"))
    return beamformer(channels, acquisition, grid, f_number=options.f_number, window=options.window)


def _check_rows(grid: Grid | PolarGrid, most: float | np.ndarray) -> None:
    depths = grid.z if isinstance(grid, Grid) else grid.radii
    if len(depths) < 2 or depths[1] - depths[0] > most:
        raise ValueError(
            f"least-squares needs rows at most {1e3 * most:.3g} mm apart: drop `pixel_mm` or `shape`"
        )
