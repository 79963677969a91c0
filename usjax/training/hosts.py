"""Several processes that train one model. With one process, nothing here communicates.

Host 0 alone reads and writes the workdir, so the hosts need no shared disk.
"""

import json
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils


def connect(coordinator: str | None = None, count: int | None = None, index: int | None = None) -> None:
    """Join the other hosts, before any other use of JAX.

    Args:
        coordinator: The `address:port` at which host 0 listens. With no arguments, JAX asks the cluster
            (Slurm, Open MPI, Kubernetes or Cloud TPU).
        count: How many hosts there are.
        index: Which one this is, from 0.
    """
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    if (coordinator, count, index) == (None, None, None):
        jax.distributed.initialize()
    elif coordinator is None or count is None or index is None or not 0 <= index < count:
        raise ValueError("give the coordinator's address:port, the number of hosts, and an index below that")
    else:  # Without these two, JAX probes for a cloud and listens on every interface.
        jax.distributed.initialize(
            coordinator,
            count,
            index,
            cluster_detection_method="deactivate",
            coordinator_bind_address=coordinator,
        )


def is_leader() -> bool:
    return jax.process_index() == 0


def devices(each: int) -> list[Any]:
    """The first `each` devices of every host, in the hosts' order."""
    return [device for host in range(jax.process_count()) for device in jax.local_devices(host)[:each]]


def concatenate(arrays: Any) -> Any:
    """Every host's tree of equally shaped arrays, joined along their first axis."""
    return arrays if jax.process_count() == 1 else multihost_utils.process_allgather(arrays, tiled=True)


def broadcast(arrays: Any) -> Any:
    """Host 0's tree of arrays. The others pass one of the same shapes."""
    return arrays if jax.process_count() == 1 else multihost_utils.broadcast_one_to_all(arrays)


def gather(value: Any) -> list[Any]:
    """Every host's value, which JSON must be able to hold."""
    if jax.process_count() == 1:
        return [value]
    text = json.dumps(value).encode()
    longest = concatenate(np.array([len(text)], np.int32)).max()
    texts = concatenate(np.frombuffer(text.ljust(longest), np.uint8)[None])
    return [json.loads(each.tobytes()) for each in texts]


def on_leader(action: Callable[[], Any]) -> Any:
    """Run `action` on host 0, and return None elsewhere. If it refuses, all hosts stop, and none hangs."""
    try:
        result = action() if is_leader() else None
    except (ValueError, OSError) as error:
        gather(str(error))
        raise
    if (message := gather(None)[0]) is not None:
        raise ValueError(f"on host 0, {message}")
    return result
