"""Files that do not say what they hold: raw binary values, and numbers as text or JSON."""

import io
import json
import math
from collections.abc import Sequence

import numpy as np

from usjax.io.containers.streams import KeptOpen, first_bytes, read_text
from usjax.io.containers.tree import At, Stored, Tree
from usjax.io.containers.views import Order, filled_shape
from usjax.io.errors import PathLike
from usjax.io.locations import local_file


def raw_array(
    path: PathLike,
    dtype: np.dtype,
    header_bytes: int,
    shape: Sequence[int],
    order: Order,
    *,
    fills_file: bool,
) -> Stored:
    """The values that follow the header. A size of −1 in `shape` stands for whatever fills the file.

    Args:
        fills_file: Refuse a file that goes on past the array, which shows that its layout is another.
    """
    first_bytes(local := local_file(path))
    size = local.stat().st_size
    body, needed = size - header_bytes, abs(math.prod(shape)) * dtype.itemsize
    held = body if fills_file or -1 in shape else min(body, needed)
    sizes = filled_shape(shape, held // dtype.itemsize) if held > 0 and not held % dtype.itemsize else None
    if sizes is None:
        after = f", {max(body, 0):,} of them after a header of {header_bytes:,}" if header_bytes else ""
        wanted = f"a multiple of {needed:,}" if -1 in shape else f"{needed:,}"
        over = f", which leaves {body % needed:,} over" if -1 in shape and body > needed else ""
        raise ValueError(
            f"has {size:,} bytes{after}, but {dtype.name} values of shape {list(shape)} take {wanted}{over}"
        )
    mapped = Stored.mapped(KeptOpen(local.open("rb")), header_bytes, sizes, dtype, order)

    def read(at: At) -> np.ndarray:
        return mapped.read(at).astype(dtype.newbyteorder("="), copy=False)

    return Stored(sizes, dtype.newbyteorder("="), read)


def json_tree(path: PathLike) -> Tree:
    """Objects are groups, and lists of numbers are arrays."""

    def entry(value: object) -> Tree | Stored | str:
        if isinstance(value, list) and value and isinstance(value[0], dict):
            value = {str(index): each for index, each in enumerate(value)}
        if isinstance(members := value, dict):
            return Tree(members, lambda name: entry(members[name]))
        return value if isinstance(value, str) else Stored.holding(np.array(value))

    try:
        root = entry(json.loads(read_text(path, "UTF-8")))
    except json.JSONDecodeError as error:
        raise ValueError(f"is not JSON: {error}") from error
    return root if isinstance(root, Tree) else Tree.of({"data": root})


def text_array(path: PathLike, separator: str | None) -> Stored:
    """Rows of numbers with no header. One row or one column gives a vector."""
    lines = io.StringIO(read_text(path, "UTF-8"), newline=None)
    if not (rows := [line for line in lines if line.partition("#")[0].strip(" \t\n,")]):
        raise ValueError("holds no numbers")
    try:
        return Stored.holding(np.loadtxt(rows, delimiter=separator, quotechar='"', ndmin=1))
    except ValueError as error:
        raise ValueError(
            f"must be rows of numbers with {'commas' if separator else 'spaces'} between them, or have a "
            f"header whose column the key names ({str(error).split(';')[0].rstrip('.')})"
        ) from error
