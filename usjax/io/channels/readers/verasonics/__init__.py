"""Saved MATLAB workspaces of Verasonics scanners.

`events` pairs transmits with acquisitions, `shots` reads the settings of each, and `sequences` sorts them
into parts, frames and transmits. `wiring` maps elements to columns, and `buffers` reads the samples.
"""

import numpy as np

from usjax.io.channels.contents import Contents
from usjax.io.channels.readers import must
from usjax.io.channels.readers.verasonics import buffers, frequencies, wiring
from usjax.io.channels.readers.verasonics.sequences import Sequence
from usjax.io.channels.readers.verasonics.shots import PERIODS_PER_PAIR
from usjax.io.channels.readers.verasonics.wiring import ChannelMap, Wiring
from usjax.io.channels.readers.verasonics.workspace import Part, find_parts
from usjax.io.containers.tree import Tree

NAME = "Verasonics"
OUT_OF_ORDER = "though the echoes look out of order"
_NEEDED = ("RcvData", "Trans", "TX", "TW", "Receive")
_IN_ORDER = 0.75
"""The least `share_in_order` of a right map. Real echoes give 1, and 0.4 once shuffled within sixteens."""


def parts(tree: Tree) -> list[str]:
    missing = [name for name in _NEEDED if name not in tree.names]
    if not missing:
        return list(find_parts(tree))
    if ("RcvData" in missing and len(missing) > 2) or must.parts(tree):
        return []
    listed = " or ".join(filter(None, [", ".join(missing[:-1]), missing[-1]]))
    raise ValueError(
        f"is from a Verasonics scanner, but has no {listed}. After acquiring, save {', '.join(_NEEDED)}, "
        "Resource, Event and SeqControl in one file"
    )


def read(tree: Tree, part: str, channel_map: ChannelMap | None = None) -> Contents:
    """Delays, depths and the pulse's peak are stored in periods of `Trans.frequency`."""
    if isinstance(found := find_parts(tree)[part], ValueError):
        raise ValueError(str(found))
    sequence, trans = found.sequence, tree.group("Trans")
    mode, transmits = sequence.first.mode, sequence.frames[0]
    if mode.name not in frequencies.HALF_BANDS:
        raise ValueError(f"has the sample mode {mode.name}, which is not supported")
    frequency = 1e6 * trans.number("frequency")
    speed = tree.number("Resource/Parameters/speedOfSound", 1540.0)
    unit = _unit(trans, wavelength=speed / frequency)
    lens, band = trans.number("lensCorrection", 0.0) * unit / speed, trans.optional("Bandwidth")

    pages, page_notes = buffers.ring_order(tree, found.buffer, sequence.first) if found.is_ring else ([0], {})
    wired, wiring_notes = _wiring(tree, found, pages[0], channel_map)
    times, time_notes = found.times(len(pages))
    center, source = frequencies.center_frequency(tree, sequence)
    periods, listened = PERIODS_PER_PAIR.get(mode.name), np.array([each.hearing > 0 for each in transmits])
    return Contents(
        buffers.frames(found.buffer, wired, sequence, pages),
        sampling_frequency=mode.demodulation / periods if periods else mode.rate,
        center_frequency=center,
        demodulation_frequency=mode.demodulation,
        sound_speed=tree.optional("Resource/Parameters/speedOfSound"),
        positions=unit * trans.array("ElementPos")[:, :3],
        width=unit * trans.number("elementWidth", 0.0) or None,
        bandwidth=None if band is None else 1e6 * np.ptp(band) / frequency or None,
        delays=np.array([each.delays for each in transmits]) / frequency,
        apodizations=np.array([each.sending for each in transmits]),
        receive_apertures=None if listened.all() else listened,
        start_time=np.array([2 * each.shots[0].start_depth for each in transmits]) / frequency,
        pulse_delay=np.array([each.shots[0].pulse.peak for each in transmits]) / frequency + 2 * lens,
        phase_zero="first_sample",
        times=times,
        provenance={"center_frequency": source, "parts": "file"},
        notes=wiring_notes | _sequence_notes(tree, sequence) | page_notes | time_notes,
    )


def _unit(trans: Tree, wavelength: float) -> float:
    """Of the probe's dimensions, in metres. `Trans.spacing` is the pitch in wavelengths, whatever that is."""
    if unit := {"mm": 1e-3, "wavelengths": wavelength}.get((trans.text("units") or "").strip().lower()):
        return unit
    steps = np.linalg.norm(np.diff(trans.array("ElementPos")[:, :3], axis=0), axis=1)
    pitch = trans.number("spacing", 0.0) * wavelength or 1e-3 * trans.number("spacingMm", 0.0)
    if not pitch or not steps.any():
        raise ValueError("does not say whether Trans.ElementPos is in 'mm' or 'wavelengths': set Trans.units")
    return min(wavelength, 1e-3, key=lambda unit: abs(unit * np.median(steps) - pitch))


def _wiring(tree: Tree, part: Part, page: int, choice: ChannelMap | None) -> tuple[Wiring, dict[str, str]]:
    """The map to read with. Unless the user chooses, the likeliest whose echoes are in order."""
    stated = wiring.stated_wirings(tree)
    if choice is not None:
        return wiring.chosen_wiring(stated, choice), {}
    transmits = part.sequence.frames[0]
    middle = transmits[len(transmits) // 2]

    def share_in_order(option: Wiring, order: np.ndarray | slice = np.s_[:]) -> float | None:
        traces = buffers.frames(part.buffer, option, Sequence([[middle]]), [page]).read(0)[0]
        return wiring.share_in_order(traces[order], middle.hearing[order] > 0)

    options = wiring.possible_wirings(stated, part.buffer.columns)
    usable = [each for each in options if not buffers.wiring_fault(part.buffer, each, part.sequence)]
    first, *others = usable or stated  # With none usable, reading says what is wrong with the file's own.
    if (share := share_in_order(first)) is None or share >= _IN_ORDER:
        return first, {} if first.is_whole else {"channel map": first.name}
    for other in others:
        if (share_in_order(other) or 0) >= _IN_ORDER:
            return other, {"channel map": f"{other.name}, as the echoes are out of order by {first.name}"}
    if first.is_whole:
        # Noise that neighbouring channels share, or elements that are not listed along the array, would
        # make a right map look wrong.
        by_column = np.argsort(first.columns(middle.shots[0].aperture))
        is_listed_along = np.ptp(np.sign(np.diff(tree.array("Trans/ElementPos")[:, 0]))) == 0
        shuffled = wiring.share_by_chance(int(np.count_nonzero(middle.hearing)))
        if not is_listed_along or max(share, share_in_order(first, by_column) or 0) >= shuffled:
            return first, {"channel map": f"{first.name}, {OUT_OF_ORDER}"}
    name = first.name.rpartition(".")[2] if "." in first.name else "none"
    raise ValueError(
        f"its echoes are out of order by {first.name}, which may not be how the columns of RcvData were "
        f"wired. Save Trans after VSX has run, or {wiring.ADVICE}, or as {name} to use this map regardless"
    )


def _sequence_notes(tree: Tree, sequence: Sequence) -> dict[str, str]:
    notes = {}
    if "Event" not in tree.names:
        notes["transmit order"] = "that of TX, with no Event to go by"
    if (
        apertures := max(len({shot.hearing.tobytes() for shot in each.shots}) for each in sequence.frames[0])
        - 1
    ):
        notes["receive aperture"] = f"joined from {apertures + 1} acquisitions"
    if len({shot.polarity for shot in sequence.frames[0][0].shots}) > 1:
        notes["pulse inversion"] = "both polarities summed"
    parts = {name: each.sequence for name, each in find_parts(tree).items() if isinstance(each, Part)}
    if any(not name.isdigit() for name in parts):
        notes["parts"] = " / ".join(f"{name} is {each}" for name, each in list(parts.items())[:8])
    return notes
