"""Part of a stored array, or the same values in another shape. Neither reads more than it has to."""

import itertools
import math
import operator
from collections.abc import Sequence
from types import EllipsisType
from typing import Literal, TypeAlias

import numpy as np

from usjax._core.limits import MAX_SAMPLES
from usjax.io.containers.tree import At, Stored

Index: TypeAlias = tuple[int | slice | EllipsisType, ...]
Order: TypeAlias = Literal["C", "F"]


def indexed(array: Stored, index: Index) -> Stored:
    """`array[index]`, as in NumPy, but a slice that runs past the end is refused."""
    missing = len(array.shape) - sum(each is not ... for each in index)
    if missing < 0:
        raise ValueError(f"the index has more entries than the array of shape {array.shape} has axes")
    gap = index.index(...) if ... in index else len(index)
    entries = [*index[:gap], *[slice(None)] * missing, *index[gap + 1 :]]
    picks = [_pick(entry, axis, array.shape) for axis, entry in enumerate(entries)]

    def read(at: At) -> np.ndarray:
        asked = iter(at)
        wanted = [pick[next(asked)] if isinstance(pick, range) else pick for pick in picks]
        # HDF5 reads only forwards.
        block = array.read(tuple(_rising(each) if isinstance(each, range) else each for each in wanted))
        steps = [each.step for each in wanted if isinstance(each, range)]
        return np.asarray(np.flip(block, tuple(axis for axis, step in enumerate(steps) if step < 0)))

    return Stored(tuple(len(pick) for pick in picks if isinstance(pick, range)), array.dtype, read)


def reshaped(array: Stored, shape: Sequence[int], order: Order) -> Stored:
    """`array.reshape(shape, order=order)`, as in NumPy. One size may be −1, for whatever is left."""
    sizes = filled_shape(shape, array.size)
    if sizes is None:
        raise ValueError(
            f"an array of shape {array.shape} has {array.size:,} values, which cannot be reshaped to "
            f"{list(shape)}: that {'needs a multiple of' if -1 in shape else 'has'} {abs(math.prod(shape)):,}"
        )
    if order == "F":
        return transposed(reshaped(transposed(array), sizes[::-1], "C"))
    source = indexed(array, tuple(0 if size == 1 else slice(None) for size in array.shape))
    long_axes = [axis for axis, size in enumerate(sizes) if size > 1]
    groups = _groups(source.shape, [sizes[axis] for axis in long_axes])

    def read(at: At) -> np.ndarray:
        """In each group of axes, read the rows of the slowest stored one that hold what is asked for."""
        asked = [np.arange(size)[each] for size, each in zip(sizes, at, strict=True)]
        along = iter(asked[axis] for axis in long_axes)
        rows, flats, cuts, kept, within = [], [], [], [], []
        for before, after in groups:
            slowest, *others = itertools.islice(along, len(after))
            first, last = int(slowest.min()), int(slowest.max()) + 1
            start, stop, row = (
                first * math.prod(after[1:]),
                last * math.prod(after[1:]),
                math.prod(before[1:]),
            )
            top, bottom = start // row, -(-stop // row)
            rows += [slice(top, bottom), *[slice(None)] * len(before[1:])]
            flats.append((bottom - top) * row)
            cuts.append(slice(start - top * row, stop - top * row))
            kept += [last - first, *after[1:]]
            within += [slowest - first, *others]
        if math.prod(flats) > 2 * MAX_SAMPLES:
            raise ValueError(f"reshaped so, one frame is spread over {math.prod(flats):,} values: too many")
        block = np.reshape(source.read(tuple(rows)), flats)[tuple(cuts)].reshape(kept)
        for axis, chosen in enumerate(within):
            if not np.array_equal(chosen, np.arange(kept[axis])):
                block = block.take(np.atleast_1d(chosen), axis)
        return block.reshape([len(each) for each in asked if each.ndim])

    return Stored(sizes, array.dtype, read)


def transposed(array: Stored) -> Stored:
    return Stored(array.shape[::-1], array.dtype, lambda at: np.transpose(array.read(at[::-1])))


def filled_shape(shape: Sequence[int], count: int) -> tuple[int, ...] | None:
    """`shape` with its −1 worked out, or None if it cannot hold just `count` values."""
    sizes = tuple(count // abs(math.prod(shape)) if size == -1 else size for size in shape)
    return sizes if count and math.prod(sizes) == count else None


def _pick(entry: int | slice | EllipsisType, axis: int, shape: tuple[int, ...]) -> int | range:
    size = shape[axis]
    place = f"axis {axis} of an array of shape {shape}, where entries count from 0"
    if isinstance(entry, slice):
        written = ":".join("" if end is None else str(end) for end in (entry.start, entry.stop))
        if max(abs(entry.start or 0), abs(entry.stop or 0)) > size or not range(size)[entry]:
            raise ValueError(f"the index {written} is empty or runs past the end of {place}")
        return range(size)[entry]
    if not isinstance(entry, int) or not -size <= entry < size:
        raise ValueError(f"the index {entry} is past the end of {place}")
    return entry % size


def _rising(entries: range) -> slice:
    entries = entries if entries.step > 0 else entries[::-1]
    return slice(entries[0], entries[-1] + 1, entries.step)


def _groups(before: Sequence[int], after: Sequence[int]) -> list[tuple[Sequence[int], Sequence[int]]]:
    """The shortest runs of axes, in two shapes with no size of 1, that hold the same values."""
    totals = [[1, *itertools.accumulate(shape, operator.mul)] for shape in (before, after)]
    ends = [(totals[0].index(total), totals[1].index(total)) for total in totals[0] if total in totals[1]]
    return [
        (before[start[0] : stop[0]], after[start[1] : stop[1]]) for start, stop in itertools.pairwise(ends)
    ]
