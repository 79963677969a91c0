"""From a Doppler recording to files of blood flow."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import usjax
from usjax._core.arguments import static_number
from usjax.geometry import Grid, PolarGrid
from usjax.io.channels.summary import Parameter
from usjax.io.flow import Flow, Spectra
from usjax.io.locations import Location, PathLike
from usjax.io.outputs import PICTURE_SUFFIXES, hdf5
from usjax.workflows.declaring import check_option
from usjax.workflows.flow_channels import frames_of_channels
from usjax.workflows.flow_ensembles import schedule
from usjax.workflows.flow_images import frames_of_images
from usjax.workflows.flow_maps import flow_maps
from usjax.workflows.flow_options import DopplerOptions
from usjax.workflows.options import BeamformerOptions, DynamicRange, GridOptions, RecordingOptions
from usjax.workflows.outputs import HDF5_SUFFIXES, is_picture, playback_rate, with_picture
from usjax.workflows.recordings import files_read
from usjax.workflows.reporting import OnProgress, ignore


@dataclasses.dataclass(frozen=True)
class Doppler:
    """What `doppler` did. `usjax.io.load_flow` reads the maps.

    Attributes:
        files: Those written, with the picture.
        grid: Where the maps are.
        ensembles: How many.
        frame_rate, center_frequency: In hertz, from the file or the options. With a `band`, the frequency
            is the pulse's mean within it.
        nyquist: The velocity at which the maps alias, in m/s.
        ranks: What the SVD filter removed from each ensemble. It is empty for the other filters.
        cutoff: The clutter filter took over half the power of flow slower than this, in m/s along the beam.
            It is the highest of any ensemble.
        assumed: The parameters that the file does not give, and that were estimated or left at a default.
        notes: The sentences that the command prints on how the file was read and cut into ensembles, and if
            the clutter filter left only noise or no room for flow.
    """

    files: list[Location]
    grid: Grid | PolarGrid = dataclasses.field(repr=False)
    ensembles: int
    frame_rate: float
    center_frequency: float
    nyquist: float
    ranks: list[int] = dataclasses.field(repr=False)
    cutoff: float
    assumed: list[Parameter]
    notes: list[str]


def doppler(
    file: PathLike,
    out: PathLike | Sequence[PathLike],
    *,
    flow: DopplerOptions = DopplerOptions(),
    reading: RecordingOptions = RecordingOptions(),
    grid: GridOptions | Grid | PolarGrid = GridOptions(),
    processing: BeamformerOptions = BeamformerOptions(),
    dynamic_range: float = 60.0,
    on_progress: OnProgress = ignore,
) -> Doppler:
    """Remove the clutter from each ensemble of frames, and map the blood's velocity and power.

    Args:
        file: Channel data, or the HDF5 images of `beamform`.
        out: A `.h5` of the maps, a `.png`, `.pdf` or `.svg` of the first ensemble, or a `.mp4` or `.gif` of
            all, or several. Unless one is a picture, a PNG goes beside the first.
        flow: The clutter filter, the ensembles, and what else to estimate.
        reading: How to read the file.
        grid: Changes to the default grid, whose pixels are λ/2 here, or a grid of your own.
        processing: The filters, the receive apodization, and the beamformer. By default the aperture is
            F/1.5 here, times the pitch in wavelengths if that is above 1.
        dynamic_range: Of the pictures' B-mode, in dB.
        on_progress: Called after each frame of a long recording.
    """
    check_option("dynamic_range", dynamic_range, DynamicRange)
    outputs = with_picture(out, (*HDF5_SUFFIXES, *PICTURE_SUFFIXES, ".mp4", ".gif"))
    with contextlib.ExitStack() as stack:
        stack.enter_context(usjax.io.concerning(file))
        holds_images = not reading.describe and hdf5.format_of(file) == hdf5.IMAGES
        open_frames = frames_of_images if holds_images else frames_of_channels
        frames = open_frames(file, reading, grid, processing, flow)
        plan = schedule(frames.count, frames.times, flow, selected=reading.frames is not None)
        rate, frequency = plan.frame_rate, frames.center_frequency
        nyquist = static_number(
            "nyquist", usjax.doppler.nyquist_velocity(rate, frequency, frames.sound_speed)
        )
        settings = {**frames.settings, **vars(flow), "frame_rate": rate, "center_frequency": frequency}
        fps = playback_rate(plan.times[plan.starts[:, 0]])
        writers = [
            stack.enter_context(_writing(draft, frames.grid, nyquist, settings, dynamic_range, fps))
            for draft in stack.enter_context(usjax.io.replacing(*outputs, inputs=files_read(file, reading)))
        ]
        ranks: list[int] = []
        cutoff, noisy, swamped = 0.0, 0, 0
        for maps, slowest, is_noise, is_swamped in flow_maps(frames, plan, nyquist, flow, on_progress):
            ranks += [] if maps.rank is None else maps.rank.tolist()
            cutoff, noisy, swamped = max(cutoff, slowest), noisy + is_noise, swamped + is_swamped
            for write in writers:
                write(maps)
    count = len(plan.starts)
    notes = frames.notes + plan.notes() + _filter_notes(count, noisy, swamped)
    return Doppler(
        outputs, frames.grid, count, rate, frequency, nyquist, ranks, cutoff, frames.assumed, notes
    )


def _filter_notes(count: int, noisy: int, swamped: int) -> list[str]:
    """For so many of the `count` ensembles."""

    def where(some: int) -> str:
        return f" in {some} of the {count} ensembles" * (count > 1)

    only_noise = (
        f"The clutter filter left only noise{where(noisy)}. Slow motion with nothing brighter in view is "
        "removed as tissue: to measure it, use `clutter` none"
    )
    too_fast = (
        f"The maps are blank{where(swamped)}: the tissue moves so fast that it fills the Doppler spectrum, "
        "and flow would read reversed. Record at a higher frame rate. To map the tissue, use `clutter` none"
    )
    return [only_noise] * bool(noisy) + [too_fast] * bool(swamped)


@contextlib.contextmanager
def _writing(
    path: Path,
    grid: Grid | PolarGrid,
    nyquist: float,
    settings: Mapping[str, object],
    dynamic_range: float,
    fps: float,
) -> Iterator[Callable[[Flow], object]]:
    """Yield a function that takes consecutive ensembles."""
    title = str(settings["file"])
    if path.suffix.lower() in HDF5_SUFFIXES:
        with usjax.io.writing_flow(path, grid, nyquist, settings=settings) as write:
            yield write
    elif is_picture(path):
        first: list[Flow] = []
        spectra = []

        def keep(maps: Flow) -> None:
            first[:] = first or [maps]
            spectra.append(maps.spectra)

        yield keep
        whole = dataclasses.replace(first[0], spectra=Spectra.joined(spectra))
        usjax.plots.save_flow(path, whole, title=title, dynamic_range=dynamic_range)
    else:
        with usjax.plots.writing_flow_movie(path, title=title, dynamic_range=dynamic_range, fps=fps) as write:
            yield write
