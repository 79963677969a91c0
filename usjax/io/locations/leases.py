"""One writer at a time in a folder: a file lock on a disk, and a lease that expires in a bucket.

In a bucket, a writer puts an object of its own in the lease's folder, and then lists that folder. It holds
the lease if every other object there has expired, and otherwise takes its own away. Of two writers, at least
one sees the other, since S3 and GCS list an object as soon as it is written. Ages are differences of the
server's own timestamps, so the machines' clocks need not agree.
"""

import contextlib
import os
import secrets
import threading
import time
from collections.abc import Callable, Iterator

from usjax.io.errors import FileError
from usjax.io.locations.environment import positive_number
from usjax.io.urls import Listed, PathLike, Url, locate

LEASE_SECONDS = 30.0
_RENEWALS = 6
"""How many times a lease is renewed within its term."""
_TIMESTAMP_STEP = 1.0
"""S3 rounds its times to seconds."""


class InUseError(FileError):
    """Another process is writing in the folder."""


class Lease:
    """The right to write in a folder. On a disk it lasts as long as the process."""

    def check(self) -> None:
        """Call this before each write that replaces or deletes something.

        Raises:
            InUseError: If the lease ran out, and another writer may have taken the folder since.
            BucketError: If the bucket cannot be asked.
        """


@contextlib.contextmanager
def lease(
    folder: PathLike,
    *,
    name: str = ".lock",
    wait: bool = False,
    on_note: Callable[[str], object] = lambda note: None,
) -> Iterator[Lease]:
    """Keep other writers out of `folder` until the block ends.

    In a bucket, a thread renews the lease. That of a killed writer is waited out, which takes at most
    `USJAX_LEASE_SECONDS` (30) from its death.

    Args:
        name: Of the lock's file in `folder`. In a bucket, the leases are in the folder `NAME-leases`.
        wait: Wait for a live writer to finish, in place of raising.
        on_note: Called with a sentence when a wait begins.

    Raises:
        InUseError: If a live writer has the folder.
    """
    place = locate(folder)
    if isinstance(place, Url):
        with contextlib.closing(_take(place / f"{name}-leases", wait, on_note)) as held:
            yield held
        return
    import filelock

    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(place / name, blocking=False))
        except filelock.Timeout:
            if not wait:
                raise InUseError(place, "is in use by a live process: stop it, or write elsewhere") from None
            on_note(f"Waiting for another process to finish in {place}")
            stack.enter_context(filelock.FileLock(place / name))
        yield Lease()


class _Stopwatch:
    """Counts through a suspended machine, and through a clock that is set back."""

    def __init__(self) -> None:
        self._start = time.monotonic(), time.time()

    def seconds(self) -> float:
        return max(time.monotonic() - self._start[0], time.time() - self._start[1])


class _BucketLease(Lease):
    def __init__(self, ours: Url, term: float, written: _Stopwatch) -> None:
        self._ours, self._term, self._written = ours, term, written
        self._is_lost, self._mutex, self._closed = False, threading.Lock(), threading.Event()
        threading.Thread(target=self._keep_renewing, name="usjax lease", daemon=True).start()

    def check(self) -> None:
        with self._mutex:
            self._is_lost = self._is_lost or self._closed.is_set() or not self._renew()
        if self._is_lost:
            raise InUseError(
                self._ours.parent.parent,
                "the lease ran out, and another process may be writing there: stopped, overwriting nothing",
            )

    def close(self) -> None:
        self._closed.set()
        with self._mutex, contextlib.suppress(OSError):  # If we cannot give it back, it expires.
            self._ours.unlink()

    def _keep_renewing(self) -> None:
        while not self._closed.wait(self._term / _RENEWALS):
            with contextlib.suppress(OSError, InUseError):  # The writer's own next check reports it.
                self.check()

    def _renew(self) -> bool:
        """Whether the lease is still ours. One that has run out is, as long as nobody has come for it."""
        interval, asked = self._term / _RENEWALS, _Stopwatch()
        if self._ours.name not in self._ours.parent.files():  # Whoever takes over deletes it.
            return False
        if self._written.seconds() < interval / 2:  # GCS allows an object one write a second.
            return True
        writing = _Stopwatch()
        _sign(self._ours)
        if self._written.seconds() > self._term:
            # It had expired, so a writer may have come since we listed, or even come and gone.
            is_alone = list(self._ours.parent.files()) == [self._ours.name]
            if not is_alone or min(asked.seconds(), self._written.seconds() - self._term) > self._term / 2:
                with contextlib.suppress(OSError):
                    self._ours.unlink()
                return False
        self._written = writing
        return True


def _take(leases: Url, wait: bool, on_note: Callable[[str], object]) -> _BucketLease:
    term = positive_number("USJAX_LEASE_SECONDS", LEASE_SECONDS)
    seen: dict[str, Listed] = {}
    while True:
        ours, written = leases / f"{secrets.token_hex(8)}_{term:f}", _Stopwatch()
        try:
            _sign(ours)
            others = leases.files()
            mine = others.pop(ours.name, None)  # Gone only if we stalled for a whole term.
            live = {
                name: each
                for name, each in others.items()
                if not mine or mine.modified - each.modified <= _term_of(name) + _TIMESTAMP_STEP
            }
            if mine and not live:
                for name in others:
                    (leases / name).unlink(missing_ok=True)
                return _BucketLease(ours, term, written)
        except BaseException:
            with contextlib.suppress(OSError):
                ours.unlink()
            raise
        ours.unlink(missing_ok=True)
        if not wait and (renewed := [name for name in live if seen.get(name, live[name]) != live[name]]):
            with contextlib.suppress(FileNotFoundError):  # It has finished just now.
                holder = (leases / renewed[0]).read_text().partition("\n")[0]
                raise InUseError(leases.parent, f"is in use by a live {holder}: stop it, or write elsewhere")
        if live and not seen:
            on_note(f"Waiting for another process's lease on {leases.parent} to end")
        seen |= live
        time.sleep(
            term / _RENEWALS * (0.2 + secrets.randbelow(20) / 100)
        )  # Two that met must not meet again.


def _sign(ours: Url) -> None:
    """Write who we are, with a line that gives the object a new version."""
    ours.write_text(f"process ({os.getpid()} on {os.uname().nodename})\n{time.time_ns()}\n")


def _term_of(name: str) -> float:
    """Each writer states its own in its object's name."""
    try:
        return float(name.rpartition("_")[2])
    except ValueError:
        return LEASE_SECONDS
