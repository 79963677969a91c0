"""Several processes that train one model. Each is a host. With one process, nothing here communicates.

One host alone keeps the run, so the hosts need no shared disk.
"""

import json
import socket
from collections.abc import Callable
from typing import TypeVar, cast

import jax
import numpy as np
from jax.experimental import multihost_utils

from usjax.training import clusters

T = TypeVar("T")


def connect(coordinator: str | None = None, count: int | None = None, index: int | None = None) -> None:
    """Join the other hosts, before any other use of JAX.

    The processes that `srun` or `mpirun` starts on one node share its GPUs evenly.

    Args:
        coordinator: The `address:port` at which host 0 listens. With no arguments, JAX asks the cluster
            (Slurm, Open MPI, Kubernetes or Cloud TPU).
        count: How many hosts there are.
        index: Which one this is, from 0.
    """
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    if (coordinator, count, index) == (None, None, None):
        _ask_the_cluster()
    elif coordinator is None or count is None or index is None or not 0 <= index < count:
        raise ValueError("give the coordinator's address:port, the number of hosts, and an index below that")
    else:  # Without the last two, JAX probes for a cloud and listens on every interface.
        jax.distributed.initialize(
            coordinator,
            count,
            index,
            local_device_ids=clusters.own_gpus(),
            cluster_detection_method="deactivate",
            coordinator_bind_address=coordinator,
        )


def _ask_the_cluster() -> None:
    clusters.require_client()
    try:
        jax.distributed.initialize(local_device_ids=clusters.own_gpus())
    except ValueError as error:
        if "coordinator_address" not in str(error):
            raise
        raise ValueError(
            "found no Slurm, Open MPI, Kubernetes or TPU job to join: start the command with srun or mpirun, "
            "or give `coordinator`, `hosts` and `host`"
        ) from error


def is_leader() -> bool:
    """Whether this is host 0, the one that prints messages."""
    return jax.process_index() == 0


def name() -> str:
    """This host, for a message."""
    return f"host {jax.process_index()} ({socket.gethostname()})"


def devices(each: int) -> list[jax.Device]:
    """The first `each` devices of every host, in the hosts' order."""
    return [device for host in range(jax.process_count()) for device in jax.local_devices(host)[:each]]


def concatenate(arrays: T) -> T:
    """Every host's tree of equally shaped arrays, joined along their first axis."""
    return arrays if jax.process_count() == 1 else multihost_utils.process_allgather(arrays, tiled=True)


def broadcast(arrays: T, host: int) -> T:
    """One host's tree of arrays. The others pass one of the same shapes."""
    if jax.process_count() == 1:
        return arrays
    return multihost_utils.broadcast_one_to_all(arrays, is_source=jax.process_index() == host)


def gather(value: T) -> list[T]:
    """Every host's value, which JSON must be able to hold."""
    if jax.process_count() == 1:
        return [value]
    text = json.dumps(value).encode()
    longest = concatenate(np.array([len(text)], np.int32)).max()
    texts = concatenate(np.frombuffer(text.ljust(longest), np.uint8)[None])
    return [json.loads(each.tobytes()) for each in texts]


def on_each(action: Callable[[], T]) -> T:
    """Run `action` on every host. If it refuses on any, all of them stop, and none hangs."""
    try:
        result = action()
    except (ValueError, OSError) as error:
        gather(f"on {name()}, {error}")
        raise
    if message := next(filter(None, gather(None)), None):
        raise ValueError(message)
    return result


def on(host: int, action: Callable[[], T]) -> T | None:
    """Run `action` on one host, and return None on the others. If it refuses, all of them stop."""
    return on_each(lambda: action() if jax.process_index() == host else None)


def ask(host: int, question: Callable[[], T]) -> T:
    """What `question` returns on one host, on all of them. JSON must be able to hold it."""
    return cast(T, gather(on(host, question))[host])
