"""What the training loop needs to know about a network and its data."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol, TypeAlias, runtime_checkable

import jax
import numpy as np

Params: TypeAlias = Any
Arrays: TypeAlias = Mapping[str, Any]
"""One example, or a batch of them stacked on a first axis."""


@runtime_checkable
class Source(Protocol):
    """Examples by index: a list, a TFDS data source, or a class of your own."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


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
        """What validation needs of each example."""

    def summarize(self, measures: Arrays) -> dict[str, float]:
        """Metrics from the measures of the whole validation set."""

    def export(self, params: Params, workdir: Path) -> None:
        """Atomically save all that inference needs."""
