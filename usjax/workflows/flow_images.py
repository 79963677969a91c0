"""The frames for `doppler`, read from the RF images that `beamform` stored."""

from collections.abc import Iterator, Mapping
from typing import cast

import numpy as np
from jaxtyping import Float

from usjax._core.units import FRAME_RATE, FREQUENCY, SPEED, Values
from usjax.doppler import records, wavenumbers
from usjax.geometry import Grid, PolarGrid
from usjax.io.analytic_images import RfImages, open_rf_images
from usjax.io.channels.stored_samples import choose
from usjax.io.channels.summary import assumption_notes
from usjax.io.locations import PathLike, locate
from usjax.workflows.declaring import OptionError
from usjax.workflows.flow_frames import (
    WIDEST_PITCH,
    Frames,
    check_beamformer,
    check_stated,
    default_f_number,
    echo_frequency,
    has_upright_beams,
    lobe_test,
)
from usjax.workflows.flow_options import DopplerOptions
from usjax.workflows.options import BeamformerOptions, GridOptions, RecordingOptions
from usjax.workflows.recordings import as_written, stored_parameters
from usjax.workflows.released_images import migrated

_WIDEST_COLUMNS = 0.3
"""In wavelengths. The phase between columns then tells any two directions within ±56° apart."""
_FOR_IMAGES = {"frames", "frame_rate", "center_frequency", "sound_speed"}


def frames_of_images(
    file: PathLike,
    reading: RecordingOptions,
    grid: GridOptions | Grid | PolarGrid,
    processing: BeamformerOptions,
    flow: DopplerOptions,
) -> Frames:
    _check_options(file, reading, grid, processing, flow)
    stored = open_rf_images(file)
    check_beamformer(stored.settings.get("beamformer"))
    stated = {each.name: each for each in stored_parameters(stored.settings)}
    count, times = stored.image.shape[0], stored.times
    is_upright = has_upright_beams(stated, stored.grid) and not stored.settings.get("steered_apertures")
    if stated and "bandwidth" not in stored.settings:  # Only usjax 0.1.0 left that out.
        if not is_upright:
            raise ValueError(
                "its images are from usjax 0.1.0, which did not store where its waves and its record reach: "
                "give the channel data, or beamform it again"
            )
        stored = migrated(stored, stated)
    settings = stored.settings
    if reading.frame_rate is not None:
        times = np.arange(count) / FRAME_RATE.number("frame_rate", reading.frame_rate)
    elif "frame rate" in stated:
        check_stated(stated["frame rate"], "frame_rate")
    if (frequency := reading.center_frequency) is None:
        check_stated(stated.get("center frequency"), "center_frequency")
        frequency = cast(float, settings.get("center_frequency"))
    if (speed := reading.sound_speed or settings.get("sound_speed")) is None:
        raise ValueError("does not give the sound speed: give `sound_speed`")
    frequency, speed = FREQUENCY.number("center_frequency", frequency), SPEED.number("sound_speed", speed)
    formed_at = SPEED.number("sound_speed", settings.get("sound_speed") or speed)
    wavelength = formed_at / frequency
    pitch = cast(float, settings.get("pitch") or 0) / wavelength
    _check_aperture(settings, pitch)
    if settings.get("steered_into_lobes") and not flow.keep_lobes:
        raise ValueError(
            f"its receive apertures follow diverging waves, whose grating lobes pass for flow at a pitch of "
            f"{pitch:.2f} λ: give the channel data, or `keep_lobes`"
        )
    chosen = choose("frames", reading.frames, count)
    stored.check_phase(int(chosen[0]), wavelength)
    band = cast(list[float] | None, settings.get("band"))
    echoes, band_notes = echo_frequency(frequency, cast(float | None, settings.get("bandwidth")), band)
    if "waves" in stated and not is_upright:
        _check_columns(stored.grid, wavelength)
    tests_lobes, unmet = lobe_test(pitch, stored.grid, formed_at, echoes, band, flow)
    if unmet:
        raise ValueError(
            f"its grating lobes would show as flow at a pitch of {pitch:.2f} λ, and the test that finds them "
            f"needs {unmet}: beamform it again with that, or give `keep_lobes`"
        )
    down = _unit(wavenumbers.pixel_steps(stored.grid, wavelength)[0])
    beams = down if is_upright else _measured_beams(stored, int(chosen[0]), wavelength, down)
    analytic = stored.analytic(
        wavelength,
        lambda shares: records.gain(shares, banded=not band),
        None if is_upright else np.sum(beams * down, axis=-1),
    )
    fade = 1 if stored.margin is None else records.image_fade(stored.margin / wavelength)

    def images() -> Iterator[np.ndarray]:
        for frame in chosen.tolist():
            yield (analytic(frame) * fade)[None]

    given = {name: value for name, value in as_written(reading).items() if value is not None}
    assumed = [
        each for each in stated.values() if each.is_assumed and each.name.replace(" ", "_") not in given
    ]
    return Frames(
        len(chosen),
        images,
        stored.grid,
        None if times is None else times[chosen],
        echoes,
        speed,
        formed_at / echoes,
        {**settings, "file": locate(file).name, **given},
        assumed,
        assumption_notes(assumed) + band_notes,
        tests_lobes,
        is_upright,
        beams,
    )


def _measured_beams(
    stored: RfImages, frame: int, wavelength: float, down: Float[np.ndarray, "z x 2"]
) -> Float[np.ndarray, "z x 2"]:
    """Of unit length. The file does not keep the waves, so one frame's phase has to show their direction."""
    image = stored.analytic(wavelength)(frame)
    return _unit(wavenumbers.of_image(image, down, stored.grid, wavelength, _WIDEST_COLUMNS))


def _unit(vectors: Float[Values, "z x 2"]) -> Float[np.ndarray, "z x 2"]:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True), np.float32)


def _check_options(
    file: PathLike,
    reading: RecordingOptions,
    grid: GridOptions | Grid | PolarGrid,
    processing: BeamformerOptions,
    flow: DopplerOptions,
) -> None:
    unfit = [name for name in reading.given() if name not in _FOR_IMAGES]
    unfit += list(grid.given()) if isinstance(grid, GridOptions) else ["grid"]
    unfit += [name for name, value in vars(BeamformerOptions()).items() if getattr(processing, name) != value]
    unfit += ["vector"] * flow.vector + ["sound_speed"] * (reading.sound_speed == "auto")
    if unfit:
        raise OptionError(f"it needs channel data, and {locate(file).name} holds images", unfit[0])


def _check_aperture(settings: Mapping[str, object], pitch: float) -> None:
    """Refuse images from the whole aperture of an array with grating lobes. Least squares models those."""
    if settings.get("f_number") is not None or settings.get("beamformer") == "least-squares":
        return
    if "f_number" in settings and pitch > WIDEST_PITCH:
        raise ValueError(
            "its images are from the whole aperture, whose grating lobes show as flow "
            f"at a pitch of {pitch:.2f} λ: give the channel data, "
            f"or beamform with `f_number` {default_f_number(pitch)}"
        )


def _check_columns(grid: Grid | PolarGrid, wavelength: float) -> None:
    if isinstance(grid, Grid) and np.any(np.diff(grid.x) > _WIDEST_COLUMNS * wavelength):
        raise ValueError(
            f"its images need columns at most {1e3 * _WIDEST_COLUMNS * wavelength:.2g} mm apart to show the "
            "direction of its waves: beamform on the default grid, or give the channel data"
        )
