"""The state that training starts from: a checkpoint, an earlier run's weights, or fresh ones.

Every host must make the same calls, and gets the same answers.
"""

import functools
from typing import TypeVar

import jax
import numpy as np

from usjax.io.locations import Location, Url, locate, reading_copy
from usjax.training import finding, hosts, runs
from usjax.training.config import Config
from usjax.training.interface import Params, Task
from usjax.training.presets import SHIPPED
from usjax.training.steps import State, initial_state
from usjax.training.workdir import Workdir

T = TypeVar("T")


def earlier_run(config: Config) -> Location | None:
    return locate(config.start_from) if config.start_from and config.start_from != SHIPPED else None


def inherited_examples(config: Config) -> list[str]:
    """The names of the examples that the earlier run trained on, from whichever host holds it."""
    if (folder := earlier_run(config)) is None:
        return []
    return hosts.ask(finding.holder(folder), lambda: sorted(runs.trained_on(folder)))


def earlier_weights(task: Task, config: Config) -> Params:
    """The weights that `config.start_from` names, from whichever host holds them."""
    folder, blank = earlier_run(config), _zeros(jax.eval_shape(task.init, jax.random.key(0)))

    def read() -> Params:
        if isinstance(folder, Url):
            with reading_copy(folder, only=_may_be_exported) as copy:
                params = task.load(copy)
        else:
            params = task.load(folder)
        if jax.tree.map(np.shape, params) != jax.tree.map(np.shape, blank):
            settings = folder / runs.CONFIG if folder else "the preset that made them"
            raise ValueError(
                f"{folder or 'the shipped file'} holds another network: use the model settings of {settings}"
            )
        return params

    source = finding.holder(folder) if folder else 0
    params = hosts.on(source, read)
    return hosts.broadcast(blank if params is None else params, source)


def starting_state(task: Task, config: Config, keeper: int, run: Workdir | None, earlier: Params) -> State:
    """The checkpoint of `run`, which is open on the host `keeper`. Without one, the state before step 1.

    Args:
        earlier: Weights to take the place of fresh ones, or None.
    """
    fresh = functools.partial(initial_state, task, config.optimizer, config.seed)

    def blank() -> State:
        return _zeros(jax.eval_shape(fresh))

    def read() -> State:
        if run and run.rows:
            return run.restore(blank())
        state = jax.device_get(jax.jit(fresh)())
        return state if earlier is None else state._replace(params=earlier, average=earlier)

    return hosts.broadcast(hosts.on(keeper, read) or blank(), keeper)


def _may_be_exported(name: str) -> bool:
    """Whether `Task.load` may need this file of a run. Checkpoints, logs, reports and data are not needed."""
    ours = runs.CHECKPOINTS + "/", runs.BOARD + "/", runs.LOG, runs.MANIFEST, "evaluation/", "data-", "."
    return not name.startswith((*ours, runs.KEPT))


def _zeros(shapes: T) -> T:
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
