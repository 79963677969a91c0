"""What a reader finds in a file, in SI units but on the file's own clock."""

import dataclasses
from typing import Any

from usjax.io.channels.stored_samples import Frames

PER_TRANSMIT = (
    *("angles", "sources", "foci", "apertures", "origins", "delays", "apodizations"),
    *("receive_apertures", "start_time", "clock_zero", "pulse_delay"),
)


@dataclasses.dataclass(frozen=True)
class Contents:
    """None stands for what the file does not say. A descriptor's keys are these names.

    Attributes:
        channels: The samples.
        offset: The stored value of silence. 0 says that there is none, and keeps the samples as they are.
        positions: `(element, 2)` or `(element, 3)`. Without them, `pitch` and `radius` lay the probe out.
        angles, sources, foci, delays: The waves, as one of these. See `usjax.geometry`.
        apodizations: With `delays`: zero where an element did not fire.
        fit_delays: Whether ideal waves take the place of `delays` where they fit.
        receive_apertures: `(transmit, element)`: zero where an element did not listen.
        start_time: When the first sample was taken, on the file's clock.
        time_zero: When that clock starts: as the wave crosses the `origin`, or at the `first_firing`.
            With `delays`, it starts when they do. None leaves it to the kind of wave.
        clock_zero: How much later still it starts.
        pulse_delay: How long after its travel time an echo peaks, from the pulse's length and the lens.
        phase_zero: What IQ phase is counted from: the file's `clock`, or the `first_sample`.
        prf: Transmits per second, which stands in for a frame rate.
        provenance: For a value that a reader supplies itself, where it comes from.
        notes: What else a reader assumed, as text under a name.
    """

    channels: Frames
    offset: Any = None

    sampling_frequency: Any = None
    center_frequency: Any = None
    demodulation_frequency: Any = None
    sound_speed: Any = None

    probe: str | None = None
    positions: Any = None
    normals: Any = None
    pitch: Any = None
    radius: Any = None
    width: Any = None
    bandwidth: Any = None

    angles: Any = None
    sources: Any = None
    foci: Any = None
    apertures: Any = None
    origins: Any = None
    delays: Any = None
    apodizations: Any = None
    fit_delays: bool = True
    receive_apertures: Any = None

    start_time: Any = None
    time_zero: str | None = "origin"
    clock_zero: Any = None
    pulse_delay: Any = None
    phase_zero: str = "clock"

    times: Any = None
    frame_rate: Any = None
    prf: Any = None

    provenance: dict[str, str] = dataclasses.field(default_factory=dict)
    notes: dict[str, str] = dataclasses.field(default_factory=dict)
