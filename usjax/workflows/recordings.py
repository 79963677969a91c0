"""Reading channel data as the options say, and saying what was read."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

import usjax
from usjax.geometry import DivergingWaves, FocusedWaves, PlaneWaves, SingleElements, Transmits
from usjax.io.channels.recording import Recording
from usjax.io.locations import PathLike
from usjax.workflows.options import RecordingOptions


class Parameter(NamedTuple):
    """One parameter of a recording, as text.

    Attributes:
        value: With its unit.
        source: The file, an option, a preset, an estimate or a default.
    """

    name: str
    value: str
    source: str

    @property
    def is_assumed(self) -> bool:
        return self.source.startswith(("default", "estimate"))


@dataclasses.dataclass(frozen=True)
class Info:
    """What a file holds.

    Attributes:
        recording, parameters: If a reader knows its layout.
        descriptor: Otherwise, a list of its arrays and a TOML descriptor to fill in.
    """

    recording: Recording | None = dataclasses.field(repr=False)
    parameters: list[Parameter]
    descriptor: str | None = None


def info(file: PathLike, *, reading: RecordingOptions = RecordingOptions()) -> Info:
    """Give a recording's parameters and where each came from, or for an unknown layout a descriptor.

    Args:
        file: Channel data.
        reading: How to read it.
    """
    try:
        recording = read_recording(file, reading)
    except usjax.io.UnknownLayoutError:
        return Info(None, [], usjax.io.draft_descriptor(file))
    return Info(recording, parameters(recording))


def read_recording(file: PathLike, reading: RecordingOptions = RecordingOptions()) -> Recording:
    """Open channel data as the workflows do: `usjax.load`, then autofocus for a sound speed of `"auto"`."""
    options = dict(vars(reading))
    angles, speed = options.pop("angles_deg"), options.pop("sound_speed")
    recording = usjax.load(
        file,
        angles=None if angles is None else np.radians(angles),
        sound_speed=None if speed == "auto" else speed,
        **options,
    )
    if speed != "auto":
        return recording
    with usjax.io.concerning(file):
        focused = usjax.beamforming.autofocus(recording.channels, recording.acquisition)
    provenance = recording.provenance | {"sound_speed": "estimate, by autofocus"}
    return dataclasses.replace(recording, acquisition=focused, provenance=provenance)


def as_written(reading: RecordingOptions) -> dict[str, object]:
    """The options by name, with slices and lists as the command line takes them: `10:20` and `0,2,5`."""

    def written(value: object) -> object:
        if isinstance(value, slice):
            parts = [value.start, value.stop] + ([] if value.step is None else [value.step])
            return ":".join("" if part is None else str(part) for part in parts)
        if isinstance(value, Sequence | np.ndarray) and not isinstance(value, str):
            return ",".join(map(str, value))
        return value

    return {name: written(value) for name, value in vars(reading).items()}


def frame_rate(times: np.ndarray | None) -> float | None:
    """The mean rate, if there are several frames with times."""
    if times is None or not np.ptp(times):
        return None
    return float((len(times) - 1) / np.ptp(times))


def parameters(recording: Recording) -> list[Parameter]:
    return [Parameter(*row) for row in _parameters(recording)]


def _parameters(recording: Recording) -> Iterator[tuple[str, str, str]]:
    acquisition, probe, source = recording.acquisition, recording.acquisition.probe, recording.provenance
    signal = "IQ" if acquisition.demodulation_frequency is not None else "RF"
    signal = "band-pass sampled RF" if signal == "RF" and acquisition.band[0] else signal
    yield "format", str(recording.format), "file"
    yield "signal", signal, "file"
    axes = ("frames", "transmits", "elements", "samples")
    for name, count in zip(axes, recording.channels.shape, strict=True):
        yield name, str(count), "file"
    yield "waves", _waves(acquisition.transmits), source["transmits"]
    turn = np.degrees(np.ptp(np.arctan2(*np.transpose(probe.normals))))
    yield "array", f"convex, over {turn:.3g}°" if turn > 0.1 else "flat", source["pitch"]
    for name, value, unit, scale in [
        ("pitch", probe.pitch, "mm", 1e3),
        ("width", probe.width, "mm", 1e3),
        ("center_frequency", probe.center_frequency, "MHz", 1e-6),
        ("bandwidth", probe.bandwidth, "%", 100),
        ("sampling_frequency", acquisition.sampling_frequency, "MHz", 1e-6),
        ("demodulation_frequency", acquisition.demodulation_frequency, "MHz", 1e-6),
        ("sound_speed", acquisition.sound_speed, "m/s", 1),
        ("start_time", acquisition.start_time, "µs", 1e6),
        ("offset", recording.offset or None, "counts", 1),
    ]:
        if value is not None:
            yield name.replace("_", " "), f"{_span(scale * value)} {unit}", source[name]
    if rate := frame_rate(recording.times):
        yield "frame rate", f"{rate:.5g} Hz", source["times"]


def _waves(transmits: Transmits) -> str:
    if isinstance(transmits, PlaneWaves):
        return f"plane, at {_span(np.degrees(transmits.angles))}°"
    if isinstance(transmits, FocusedWaves):
        kind, points = "focused at", transmits.foci
    else:
        assert isinstance(transmits, DivergingWaves)
        kind = "single elements at" if isinstance(transmits, SingleElements) else "diverging from"
        points = transmits.sources
    x, z = 1e3 * np.transpose(points)
    return f"{kind} x = {_span(x)} mm, z = {_span(z)} mm"


def _span(values: ArrayLike) -> str:
    low, high = (f"{round(float(end), 4) + 0:.5g}" for end in (np.min(values), np.max(values)))
    return low if low == high else f"{low} to {high}"
