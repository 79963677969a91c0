"""Sorting a buffer's acquisitions into parts, frames and transmits."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

import numpy as np
from jaxtyping import Float

from usjax.io.channels.readers.verasonics.shots import SAME_DELAY, Shot

Item = TypeVar("Item")
_LEAST_OVERLAP = 4
"""In elements. The edges of two different beams may share a delay or two."""
_MOST_PLANE_WAVES = 256
"""How far back the earlier step of a plane wave is looked for."""


@dataclasses.dataclass(frozen=True)
class Transmit:
    """The shots that make one of our transmits: the parts of its aperture, in one polarity or both."""

    shots: tuple[Shot, ...]

    @functools.cached_property
    def sending(self) -> Float[np.ndarray, " element"]:
        """The transmit apodization."""
        return self._where_fired([shot.sending for shot in self.shots])

    @functools.cached_property
    def delays(self) -> Float[np.ndarray, " element"]:
        return self._where_fired([shot.delays for shot in self.shots])

    @property
    def hearing(self) -> Float[np.ndarray, " element"]:
        """The sum of the receive apodizations of one polarity, which is above 1 where the parts overlap."""
        return np.sum(
            [abs(shot.hearing) for shot in self.shots if shot.polarity == self.shots[0].polarity], 0
        )

    def _where_fired(self, values: list[np.ndarray]) -> Float[np.ndarray, " element"]:
        first = np.argmax([shot.sending != 0 for shot in self.shots], axis=0)
        return np.take_along_axis(np.array(values), first[None], axis=0)[0]

    @property
    def is_wide(self) -> bool:
        """Whether at least half of the array fires, as for a plane wave."""
        return bool(np.mean(self.sending != 0) >= 0.5)

    def is_continued_by(self, other: "Transmit") -> bool:
        """Whether that sends the same wavefront from the next aperture, to hear it with other elements.

        A multiplexer that cannot connect the whole array takes a plane wave so, in two or three steps.
        """
        ours, theirs = self.shots[0], other.shots[0]
        if ours.aperture == theirs.aperture or ours.wave[2:] != theirs.wave[2:]:
            return False
        both = (self.sending != 0) & (other.sending != 0)
        if both.sum() < _LEAST_OVERLAP or np.abs(self.delays - other.delays)[both].max() > SAME_DELAY:
            return False
        # Narrow beams that walk along the array hear much the same elements, and must stay apart.
        return other.is_wide or bool(np.mean(self.hearing[other.hearing > 0] > 0) <= 0.5)


@dataclasses.dataclass(frozen=True)
class Sequence:
    """One part of a file. `frames` are those of one pass through it, each with the same transmits."""

    frames: list[list[Transmit]]

    @property
    def first(self) -> Shot:
        return self.frames[0][0].shots[0]

    @property
    def is_pulse_inverted(self) -> bool:
        """Whether its samples are the sums of echoes of both polarities."""
        return self.first.polarity == 0 or len({shot.polarity for shot in self.frames[0][0].shots}) > 1

    def __str__(self) -> str:
        count, repeats = len(self.frames[0]), len(self.frames)
        polarity = " inverted" if all(shot.polarity < 0 for shot in self.frames[0][0].shots) else ""
        waves = f"{count}{polarity} wave{'s' * (count > 1)} in {self.first.mode.name}"
        return (
            waves
            + f", {repeats} times over" * (repeats > 1)
            + ", both polarities summed" * self.is_pulse_inverted
        )


def sequences(shots: list[Shot]) -> list[Sequence]:
    """The parts that a buffer holds. Those that repeat least come first, so B-mode comes before Doppler."""
    found = []
    for of_one_mode in _grouped(shots, lambda shot: shot.mode):
        for group in _repeated_alike(of_one_mode):
            found += _by_polarity(group)
    return sorted(found, key=lambda sequence: len(sequence.frames))


def _repeated_alike(shots: list[Shot]) -> Iterator[list[Shot]]:
    """Groups in which every wave comes equally often: an image's waves, say, and then an ensemble's."""
    while len(set((counts := _counts(shots)).values())) > 1:
        if len(lengths := _grouped(shots, lambda shot: len(shot.rows[0]))) > 1:
            for group in lengths:
                yield from _repeated_alike(group)
            return
        fewest = min(counts.values())
        rarest = [place for place, shot in enumerate(shots) if counts[shot.identity] == fewest]
        # An ensemble may reuse one of the image's waves, which then lies among the others.
        span = range(rarest[0], rarest[-1] + 1)
        taken = set(span if set(_counts(shots[span.start : span.stop]).values()) == {fewest} else rarest)
        yield [shot for place, shot in enumerate(shots) if place in taken]
        shots = [shot for place, shot in enumerate(shots) if place not in taken]
    yield shots


def _counts(shots: list[Shot]) -> collections.Counter[Hashable]:
    return collections.Counter(shot.identity for shot in shots)


def _by_polarity(shots: list[Shot]) -> list[Sequence]:
    """Their sequence. If every wave comes in both polarities, the sum of the two and then each alone."""
    sides = _grouped(shots, lambda shot: shot.polarity)
    waves = [{(shot.wave, shot.hearing.tobytes()) for shot in side} for side in sides]
    if len(sides) == 1 or (len(sides) == 2 and waves[0] == waves[1]):
        return [_sequence(shots), *map(_sequence, sides if len(sides) > 1 else [])]
    return [_sequence(side) for side in sides]


def _sequence(shots: list[Shot]) -> Sequence:
    """A frame takes the nth repeat of every shot, whether waves take turns or each is repeated at once."""
    repeats = _grouped(shots, lambda shot: shot.identity)
    transmits: list[Transmit] = []
    for same_wave in _grouped((each[0] for each in repeats), lambda shot: shot.wave):
        transmit = Transmit(tuple(same_wave))
        # A script may send all its plane waves from one aperture before it moves to the next.
        reach = _MOST_PLANE_WAVES if transmit.is_wide else 1
        for place in range(len(transmits))[::-1][:reach]:
            if transmits[place].is_continued_by(transmit):
                transmits[place] = Transmit(transmits[place].shots + transmit.shots)
                break
        else:
            transmits.append(transmit)
    later = {each[0]: each for each in repeats}
    return Sequence(
        [
            [Transmit(tuple(later[shot][frame] for shot in transmit.shots)) for transmit in transmits]
            for frame in range(len(repeats[0]))
        ]
    )


def _grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """In the order in which each key first comes."""
    groups = collections.defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())
