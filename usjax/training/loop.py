"""The training loop, the same for every task."""

import contextlib
import functools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator

import jax
import numpy as np

from usjax.io.locations import Location, PathLike, locate
from usjax.training import finding, hosts, recording, runs, starting
from usjax.training.config import Config
from usjax.training.devices import Feed, on_host, replicate
from usjax.training.interface import Dataset, Params, Task, marks_of, score_of
from usjax.training.pipeline import batches
from usjax.training.profiling import Profile
from usjax.training.runs import Row
from usjax.training.signals import deferred_signals
from usjax.training.stepping import Outcome, take_steps
from usjax.training.steps import State, batch_layout, train_step
from usjax.training.validation import validator
from usjax.training.workdir import Workdir, claim


def train(
    task: Task,
    dataset: Dataset,
    config: Config,
    workdir: PathLike,
    *,
    on_step: Callable[[Row], object] = lambda row: None,
    profile: bool = False,
    on_note: Callable[[str], object] = print,
) -> list[Row]:
    """Train, or resume from the newest checkpoint in `workdir`, and return the rows of `metrics.jsonl`.

    The best model by validation is kept in `workdir`, and the weights of `config.start_from` are a
    candidate too. With `config.patience`, training stops after that many validations without a better one.
    SIGTERM and Ctrl-C finish the steps under way and save before they take their usual effect. After
    `hosts.connect`, every host makes this same call.

    Args:
        workdir: A local folder, or the URL of one in a bucket.
        on_step: Called with each new row, in order. By then the next step may be running, unless the row's
            step validates or saves.
        profile: Write a JAX trace of the five steps after the first, in the run's `tensorboard/`.
        on_note: Called with a sentence that says where the trace is, which host holds the run, or that we
            wait for a killed run's lease.

    Raises:
        ValueError: If `workdir` holds a different run, a live one or one that has lost its checkpoints,
            or cannot be written.
        FloatingPointError: If the loss, its gradient or the weights are not finite, or the first validation
            score is NaN. The checkpoints stay.

    Warns:
        UserWarning: If the batch leaves devices idle.
    """
    config = recording.as_used(task, dataset, config)
    examples, path = dataset.split("train"), locate(workdir)
    validate = validator(task, dataset.split("validation"), config.workers)
    stop = config.length(len(examples))
    _check_hosts_agree(config, dataset, profile)
    layout = _layout(config)
    devices = hosts.devices(layout[0])

    with deferred_signals() as signals, contextlib.ExitStack() as stack:
        keeper, run, earlier = stack.enter_context(_opened(task, dataset, config, path, on_note))
        rows = list(hosts.gather(run.rows if run else [])[keeper])
        saved = len(rows)
        steps = range(saved + 1, saved + 1 if _stalled(rows, task.score, config.patience) else stop + 1)
        if profile and run and len(steps) < 2:
            on_note("No trace is written: it takes two steps, since the first compiles. Train for longer")
        if not steps:
            return rows
        state = replicate(starting.starting_state(task, config, keeper, run, earlier), devices)
        start: Row = {}
        if earlier is not None:  # The starting weights are the first candidate for the best model.
            start[runs.STARTING] = validate(state.average)[0]
            if run:
                task.export(on_host(state).average, run.path)
        pipeline = batches(
            examples,
            task,
            size=config.batch,
            seed=config.seed,
            start=saved,
            stop=stop,
            host=(jax.process_index(), jax.process_count()),
            workers=config.workers,
        )
        feed = stack.enter_context(contextlib.closing(Feed(pipeline, layout, devices)))
        traces = run.path / runs.BOARD if run else None
        trace = Profile(steps if profile else range(0), traces, path / runs.BOARD, on_note)
        stack.callback(trace.close)

        def validates(step: int) -> bool:
            return step % config.validate_every == 0 or step == stop

        def saves(step: int) -> bool:
            return step % config.checkpoint_every == 0 or step == stop

        for outcome in take_steps(
            train_step(task, config.optimizer, config.seed, devices),
            state,
            feed,
            steps,
            devices=devices,
            pauses=lambda step: validates(step) or saves(step) or trace.pauses(step),
            signals=signals,
        ):
            step, row, picture = outcome.step, outcome.row(), None
            row |= start if step == 1 else {}
            trace.after(step)
            snapshot = outcome.state and on_host(outcome.state)
            _check_finite(outcome, snapshot, saved)
            if outcome.state and snapshot and validates(step):
                row["validation"], picture = validate(outcome.state.average)
                score, best = score_of(row["validation"], task.score), best_score([start, *rows], task.score)
                if math.isnan(score) and best == -math.inf:
                    raise FloatingPointError(
                        f"the validation {task.score.removeprefix('-')} is NaN at step {step}, so no model "
                        "can be chosen. Check the validation examples for NaN"
                    )
                if run and score > best:
                    task.export(snapshot.average, run.path)
            rows.append(row)
            if run:
                run.log(row, picture)
            on_step(row)
            if not snapshot:
                continue
            if interrupted := max(hosts.gather(max(signals, default=0))):  # A signal to any is one to all.
                signals.append(interrupted)
            stalled = validates(step) and _stalled(rows, task.score, config.patience)
            if saves(step) or interrupted or stalled:
                hosts.on_each(functools.partial(_save, run, snapshot))  # If one fails, all stop.
                saved = step
            if interrupted or stalled:
                break
        hosts.on_each(stack.close)  # No host may leave before the last save has ended.
    return rows


def best_score(rows: list[Row], name: str) -> float:
    """That of the run's best model, which may be the one that it started from."""
    scores = (score_of(row[key], name) for row in rows for key in ("validation", runs.STARTING) if key in row)
    return max([-math.inf, *scores])  # With -inf first, `max` never picks a NaN.


def kept_its_start(rows: list[Row], name: str) -> bool:
    """Whether the best model is still the one from `start_from`, since no validation has beaten it."""
    start = rows[0].get(runs.STARTING) if rows else None
    return start is not None and score_of(start, name) >= best_score(rows, name)


def waiting_share(rows: Iterable[Row]) -> float:
    """The share of these steps' time in which the devices stood idle for want of data.

    >>> waiting_share([{"seconds": 1.0, "data_wait": 0.5}, {"seconds": 3.0, "data_wait": 0.0}])
    0.125
    """
    timings = [(row.get("seconds", 0), row.get("data_wait", 0)) for row in rows]
    total = sum(seconds for seconds, _ in timings)
    return sum(seconds * share for seconds, share in timings) / total if total else 0.0


def _stalled(rows: list[Row], name: str, patience: int | None) -> bool:
    """Whether the last `patience` validations have all failed to beat the best before them."""
    validated = [row for row in rows if "validation" in row]
    if patience is None or len(validated) <= patience:
        return False
    return best_score(validated[-patience:], name) <= best_score(validated[:-patience], name)


def _save(run: Workdir | None, state: State) -> None:
    if run:
        run.save(state)


def _check_finite(outcome: Outcome, state: State | None, saved: int) -> None:
    if not all(map(math.isfinite, outcome.metrics.values())):
        fault = f"the loss or its gradient is not finite at step {outcome.step}"
    elif state and not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)):
        fault = f"the weights are not finite after step {outcome.step}"
    else:
        return
    kept = f"The checkpoint of step {saved} is kept" if saved else "There is no checkpoint yet"
    raise FloatingPointError(
        f"{fault}. {kept}. Check the data for NaN, or lower optimizer.learning_rate in a new workdir"
    )


def _check_hosts_agree(config: Config, dataset: Dataset, profile: bool) -> None:
    ours = config.changed({"data.dir": None, "workers": None}).flat() | {"profile": profile}
    ours |= {"data": dataset.fingerprint, "the number of devices": jax.local_device_count()}
    everyone = hosts.gather(ours)
    if differing := [name for name in ours if any(each[name] != everyone[0][name] for each in everyone)]:
        raise ValueError(
            f"the hosts differ in {' and '.join(differing)}: give each the same command and data"
        )


def _layout(config: Config) -> tuple[int, int, int]:
    """How each host lays out its part of a batch. It warns if that leaves devices idle."""
    count, each = jax.process_count(), jax.local_device_count()
    devices = count * each
    remedy = f"A batch of {-(-config.batch // devices) * devices} would use every device"
    if config.batch % count:
        raise ValueError(f"a batch of {config.batch} cannot be shared by {count} hosts. {remedy}")
    layout = batch_layout(config.batch // count, each, config.microbatch)
    if layout[0] < each and hosts.is_leader():
        used = f"{count * layout[0]} of the {devices} devices"
        warnings.warn(f"a batch of {config.batch} uses {used}. {remedy}", stacklevel=3)
    return layout


@contextlib.contextmanager
def _opened(
    task: Task, dataset: Dataset, config: Config, workdir: Location, on_note: Callable[[str], object]
) -> Iterator[tuple[int, Workdir | None, Params]]:
    """The host that keeps the run, its folder on that host alone, and any earlier weights that it needs."""

    def has_ended(saved: Config, rows: list[Row]) -> bool:
        is_whole = len(rows) >= saved.length(len(dataset.split("train")))
        return is_whole or _stalled(rows, recording.stored_score(task, workdir), saved.patience)

    copies = finding.resumable(workdir, config, dataset.fingerprint, has_ended)
    keeper, step = (copies[0].host, copies[0].step) if copies else (0, 0)
    if hosts.is_leader():
        if keeper:
            on_note(f"{workdir} is on {copies[0].name}, and resumes there")
        for stale in (copy for copy in copies if copy.step < step):
            on_note(f"The copy on {stale.name} is left as it is: it is at step {stale.step}, not {step}")
    if copies:
        recording.resume_task(task, hosts.ask(keeper, lambda: runs.task_record(workdir)), workdir)
        hosts.on(keeper, lambda: recording.check_model(task, workdir))
    unlisted = not step or not hosts.ask(keeper, (workdir / runs.TRAINED_ON).exists)
    # Read the earlier run first, so that a wrong path is refused before the folder is tied to it.
    inherited = starting.inherited_examples(config) if unlisted else []
    earlier = starting.earlier_weights(task, config) if config.start_from and not step else None
    with contextlib.ExitStack() as stack:

        def open_here() -> Workdir:
            run = stack.enter_context(
                claim(workdir, config, dataset.fingerprint, recording.record_of(task), on_note)
            )
            if unlisted:
                run.note_examples(set(inherited).union(*marks_of(dataset.split("train"))))
            return run

        yield keeper, hosts.on(keeper, open_here), earlier
