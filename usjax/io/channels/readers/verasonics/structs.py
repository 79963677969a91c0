"""The scanner's struct arrays, such as `TX` and `Receive`."""

import numpy as np

from usjax._core.limits import MAX_PARAMETER_VALUES
from usjax.io.containers.tree import Entry, Stored, Tree


class Structs:
    """A struct array, indexed from 1 as in MATLAB. An empty field counts as a missing one."""

    def __init__(self, tree: Tree, key: str) -> None:
        self.name = key.replace("/", ".")
        if not isinstance(fields := tree.get(key), Tree) or not fields.names:
            raise ValueError(f"its {self.name} is not a struct, as the scanner's is")
        self._fields = fields
        # MATLAB stores an array of one struct as a plain struct, whose fields are not cells.
        firsts = list(fields.names)[:3]
        self._is_array = all(
            isinstance(cells := fields[name], Tree) and "1" in cells.names for name in firsts
        )
        self._values_read = 0
        self.indices = range(1, len(fields.group(firsts[0]).names) + 1 if self._is_array else 2)

    def _entry(self, field: str, index: int) -> Entry | None:
        if index not in self.indices:
            raise ValueError(f"refers to {self.name}({index}), but has only {len(self.indices)}")
        return self._fields.get(f"{field}/{index}" if self._is_array else field)

    def text(self, field: str, index: int) -> str:
        return entry if isinstance(entry := self._entry(field, index), str) else ""

    def optional(self, field: str, index: int) -> np.ndarray | None:
        if (entry := self._entry(field, index)) is None or entry == "":
            return None
        if not isinstance(entry, Stored) or entry.dtype.kind not in "biuf":
            raise ValueError(f"{self.name}({index}).{field} is not real numbers")
        values = entry.whole().astype(np.float64)
        self._values_read += values.size
        if self._values_read > MAX_PARAMETER_VALUES:  # Links can repeat one large array without end.
            raise ValueError(f"its {self.name} is past the limit of {MAX_PARAMETER_VALUES:,} values")
        if not np.isfinite(values).all():
            raise ValueError(f"{self.name}({index}).{field} holds NaN or infinity")
        return values if values.size else None

    def array(self, field: str, index: int) -> np.ndarray:
        if (values := self.optional(field, index)) is None:
            raise ValueError(f"{self.name}({index}) has no {field}: save the workspace after VSX has run")
        return values

    def number(self, field: str, index: int, default: float | None = None) -> float:
        values = self.array(field, index) if default is None else self.optional(field, index)
        if values is not None and values.size != 1:
            raise ValueError(f"{self.name}({index}).{field} must be one number, but has shape {values.shape}")
        return float(default or 0) if values is None else values.item()

    def whole(self, field: str, index: int, default: int | None = None) -> int:
        return int(self.number(field, index, default))
