"""The parts of a workspace, and when their frames were taken."""

import dataclasses
import itertools
import string
import weakref

import numpy as np
from jaxtyping import Float

from usjax.io.channels.readers.verasonics.buffers import Buffer, buffers
from usjax.io.channels.readers.verasonics.events import Firing, firings
from usjax.io.channels.readers.verasonics.sequences import Sequence, sequences
from usjax.io.channels.readers.verasonics.shots import ShotReader, interleaved
from usjax.io.channels.readers.verasonics.wiring import stated_wirings
from usjax.io.containers.tree import Tree


@dataclasses.dataclass(frozen=True)
class Part:
    """A sequence in a buffer.

    Attributes:
        is_ring: Whether every page repeats the sequence. Otherwise the pages together hold it once.
        passes: The first firing of the buffer's first page, and that of its second if it has one.
    """

    buffer: Buffer
    sequence: Sequence
    is_ring: bool
    passes: list[Firing]

    def times(self, pages: int) -> tuple[Float[np.ndarray, " frame"] | None, dict[str, str]]:
        """Of the frames of so many pages, if the sequence's waits give them, and a note on any assumption."""
        starts = [frame[0].shots[0].firing for frame in self.sequence.frames]
        within = np.array([start.time - starts[0].time for start in starts])
        if starts[-1].untimed != starts[0].untimed:
            return None, {}
        if pages == 1:
            return (within if len(starts) > 1 else None), {}
        first, second = self.passes[0], self.passes[-1]
        period, untimed, notes = second.time - first.time, second.untimed - first.untimed, {}
        if untimed or not period:
            if len(starts) == 1:
                return None, {}
            # An ensemble's own rate is still known, and Doppler needs it. The times must show a pause, or a
            # clutter filter would run across it.
            step = np.diff(within).min()
            period = max(period + untimed * step, within[-1] + 2 * step)
            notes = {"pause between ensembles": "the shortest that shows, since no timeToNextAcq sets it"}
        return (period * np.arange(pages)[:, None] + within).ravel(), notes


_FOUND: weakref.WeakKeyDictionary[Tree, dict[str, Part | ValueError]] = weakref.WeakKeyDictionary()
"""A file's parts are listed and then one is read, and finding them is most of the work."""


def find_parts(tree: Tree) -> dict[str, Part | ValueError]:
    """By name: `1` for the first in buffer 1, then `1b` and so on. An unusable buffer has its error."""
    if tree not in _FOUND:
        _FOUND[tree] = _find_parts(tree)
    return _FOUND[tree]


def _find_parts(tree: Tree) -> dict[str, Part | ValueError]:
    stored, reader = buffers(tree), ShotReader(tree, stated_wirings(tree)[0])
    opening = firings(tree, {number: min(buffer.pages, 2) for number, buffer in stored.items()})
    found: dict[str, Part | ValueError] = {}
    for number, buffer in stored.items():
        try:
            parts = _parts(tree, reader, buffer, [each for each in opening if each.buffer == number])
        except ValueError as error:
            found[str(number)] = ValueError(str(error))  # With no traceback, which would keep the file open.
            continue
        letters = itertools.chain([""], string.ascii_lowercase[1:], (f"z{n}" for n in itertools.count(2)))
        found |= {f"{number}{letter}": part for part, letter in zip(parts, letters, strict=False)}
    if not found:
        raise ValueError("has no Event that both transmits and receives into RcvData")
    return found


def _parts(tree: Tree, reader: ShotReader, buffer: Buffer, opening: list[Firing]) -> list[Part]:
    """`opening` are the firings of its first two pages, which tell whether each page repeats the first."""
    first, second = ([each for each in opening if each.page == page] for page in (1, 2))
    shots, is_ring = reader.shots(first), True
    if second and [each.tx for each in second] != [each.tx for each in first]:
        is_ring = {shot.wave for shot in reader.shots(second)} == {shot.wave for shot in shots}
        shots = shots if is_ring else reader.shots(firings(tree, {buffer.number: buffer.pages}))
    found = sequences(interleaved(shots, reader.frequency))
    return [Part(buffer, sequence, is_ring, first[:1] + second[:1]) for sequence in found]
