"""The analytic frames that `doppler` works on, from channel data or from a file of images."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import cast

import jax
import numpy as np
from jaxtyping import Complex, Float

import usjax
from usjax._core.units import FRAME_RATE, FREQUENCY, SPEED
from usjax.beamforming.compound_directions import compound_beams
from usjax.doppler import lobes, wavenumbers
from usjax.doppler.records import image_fade, mean_frequency, prepared
from usjax.geometry import Grid, PolarGrid
from usjax.geometry.transmits import Transmits
from usjax.io.analytic_images import RfImages, open_rf_images
from usjax.io.channels.stored_samples import choose
from usjax.io.channels.summary import Parameter, assumption_notes, assumptions, parameters
from usjax.io.locations import PathLike, locate
from usjax.io.outputs import hdf5
from usjax.workflows.beamforming import check_overflow, for_one_run, form_images
from usjax.workflows.blocks import in_blocks
from usjax.workflows.declaring import OptionError
from usjax.workflows.flow_options import DopplerOptions
from usjax.workflows.grids import choose_grid
from usjax.workflows.options import BeamformerOptions, GridOptions, RecordingOptions
from usjax.workflows.recordings import (
    as_written,
    provenance_settings,
    read_recording,
    reading_notes,
    stored_parameters,
)

_F_NUMBER = 1.5
"""The default up to a pitch of a wavelength. A wider aperture takes in more of the grating lobes."""
_WIDEST_PITCH = 0.6
"""In wavelengths. Up to it, as in a phased array, the grating lobes lie only far to the side."""
_WIDEST_COLUMNS = 0.3
"""In wavelengths. The phase between columns then tells any two directions within ±56° apart."""
_BLOCK_FRAMES = 16
"""At most. The allocator keeps the scratch arrays of longer blocks, so memory would creep up."""
_FOR_IMAGES = {"frames", "frame_rate", "center_frequency", "sound_speed"}


@dataclasses.dataclass(frozen=True, eq=False)
class Frames:
    """A recording's images, which are formed or read only as they are used.

    Attributes:
        count: How many frames.
        images: Yields each as `(view, z, x)`. The views are each transmit's own image for vector flow, and
            otherwise only their compound.
        center_frequency: Of the echoes: the probe's, unless a `band` has moved it.
        wavelength: Of those echoes on the grid, at the sound speed that the images were formed with.
        tests_lobes: Whether to find their grating lobes by the spectrum along their beams.
        is_upright: Whether those beams run down the columns.
        beams: The direction along which the compound measures velocity. From an acquisition, it is shorter
            than 1 by as much as steering and the receive aperture lower the Doppler shift.
        directions: For vector flow, the `beam_directions` of the views.
    """

    count: int
    images: Callable[[], Iterator[Complex[np.ndarray, "view z x"]]]
    grid: Grid | PolarGrid
    times: Float[np.ndarray, " frame"] | None
    center_frequency: float
    sound_speed: float
    wavelength: float
    settings: Mapping[str, object]
    assumed: list[Parameter]
    notes: list[str]
    tests_lobes: bool
    is_upright: bool
    beams: Float[np.ndarray, "z x 2"]
    directions: Float[jax.Array, "view z x 2"] | None = None


def open_frames(
    file: PathLike,
    reading: RecordingOptions,
    grid: GridOptions | Grid | PolarGrid,
    processing: BeamformerOptions,
    flow: DopplerOptions,
) -> Frames:
    if reading.describe or hdf5.format_of(file) != hdf5.IMAGES:
        return _from_channels(file, reading, grid, processing, flow)
    unfit = [name for name in reading.given() if name not in _FOR_IMAGES]
    unfit += list(grid.given()) if isinstance(grid, GridOptions) else ["grid"]
    unfit += [name for name, value in vars(BeamformerOptions()).items() if getattr(processing, name) != value]
    unfit += ["vector"] * flow.vector + ["sound_speed"] * (reading.sound_speed == "auto")
    if unfit:
        raise OptionError(f"it needs channel data, and {locate(file).name} holds images", unfit[0])
    return _from_images(file, reading, flow)


def _from_channels(
    file: PathLike,
    reading: RecordingOptions,
    grid: GridOptions | Grid | PolarGrid,
    processing: BeamformerOptions,
    flow: DopplerOptions,
) -> Frames:
    _check_beamformer(processing.beamformer)
    recording = read_recording(file, reading)
    acquisition, shape = recording.acquisition, recording.channels.shape
    pitch = acquisition.probe.pitch / float(acquisition.wavelength)
    if processing.f_number is None and processing.beamformer != "least-squares":
        processing = dataclasses.replace(processing, f_number=_default_f_number(pitch))
    stated = {each.name: each for each in parameters(recording)}
    _check_stated(stated.get("center frequency"), "center_frequency")
    if recording.times is not None and len(recording.times) > 1:
        _check_stated(Parameter("frame rate", "", recording.provenance["times"]), "frame_rate")
    if isinstance(grid, GridOptions):
        whole = choose_grid(acquisition, shape[-1], grid)
        grid = whole if grid.pixel_mm or grid.shape else _thinned(whole)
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
    frequency, band_notes = _echo_frequency(probe.center_frequency, probe.bandwidth, band)
    speed = float(acquisition.sound_speed)
    tests_lobes, unmet = _lobe_test(pitch, grid, speed, frequency, band, flow)
    lobe_notes = [f"Grating lobes may show as flow: to find them takes {unmet}"] if unmet else []

    def form(block: np.ndarray) -> np.ndarray:
        channels = prepared(block, acquisition, banded=not processing.band)
        pairs = zip(views, acquisitions, strict=True)
        images = np.stack(
            [form_images(channels[:, view], each, grid, options) for view, each in pairs], axis=1
        )
        check_overflow(images)
        return images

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
        _is_upright(stated, grid),
        compound_beams(acquisition, grid, options.f_number, options.window),
        directions,
    )


def _from_images(file: PathLike, reading: RecordingOptions, flow: DopplerOptions) -> Frames:
    stored = open_rf_images(file)
    _check_beamformer(stored.settings.get("beamformer"))
    stated = {each.name: each for each in stored_parameters(stored.settings)}
    count, times = stored.image.shape[0], stored.times
    if reading.frame_rate is not None:
        times = np.arange(count) / FRAME_RATE.number("frame_rate", reading.frame_rate)
    elif "frame rate" in stated:
        _check_stated(stated["frame rate"], "frame_rate")
    if (frequency := reading.center_frequency) is None:
        _check_stated(stated.get("center frequency"), "center_frequency")
        frequency = _stored_number(stored.settings, stated, "center_frequency")
    if (speed := reading.sound_speed or stored.settings.get("sound_speed")) is None:
        raise ValueError("does not give the sound speed: give `sound_speed`")
    frequency, speed = FREQUENCY.number("center_frequency", frequency), SPEED.number("sound_speed", speed)
    formed_at = SPEED.number("sound_speed", stored.settings.get("sound_speed") or speed)
    wavelength = formed_at / frequency
    pitch = (_stored_number(stored.settings, stated, "pitch") or 0) / wavelength
    _check_aperture(stored.settings, pitch)
    chosen = choose("frames", reading.frames, count)
    stored.check_phase(int(chosen[0]), wavelength)
    bandwidth = _stored_number(stored.settings, stated, "bandwidth")
    band = cast(list[float] | None, stored.settings.get("band"))
    echoes, band_notes = _echo_frequency(frequency, bandwidth, band)
    is_upright = _is_upright(stated, stored.grid)
    if "waves" in stated and not is_upright:
        _check_columns(stored.grid, wavelength)
    beams = _stored_beams(stored, int(chosen[0]), speed / frequency, is_upright)
    tests_lobes, unmet = _lobe_test(pitch, stored.grid, formed_at, echoes, band, flow)
    if unmet:
        raise ValueError(
            f"its grating lobes would show as flow at a pitch of {pitch:.2f} λ, and to find them takes "
            f"{unmet}: beamform it so, or give `keep_lobes`"
        )
    fade = _stored_fade(stored, stated, formed_at, wavelength)
    given = {name: value for name, value in as_written(reading).items() if value is not None}
    assumed = [
        each for each in stated.values() if each.is_assumed and each.name.replace(" ", "_") not in given
    ]
    return Frames(
        len(chosen),
        lambda: ((stored.analytic(frame, wavelength) * fade)[None] for frame in chosen.tolist()),
        stored.grid,
        None if times is None else times[chosen],
        echoes,
        speed,
        formed_at / echoes,
        {**stored.settings, "file": locate(file).name, **given},
        assumed,
        assumption_notes(assumed) + band_notes,
        tests_lobes,
        is_upright,
        beams,
    )


def _stored_beams(
    stored: RfImages, frame: int, wavelength: float, is_upright: bool
) -> Float[np.ndarray, "z x 2"]:
    """Of unit length. The file does not keep the waves, so one frame's phase has to show their direction."""
    beams = wavenumbers.pixel_steps(stored.grid, wavelength)[0]
    beams = beams / np.linalg.norm(beams, axis=-1, keepdims=True)
    if not is_upright:
        image = stored.analytic(frame, wavelength)
        beams = wavenumbers.of_image(image, beams, stored.grid, wavelength, _WIDEST_COLUMNS)
    return np.asarray(beams / np.linalg.norm(beams, axis=-1, keepdims=True), np.float32)


def _stored_fade(
    stored: RfImages, stated: Mapping[str, Parameter], speed: float, wavelength: float
) -> Float[np.ndarray, "z 1"]:
    """Towards the record's end, where tissue passes the clutter filter. All 1 if that is not stored."""
    grid, f_number = stored.grid, stored.settings.get("f_number")
    depths = np.asarray(grid.z if isinstance(grid, Grid) else grid.radii + grid.apex)
    if not {"samples", "sampling frequency", "start time"} <= stated.keys():
        return np.ones((len(depths), 1), np.float32)
    rate, latest_start = (
        float(stated[name].value.split()[-2]) for name in ("sampling frequency", "start time")
    )
    end = 1e-6 * (latest_start + int(stated["samples"].value) / rate) * speed / 2  # From µs and MHz.
    aperture = f_number if isinstance(f_number, int | float) else _F_NUMBER
    return image_fade(depths / wavelength, end / wavelength, aperture)[:, None]


def _echo_frequency(
    center: float, bandwidth: float | None, band: Sequence[float] | None
) -> tuple[float, list[str]]:
    """The frequency that sets the Nyquist limit, and a note if the `band` has moved it from the `center`."""
    if not band or not bandwidth:
        return center, []
    mean = mean_frequency(center, bandwidth, *band)
    note = (
        f"The Nyquist limit is that of {mean / 1e6:.3g} MHz, the mean frequency within `band` of a pulse at "
        f"{center / 1e6:.3g} MHz with a bandwidth of {bandwidth:.0%}"
    )
    return mean, [note] * (abs(mean / center - 1) > 0.005)


def _default_f_number(pitch: float) -> float:
    """For a `pitch` in wavelengths. The array aliases past `sin φ = 1 / (2 · pitch)`, and this stays within
    two thirds of that."""
    return round(_F_NUMBER * max(1.0, pitch), 1)


def _lobe_test(
    pitch: float,
    grid: Grid | PolarGrid,
    speed: float,
    frequency: float,
    band: Sequence[float] | None,
    flow: DopplerOptions,
) -> tuple[bool, str | None]:
    """Whether to test for grating lobes, and what a test that is needed lacks. A pitch of 0 is unknown."""
    if flow.keep_lobes or 0 < pitch <= _WIDEST_PITCH:
        return False, None
    unmet = lobes.unmet_requirement(grid, speed / frequency, band[0] / frequency if band else 0.0)
    return not unmet, unmet if pitch else None


def _is_upright(stated: Mapping[str, Parameter], grid: Grid | PolarGrid) -> bool:
    array, waves = (stated[name].value if name in stated else "" for name in ("array", "waves"))
    return array == "flat" and waves.startswith("plane") and isinstance(grid, Grid)


def _reach_each_pixel(waves: Transmits) -> bool:
    return waves.count_everywhere or isinstance(waves, usjax.DelayedWaves)


def _stored_number(
    settings: Mapping[str, object], stated: Mapping[str, Parameter], name: str
) -> float | None:
    """In SI units. The images of usjax 0.1.0 have it only as printed text."""
    if isinstance(value := settings.get(name), int | float):
        return value
    if (printed := stated.get(name.replace("_", " "))) is None:
        return None
    number, unit = printed.value.split()
    return float(number) * {"MHz": 1e6, "mm": 1e-3, "%": 0.01}[unit]


def _check_stated(parameter: Parameter | None, option: str) -> None:
    """Refuse an estimate, a default or a probe's nominal value."""
    if parameter is None or parameter.is_assumed or parameter.source.startswith("preset"):
        name = option.replace("_", " ").replace("center", "centre")
        raise ValueError(f"does not give the {name}, and velocities scale with it: give `{option}` in hertz")


def _check_beamformer(name: object) -> None:
    if name == "dmas":
        raise ValueError("the `beamformer` dmas doubles the echoes' phase, and so every velocity: use das")


def _check_aperture(settings: Mapping[str, object], pitch: float) -> None:
    """Refuse images from the whole aperture of an array with grating lobes. Least squares models those."""
    if settings.get("f_number") is not None or settings.get("beamformer") == "least-squares":
        return
    if "f_number" in settings and pitch > _WIDEST_PITCH:
        raise ValueError(
            "its images are from the whole aperture, whose grating lobes show as flow "
            f"at a pitch of {pitch:.2f} λ: give the channel data, "
            f"or beamform with `f_number` {_default_f_number(pitch)}"
        )


def _check_columns(grid: Grid | PolarGrid, wavelength: float) -> None:
    if isinstance(grid, Grid) and np.any(np.diff(grid.x) > _WIDEST_COLUMNS * wavelength):
        raise ValueError(
            f"its images need columns at most {1e3 * _WIDEST_COLUMNS * wavelength:.2g} mm apart to show the "
            "direction of its waves: beamform on the default grid, or give the channel data"
        )


def _check_steering(acquisition: usjax.Acquisition) -> None:
    waves = acquisition.transmits
    if not _reach_each_pixel(waves):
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
