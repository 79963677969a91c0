"""From the start time on a file's clock to the one that an `Acquisition` counts."""

import numpy as np
from jaxtyping import Bool, Float

from usjax.geometry import DivergingWaves, Probe, Transmits
from usjax.io.channels.parameters import Parameters


def start_times(
    given: Parameters,
    probe: Probe,
    transmits: Transmits,
    clock_zero: Float[np.ndarray, " transmit"],
    sound_speed: float,
) -> Float[np.ndarray, " transmit"]:
    """When each record starts, from its wave's crossing of the origin.

    A scanner that fires single elements starts its clock at each firing, and not when that element's wave
    would have reached the origin. So one start time for all of them counts from the firing, unless a
    descriptor says otherwise.

    Args:
        clock_zero: What our clock reads when the file's reads zero, as far as the waves tell.
    """
    start, firing = given.per_transmit("start_time", 0.0), None
    if (
        isinstance(transmits, DivergingWaves)
        and on_array(np.asarray(transmits.sources), np.asarray(probe.positions)).all()
    ):
        firing = -np.linalg.norm(transmits.sources, axis=1) / sound_speed
    if "start_time" in given.options:
        return start + (
            firing if firing is not None and np.asarray(given.options["start_time"]).size == 1 else 0
        )

    contents = given.contents
    if firing is not None and contents.delays is None and contents.time_zero != "origin":
        clock_zero = firing
    if clock_zero is firing and contents.time_zero is None:
        if any(each is not None and np.ptp(each) for each in (contents.start_time, contents.clock_zero)):
            raise ValueError(
                "has single elements whose records start at different times, so their clock must be named: "
                'state time_zero as "first_firing" if it starts as each element fires, or as "origin"'
            )
        given.provenance["time_zero"] = "default"
    start = (
        start + clock_zero + given.per_transmit("clock_zero", 0.0) - given.per_transmit("pulse_delay", 0.0)
    )
    return np.broadcast_to(start, clock_zero.shape)


def on_array(
    sources: Float[np.ndarray, "source 2"], elements: Float[np.ndarray, "element 2"]
) -> Bool[np.ndarray, " source"]:
    """Whether each source is on the face: an element, or between two, as when a few fire together."""
    x, z = elements[np.argsort(elements[:, 0])].T
    slack = np.ptp(x) / len(x) / 4 + 1e-9
    within = (x[0] - slack < sources[:, 0]) & (sources[:, 0] < x[-1] + slack)
    return within & (np.abs(sources[:, 1] - np.interp(sources[:, 0], x, z)) < slack)
