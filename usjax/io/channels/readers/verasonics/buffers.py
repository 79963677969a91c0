"""The samples in `RcvData`: a ring of pages, each with its acquisitions end to end and a column a channel."""

import bisect
import dataclasses

import numpy as np
import scipy
from jaxtyping import Complex, Num

from usjax._core.limits import MAX_SAMPLES
from usjax.io.channels.readers.verasonics.sequences import Sequence, Transmit
from usjax.io.channels.readers.verasonics.shots import PERIODS_PER_PAIR, Shot
from usjax.io.channels.readers.verasonics.structs import Structs
from usjax.io.channels.readers.verasonics.wiring import ADVICE, Wiring
from usjax.io.channels.stored_samples import Frames
from usjax.io.containers.tree import Stored, Tree


@dataclasses.dataclass(frozen=True)
class Buffer:
    """`data` is `RcvData{number}`: (row, column), or (row, column, page)."""

    number: int
    data: Stored

    @property
    def columns(self) -> int:
        return self.data.shape[1]

    @property
    def pages(self) -> int:
        return (*self.data.shape, 1)[2]

    def read(self, rows: range, page: int) -> Num[np.ndarray, "column row"]:
        if not 0 <= rows.start < rows.stop <= self.data.shape[0]:
            last = self.data.shape[0]
            raise ValueError(f"an acquisition takes rows {rows.start + 1} to {rows.stop} of RcvData's {last}")
        if len(rows) * self.columns > MAX_SAMPLES:
            raise ValueError(f"an acquisition in RcvData is past the limit of {MAX_SAMPLES:,} samples")
        return self.data.read((slice(rows.start, rows.stop), slice(None), page)[: len(self.data.shape)]).T


def buffers(tree: Tree) -> dict[int, Buffer]:
    """Those that hold anything. A script may have saved one in place of the cell array."""
    cells = tree["RcvData"]
    names = (
        {int(name): f"RcvData/{name}" for name in cells.names if name.isdigit()}
        if isinstance(cells, Tree)
        else {1: "RcvData"}
    )
    stored = {number: tree.stored(key) for number, key in sorted(names.items())}
    if any(len(data.shape) not in (2, 3) or data.dtype.kind == "c" for data in stored.values()):
        raise ValueError("its RcvData must be real (row, channel, frame) arrays, as the scanner writes them")
    if not (found := {number: Buffer(number, data) for number, data in stored.items() if data.size}):
        raise ValueError("its RcvData is empty: save the workspace after acquiring")
    return found


def ring_order(tree: Tree, buffer: Buffer, shot: Shot) -> tuple[list[int], dict[str, str]]:
    """The pages that were acquired, from 0 and oldest first, and a note if that took an assumption."""
    first = last = 0
    ring = Structs(tree, "Resource/RcvBuffer") if "Resource/RcvBuffer" in tree else None
    # The ring's counters do not hold if a script has cut pages out.
    if (
        ring
        and buffer.number in ring.indices
        and ring.whole("numFrames", buffer.number, 0) in (0, buffer.pages)
    ):
        first, last = (ring.whole(name, buffer.number, 0) for name in ("firstFrame", "lastFrame"))
    first, last = (each if 0 < each <= buffer.pages else 0 for each in (first, last))

    def is_blank(page: int) -> bool:
        return not buffer.read(shot.rows[0], page).any()

    # The ring starts as zeros and fills from its first page, so those that were never reached come last.
    filled = (
        bisect.bisect(range(buffer.pages), False, key=is_blank)
        if is_blank(buffer.pages - 1)
        else buffer.pages
    )
    filled = max(filled, last) if filled else 0
    if not filled:
        raise ValueError(f"RcvData{{{buffer.number}}} holds only zeros: save the workspace after acquiring")
    order = [*range(last, filled), *range(last)]
    if not last and filled > 1:
        return order, {"frame order": "as stored, with no Resource.RcvBuffer.lastFrame to go by"}
    if first - 1 in order[1:]:
        order = order[order.index(first - 1) :]
        return order, {"frames used": f"{len(order)} of {filled}, from Resource.RcvBuffer.firstFrame on"}
    return order, {}


def wiring_fault(buffer: Buffer, wiring: Wiring, sequence: Sequence) -> str | None:
    """Why the buffer cannot have been filled through `wiring`, if so."""
    for shot in (shot for transmit in sequence.frames[0] for shot in transmit.shots):
        used = wiring.columns(shot.aperture)[shot.hearing != 0]
        if used.min() < 0 or used.max() >= buffer.columns:
            return f"{wiring.name} names a column that is not among RcvData's {buffer.columns}"
        if len(np.unique(used)) < len(used):
            return f"by {wiring.name}, Receive({shot.firing.receive}) has several elements on one channel"
    return None


def frames(buffer: Buffer, wiring: Wiring, sequence: Sequence, pages: list[int]) -> Frames:
    """The frames of each pass through `sequence`, whose first pages are `pages`."""
    if fault := wiring_fault(buffer, wiring, sequence):
        raise ValueError(f"{fault}: {ADVICE}")
    shots = [shot for frame in sequence.frames for transmit in frame for shot in transmit.shots]
    periods = PERIODS_PER_PAIR.get(sequence.first.mode.name)
    samples = max(len(shot.rows) * len(shot.rows[0]) for shot in shots) // (2 if periods else 1)
    shape = len(sequence.frames[0]), len(wiring.table), samples

    def read(frame: int) -> np.ndarray:
        turn, repeat = divmod(frame, len(sequence.frames))
        transmits = sequence.frames[repeat]
        is_summed = any(len(transmit.shots) > 1 for transmit in transmits)
        block = np.zeros(shape, np.complex64 if periods else np.float32 if is_summed else buffer.data.dtype)
        for traces, transmit in zip(block, transmits, strict=True):
            _gather(traces, transmit, buffer, wiring, pages[turn])
        return block

    return Frames((len(pages) * len(sequence.frames), *shape), read)


def _gather(
    traces: Num[np.ndarray, "element sample"], transmit: Transmit, buffer: Buffer, wiring: Wiring, page: int
) -> None:
    """Add a transmit's shots to `traces`, and average them where their apertures overlap."""
    for shot in transmit.shots:
        heard = np.flatnonzero(shot.hearing)
        columns = wiring.columns(shot.aperture)[heard]
        pieces = [buffer.read(rows, page + shot.firing.page - 1)[columns] for rows in shot.rows]
        samples = pieces[0] if len(pieces) == 1 else np.stack(pieces, axis=-1).reshape(len(heard), -1)
        if periods := PERIODS_PER_PAIR.get(shot.mode.name):
            samples = _iq(samples, periods)
        if len(transmit.shots) == 1:
            traces[heard, : samples.shape[1]] = samples
        else:
            traces[heard, : samples.shape[1]] += samples
    if len(transmit.shots) > 1:
        traces /= np.maximum(transmit.hearing, 1)[:, None]


def _iq(pairs: Num[np.ndarray, "element row"], periods: int) -> Complex[np.ndarray, "element sample"]:
    """IQ data from pairs of samples that come every so many periods.

    The second of a pair is minus the quadrature part, a quarter of a period after the first. A windowed sinc
    takes it back to the time of the first.
    """
    count = pairs.shape[1] // 2
    distances = np.arange(-12, 13) + 1 / (4 * periods)
    taps = np.sinc(distances) * np.i0(5 * np.sqrt(1 - (distances / 13) ** 2))
    iq = np.empty((len(pairs), count), np.complex64)
    iq.real = pairs[:, : 2 * count : 2]
    iq.imag = scipy.ndimage.correlate1d(pairs[:, 1::2].astype(np.float32), -taps / taps.sum(), mode="reflect")
    return iq
