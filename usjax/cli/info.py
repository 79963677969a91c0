"""`usjax info`."""

from collections.abc import Iterator
from typing import Any

import usjax
from usjax.cli.outputs import frame_rate
from usjax.cli.recording import File, RecordingOptions
from usjax.cli.text import print_table, printable


def info(file: File, reading: RecordingOptions) -> None:
    """Show a recording's parameters, and where each came from.

    For an unknown layout, list what the file holds and print a descriptor to fill in.
    """
    try:
        recording = reading.load(file)
    except usjax.io.UnknownLayoutError:
        print(*map(printable, usjax.io.draft_descriptor(file).splitlines()), sep="\n")
        return
    print_table([("parameter", "value", "from"), *parameters(recording)])


def parameters(recording: "usjax.Recording") -> Iterator[tuple[str, str, str]]:
    """The name, the value with its unit, and the source of each parameter."""
    import numpy as np

    acquisition, probe, source = recording.acquisition, recording.acquisition.probe, recording.provenance
    signal = "IQ" if acquisition.demodulation_frequency is not None else "RF"
    signal = "band-pass sampled RF" if signal == "RF" and acquisition.band[0] else signal
    yield "format", str(recording.format), "file"
    yield "signal", signal, "file"
    for name, count in zip(
        ("frames", "transmits", "elements", "samples"), recording.channels.shape, strict=True
    ):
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


def _waves(transmits: Any) -> str:
    import numpy as np

    if isinstance(transmits, usjax.PlaneWaves):
        return f"plane, at {_span(np.degrees(transmits.angles))}°"
    focused, single = isinstance(transmits, usjax.FocusedWaves), isinstance(transmits, usjax.SingleElements)
    x, z = 1e3 * np.transpose(transmits.foci if focused else transmits.sources)
    kind = "focused at" if focused else "single elements at" if single else "diverging from"
    return f"{kind} x = {_span(x)} mm, z = {_span(z)} mm"


def _span(values: Any) -> str:
    import numpy as np

    low, high = (f"{round(float(end), 4) + 0:.5g}" for end in (np.min(values), np.max(values)))
    return low if low == high else f"{low} to {high}"
