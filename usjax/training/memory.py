"""Keeping decoded examples in memory, as far as the machine and the job's limits allow."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import jax
from jaxtyping import PyTree

from usjax.training.interface import Source

_LIMIT_FILES = {"": "memory.max", "memory": "memory/memory.limit_in_bytes"}
"""By a cgroup's controller: version 2 names none."""


def usable_bytes(root: Path = Path("/")) -> int:
    """The machine's memory, or less where a container or Slurm limits this process."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *_cgroup_limits(root), *_slurm_limits()])


def _cgroup_limits(root: Path) -> Iterator[int]:
    """Of this process's groups, and of each group above them."""
    listing = root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controller, group = line.split(":", 2)
        if controller in _LIMIT_FILES:
            file, own = root / "sys/fs/cgroup" / _LIMIT_FILES[controller], PurePosixPath(group.lstrip("/"))
            for limit in (file.parent / folder / file.name for folder in (own, *own.parents)):
                if os.access(limit, os.R_OK) and (text := limit.read_text().strip()).isdigit():
                    yield int(text)


def _slurm_limits() -> list[int]:
    """Some clusters enforce these by polling, with no cgroup. Zero means no limit."""
    names = "SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_CPUS_ON_NODE"
    per_node, per_cpu, cpus = (int(os.environ.get(name) or 0) for name in names)
    return [megabytes * 2**20 for megabytes in (per_node, per_cpu * cpus) if megabytes]


class Cached:
    """A source that keeps the examples that are read first, up to `room` bytes. Threads may share it."""

    def __init__(self, source: Source, room: int) -> None:
        self._source, self._room = source, room
        self._kept: dict[int, PyTree] = {}

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, index: int) -> PyTree:
        if index in self._kept:
            return self._kept[index]
        example = self._source[index]
        if (size := bytes_of(example)) <= self._room:
            self._room -= size
            self._kept[index] = example
        return example


def bytes_of(example: PyTree) -> int:
    return sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(example))
