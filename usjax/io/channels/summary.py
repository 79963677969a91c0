"""A recording's parameters as text, with where each came from."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from usjax.geometry import DelayedWaves, DivergingWaves, FocusedWaves, PlaneWaves, SingleElements, Transmits
from usjax.io.channels.recording import Recording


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


def assumptions(recording: Recording) -> list[Parameter]:
    """The parameters that neither the file nor the user gave: estimates and defaults."""
    return [each for each in parameters(recording) if each.is_assumed]


def assumption_notes(assumed: Iterable[Parameter]) -> list[str]:
    """The sentence that a command prints for them, or none if there are none."""
    listed = "; ".join(f"{name} {value} ({source})" for name, value, source in assumed)
    return [f"Not from the file: {listed}"] if listed else []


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
    if isinstance(beams := acquisition.transmits, FocusedWaves):
        centres, widths = span(1e3 * np.asarray(beams.origins)[:, 0]), span(1e3 * beams.apertures)
        fitted = "delays" in source
        yield (
            "beam origins",
            f"x = {centres} mm",
            source["transmits"] if fitted else source.get("origins", "default"),
        )
        yield "transmit apertures", f"{widths} mm", source["transmits" if fitted else "apertures"]
    if (listening := acquisition.receive_apertures) is not None:
        yield (
            "receive apertures",
            f"{span(np.sum(listening, axis=1))} elements",
            source.get("receive_apertures", "file"),
        )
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
            yield name.replace("_", " "), f"{span(scale * value)} {unit}", source[name]
    if source.get("pulse_delay", "").startswith("default:"):  # A dataset's own. The plain default is none.
        yield "pulse delay", "taken off the start time", source["pulse_delay"]
    if rate := frame_rate(recording.times):
        yield "frame rate", f"{rate:.5g} Hz", source["times"]
    for name, note in recording.notes.items():
        yield name, note, source.get(name, "default")


def _waves(transmits: Transmits) -> str:
    if isinstance(transmits, PlaneWaves):
        return f"plane, at {span(np.degrees(transmits.angles))}°"
    if isinstance(transmits, DelayedWaves):
        angles = span(np.degrees(transmits.directions).round(1))
        elements = span(transmits.firing.sum(axis=1))
        return f"by the delays of {elements} elements, towards {angles}°"
    if isinstance(transmits, FocusedWaves):
        kind, points = "focused at", transmits.foci
    else:
        assert isinstance(transmits, DivergingWaves)
        kind = "single elements at" if isinstance(transmits, SingleElements) else "diverging from"
        points = transmits.sources
    x, z = 1e3 * np.transpose(points)
    return f"{kind} x = {span(x)} mm, z = {span(z)} mm"


def span(values: ArrayLike) -> str:
    low, high = (f"{round(float(end), 4) + 0:.5g}" for end in (np.min(values), np.max(values)))
    return low if low == high else f"{low} to {high}"
