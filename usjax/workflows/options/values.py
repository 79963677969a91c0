"""The kinds of value that options take."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias, Union

if TYPE_CHECKING:  # Importing it would add a sixth to the time of `usjax --help`.
    import usjax.io.urls

PathLike: TypeAlias = Union[str, os.PathLike, "usjax.io.urls.Url"]
Selection: TypeAlias = int | slice | Sequence[int]
Span: TypeAlias = tuple[float, float]
Rows: TypeAlias = Sequence[Sequence[float]]
SELECTION = "counted from 0: one (3), a list (0,2,5) or a range (10:20, ::2)."
