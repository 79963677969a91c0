"""The sector on a canvas of one size. Windows then scale with the view, and all cines share their kernels."""

import math
from typing import NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int, Shaped

from usjax._core.pytree import namespace
from usjax._core.units import Values
from usjax.tracking.kernels import kernel
from usjax.tracking.registration import gaussians

CANVAS = np.array([320, 352])
SPAN = 8
"""The side of a cell, in the canvas's pixels. Each cell has a displacement."""
GRID = (int(CANVAS[0]) // SPAN, int(CANVAS[1]) // SPAN)
_FINEST_STEP = 0.3
_BLOCK = 16


class Resampling(NamedTuple):
    """A matrix that is zero far from its diagonal. Each block of its rows `reads` only a few of a frame's."""

    weights: Float[Values, "block row read"]
    reads: Int[Values, "block read"]

    @classmethod
    def of(cls, centres: Float[np.ndarray, " row"], length: int, step: float, widest: float) -> "Resampling":
        """Means about `centres` a `step` apart. Its shape follows from the `widest` step that could be."""
        weights = gaussians(centres, length, _blur(step)).reshape(-1, _BLOCK, length)
        count = min(math.ceil(_BLOCK * widest + 9 * _blur(widest)) + 1, length)
        reads = weights.any(axis=1).argmax(axis=1).clip(max=length - count)[:, None] + np.arange(count)
        return cls(np.take_along_axis(weights, reads[:, None], axis=2), reads.astype(np.int32))

    def apply(self, picture: Float[Values, "row column"]) -> Float[Values, "canvas_row column"]:
        return (self.weights @ picture[self.reads]).reshape(-1, picture.shape[1])


def _blur(step: float) -> float:
    return max(0.45 * step, 0.6)


class Canvas(NamedTuple):
    """Pixel `i` of the canvas lies at `origin + step · i` in a frame."""

    origin: Float[np.ndarray, " 2"]
    step: float
    mask: Bool[np.ndarray, "row column"]
    down: Resampling
    across: Resampling

    @classmethod
    def around(cls, mask: Bool[np.ndarray, "row column"], *, on_host: bool = False) -> "Canvas":
        """`on_host` resamples in NumPy, for frames whose shape would compile each time."""
        ends = np.array([np.flatnonzero(mask.any(axis=1 - axis))[[0, -1]] for axis in (0, 1)])
        step = max(_FINEST_STEP, ((np.ptp(ends, axis=1) + 1) / CANVAS).max())
        origin = ends.mean(axis=1) - step * (CANVAS - 1) / 2
        widest = max(_FINEST_STEP, (mask.shape / CANVAS).max())
        down, across = (
            Resampling.of(start + step * np.arange(count), length, step, widest)
            for start, count, length in zip(origin, CANVAS, mask.shape, strict=True)
        )
        matrices = (down, across) if on_host else jax.device_put((down, across))
        return cls(origin, step, mask, matrices[0], matrices[1])

    def draw(
        self, frame: Shaped[Values, "row column"], black: ArrayLike = 0.0, span: ArrayLike = 1.0
    ) -> Values:
        """`(frame − black) / span` within the mask, and 0 elsewhere."""
        resample = _resample if isinstance(self.down.weights, np.ndarray) else _compiled_resample
        return resample(frame, self.mask, self.down, self.across, black, span)

    def levels(self, frame: Shaped[Values, "row column"]) -> tuple[ArrayLike, ArrayLike]:
        """The `black` and the `span` of a frame's grey levels within the mask."""
        shown = frame[self.mask].astype(np.float32)
        span = shown.max() - shown.min()
        return shown.min(), namespace(span).where(span > 0, span, np.float32(1))

    def cells(self, points: Float[Values, "*point 2"]) -> Float[Values, "*point 2"]:
        """A frame's pixels as fractional indices of cells."""
        origin = self.origin.astype(np.float32).reshape((1,) * (points.ndim - 1) + (2,))
        return ((points - origin) / np.float32(self.step) + 0.5) / SPAN - 0.5


def _resample(
    frame: Values, mask: Values, down: Resampling, across: Resampling, black: ArrayLike, span: ArrayLike
) -> Values:
    shown = namespace(down).where(mask, (frame.astype(np.float32) - black) / span, 0)
    return across.apply(down.apply(shown).T).T


_compiled_resample = kernel(_resample)
