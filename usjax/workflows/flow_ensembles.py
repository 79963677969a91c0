"""Cutting a recording into ensembles, and holding only one run of frames at a time."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np
from jaxtyping import Complex, Float, Int

from usjax.workflows.flow_options import DopplerOptions

LONGEST_RUN = 256
"""By default, a longer recording is filtered in runs of at most this many frames, which are then averaged."""
_JITTER = 0.02
_ALIGNMENT = 64
"""In bytes. On a CPU, JAX uses an array that starts on such a boundary in place, and copies any other."""


@dataclasses.dataclass(frozen=True, eq=False)
class Schedule:
    """Which frames are filtered together.

    Attributes:
        starts: The first frame of each run. An ensemble is the mean of its runs.
        length: The frames in a run.
        times: Of every frame.
        frame_rate: Within the runs.
    """

    starts: Int[np.ndarray, "ensemble run"]
    length: int
    times: Float[np.ndarray, " frame"]
    frame_rate: float

    @property
    def end(self) -> int:
        """The frames from here on are too few for another ensemble."""
        return int(self.starts.max()) + self.length

    def notes(self) -> list[str]:
        runs, left = self.starts.shape[1], len(self.times) - self.end
        notes = [f"The clutter filter took {runs} runs of {self.length} frames, whose results are averaged"]
        return notes * (runs > 1) + [f"The last {left} frames fill no ensemble, and are left out"] * (
            left > 0
        )


def schedule(
    count: int, times: Float[np.ndarray, " frame"] | None, options: DopplerOptions, *, selected: bool = False
) -> Schedule:
    """Refuse uneven or missing times. `selected` says that `frames` chose among them."""
    source = "the choice of `frames`" if selected else "the recording"
    if count < 2:
        raise ValueError(f"Doppler needs several frames, and {source} has only {count}")
    if options.ensemble is None:
        runs = math.ceil(count / LONGEST_RUN)
        length = math.ceil(count / runs)
        starts = np.linspace(0, count - length, runs).round().astype(int)[None]
    else:
        length = options.ensemble
        if length > count:
            raise ValueError(f"an `ensemble` of {length} frames is longer than {source}, which has {count}")
        starts = np.arange(0, count - length + 1, options.step or length)[:, None]
    if times is None:
        raise ValueError(
            "does not give the frame rate, and velocities scale with it: give `frame_rate` in hertz"
        )

    # A pause between two ensembles does no harm.
    opened = np.bincount(starts.ravel(), minlength=count) - np.bincount(
        starts.ravel() + length - 1, minlength=count
    )
    steps = np.diff(times)[np.cumsum(opened)[:-1] > 0]
    if not (steps.min() > 0 and np.ptp(steps) <= 2 * _JITTER * steps.mean()):
        raise ValueError(
            f"its frames are unevenly spaced, by {1e3 * steps.min():.4g} to {1e3 * steps.max():.4g} ms: "
            "choose an even run with `frames`, or an `ensemble` that fits between the pauses"
        )
    return Schedule(starts, length, times, float(1 / steps.mean()))


def runs_of(
    frames: Iterator[Complex[np.ndarray, "view z x"]], plan: Schedule
) -> Iterator[Complex[np.ndarray, "view frame z x"]]:
    """Each run's frames, in an array that the next run reuses. Every frame is formed once."""
    run, taken = np.empty(0, np.complex64), 0
    for start in plan.starts.ravel().tolist():
        kept = max(taken - start, 0)
        for place in range(kept):  # One by one: a copy onto itself would be buffered whole.
            run[:, place] = run[:, plan.length - kept + place]
        for index in range(taken, taken := start + plan.length):
            frame = next(frames)
            if not run.size:
                run = _aligned((len(frame), plan.length, *frame.shape[1:]), frame.dtype)
            if index >= start:
                run[:, index - start] = frame
        yield run


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape)
