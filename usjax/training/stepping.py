"""Taking steps with the host one step ahead of the devices, and timing them as the devices see them."""

import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np

from usjax._core.platforms import assuming, possible_platforms
from usjax.training.devices import Feed, replicate
from usjax.training.runs import Row
from usjax.training.steps import NEWS, State, Update

POLL_SECONDS, POLL_SHARE = 1e-4, 0.01
"""While a batch is late, we look whether the step has ended this often, or after this share of the wait."""


@dataclasses.dataclass(frozen=True)
class Outcome:
    """A step that has ended.

    Attributes:
        seconds: From the end of the step before, or of the pause between them, to the end of this one.
        data_wait: The share of `seconds` in which the devices stood idle for want of its batch.
        state: On the devices. It is None unless they have paused, and the next step overwrites it.
    """

    step: int
    metrics: dict[str, float]
    seconds: float
    data_wait: float
    state: State | None

    def row(self) -> Row:
        """As the log has it."""
        timings = {"seconds": round(self.seconds, 5), "data_wait": round(self.data_wait, 3)}
        return {"step": self.step} | self.metrics | timings


@dataclasses.dataclass
class _Running:
    step: int
    metrics: dict[str, jax.Array]
    waited: float
    ended: float | None = None


def take_steps(
    update: Update,
    state: State,
    feed: Feed,
    steps: range,
    *,
    devices: Sequence[jax.Device],
    pauses: Callable[[int], bool],
    signals: Sequence[int],
) -> Iterator[Outcome]:
    """Each step's outcome, read only once the next step has been dispatched.

    After a signal the devices pause, so that the caller can save and stop. Hosts learn of each other's
    signals and waits from the news that the steps carry. They all read a step's news at the same point, and
    so all pause after the same step.

    Args:
        pauses: Whether the state after a step is needed, so that the next must wait. The last always pauses.
        signals: Those that this host has received so far.
    """
    alone = jax.process_count() == 1
    no_news = None if alone else replicate(np.zeros(2, np.float32), devices)
    running, signalled, began = None, False, time.perf_counter()

    def read(dispatched: _Running, paused: State | None) -> Outcome:
        nonlocal signalled, began
        metrics = dispatched.metrics.items()
        values = {name: np.asarray(value.addressable_data(0))[0].tolist() for name, value in metrics}
        signalled, waited = values.pop(NEWS, (False, dispatched.waited))
        ended = dispatched.ended or time.perf_counter()
        seconds, began = ended - began, ended
        return Outcome(dispatched.step, values, seconds, min(waited / seconds, 1.0), paused)

    (platform,) = possible_platforms(state)  # Knowing it spares tracing the other platform's layers.
    for step in steps:
        waited = _idle_seconds(feed, running)
        news = no_news
        if not alone and (signals or waited):
            news = replicate(np.array([bool(signals), waited], np.float32), devices)
        with jax.profiler.StepTraceAnnotation("train", step_num=step), assuming(platform):
            state, metrics = update(state, next(feed), news)
        previous, running = running, _Running(step, metrics, waited)
        if previous:
            yield read(previous, None)
        if signalled or (alone and signals) or pauses(step) or step == steps[-1]:
            yield read(running, state)
            running, began = None, time.perf_counter()


def _idle_seconds(feed: Feed, running: _Running | None) -> float:
    """Wait for the next batch, and return how much of that wait came after the `running` step had ended."""
    if feed.is_ready():
        return 0.0
    asked = time.perf_counter()
    while running and not running.metrics["loss"].is_ready():  # type: ignore[attr-defined]
        if feed.is_ready(max(POLL_SECONDS, POLL_SHARE * (time.perf_counter() - asked))):
            return 0.0
    idle_since = time.perf_counter()
    if running:
        running.ended = idle_since
    feed.is_ready(timeout=None)
    return time.perf_counter() - idle_since
