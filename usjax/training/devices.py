"""Arrays as `pmap` takes and returns them: with a first axis that has one entry on each local device."""

import collections
import concurrent.futures
import functools
from collections.abc import Sequence
from typing import TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from usjax.training.interface import Arrays
from usjax.training.pipeline import Batches

T = TypeVar("T")
AXIS = "device"
UPLOADED_AHEAD = 2
"""How many batches, or groups of small ones, wait on the devices."""


@functools.cache
def _by_device(devices: tuple[jax.Device, ...]) -> NamedSharding:
    local = [device for device in devices if device.process_index == jax.process_index()]
    return NamedSharding(Mesh(np.array(local), (AXIS,)), PartitionSpec(AXIS))


def replicate(tree: T, devices: Sequence[jax.Device]) -> T:
    """A copy on each of this host's `devices`. With Flax's layout, a step would compile twice."""
    sharding = _by_device(tuple(devices))
    copies = jax.tree.map(lambda leaf: np.stack([leaf] * sharding.num_devices), jax.device_get(tree))
    return jax.device_put(copies, sharding)


def spread(replicas: T, devices: Sequence[jax.Device]) -> T:
    """The same replicas on `devices`. Only a device that has no copy yet is sent one."""
    sharding = _by_device(tuple(devices))

    def spread_leaf(leaf: jax.Array) -> jax.Array:
        held = {each.device: each.data for each in leaf.addressable_shards}
        copies = [
            held[device] if device in held else jax.device_put(leaf.addressable_data(0), device)
            for device in devices
        ]
        return jax.make_array_from_single_device_arrays((len(devices), *leaf.shape[1:]), sharding, copies)

    return jax.tree.map(spread_leaf, replicas)


def on_host(replicas: T) -> T:
    """A copy of the first replica, which outlives the buffers that the next step reuses."""
    first = jax.device_get(jax.tree.map(lambda leaf: leaf.addressable_data(0), replicas))
    return jax.tree.map(lambda leaf: np.array(leaf[0]), first)


def shard(batch: Arrays, layout: tuple[int, ...]) -> Arrays:
    return jax.tree.map(lambda leaf: leaf.reshape(*layout, *leaf.shape[1:]), batch)


class Feed:
    """Batches that a thread puts on the devices before they are asked for. Close it to end the thread.

    Args:
        layout: The axes into which a batch's first is split. The first of them is over this host's `devices`.
    """

    def __init__(self, batches: Batches, layout: tuple[int, ...], devices: Sequence[jax.Device]) -> None:
        self._groups, self._layout, self._sharding = batches.groups(), layout, _by_device(tuple(devices))
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "usjax-upload")
        self._ahead = collections.deque(self._thread.submit(self._upload) for _ in range(UPLOADED_AHEAD))
        self._begun: collections.deque[Arrays] = collections.deque()

    def _upload(self) -> list[Arrays]:
        group = [shard(batch, self._layout) for batch in next(self._groups, [])]
        return jax.block_until_ready(jax.device_put(group, self._sharding))

    def is_ready(self, timeout: float | None = 0) -> bool:
        """Whether the next batch is on the devices within so many seconds. With None, wait until it is."""
        if self._begun or self._ahead[0].done():
            return True
        return timeout != 0 and bool(concurrent.futures.wait([self._ahead[0]], timeout).done)

    def __iter__(self) -> "Feed":
        return self

    def __next__(self) -> Arrays:
        if not self._begun:
            self._begun.extend(self._ahead.popleft().result())
            self._ahead.append(self._thread.submit(self._upload))
        if not self._begun:
            raise StopIteration
        return self._begun.popleft()

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
