"""The named arrays in a file, whatever its container."""

import dataclasses
import difflib
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Literal, TypeAlias

import numpy as np

from usjax._core.limits import MAX_ENTRIES, MAX_PARAMETER_VALUES
from usjax.io.containers.streams import KeptOpen

MAX_DEPTH = 8
At: TypeAlias = tuple[int | slice, ...]


@dataclasses.dataclass(frozen=True)
class Stored:
    """An array that stays in its file. `read` takes an integer or a slice for each axis."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[At], np.ndarray]

    @classmethod
    def holding(cls, values: np.ndarray) -> "Stored":
        return cls(values.shape, values.dtype, values.__getitem__)

    @classmethod
    def mapped(
        cls, file: KeptOpen, offset: int, shape: tuple[int, ...], dtype: np.dtype, order: Literal["C", "F"]
    ) -> "Stored":
        """Raw values in an open file. Each read maps it afresh, so that pages do not pile up in memory."""
        if not math.prod(shape):
            return cls.holding(np.empty(shape, dtype))
        if min(shape, default=0) < 0 or offset + math.prod(shape) * dtype.itemsize > file.seek(0, 2):
            raise ValueError(f"is cut short: it ends inside an array of shape {shape}")
        return cls(shape, dtype, lambda at: np.array(np.memmap(file, dtype, "r", offset, shape, order)[at]))

    @classmethod
    def complex(cls, real: "Stored", imaginary: "Stored") -> "Stored":
        if real.shape != imaginary.shape:
            raise ValueError(f"the real part has shape {real.shape}, but the imaginary {imaginary.shape}")
        return cls(real.shape, np.dtype(np.complex64), lambda at: real.read(at) + 1j * imaginary.read(at))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def whole(self, limit: int = MAX_PARAMETER_VALUES) -> np.ndarray:
        if self.size * max(self.dtype.itemsize // 16, 1) > limit:  # One string may be any length.
            raise ValueError(f"declares an array of shape {self.shape}, past the limit of {limit:,} values")
        return np.asarray(self.read((slice(None),) * len(self.shape)))


class Tree:
    """A group, struct or cell array. Its entries are `Tree`, `Stored` or text, and open on first use.

    A key is a path such as `param/fs`. Cells count from 1, and each field of a struct array is a cell
    array, as in `TX/Delay/2`.

    Attributes:
        file_name, is_matlab: Of the file, on the tree that `open_tree` gives.
    """

    file_name, is_matlab = "", False

    def __init__(
        self,
        names: Iterable[str],
        open_entry: Callable[[str], "Entry"],
        attribute: Callable[[str], object] | None = None,
    ) -> None:
        self.names, self._open = dict.fromkeys(names), open_entry
        self._groups: dict[str, Tree] = {}
        self._attribute = attribute
        self._values_read = [0]  # Shared by a file's groups: links can repeat one large array without end.

    @classmethod
    def of(cls, entries: Mapping[str, "Entry"]) -> "Tree":
        return cls(entries, entries.__getitem__)

    def get(self, key: str) -> "Entry | None":
        """The entry at `key`, or None. An HDF5 attribute of a group counts as an entry."""
        name, _, rest = key.strip("/").partition("/")
        if name in self.names:
            entry = self._groups.get(name) or self._open(name)
            if isinstance(entry, Tree):  # Listing a long group again for each of its entries is slow.
                self._groups[name], entry._values_read = entry, self._values_read
            if rest:
                return entry.get(rest) if isinstance(entry, Tree) else None
            return entry
        if not rest and self._attribute and (value := self._attribute(name)) is not None:
            return leaf(np.asarray(value))
        return None

    def __contains__(self, key: str) -> bool:
        return self.get(key) is not None

    def __getitem__(self, key: str) -> "Entry":
        if (entry := self.get(key)) is None:
            # Sharing a group does not make two keys alike.
            last = key.rpartition("/")[2].lower()
            alike = (name for name, _ in self.walk() if suggest(last, [name.rpartition("/")[2].lower()]))
            raise ValueError(f"holds no {key!r}.{suggest(key, alike)}")
        return entry

    def group(self, key: str) -> "Tree":
        if not isinstance(entry := self[key], Tree):
            raise ValueError(f"{key!r} is not a group or a struct")
        return entry

    def stored(self, key: str) -> Stored:
        """The numbers at `key`, unread. A group of `real` and `imag` is one complex array."""
        entry = self[key]
        if isinstance(entry, Tree) and "real" in entry and "imag" in entry:
            return Stored.complex(entry.stored("real"), entry.stored("imag"))
        if not isinstance(entry, Stored) or entry.dtype.kind not in "biufc":
            raise ValueError(f"{key!r} is not an array of numbers")
        return entry

    def array(self, key: str) -> np.ndarray:
        """The real numbers at `key`, as float64."""
        if (stored := self.stored(key)).dtype.kind == "c":
            raise ValueError(f"{key!r} is complex, where real numbers belong")
        values = stored.whole().astype(np.float64)
        self._values_read[0] += values.size
        if self._values_read[0] > (limit := 4 * MAX_PARAMETER_VALUES):
            raise ValueError(f"its parameters together are past the limit of {limit:,} values")
        return values

    def optional(self, key: str) -> np.ndarray | None:
        """As `array`, but None if it is missing or empty."""
        entry = self.get(key)
        return None if entry is None or (isinstance(entry, Stored) and not entry.size) else self.array(key)

    def number(self, key: str, default: float | None = None) -> float:
        if default is not None and self.optional(key) is None:
            return default
        if (values := self.array(key)).size != 1:
            raise ValueError(f"{key!r} must be one number, but has shape {values.shape}")
        return values.item()

    def text(self, key: str) -> str | None:
        return entry if isinstance(entry := self.get(key), str) else None

    def ordered(self) -> list[str]:
        return counting_order(self.names)

    def walk(self, limit: int = 2000, depth: int = MAX_DEPTH) -> Iterator[tuple[str, "Entry"]]:
        """Up to `limit` entries with their keys, the shallowest first. Links may form cycles."""
        queue = [("", self)]
        for prefix, tree in queue:
            for name in tree.ordered():
                if (limit := limit - 1) < 0:
                    return
                entry = tree[name]
                yield prefix + name, entry
                if isinstance(entry, Tree) and prefix.count("/") < depth:
                    queue.append((f"{prefix}{name}/", entry))


Entry: TypeAlias = Tree | Stored | str


def counting_order(names: Iterable[str]) -> list[str]:
    """With `wave_2` before `wave_10`."""
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda run: run[0].zfill(20), name))


def check_entries(count: int) -> None:
    if count > MAX_ENTRIES:
        raise ValueError(f"has a cell or struct array past the limit of {MAX_ENTRIES:,} entries")


def leaf(values: np.ndarray) -> Stored | str:
    """One string as text, and anything else as an array."""
    value = values.item() if values.size == 1 else None
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str) else Stored.holding(values)


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, if one is near."""
    nearest = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
