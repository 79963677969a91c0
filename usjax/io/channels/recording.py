"""What loading a file gives."""

import dataclasses
from collections.abc import Callable, Iterator
from types import EllipsisType
from typing import SupportsIndex, TypeAlias, overload

import jax
import numpy as np
from numpy.typing import DTypeLike

from usjax.acquisition import Acquisition

Index: TypeAlias = SupportsIndex | slice | EllipsisType | list | np.ndarray | None


class Channels:
    """`(frame, transmit, element, sample)` data that reads from its file only the frames asked for.

    Index it like a NumPy array. The values are float32 or complex64, with any offset removed.
    """

    ndim = 4

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: DTypeLike,
        read: Callable[[int], np.ndarray],
        read_run: Callable[[int, int], np.ndarray] | None = None,
    ) -> None:
        """`read` gives one frame, and `read_run` a new array of those from a start up to a stop."""
        self.shape, self.dtype, self._read, self._read_run = shape, np.dtype(dtype), read, read_run

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[frame] for frame in range(len(self)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    @overload
    def __getitem__(self, key: int | slice) -> np.ndarray: ...
    @overload
    def __getitem__(self, key: Index | tuple[Index, ...]) -> np.ndarray | np.generic: ...
    def __getitem__(self, key: Index | tuple[Index, ...]) -> np.ndarray | np.generic:
        first, *rest = (key or (...,)) if isinstance(key, tuple) else (key,)
        if first is None or first is ... or ((mask := np.asarray(first)).ndim > 1 and mask.dtype == bool):
            return self[:][key]
        chosen = np.arange(len(self))[first]
        if np.ndim(chosen) == 0 and not rest:
            return self._gather(chosen[None])[0]
        if not isinstance(first, slice):
            distinct, places = np.unique(chosen, return_inverse=True)
            chosen, first = distinct, places.reshape(chosen.shape)
        return self._gather(chosen)[(slice(None) if isinstance(first, slice) else first, *rest)]

    def _gather(self, chosen: np.ndarray) -> np.ndarray:
        if self._read_run and len(chosen) and (np.diff(chosen) == 1).all():
            return self._read_run(int(chosen[0]), int(chosen[-1]) + 1)
        block = np.empty((len(chosen), *self.shape[1:]), self.dtype)
        for place, frame in enumerate(chosen):
            block[place] = self._read(int(frame))
        return block

    def __repr__(self) -> str:
        return f"Channels(shape={self.shape}, dtype={self.dtype})"


@dataclasses.dataclass(frozen=True, eq=False)
class Recording:
    """Channel data, with the acquisition that describes it.

    Attributes:
        channels: `(frame, transmit, element, sample)`: an array, or `Channels` that stay in their file.
        acquisition: How it was recorded.
        times: When each frame was taken, in seconds, if that is known.
        format: The name of the file's format.
        offset: The mean DC offset removed from the first transmit, or for IQ data from the first frame.
        provenance: Where each parameter came from: the file, an option, an estimate or a default.
        transmit_numbers, transmits_in_file: The file's index of each transmit, and how many the file has.
        notes: What else the reader assumed, as text under a name such as `channel map`.
    """

    channels: Channels | np.ndarray | jax.Array
    acquisition: Acquisition
    times: np.ndarray | None = None
    format: str | None = None
    offset: float = 0.0
    provenance: dict[str, str] = dataclasses.field(default_factory=dict)
    transmit_numbers: tuple[int, ...] | None = None
    transmits_in_file: int | None = None
    notes: dict[str, str] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        shape = self.channels.shape
        counts = len(self.acquisition.transmits), self.acquisition.probe.elements
        if len(shape) != 4 or shape[1:3] != counts:
            raise ValueError(
                f"{counts[0]} transmits and {counts[1]} elements need channel data of shape "
                f"(frame, {counts[0]}, {counts[1]}, sample), but it has {shape}"
            )
        if self.times is not None and np.shape(self.times) != shape[:1]:
            raise ValueError(f"there are {shape[0]} frames, but frame times of shape {np.shape(self.times)}")
