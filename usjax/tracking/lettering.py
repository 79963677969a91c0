"""Finding whatever might be text among echoes, for hiding.

A small U-Net looks for words in these pictures of a clip:

- its mean, which keeps ink of any level or opacity while moving speckle and the errors of compression fade;
- its standard deviation, which dips under ink even where that is as bright as the tissue;
- each pixel's extremes, and a mosaic of the sharpest frames, for text that moves or is shown only briefly.

It runs in NumPy, in less time than JAX would take to compile it. `usjax.training.lettering` trains it.
"""

import itertools
from collections.abc import Callable, Mapping

import numpy as np
from jaxtyping import Float, Int8
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from usjax._core.shipped import shipped_arrays
from usjax._core.units import Values
from usjax.tracking.screens import (
    Mask,
    Picture,
    ReducedClip,
    connected,
    dilated,
    filled_out,
    moments,
    opened,
    pooled,
)

CELL, TILE = 4, 8
"""In pixels at the working size: the side of what the network judges, and of the mosaic's pieces."""
LEVELS = 5
"""How often the network halves its pictures."""
SURE, PROBABLE, POSSIBLE = 2.5, -0.5, -2.3
"""The logits that hide a patch of any shape, a line of cells, and whatever adjoins either."""
CERTAIN = 7.0
"""The logit that confirms a row of strokes as text, for the tracker to leave out."""
_UNIT = 40
"""The features are stored in 8 bits, with this for 1."""

Maps = Float[Values, "batch _row _column _channel"]


def find_certain_letters(clip: ReducedClip, logits: Picture) -> Mask:
    """The words that a clip's `lettering_logits` leave in no doubt, on the frames' own pixels."""
    return clip.enlarge(connected(logits > 0, logits > CERTAIN))


def find_lettering(clip: ReducedClip, logits: Picture) -> Mask:
    """Likewise, a patch over each likely word. Blanked strokes alone could be read."""
    found = clip.enlarge(dilated(connected(logits > POSSIBLE, _words(logits)), 2 * CELL + 1))
    # At half the size speckle averages out, and a large faint watermark stands clear of it.
    logits = lettering_logits(half := clip.halved())
    large = connected(logits > POSSIBLE, opened((logits > 0) & ~half.reduce(found), 4 * CELL - 1))
    return found | half.enlarge(dilated(large, 3 * CELL + 1))


def _words(logits: Picture) -> Mask:
    """Where text is sure, or probable along a line. A valve's hinge may look a little like one letter."""
    labels = ndimage.label(logits > PROBABLE, np.ones((3, 3)))[0]
    sides = (sorted(side.stop - side.start for side in box) for box in ndimage.find_objects(labels))
    lines = np.array([False, *(length > min(2 * height, 8 * CELL) for height, length in sides)])
    return lines[labels] | (logits > SURE)


def lettering_logits(clip: ReducedClip) -> Picture:
    """The logit that each pixel lies on a word, at the working size."""
    (rows, columns), logits = clip.shape, judge(shipped_arrays("lettering"), features(clip)[None])[0]
    return np.asarray(logits).repeat(CELL, 0).repeat(CELL, 1)[:rows, :columns]


def features(clip: ReducedClip) -> Int8[np.ndarray, "row column channel"]:
    """The network's input, at the working size."""
    extremes = _Extremes()

    def seen(picture: Picture) -> Picture:
        extremes.add(picture := filled_out(picture, TILE))
        return picture

    for picture in clip.pictures(np.setdiff1d(np.arange(len(clip.frames)), clip.sampled)):
        seen(picture)
    mean, spread = moments(map(seen, clip.pictures()))
    detail = mean - ndimage.uniform_filter(mean, 15)
    contrasts = detail, _strokes(mean), _strokes(mean.T).T, extremes.across, extremes.down
    ranges = 2 * spread, extremes.peak, extremes.brightest - mean, mean - extremes.darkest
    views = itertools.chain(
        [mean / 128 - 0.5, 2 * np.log((spread + 2) / (ndimage.uniform_filter(spread, 7) + 2))],
        map(_compressed, contrasts),
        (_compressed(each) - 1 for each in ranges),
    )
    planes = np.stack([np.rint(_UNIT * np.clip(each, -3, 3)).astype(np.int8) for each in views])
    rows, columns = clip.shape
    return np.ascontiguousarray(np.moveaxis(planes[:, :rows, :columns], 0, -1))


def convolve(x: np.ndarray, kernel: np.ndarray, stride: int) -> np.ndarray:
    """Correlate `Maps`, padded by one pixel, with a kernel of `(3 · 3 · channel, channel out)`."""
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = sliding_window_view(padded, (3, 3), (1, 2))[:, ::stride, ::stride]
    windows, kernel = np.moveaxis(windows, 3, -1), kernel.astype(np.float32)
    # A few rows at a time stay in the cache.
    bands = np.array_split(windows, -(-windows.size // 2**18), axis=1)
    products = [band.reshape(len(x), -1, len(kernel)) @ kernel for band in bands]
    return np.concatenate(products, axis=1).reshape(*windows.shape[:3], -1)


def judge(
    weights: Mapping[str, Values],
    features: Int8[Values, "batch row column channel"],
    convolve: Callable = convolve,
) -> Float[Values, "batch _row _column"]:
    """The logit that each cell lies on a word. With JAX's `convolve`, it takes JAX's arrays."""
    xp = features.__array_namespace__()

    def layer(x: Maps, name: str, stride: int = 1) -> Maps:
        return xp.maximum(convolve(x, weights[name], stride) + weights[f"{name}_bias"][None, None, None], 0)

    x, skips = layer(features.astype(xp.float32) / _UNIT, "down_0", 2), []
    for level in range(1, LEVELS):
        x = layer(x, f"down_{level}", 2)
        skips.append(x := x + layer(x, f"encode_{level}"))
    for level in range(LEVELS - 1, 1, -1):
        finer, doubled = skips[level - 2], (x @ weights[f"up_{level}"]).repeat(2, 1).repeat(2, 2)
        x = finer + doubled[:, : finer.shape[1], : finer.shape[2]]
        x = x + layer(x, f"decode_{level}")
    return x @ weights["logit"] + weights["logit_bias"]


class _Extremes:
    """What any one frame may add, gathered over all of them.

    `darkest`, `brightest` and `peak` are each pixel's least level, greatest level and greatest stroke.
    `across` and `down` are mosaics of the strokes of whichever frame has the most in each tile.
    """

    def __init__(self) -> None:
        self.darkest = self.brightest = self.peak = self.across = self.down = self.most = np.zeros(0)

    def add(self, picture: Picture) -> None:
        across, down = _strokes(picture), _strokes(picture.T).T
        sizes = np.abs(across)
        energy = pooled(sizes * sizes, TILE)
        if not self.most.size:
            self.darkest, self.brightest, self.peak = picture.copy(), picture.copy(), sizes
            self.across, self.down, self.most = across, down, energy
            return
        rows, columns = np.nonzero(energy > self.most)
        for pair in (self.across, across), (self.down, down):
            mosaic, tiles = (each.reshape(len(energy), TILE, -1, TILE) for each in pair)
            mosaic[rows, :, columns] = tiles[rows, :, columns]
        np.minimum(self.darkest, picture, out=self.darkest)
        for kept, new in (self.brightest, picture), (self.peak, sizes), (self.most, energy):
            np.maximum(kept, new, out=kept)


def _compressed(levels: Picture) -> Picture:
    """On a logarithmic scale, so that faint ink counts beside bright echoes."""
    return np.copysign(np.log1p(np.abs(levels) / 2), levels) / 2


def _strokes(picture: Picture) -> Picture:
    """The second difference across columns, along which speckle is smoothest."""
    strokes = np.zeros_like(picture)
    steps = picture[:, 1:] - picture[:, :-1]
    np.subtract(steps[:, 1:], steps[:, :-1], out=strokes[:, 1:-1])
    return strokes
