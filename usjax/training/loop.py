"""The training loop, the same for every task."""

import contextlib
import functools
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from usjax.training import hosts, runs
from usjax.training.config import Config
from usjax.training.pipeline import batches
from usjax.training.presets import SHIPPED
from usjax.training.steps import State, batch_layout, initial_state, measure_all, replicate, shard, train_step
from usjax.training.task import PICTURE, Dataset, Params, Source, Subset, Task, marks_of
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

    The best model by validation is kept in `workdir`. With `config.patience`, training stops after that
    many validations without a better one. SIGTERM and Ctrl-C finish the step and save
    before they take their usual effect. `on_step` is called with each new row. After
    `hosts.connect`, every host makes this same call.

    Raises:
        ValueError: If `workdir` holds a different run or a live one.
        FloatingPointError: If the loss or its gradient is not finite. The checkpoints stay.
    """
    examples, validation = dataset.split("train"), dataset.split("validation")
    stop, host = config.length(len(examples)), (jax.process_index(), jax.process_count())
    layout = _layout(config, dataset)
    devices = hosts.devices(layout[0])
    update = train_step(task, config.optimizer, config.seed, devices)
    validate = _validator(task, validation)

    with _deferred_signals() as signals, contextlib.ExitStack() as stack:
        run = hosts.on_leader(lambda: stack.enter_context(_opened(task, dataset, config, Path(workdir))))
        rows = list(hosts.gather(run and run.rows)[0])
        start = saved = len(rows)
        if start >= stop or _stalled(rows, task.score, config.patience):
            return rows
        state = replicate(_starting_state(task, config, run), devices)
        pipeline = batches(
            examples,
            task,
            size=config.batch,
            seed=config.seed,
            start=start,
            stop=stop,
            host=host,
            workers=config.workers,
        )
        for step, (batch, began, waited) in enumerate(_timed(pipeline), start + 1):
            state, metrics = update(state, shard(batch, layout))
            values = {name: float(value) for name, value in _on_host(metrics).items()}
            if not all(map(math.isfinite, values.values())):
                kept = f"The checkpoint of step {saved} is kept" if saved else "There is no checkpoint yet"
                raise FloatingPointError(
                    f"the loss or its gradient is not finite at step {step}. {kept}. "
                    "Check the data for NaN, or lower optimizer.learning_rate in a new workdir"
                )
            seconds, picture = time.perf_counter() - began, None
            row: dict[str, Any] = {"step": step} | values
            row |= {"seconds": round(seconds, 5), "data_wait": round(waited / seconds, 3)}
            if step % config.validate_every == 0 or step == stop:
                params = _on_host(state.average)
                row["validation"], picture = validate(params)
                if run and row["validation"][task.score] > best_score(rows, task.score):
                    task.export(params, run.path)
            rows.append(row)
            if run:
                run.log(row, picture)
            on_step(row)
            # A signal to any host stops them all at the same step.
            if interrupted := int(hosts.concatenate(np.array([max(signals, default=0)], np.int32)).max()):
                signals.append(interrupted)
            stalled = "validation" in row and _stalled(rows, task.score, config.patience)
            if step % config.checkpoint_every == 0 or step == stop or interrupted or stalled:
                if run:
                    run.save(_on_host(state))
                saved = step
            if interrupted or stalled:
                break
        hosts.on_leader(stack.close)  # No host may leave before the last save has ended.
    return rows


def best_score(rows: list[dict[str, Any]], name: str) -> float:
    # With -inf first, `max` never picks a NaN.
    return max([-math.inf, *(row["validation"][name] for row in rows if "validation" in row)])


def _stalled(rows: list[dict[str, Any]], name: str, patience: int | None) -> bool:
    """Whether the last `patience` validations have all failed to beat the best before them."""
    validated = [row for row in rows if "validation" in row]
    if patience is None or len(validated) <= patience:
        return False
    return best_score(validated[-patience:], name) <= best_score(validated[:-patience], name)


def _layout(config: Config, dataset: Dataset) -> tuple[int, int, int]:
    """How each host lays out its part of a batch."""
    ours = config.changed({"data.dir": None, "workers": None}).flat()
    ours |= {"data": dataset.fingerprint, "the number of devices": jax.local_device_count()}
    everyone = hosts.gather(ours)
    if differing := [name for name in ours if any(each[name] != everyone[0][name] for each in everyone)]:
        raise ValueError(
            f"the hosts differ in {' and '.join(differing)}: give each the same command and data"
        )
    if config.batch % len(everyone):
        raise ValueError(
            f"a batch of {config.batch} cannot be shared by {len(everyone)} hosts: set a multiple"
        )
    return batch_layout(config.batch // len(everyone), jax.local_device_count(), config.microbatch)


@contextlib.contextmanager
def _opened(task: Task, dataset: Dataset, config: Config, workdir: Path) -> Iterator[Workdir]:
    earlier = _earlier_run(config)
    if config.start_from and not runs.has_run(workdir):  # Refuse before the folder is tied to a wrong path.
        if earlier:
            runs.trained_on(earlier)
        _earlier_weights(task, earlier)
    with claim(workdir, config, dataset.fingerprint) as run:
        if not (run.rows and (run.path / runs.TRAINED_ON).exists()):
            inherited = runs.trained_on(earlier) if earlier else set()
            run.note_examples(inherited.union(*marks_of(dataset.split("train"))))
        yield run


def _earlier_run(config: Config) -> Path | None:
    return Path(config.start_from) if config.start_from and config.start_from != SHIPPED else None


def _earlier_weights(task: Task, folder: Path | None) -> Params:
    params, fresh = task.load(folder), jax.eval_shape(task.init, jax.random.key(0))
    if jax.tree.map(np.shape, params) != jax.tree.map(lambda leaf: leaf.shape, fresh):
        settings = folder / runs.CONFIG if folder else "the preset that made them"
        raise ValueError(
            f"{folder or 'the shipped file'} holds another network: use the model settings of {settings}"
        )
    return params


def _starting_state(task: Task, config: Config, run: Workdir | None) -> State:
    fresh = functools.partial(initial_state, task, config.optimizer, config.seed)

    def blank() -> State:
        return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), jax.eval_shape(fresh))

    def read() -> State:
        if run and run.rows:
            return run.restore(blank())
        state = jax.device_get(jax.jit(fresh)())
        params = _earlier_weights(task, _earlier_run(config)) if config.start_from else state.params
        return state._replace(params=params, average=params)

    return hosts.broadcast(hosts.on_leader(read) or blank())


def _validator(task: Task, source: Source) -> Callable[[Params], tuple[dict[str, float], Any]]:
    """A function from weights to their metrics and picture. Each host measures its own run of examples."""
    measure, count = measure_all(task.measure, task.prepare, task.validation_batch), len(source)
    share = -(-count // jax.process_count())
    ours = Subset(source, [min(jax.process_index() * share + index, count - 1) for index in range(share)])

    def validate(params: Params) -> tuple[dict[str, float], Any]:
        measures = dict(measure(params, ours))
        picture = measures.pop(PICTURE, None)
        return task.summarize(jax.tree.map(lambda leaf: leaf[:count], hosts.concatenate(measures))), picture

    return validate


def _timed(items: Iterable[Any]) -> Iterator[tuple[Any, float, float]]:
    """Each item, with when it was asked for and how many seconds it took to come."""
    began = time.perf_counter()
    for item in items:
        yield item, began, time.perf_counter() - began
        began = time.perf_counter()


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
