"""From the start time on a file's clock to the one that an `Acquisition` counts."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from jaxtyping import Bool, Float, Inexact, Int

from usjax.geometry import DivergingWaves, Probe, Transmits
from usjax.io.channels.geometry import in_plane
from usjax.io.channels.parameters import Parameters
from usjax.io.channels.reciprocity import likelier_clock

FirstFrame: TypeAlias = Callable[
    [Int[np.ndarray, " transmit"]], Inexact[np.ndarray, "transmit element sample"]
]
"""Reads some transmits of the file's first frame."""
_COMPARED = 12
"""How many single elements' echoes are compared."""


def start_times(
    given: Parameters,
    probe: Probe,
    transmits: Transmits,
    clock_zero: Float[np.ndarray, " transmit"],
    sound_speed: float,
    first_frame: FirstFrame,
) -> Float[np.ndarray, " transmit"]:
    """When each record starts, from its wave's crossing of the origin.

    A scanner that fires single elements starts its clock at each firing, and not when that element's wave
    would have reached the origin. So one start time for all of them counts from the firing, unless a
    descriptor or the echoes say otherwise.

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
        clock_zero = clock_zero - _firing_times(given, probe, sound_speed, first_frame)[given.transmits]
    start = (
        start + clock_zero + given.per_transmit("clock_zero", 0.0) - given.per_transmit("pulse_delay", 0.0)
    )
    return np.broadcast_to(start, clock_zero.shape)


def _firing_times(
    given: Parameters, probe: Probe, sound_speed: float, first_frame: FirstFrame
) -> Float[np.ndarray, " transmit"]:
    """When each of the file's single elements fires, on a clock that the file does not name.

    All its transmits are used, so that the clock is the same whichever are chosen.
    """
    whole = Parameters(given.contents, given.options, np.arange(given.contents.channels.shape[1]))
    sources, elements = in_plane("sources", np.asarray(whole.array("sources"))), np.asarray(probe.positions)
    to_origin = np.linalg.norm(sources, axis=1) / sound_speed
    clocks = {
        "each element's firing": np.zeros_like(to_origin),
        "each wave's crossing of the origin": -to_origin,
        "USTB's, before each firing": to_origin,
    }
    presumed = whole.per_transmit("presumed_firing", 0.0)

    single = np.flatnonzero(on_array(sources, elements))
    compared = single[np.unique(np.linspace(0, len(single) - 1, _COMPARED).round().astype(int))]
    listeners = np.linalg.norm(sources[compared, None] - elements, axis=-1).argmin(axis=1)
    rate = whole.number("sampling_frequency", 0.0)
    found = likelier_clock(
        first_frame(compared)[:, listeners],
        rate * presumed[compared],
        {name: rate * times[compared] for name, times in clocks.items()},
    )
    if found:
        given.notes["time zero"], given.provenance["time zero"] = found, "estimate, by reciprocity"
        return clocks[found]
    given.notes["time zero"] = "USTB's" if presumed.any() else "each element's firing"
    return presumed


def on_array(
    sources: Float[np.ndarray, "source 2"], elements: Float[np.ndarray, "element 2"]
) -> Bool[np.ndarray, " source"]:
    """Whether each source is on the face: an element, or between two, as when a few fire together."""
    x, z = elements[np.argsort(elements[:, 0])].T
    slack = np.ptp(x) / len(x) / 4 + 1e-9
    within = (x[0] - slack < sources[:, 0]) & (sources[:, 0] < x[-1] + slack)
    return within & (np.abs(sources[:, 1] - np.interp(sources[:, 0], x, z)) < slack)
