"""A JAX trace of a few training steps."""

from collections.abc import Callable
from pathlib import Path

import jax

from usjax.io.locations import Location

TRACED_STEPS = 5


class Profile:
    """Traces the steps that follow the first of `steps`, which compiles. With no `folder` it only pauses.

    Every host must pause at the same steps, whichever of them traces. `folder` is local, and `shown` is
    where the user finds the trace: they differ for a run in a bucket.
    """

    def __init__(
        self, steps: range, folder: Path | None, shown: Location, on_note: Callable[[str], object]
    ) -> None:
        self._traced, self._folder, self._on_note = steps[1 : 1 + TRACED_STEPS], folder, on_note
        self._shown = shown
        self._reached: int | None = None

    def pauses(self, step: int) -> bool:
        return step + 1 in (self._traced.start, self._traced.stop)

    def after(self, step: int) -> None:
        """Call it as each step ends."""
        if self._reached is not None:
            self._reached = step
            if step == self._traced[-1]:
                self.close()
        elif self._folder and self._traced and step + 1 == self._traced.start:
            jax.profiler.start_trace(self._folder)
            self._reached = step

    def close(self) -> None:
        if self._reached is not None:
            last, self._reached = self._reached, None
            jax.profiler.stop_trace()
            self._on_note(f"Wrote a trace of steps {self._traced.start} to {last} in {self._shown}")
