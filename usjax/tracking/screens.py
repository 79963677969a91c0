"""A scanner's screen at a working size and in grey levels from 0 to 255, however it was stored."""

import copy
import functools
from collections.abc import Iterable, Iterator

import numpy as np
from jaxtyping import Bool, Float, Real, Shaped
from scipy import ndimage

Picture = Float[np.ndarray, "_row _column"]
Mask = Bool[np.ndarray, "_row _column"]
SAMPLED_FRAMES = 24


class ReducedClip:
    """Frames averaged over squares of `factor` pixels, so that they hold at most about `side`² pixels."""

    def __init__(self, frames: Shaped[np.ndarray, "frame row column"], side: int) -> None:
        self.frames = frames
        self.factor = reduction(frames[0].size, side)
        self.sampled = np.unique(np.linspace(0, len(frames) - 1, SAMPLED_FRAMES).round().astype(int))
        self.black = min(float(frames[index].min()) for index in self.sampled)
        self.span = max(float(frames[index].max()) for index in self.sampled) - self.black or 1.0

    @property
    def shape(self) -> tuple[int, ...]:
        """The rows and columns at the working size."""
        return tuple(-(-side // self.factor) for side in self.frames.shape[1:])

    def halved(self) -> "ReducedClip":
        """The same frames at half of the working size."""
        clip = copy.copy(self)
        clip.factor *= 2
        return clip

    def excerpt(self, start: int, stop: int) -> "ReducedClip":
        """A few of the frames, at the same size and in the same grey levels."""
        clip = copy.copy(self)
        clip.frames = self.frames[start:stop]
        clip.sampled = np.arange(len(clip.frames))
        return clip

    def pictures(self, indices: Iterable[int | np.integer] | None = None) -> Iterator[Picture]:
        """These frames, or by default a few that are spread over the clip."""
        for index in self.sampled if indices is None else indices:
            levels = np.subtract(
                self.frames[index], self.black, dtype=np.result_type(self.frames, np.float32)
            )
            levels *= 255 / self.span
            yield pooled(levels, self.factor)

    def reduce(self, mask: Mask) -> Mask:
        """A mask of the frames, at the working size."""
        return pooled(mask, self.factor) > 0.5

    def enlarge(self, mask: Mask) -> Mask:
        """A mask at the working size, on the frames' own pixels."""
        rows, columns = self.frames.shape[1:]
        return mask.repeat(self.factor, 0).repeat(self.factor, 1)[:rows, :columns]


def reduction(pixels: int, side: int) -> int:
    """The least whole factor that brings a picture of so many pixels down to `side`² of them."""
    return max(1, int(np.ceil(np.sqrt(pixels) / side)))


def pooled(picture: Shaped[np.ndarray, "rows columns"], factor: int) -> Picture:
    """The mean of each square of `factor` pixels. The last row and column fill the squares that overhang."""
    whole = picture.astype(np.float32, copy=False)
    if factor == 1:
        return whole
    whole = filled_out(whole, factor)
    rows = whole.reshape(-1, factor, whole.shape[1]).sum(axis=1)
    return functools.reduce(np.add, (rows[:, start::factor] for start in range(factor))) / factor**2


def interpolated(picture: Picture, factor: int, shape: tuple[int, ...]) -> Picture:
    """A `pooled` picture back at its `shape`, bilinearly. An axis at a time, it is far faster than `zoom`."""
    for axis in 1, 0:
        places = ((np.arange(shape[axis], dtype=np.float32) + 0.5) / factor - 0.5).clip(0)
        below, above = (picture.take(places.astype(int) + step, axis, mode="clip") for step in (0, 1))
        picture = below + np.expand_dims(places % 1, 1 - axis) * (above - below)
    return picture


def filled_out(picture: Picture, factor: int) -> Picture:
    """The picture in C order, with its last row and column repeated until `factor` divides its sides."""
    rows, columns = picture.shape
    if not rows % factor and not columns % factor:
        return np.ascontiguousarray(picture)
    whole = np.empty((rows + -rows % factor, columns + -columns % factor), picture.dtype)
    whole[:rows, :columns], whole[:rows, columns:] = picture, picture[:, -1:]
    whole[rows:] = whole[rows - 1]
    return whole


def moments(arrays: Iterable[Real[np.ndarray, "*shape"]]) -> tuple[np.ndarray, np.ndarray]:
    """The mean and standard deviation of `arrays`, which are held one at a time."""
    arrays = iter(arrays)
    first, count = next(arrays), 1
    total, squares = np.zeros((2, *first.shape), np.float32)
    for array in arrays:
        step = array - first
        total += step
        squares += step * step
        count += 1
    return first + total / count, np.sqrt(np.maximum(squares / count - (total / count) ** 2, 0))


def spanned(mask: Mask, axis: int) -> Mask:
    """The pixels from the first to the last that `mask` has in each column (axis 0) or row (axis 1)."""
    backwards = np.flip(np.logical_or.accumulate(np.flip(mask, axis), axis), axis)
    return np.logical_or.accumulate(mask, axis) & backwards


def connected(mask: Mask, seeds: Mask) -> Mask:
    """The connected parts of `mask` that hold a seed."""
    labels, count = ndimage.label(mask, np.ones((3, 3)))
    return (np.bincount(labels[seeds & mask], minlength=count + 1) > 0)[labels]


def dilated(array: Shaped[np.ndarray, "rows columns"], size: int | tuple[int, int]) -> np.ndarray:
    """SciPy's `maximum_filter`. Shifts that double in length are many times as fast."""
    return _extremes(np.maximum, array, size)


def eroded(array: Shaped[np.ndarray, "rows columns"], size: int | tuple[int, int]) -> np.ndarray:
    """SciPy's `minimum_filter`."""
    return _extremes(np.minimum, array, size)


def opened(array: Shaped[np.ndarray, "rows columns"], size: int | tuple[int, int]) -> np.ndarray:
    """A mask or picture, less whatever a window of this odd size does not fit in."""
    return dilated(eroded(array, size), size)


def median_of_nine(picture: Shaped[np.ndarray, "rows columns"]) -> Shaped[np.ndarray, "rows columns"]:
    """SciPy's 3×3 `median_filter`. Sorting each column of three once is many times as fast."""

    def in_order(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        low, high = np.minimum(a, b), np.maximum(a, b)
        return np.minimum(low, c), np.maximum(low, np.minimum(high, c)), np.maximum(high, c)

    padded = np.pad(picture, 1, "edge")
    lows, middles, highs = (
        in_order(each[:, :-2], each[:, 1:-1], each[:, 2:])
        for each in in_order(padded[:-2], padded[1:-1], padded[2:])
    )
    return in_order(lows[2], middles[1], highs[0])[1]


def _extremes(extreme: np.ufunc, array: np.ndarray, size: int | tuple[int, int]) -> np.ndarray:
    for length in (size, size) if isinstance(size, int) else size:
        ends = array[:1].repeat(length // 2, 0), array[-1:].repeat((length - 1) // 2, 0)
        padded = np.empty_like(array, shape=(len(array) + length - 1, array.shape[1]))
        array, covered = np.concatenate([ends[0], array, ends[1]], out=padded), 1
        while step := min(covered, length - covered):
            array, covered = extreme(array[:-step], array[step:]), covered + step
        array = array.T
    return array
