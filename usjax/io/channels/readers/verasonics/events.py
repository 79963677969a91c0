"""Which transmit fills which place in a receive buffer, and when: the walk through `Event`."""

import functools
from collections.abc import Collection, Iterator
from typing import NamedTuple

from usjax.io.channels.readers.verasonics.structs import Structs
from usjax.io.containers.tree import Tree


class Firing(NamedTuple):
    """An event that transmits and receives.

    Attributes:
        tx, receive: Its index in `TX` and in `Receive`.
        buffer, page: Its `bufnum` and `framenum`. A page is one frame of a buffer, and may hold many of ours.
        time: The sum of the `timeToNextAcq` waits before it, in seconds.
        untimed: How many earlier acquisitions set no such wait.
    """

    tx: int
    receive: int
    buffer: int
    page: int
    time: float
    untimed: int


def firings(tree: Tree, pages: dict[int, int]) -> list[Firing]:
    """In order, those that fill the first `pages[buffer]` pages of each buffer.

    Only as much of `Receive` and `Event` is read as that takes, since a long ring has thousands of each.
    """
    places = _places(Structs(tree, "Receive"), pages)
    if "Event" not in tree.names:
        return list(_paired_in_order(tree, places))
    found = {
        receive: Firing(tx, receive, *places[receive], time, untimed)
        for tx, receive, time, untimed in _timeline(tree, places)
    }
    return list(found.values())


def _places(receive: Structs, pages: dict[int, int]) -> dict[int, tuple[int, int]]:
    """The buffer and page of each wanted `Receive`. The scanner requires a page's to stand together."""
    places: dict[int, tuple[int, int]] = {}
    seen: set[tuple[int, int]] = set()
    for index in receive.indices:
        page = receive.whole("framenum", index)
        buffer = receive.whole("bufnum", index, 1) if page <= max(pages.values()) else 0
        if 1 <= page <= pages.get(buffer, 0):
            places[index] = buffer, page
            seen.add((buffer, page))
        elif len(seen) == sum(pages.values()):
            break
    return places


def _timeline(tree: Tree, receives: Collection[int]) -> Iterator[tuple[int, int, float, int]]:
    """The `TX`, the `Receive` and the time of each event that first uses one of `receives` and transmits."""
    event, waiting = Structs(tree, "Event"), set(receives)
    control = Structs(tree, "SeqControl") if "SeqControl" in tree.names else None

    @functools.cache
    def wait_of(step: int) -> float | None:
        is_wait = control and step and control.text("command", step) == "timeToNextAcq"
        return 1e-6 * control.number("argument", step) if control and is_wait else None

    time, untimed = 0.0, -1
    wait: float | None = None
    for index in event.indices:
        if not waiting:
            return
        tx, receive = event.whole("tx", index, 0), event.whole("rcv", index, 0)
        if tx or receive:
            time, untimed, wait = time + (wait or 0), untimed + (wait is None), None
        if tx and receive in waiting:
            yield tx, receive, time, untimed
        waiting.discard(receive)
        steps = event.optional("seqControl", index)
        for step in [] if steps is None else map(int, steps.ravel()):
            wait = wait_of(step) or wait


def _paired_in_order(tree: Tree, places: dict[int, tuple[int, int]]) -> Iterator[Firing]:
    """With no `Event`, a page's acquisitions take each `TX` in turn, if nothing speaks against that."""
    receive, count = Structs(tree, "Receive"), len(Structs(tree, "TX").indices)
    pages: dict[tuple[int, int], list[int]] = {}
    for index, place in places.items():
        pages.setdefault(place, []).append(index)
    for place, receives in pages.items():
        if len(receives) != count:  # The others add to an acquisition that is already there.
            receives = [index for index in receives if not receive.whole("mode", index, 0)]
        apertures = [receive.optional("Apod", index) for index in receives]
        vary = len({None if each is None else each.tobytes() for each in apertures}) > 1
        if len(receives) % count or (vary and count not in (1, len(receives))):
            raise ValueError(
                f"has {count} TX for {len(receives)} acquisitions, and no Event to pair them: save Event too"
            )
        yield from (Firing(n % count + 1, index, *place, 0.0, index) for n, index in enumerate(receives))
