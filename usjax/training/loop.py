"""The training loop, the same for every task."""

import contextlib
import functools
import math
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from usjax.training.config import Config
from usjax.training.pipeline import batches
from usjax.training.steps import State, batch_layout, initial_state, measure_all, replicate, shard, train_step
from usjax.training.task import Dataset, Task
from usjax.training.workdir import Workdir, claim


def train(
    task: Task,
    dataset: Dataset,
    config: Config,
    workdir: str | os.PathLike[str],
    *,
    on_step: Callable[[dict[str, Any]], Any] = lambda row: None,
) -> list[dict[str, Any]]:
    """Train, or go on from the newest checkpoint in `workdir`, and return the rows of `metrics.jsonl`.

    The best model by validation is kept in `workdir`. SIGTERM and Ctrl-C finish the step and save
    before they take their usual effect. `on_step` is called with each new row.

    Raises:
        ValueError: If `workdir` holds a different run or a live one.
        FloatingPointError: If the loss or its gradient is not finite. The checkpoints stay.
    """
    examples, validation = dataset.split("train"), dataset.split("validation")
    stop = config.length(len(examples))
    layout = batch_layout(config.batch, jax.local_device_count(), config.microbatch)
    devices = jax.local_devices()[: layout[0]]
    update = train_step(task, config.optimizer, config.seed, devices)
    measure = measure_all(task.measure, task.prepare, task.validation_batch)

    with _deferred_signals() as signals, claim(workdir, config, dataset.fingerprint) as run:
        start = saved = len(run.rows)
        if start >= stop:
            return run.rows
        state = replicate(_starting_state(task, config, run), devices)
        pipeline = batches(examples, task, size=config.batch, seed=config.seed, start=start, stop=stop)
        for step, batch in enumerate(pipeline, start + 1):
            state, metrics = update(state, shard(batch, layout))
            row: dict[str, Any] = {name: float(value) for name, value in _on_host(metrics).items()}
            if not all(map(math.isfinite, row.values())):
                kept = f"The checkpoint of step {saved} is kept" if saved else "There is no checkpoint yet"
                raise FloatingPointError(
                    f"the loss or its gradient is not finite at step {step}. {kept}. "
                    "Check the data for NaN, or lower optimizer.learning_rate in a new workdir"
                )
            if step % config.validate_every == 0 or step == stop:
                params = _on_host(state.average)
                row["validation"] = task.summarize(measure(params, validation))
                if row["validation"][task.score] > _best_score(run.rows, task.score):
                    task.export(params, run.path)
            run.log({"step": step} | row)
            on_step(run.rows[-1])
            interrupted = bool(signals)
            if step % config.checkpoint_every == 0 or step == stop or interrupted:
                run.save(_on_host(state))
                saved = step
            if interrupted:
                break
    return run.rows


def _starting_state(task: Task, config: Config, run: Workdir) -> State:
    fresh = functools.partial(initial_state, task, config.optimizer, config.seed)
    if not run.rows:
        return jax.jit(fresh)()
    return run.restore(jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), jax.eval_shape(fresh)))


def _best_score(rows: list[dict[str, Any]], name: str) -> float:
    # With -inf first, `max` never picks a NaN.
    return max([-math.inf, *(row["validation"][name] for row in rows if "validation" in row)])


def _on_host(replicated: Any) -> Any:
    """A copy of the first replica, which outlives the buffers that the next step reuses."""
    return jax.tree.map(lambda leaf: np.array(leaf.addressable_data(0)).reshape(leaf.shape[1:]), replicated)


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Hold back SIGTERM and SIGINT until the block ends. A second Ctrl-C acts at once."""
    received: list[int] = []
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if in_main_thread else ()
    before = {number: signal.getsignal(number) for number in numbers}

    def hold(number: int, frame: Any) -> None:
        if number == signal.SIGINT and received:
            raise KeyboardInterrupt
        received.append(number)

    for number, handler in before.items():
        if handler != signal.SIG_IGN:
            signal.signal(number, hold)
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])
