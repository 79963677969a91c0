"""Saved MATLAB workspaces of Verasonics scanners. Each receive buffer is a part."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from usjax._core.limits import MAX_SAMPLES
from usjax.io.channels.contents import Contents
from usjax.io.channels.stored_samples import Frames
from usjax.io.containers.tree import Tree

NAME = "Verasonics"
_REAL_MODES, _IQ_MODES = ("NS200BW", "BS67BW", "custom"), ("BS100BW", "BS50BW")


class _Structs:
    """A struct array, indexed from 1. MATLAB stores one of length 1 as a plain struct."""

    def __init__(self, tree: Tree, field: str) -> None:
        self.tree, self.many = tree, isinstance(tree[field], Tree)
        self.indices = range(1, len(tree[field].names) + 1 if self.many else 2)

    def key(self, field: str, index: int | np.integer) -> str:
        return f"{field}/{index}" if self.many else field

    def numbers(self, field: str, indices: Iterable, default: float | None = None) -> np.ndarray:
        return np.array([self.tree.number(self.key(field, index), default) for index in indices])

    def rows(self, field: str, indices: Iterable) -> np.ndarray:
        return np.array([self.tree.array(self.key(field, index)).ravel() for index in indices])

    def common(self, field: str, indices: Iterable, default: float | None = None) -> float:
        if len(values := np.unique(self.numbers(field, indices, default))) != 1:
            raise ValueError(f"its acquisitions differ in {field}, which is not supported")
        return values.item()


def parts(tree: Tree) -> list[str]:
    if not {"Trans", "TX", "Receive"} <= set(tree.names):
        return []
    if "RcvData" not in tree.names:
        raise ValueError("is a Verasonics setup with no RcvData: save the workspace after acquiring")
    return buffers.ordered() if isinstance(buffers := tree["RcvData"], Tree) else ["1"]


def read(tree: Tree, part: str) -> Contents:
    """Delays, depths and the pulse's peak are in periods of `Trans.frequency`."""
    trans = tree["Trans"]
    tx, receive = _Structs(tree["TX"], "Delay"), _Structs(tree["Receive"], "startSample")
    if "HVMux" in trans.names:
        raise ValueError("has a multiplexed aperture (Trans.HVMux), which is not supported")
    frequency = 1e6 * trans.number("frequency")
    speed = tree.number("Resource/Parameters/speedOfSound", 1540.0)
    unit = 1e-3 if trans.text("units") == "mm" else speed / frequency

    transmits, receives, events = _sequence(tree, tx, receive, int(part))
    # A buffer's frame often holds the same waves many times over. Each round is a frame of ours.
    divisors = (n for n in range(1, len(transmits) + 1) if not len(transmits) % n)
    count = next(n for n in divisors if transmits == transmits[:n] * (len(transmits) // n))
    transmits = transmits[:count]
    mode = receive.tree.text(receive.key("sampleMode", receives[0])) or "NS200BW"
    if mode not in _REAL_MODES + _IQ_MODES:
        raise ValueError(f"has the sample mode {mode}, which is not supported")
    sampling = 1e6 * receive.common("decimSampleRate", receives) / receive.common("quadDecim", receives, 1.0)
    channels = _channels(tree, receive, receives, count, part, iq=mode in _IQ_MODES)

    pulse, waveforms = _Structs(tree["TW"], "peak"), tx.numbers("waveform", transmits, 1.0).astype(int)
    parametric = pulse.tree.text(pulse.key("type", waveforms[0])) == "parametric"
    lens = trans.number("lensCorrection", 0.0) * unit / speed
    band = trans.optional("Bandwidth")
    return Contents(
        channels,
        sampling_frequency=sampling / 2 if mode in _IQ_MODES else sampling,
        center_frequency=1e6 * pulse.rows("Parameters", waveforms)[:, 0] if parametric else frequency,
        demodulation_frequency=1e6 * receive.common("demodFrequency", receives, frequency / 1e6),
        sound_speed=tree.optional("Resource/Parameters/speedOfSound"),
        positions=unit * trans.array("ElementPos")[:, :3],
        width=unit * trans.number("elementWidth", 0.0) or None,
        bandwidth=None if band is None else 1e6 * np.ptp(band) / frequency or None,
        delays=tx.rows("Delay", transmits) / frequency,
        apodizations=tx.rows("Apod", transmits),
        start_time=2 * receive.numbers("startDepth", receives[:count]) / frequency,
        pulse_delay=pulse.rows("peak", waveforms).mean(axis=1) / frequency + 2 * lens,
        phase_zero="first_sample",
        times=_times(tree, events, count, channels.shape[0]),
    )


def _sequence(
    tree: Tree, tx: _Structs, receive: _Structs, buffer: int
) -> tuple[list[int], list[int], list[int]]:
    """The TX, the Receive and the Event of each acquisition in the buffer's first frame."""
    every = receive.indices
    wanted = (receive.numbers("framenum", every) == 1) & (receive.numbers("bufnum", every, 1.0) == buffer)
    receives = [int(index) for index in np.flatnonzero(wanted) + 1]
    if not receives:
        raise ValueError(f"no Receive fills buffer {buffer}")
    # The others add to an acquisition that is already there.
    receives = [index for index in receives if not receive.numbers("mode", [index], 0.0).any()]
    if "Event" not in tree:
        if len(receives) % len(tx.indices):
            raise ValueError(
                f"has {len(tx.indices)} TX for {len(receives)} acquisitions, and no Event to pair them"
            )
        return list(tx.indices) * (len(receives) // len(tx.indices)), receives, []

    event, waiting, found = _Structs(tree["Event"], "rcv"), set(receives), []
    for index in event.indices:
        if waiting and (target := int(event.numbers("rcv", [index], 0.0)[0])) in waiting:
            waiting.remove(target)
            if source := int(event.numbers("tx", [index], 0.0)[0]):
                found.append((source, target, index))
    if not found:
        raise ValueError(f"no Event both transmits and receives into buffer {buffer}")
    transmits, receives, events = map(list, zip(*found, strict=True))
    return transmits, receives, events


def _channels(
    tree: Tree, receive: _Structs, receives: list[int], count: int, part: str, *, iq: bool
) -> Frames:
    """A buffer is a ring of frames, each with its acquisitions end to end and its columns by channel."""
    data = tree.stored(f"RcvData/{part}" if isinstance(tree["RcvData"], Tree) else "RcvData")
    rows, columns, frames = (*data.shape, 1)[:3]
    starts = receive.numbers("startSample", receives).astype(int) - 1
    ends = receive.numbers("endSample", receives).astype(int)
    if starts.min() < 0 or ends.max() > rows or np.ptp(ends - starts):
        raise ValueError(f"its acquisitions must be of one length, and lie within RcvData's {rows} rows")
    elements = tree.stored("Trans/ElementPos").shape[0]
    wiring = [key for key in ("Trans/ConnectorES", "Trans/Connector") if key in tree]
    connector = tree.array(wiring[0]).ravel().astype(int) - 1 if wiring else np.arange(elements)
    if len(np.unique(connector)) != elements or connector.min() < 0 or connector.max() >= columns:
        raise ValueError(
            f"has {elements} elements on {columns} channels: multiplexed apertures are not supported"
        )

    newest = frames  # The scanner's simulator leaves lastFrame out.
    if "Resource/RcvBuffer/lastFrame" in tree:
        ring = _Structs(tree["Resource/RcvBuffer"], "lastFrame")
        newest = int(ring.numbers("lastFrame", [int(part)], float(frames))[0])
    rounds, samples = len(receives) // count, int(ends[0] - starts[0])

    def read(frame: int) -> np.ndarray:
        page, turn = divmod(frame, rounds)
        firsts = starts[turn * count :][:count]
        span = slice(int(firsts.min()), int(firsts.max()) + samples)
        if (span.stop - span.start) * columns > MAX_SAMPLES:
            raise ValueError(f"a frame of RcvData is past the limit of {MAX_SAMPLES:,} samples")
        block = data.read((span, slice(None), (newest + page) % frames)[: len(data.shape)]).T[connector]
        block = np.stack([block[:, first : first + samples] for first in firsts - span.start])
        # The two samples of a pair lie a quarter of a period apart.
        return block[..., : samples - 1 : 2] - np.complex64(1j) * block[..., 1::2] if iq else block

    return Frames((frames * rounds, count, elements, samples // 2 if iq else samples), read)


def _times(tree: Tree, events: list[int], count: int, frames: int) -> Any:
    """From the wait that follows each acquisition, if every one has its own."""
    if not events or "SeqControl" not in tree or "Event/seqControl" not in tree:
        return None
    event, control = _Structs(tree["Event"], "rcv"), _Structs(tree["SeqControl"], "command")
    waits = []
    for index in events:
        steps = event.rows("seqControl", [index])[0].astype(int)
        timed = [step for step in steps if control.tree.text(control.key("command", step)) == "timeToNextAcq"]
        if not timed:
            return None
        waits.append(1e-6 * control.numbers("argument", timed)[-1])
    pages, turns = np.divmod(count * np.arange(frames), len(waits))
    return pages * sum(waits) + np.cumsum([0, *waits])[turns]
