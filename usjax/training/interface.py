"""What the training loop needs to know about a network and its data."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeAlias, runtime_checkable

import jax
import numpy as np

Params: TypeAlias = Any
Arrays: TypeAlias = Mapping[str, Any]
"""One example, or a batch of them stacked on a first axis."""
PICTURE = "picture"


@runtime_checkable
class Source(Protocol):
    """Examples by index: a list, a TFDS data source, or a class of your own."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


@dataclasses.dataclass(frozen=True)
class Subset:
    """The examples of `source` at `indices`."""

    source: Source
    indices: Sequence[int]

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Any:
        return self.source[self.indices[index]]

    @property
    def names(self) -> list[str]:
        names = names_of(self.source)
        return [names[index] for index in self.indices] if names else []


def names_of(source: Source) -> list[str]:
    """The unique name of each example, from the source's `names`. Empty if it has none."""
    return list(getattr(source, "names", ()))


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Sources by split.

    Attributes:
        splits: `train` and `validation`, and `test` for evaluation.
        fingerprint: Changes whenever the examples do, so that a run never goes on with other data.
        folder: Where it is stored, with whatever its builder keeps beside the examples.
    """

    splits: Mapping[str, Source]
    fingerprint: str
    folder: Path | None = None

    def split(self, name: str) -> Source:
        if name not in self.splits or not len(self.splits[name]):
            held = ", ".join(key for key, source in self.splits.items() if len(source))
            raise ValueError(f"the dataset has no {name} examples; its splits are {held}")
        return self.splits[name]


@runtime_checkable
class Task(Protocol):
    """A network with its loss, batch preparation and validation metrics.

    Attributes:
        score: The validation metric that picks the best model. Higher is better.
        validation_batch: How many validation examples a device takes at once.
    """

    score: str
    validation_batch: int

    def init(self, key: jax.Array) -> Params:
        """Fresh weights."""

    def prepare(self, example: Arrays, rng: np.random.Generator | None = None) -> Arrays:
        """The arrays of one example, all randomness drawn from `rng`. Validation passes none."""

    def loss(self, params: Params, batch: Arrays, keys: jax.Array) -> jax.Array:
        """One value for each example. `keys` holds a random key for each, whatever device it is on."""

    def measure(self, params: Params, batch: Arrays) -> Arrays:
        """What validation needs of each example. TensorBoard shows the first's uint8 `PICTURE`, if any."""

    def summarize(self, measures: Arrays) -> dict[str, float]:
        """Metrics from the measures of the whole validation set."""

    def export(self, params: Params, workdir: Path) -> None:
        """Atomically save all that inference needs."""

    def load(self, workdir: Path | None) -> Params:
        """For a new run to start from: the weights that `export` saved there, or else those that ship."""


def marks_of(source: Source) -> list[set[str]]:
    """What tells each example from all others: its name, and its alias if the source has those."""
    names = names_of(source)
    return [set(pair) for pair in zip(names, getattr(source, "aliases", names), strict=True)]
