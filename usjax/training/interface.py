"""What the training loop needs to know about a network and its data."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol, TypeAlias, runtime_checkable

import jax
import numpy as np
from jaxtyping import PyTree

from usjax._core.arguments import ArrayInput, numbers
from usjax.io.locations import Location
from usjax.io.pairs import pair_checksum

Params: TypeAlias = PyTree
"""A network's weights: any tree of arrays."""
Arrays: TypeAlias = Mapping[str, PyTree]
"""One example, or a batch of them stacked on a first axis."""
PICTURE = "picture"
TRAINING_SPLITS = ("train", "validation")
"""Those that decide a run's weights and its best model."""


@runtime_checkable
class Source(Protocol):
    """Examples by index: a list, a TFDS data source, or a class of your own."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> PyTree: ...


@dataclasses.dataclass(frozen=True)
class Subset:
    """The examples of `source` at `indices`."""

    source: Source
    indices: Sequence[int]

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> PyTree:
        return self.source[self.indices[index]]

    @property
    def names(self) -> list[str]:
        names = names_of(self.source)
        return [names[index] for index in self.indices] if names else []


def names_of(source: Source) -> list[str]:
    """The unique name of each example, from the source's `names`. Empty if it has none."""
    return list(getattr(source, "names", ()))


class ArrayPairs:
    """A split of RF pairs in memory. Each is known by its checksum, as it would be in `rf_pairs`."""

    def __init__(self, split: str, inputs: ArrayInput, targets: ArrayInput) -> None:
        inputs, targets = (numbers(f"the {split} pairs", each) for each in (inputs, targets))
        if np.iscomplexobj(inputs) or np.iscomplexobj(targets):
            raise TypeError(f"the {split} pairs must be real RF: pass the real part of analytic images")
        self._inputs, self._targets = (np.ascontiguousarray(each, np.float32) for each in (inputs, targets))
        if self._inputs.ndim != 3 or self._inputs.shape != self._targets.shape:
            raise ValueError(
                f"the {split} inputs and targets must share one shape (image, z, x), not "
                f"{self._inputs.shape} and {self._targets.shape}"
            )
        if not (np.isfinite(self._inputs).all() and np.isfinite(self._targets).all()):
            raise ValueError(f"the {split} pairs hold NaN or infinity: set such pixels to 0")
        pairs = zip(self._inputs, self._targets, strict=True)
        self.aliases = [pair_checksum(np.stack(pair)) for pair in pairs]
        self.names = [f"{split}/{index}-{alias[:8]}" for index, alias in enumerate(self.aliases)]

    def __len__(self) -> int:
        return len(self._inputs)

    def __getitem__(self, index: int) -> Arrays:
        return {"input": self._inputs[index], "target": self._targets[index]}


@dataclasses.dataclass(frozen=True)
class Dataset:
    """The examples of each split, each as a sequence that can be indexed.

    Attributes:
        splits: `train` and `validation`, and `test` for evaluation.
        fingerprint: Changes whenever the examples for training or validation do, so that a run never
            resumes on other data.
        folder: Where it is stored, with whatever its builder keeps beside the examples.
        name, data_dir: Where it was opened from, which a run records. Arrays in memory have neither.
    """

    splits: Mapping[str, Source]
    fingerprint: str
    folder: Location | None = None
    name: str | None = None
    data_dir: str | None = None

    @classmethod
    def from_pairs(cls, **splits: tuple[ArrayInput, ArrayInput]) -> "Dataset":
        """RF pairs in any units. Each split is `(inputs, targets)`, two real arrays `(image, z, x)`.

        >>> images = np.ones((3, 8, 8))
        >>> data = Dataset.from_pairs(train=(images[:2], images[:2]), validation=(images[2:], images[2:]))
        >>> len(data.split("train")), data.split("train")[0]["input"].shape
        (2, (8, 8))
        """
        sources = {split: ArrayPairs(split, *pair) for split, pair in splits.items()}
        deciding = sources.keys() & TRAINING_SPLITS or sources
        contents = repr(sorted((split, sources[split].aliases) for split in deciding))
        return cls(sources, f"pairs {hashlib.sha256(contents.encode()).hexdigest()[:16]}")

    def split(self, name: str) -> Source:
        if name not in self.splits or not len(self.splits[name]):
            held = ", ".join(key for key, source in self.splits.items() if len(source))
            raise ValueError(f"the dataset has no {name} examples; its splits are {held}")
        return self.splits[name]


@runtime_checkable
class Task(Protocol):
    """A network with its loss, batch preparation and validation metrics.

    Attributes:
        score: The validation metric that picks the best model. Higher is better, so write an error with a
            minus before its name: `"-level_error"`.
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
        """What validation needs of each example. A uint8 image under `PICTURE` goes to TensorBoard."""

    def summarize(self, measures: Arrays) -> dict[str, float]:
        """Metrics from the measures of the whole validation set."""

    def export(self, params: Params, workdir: Path) -> None:
        """Atomically save all that inference needs."""

    def load(self, workdir: Path | None) -> Params:
        """Weights to start a run from: those that `export` saved in `workdir`, or else the shipped ones."""


@runtime_checkable
class StatefulTask(Task, Protocol):
    """A task whose network changes some of its own variables as it trains, as BatchNorm does.

    Its weights are a dict of Flax collections. The optimiser sees `"params"` alone, and the rest are state.
    """

    def loss_and_state(
        self, params: Params, batch: Arrays, keys: jax.Array, axis: str
    ) -> tuple[jax.Array, Params]:
        """In place of `loss`: its values, and every collection but `"params"` as this batch leaves it.

        `axis` is the name of the devices, for `jax.lax.pmean`.
        """


def score_of(validation: Mapping[str, float], score: str) -> float:
    """The value of a `Task.score` among the validation metrics.

    >>> score_of({"error": 2.0}, "-error")
    -2.0
    """
    return validation[score] if score in validation else -validation[score.removeprefix("-")]


def marks_of(source: Source) -> list[set[str]]:
    """For each example, the strings that identify it: its name, and its alias if the source has those."""
    names = names_of(source)
    return [set(pair) for pair in zip(names, getattr(source, "aliases", names), strict=True)]
