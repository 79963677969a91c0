"""The frames for `doppler`, beamformed from channel data."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

import usjax
from usjax._core.pytree import pytree
from usjax.acquisition import Acquisition
from usjax.beamforming.aperture import steers_into_lobes
from usjax.beamforming.compound_directions import compound_beams
from usjax.beamforming.margins import side_margin
from usjax.doppler.records import image_fade, prepared
from usjax.geometry import Grid, PolarGrid
from usjax.io.channels.summary import Parameter, assumptions, parameters
from usjax.io.locations import PathLike
from usjax.workflows.beamforming import check_overflow, for_one_run, form_images
from usjax.workflows.blocks import in_blocks
from usjax.workflows.flow_frames import (
    Frames,
    check_beamformer,
    check_stated,
    default_f_number,
    echo_frequency,
    has_upright_beams,
    lobe_test,
)
from usjax.workflows.flow_options import DopplerOptions
from usjax.workflows.grids import choose_grid
from usjax.workflows.options import BeamformerOptions, GridOptions, RecordingOptions
from usjax.workflows.recordings import provenance_settings, read_recording, reading_notes

_BLOCK_FRAMES = 16
"""At most. The allocator keeps the scratch arrays of longer blocks, so memory would creep up."""


@pytree
class _Unsteered(Acquisition):
    """Its receive apertures look straight ahead, whatever its waves do."""

    __init__ = Acquisition.__init__
    aperture_follows_beam = False


@pytree
class _Steered(Acquisition):
    """Its receive apertures follow the beam, as they must for each wave of a sector that is formed alone."""

    __init__ = Acquisition.__init__
    aperture_follows_beam = True


def _as_kind(kind: type[Acquisition], acquisition: Acquisition) -> Acquisition:
    return kind(*(getattr(acquisition, each.name) for each in dataclasses.fields(acquisition)))


def frames_of_channels(
    file: PathLike,
    reading: RecordingOptions,
    grid: GridOptions | Grid | PolarGrid,
    processing: BeamformerOptions,
    flow: DopplerOptions,
) -> Frames:
    check_beamformer(processing.beamformer)
    recording = read_recording(file, reading)
    acquisition, shape = recording.acquisition, recording.channels.shape
    pitch = acquisition.probe.pitch / float(acquisition.wavelength)
    if processing.f_number is None and processing.beamformer != "least-squares":
        processing = dataclasses.replace(processing, f_number=default_f_number(pitch))
    stated = {each.name: each for each in parameters(recording)}
    check_stated(stated.get("center frequency"), "center_frequency")
    if recording.times is not None and len(recording.times) > 1:
        check_stated(Parameter("frame rate", "", recording.provenance["times"]), "frame_rate")
    if isinstance(grid, GridOptions):
        whole = choose_grid(acquisition, shape[-1], grid)
        grid = whole if grid.pixel_mm or grid.shape else _thinned(whole)
    if is_unsteered := steers_into_lobes(acquisition) and not flow.keep_lobes:
        acquisition = _as_kind(_Unsteered, acquisition)
    elif flow.vector and acquisition.aperture_follows_beam:
        acquisition = _as_kind(_Steered, acquisition)
    options, directions = for_one_run(processing, acquisition, grid, shape), None
    if flow.vector:
        _check_steering(acquisition)
        directions = usjax.beamforming.beam_directions(
            acquisition, grid, f_number=options.f_number, window=options.window
        )
        # f-k migration would be compiled anew for each angle.
        options = dataclasses.replace(options, method="das") if options.method == "auto" else options
    views = [slice(wave, wave + 1) for wave in range(shape[1])] if flow.vector else [slice(None)]
    acquisitions = [acquisition.select(view) for view in views]
    probe = acquisition.probe
    band = usjax.signal.checked_band(processing.band, acquisition) if processing.band else None
    frequency, band_notes = echo_frequency(probe.center_frequency, probe.bandwidth, band)
    speed = float(acquisition.sound_speed)
    tests_lobes, unmet = lobe_test(pitch, grid, speed, frequency, band, flow)
    lobe_notes = [f"Grating lobes may show as flow: the test that finds them needs {unmet}"] if unmet else []
    lobe_notes += [
        f"The receive apertures are not steered, which narrows the sector: at a pitch of {pitch:.2f} λ, "
        "their grating lobes would pass for flow. `keep_lobes` steers them"
    ] * is_unsteered
    fade = image_fade(side_margin(acquisition, grid) / float(acquisition.wavelength))

    def form(block: np.ndarray) -> np.ndarray:
        channels = prepared(block, acquisition, banded=not processing.band)
        pairs = zip(views, acquisitions, strict=True)
        images = np.stack(
            [form_images(channels[:, view], each, grid, options) for view, each in pairs], axis=1
        )
        check_overflow(images)
        return images if fade.min() == 1 else np.multiply(images, fade, out=images)

    def images() -> Iterator[np.ndarray]:
        pixels = len(views) * math.prod(grid.shape)
        for block in in_blocks(form, recording.channels, pixels, most_frames=_BLOCK_FRAMES):
            yield from block

    return Frames(
        shape[0],
        images,
        grid,
        recording.times,
        frequency,
        speed,
        speed / frequency,
        provenance_settings(file, recording, reading) | vars(processing),
        assumptions(recording),
        reading_notes(recording) + band_notes + lobe_notes,
        tests_lobes,
        has_upright_beams(stated, grid) and not acquisition.aperture_follows_beam,
        compound_beams(acquisition, grid, options.f_number, options.window),
        directions,
    )


def _check_steering(acquisition: Acquisition) -> None:
    waves = acquisition.transmits
    if not (waves.count_everywhere or isinstance(waves, usjax.DelayedWaves)):
        raise ValueError("`vector` needs plane or diverging waves, which all reach each pixel")
    if len(waves) < 2 or np.ptp(waves.arrival(acquisition.probe.positions), axis=0).max() < 1e-7:
        raise ValueError(
            "`vector` needs at least 2 steering angles, and the transmits that were read have only 1"
        )


def _thinned(grid: Grid | PolarGrid) -> Grid | PolarGrid:
    """Pixels of λ/2, in place of the λ/8 by λ/4 that only RF images need."""
    across, down = (grid.x, grid.z) if isinstance(grid, Grid) else (grid.angles, grid.radii)
    across, down = (
        np.linspace(axis[0], axis[-1], math.ceil((len(axis) - 1) / step) + 1)
        for axis, step in [(across, 2), (down, 4)]
    )
    return Grid(across, down) if isinstance(grid, Grid) else PolarGrid(across, down, grid.apex)
