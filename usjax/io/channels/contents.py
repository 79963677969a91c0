"""What a reader finds in a file, in SI units but on the file's own clock."""

import dataclasses
from typing import TypeAlias

from numpy.typing import ArrayLike

from usjax.io.channels.stored_samples import Frames

Stated: TypeAlias = ArrayLike | None
"""A number or an array, with whatever axes of length one the file wraps it in."""

PER_TRANSMIT = (
    *("angles", "sources", "foci", "apertures", "origins", "delays", "apodizations"),
    *("receive_apertures", "start_time", "clock_zero", "pulse_delay", "presumed_firing"),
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
        presumed_firing: For single elements with no `time_zero`: when the format has each fire on the file's
            clock, if not at zero. Their echoes may overrule it.
        pulse_delay: How long after its travel time an echo peaks, from the pulse's length and the lens.
        phase_zero: What IQ phase is counted from: the file's `clock`, or the `first_sample`.
        prf: Transmits per second, which stands in for a frame rate.
        provenance: For a value that a reader supplies itself, where it comes from.
        notes: What else a reader assumed, as text under a name. `provenance` may give a note's source.
    """

    channels: Frames
    offset: Stated = None

    sampling_frequency: Stated = None
    center_frequency: Stated = None
    demodulation_frequency: Stated = None
    sound_speed: Stated = None

    probe: str | None = None
    positions: Stated = None
    normals: Stated = None
    pitch: Stated = None
    radius: Stated = None
    width: Stated = None
    bandwidth: Stated = None

    angles: Stated = None
    sources: Stated = None
    foci: Stated = None
    apertures: Stated = None
    origins: Stated = None
    delays: Stated = None
    apodizations: Stated = None
    fit_delays: bool = True
    receive_apertures: Stated = None

    start_time: Stated = None
    time_zero: str | None = "origin"
    clock_zero: Stated = None
    presumed_firing: Stated = None
    pulse_delay: Stated = None
    phase_zero: str = "clock"

    times: Stated = None
    frame_rate: Stated = None
    prf: Stated = None

    provenance: dict[str, str] = dataclasses.field(default_factory=dict)
    notes: dict[str, str] = dataclasses.field(default_factory=dict)
