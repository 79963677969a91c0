"""Finding whatever might be text among echoes, for hiding.

Two small U-Nets look for words in these pictures of a clip:

- its mean, which keeps ink of any level or opacity while moving speckle and the errors of compression fade;
- its standard deviation, which dips under ink even where that is as bright as the tissue;
- its mean roughness, which dips likewise: ink has no speckle, and damps that behind it by its opacity;
- each pixel's extremes, and mosaics of the sharpest and the smoothest frames, for text that moves or is
  shown only briefly;
- its first, middle and last frames, in which moving text is whole.

The `contrast` network finds ink that is brighter or darker than the echoes. The `texture` network also learns
ink that is not, at some cost in thin, faint strokes. They run in NumPy, in less time than JAX would take to
compile them. `usjax.training.lettering` trains them.
"""

import functools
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
"""In pixels at the working size: the side of what a network judges, and of the mosaic's pieces."""
LEVELS = 5
"""How often a network halves its pictures."""
SURE, PROBABLE, POSSIBLE = 2.5, -0.5, -2.3
"""The logits that hide a patch of any shape, a line of cells, and whatever adjoins either."""
POSSIBLE_BY_TEXTURE = -1.2
"""Likewise for the `texture` network, which is less sure that tissue is no text."""
CERTAIN = 7.0
"""The logit that confirms a row of strokes as text, for the tracker to leave out."""
PAIRS, SURE_IN_A_PAIR = 6, 6.0
"""So many pairs of frames are judged alone. If that logit shows more text in one, all the pairs are."""
REACH = 0.1
"""How far a patch spreads over what is only possible, as a share of the view's shorter side."""
LARGE_VIEW = 150
"""In a view with a shorter side, a whole heart can look like a blurred word. So there text must be sure, and
it is not sought at half size."""
CHANNELS = {"contrast": np.r_[:2, 5:17], "texture": np.r_[:17]}
"""Which of the `features` each network sees."""
_UNIT = 40
"""The features are stored in 8 bits, with this for 1."""

Maps = Float[Values, "batch _row _column _channel"]


class Logits:
    """Each network's logit that a pixel of a clip lies on a word, at the working size."""

    def __init__(self, clip: ReducedClip) -> None:
        self.clip, self._features = clip, features(clip)[None]

    @functools.cached_property
    def contrast(self) -> Picture:
        return self._judged_by("contrast")

    @functools.cached_property
    def texture(self) -> Picture:
        return self._judged_by("texture")

    def _judged_by(self, network: str) -> Picture:
        cells = judge(shipped_weights(network), self._features.take(CHANNELS[network], -1))[0]
        rows, columns = self.clip.shape
        return np.asarray(cells).repeat(CELL, 0).repeat(CELL, 1)[:rows, :columns]


def find_certain_letters(logits: Logits) -> Mask:
    """The words that a clip's `Logits` leave in no doubt, on the frames' own pixels."""
    return logits.clip.enlarge(connected(logits.contrast > 0, logits.contrast > CERTAIN))


def find_lettering(logits: Logits) -> Mask:
    """Likewise, a patch over each likely word. Blanked strokes alone could be read."""
    clip = logits.clip
    reach = CELL * round(REACH * min(clip.shape) / CELL)
    found = _patches(clip, logits.contrast > POSSIBLE, _words(logits.contrast), reach)
    # At half the size speckle averages out, and a large faint watermark stands clear of it.
    if min(clip.shape) >= LARGE_VIEW:
        halves = Logits(half := clip.halved()).contrast
        large = opened((halves > 0) & ~half.reduce(found), 4 * CELL - 1)
        found |= _patches(half, halves > POSSIBLE, large, reach, cells=3)
    found |= _patches(clip, logits.texture > POSSIBLE_BY_TEXTURE, _words(logits.texture), reach)
    return found | _paths_of_moving_text(clip, ~clip.reduce(found), reach)


def _paths_of_moving_text(clip: ReducedClip, shown: Mask, reach: int) -> Mask:
    """A box over the whole path of any text that a pair of frames reveals among the `shown` pixels.

    Over a whole clip, moving text can be lost among echoes that change. In two frames it is plain, though
    seldom all of it, or in every pair. So it is followed both ways in time for as long as it is probable, and
    the box carries the letters that any pair shows along the path.
    """
    # Beside text that is already hidden, it is likely the rest of the same words.
    least = np.where(dilated(~shown, 2 * reach + 1), SURE, SURE_IN_A_PAIR)

    @functools.cache
    def judged(first: int) -> tuple[Mask, Mask, Mask]:
        pair = Logits(clip.excerpt(first, first + 2)).contrast
        return pair > POSSIBLE, pair > PROBABLE, (pair > least) & shown

    firsts = [*range(0, len(clip.frames) - 2, 2), len(clip.frames) - 2]
    paths = np.zeros(clip.frames.shape[1:], bool)
    if len(firsts) < 2 or not any(judged(first)[2].any() for first in firsts[:: -(-len(firsts) // PAIRS)]):
        return paths
    for order in firsts, firsts[::-1]:
        text = np.zeros_like(shown)
        for possible, probable, sure in map(judged, order):
            text = sure | (probable & dilated(text, 2 * reach + 1))
            paths |= _patches(clip, possible, text, reach)
    for box in ndimage.find_objects(ndimage.label(paths)[0]):
        paths[box] = True
    return paths


def _patches(clip: ReducedClip, possible: Mask, seeds: Mask, reach: int, cells: int = 2) -> Mask:
    """What is `possible` within `reach` of the seeds and joined to them, widened, on the frames' pixels."""
    near = dilated(seeds, 2 * reach + 1)
    return clip.enlarge(dilated(connected(possible & near, seeds), cells * CELL + 1))


def _words(logits: Picture) -> Mask:
    """Where text is sure, or probable along a line. A valve's hinge may look a little like one letter."""
    if min(logits.shape) < LARGE_VIEW:
        return logits > SURE
    labels = ndimage.label(logits > PROBABLE, np.ones((3, 3)))[0]
    sides = (sorted(side.stop - side.start for side in box) for box in ndimage.find_objects(labels))
    lines = np.array([False, *(length > min(2 * height, 8 * CELL) for height, length in sides)])
    return lines[labels] | (logits > SURE)


def shipped_weights(network: str) -> dict[str, Values]:
    stored, prefix = shipped_arrays("lettering"), f"{network}."
    return {name.removeprefix(prefix): each for name, each in stored.items() if name.startswith(prefix)}


def features(clip: ReducedClip) -> Int8[np.ndarray, "row column channel"]:
    """The networks' input, at the working size."""
    extremes = _Extremes()

    def seen(picture: Picture) -> Picture:
        extremes.add(picture := filled_out(picture, TILE))
        return picture

    for picture in clip.pictures(np.setdiff1d(np.arange(len(clip.frames)), clip.sampled)):
        seen(picture)
    mean, spread = moments(map(seen, clip.pictures()))
    usual = extremes.total_roughness / len(clip.frames)
    whole = (filled_out(each, TILE) for each in clip.pictures([0, len(clip.frames) // 2, -1]))
    contrasts = _detail(mean), _strokes(mean), _strokes(mean.T).T, extremes.across, extremes.down
    ranges = 2 * spread, extremes.peak, extremes.brightest - mean, mean - extremes.darkest
    views = itertools.chain(
        [mean / 128 - 0.5, 2 * np.log((spread + 2) / (ndimage.uniform_filter(spread, 7) + 2))],
        [_dips(spread), _dips(usual), np.log((extremes.smoothest + 1) / (_around(usual) + 1))],
        map(_compressed, contrasts),
        (_compressed(each) - 1 for each in ranges),
        (np.arcsinh(_detail(each) / 16) for each in whole),
    )
    planes = np.stack([np.rint(_UNIT * np.clip(each, -3, 3)).astype(np.int8) for each in views])
    rows, columns = clip.shape
    return np.ascontiguousarray(np.moveaxis(planes[:, :rows, :columns], 0, -1))


def roughness(picture: Picture) -> Picture:
    """The mean size of the steps from each pixel to its four neighbours."""
    sizes = np.zeros_like(picture)
    for total, levels in (sizes, picture), (sizes.T, picture.T):
        steps = np.abs(levels[1:] - levels[:-1])
        total[1:] += steps
        total[:-1] += steps
    return sizes / 4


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
    `smoothest` is one of the `roughness` of whichever has the least, as a geometric mean about the tile.
    """

    def __init__(self) -> None:
        self.darkest = self.brightest = self.peak = self.across = self.down = self.most = np.zeros(0)
        self.total_roughness = self.smoothest = self.least = np.zeros(0)

    def add(self, picture: Picture) -> None:
        across, down = _strokes(picture), _strokes(picture.T).T
        sizes = np.abs(across)
        energy = pooled(sizes * sizes, TILE)
        rough = roughness(picture)
        texture = ndimage.uniform_filter(pooled(np.log(rough + 0.5), TILE), 3)
        if not self.most.size:
            self.darkest, self.brightest, self.peak = picture.copy(), picture.copy(), sizes
            self.across, self.down, self.most = across, down, energy
            self.total_roughness, self.smoothest, self.least = rough.copy(), rough, texture
            return
        _copy_tiles(self.across, across, sharper := energy > self.most)
        _copy_tiles(self.down, down, sharper)
        _copy_tiles(self.smoothest, rough, texture < self.least)
        self.total_roughness += rough
        for kept, new in (self.darkest, picture), (self.least, texture):
            np.minimum(kept, new, out=kept)
        for kept, new in (self.brightest, picture), (self.peak, sizes), (self.most, energy):
            np.maximum(kept, new, out=kept)


def _copy_tiles(mosaic: Picture, picture: Picture, chosen: Mask) -> None:
    rows, columns = np.nonzero(chosen)
    old, new = (each.reshape(len(chosen), TILE, -1, TILE) for each in (mosaic, picture))
    old[rows, :, columns] = new[rows, :, columns]


def _detail(picture: Picture) -> Picture:
    return picture - ndimage.uniform_filter(picture, 15)


def _dips(variation: Picture) -> Picture:
    """A measure of the speckle against its mean nearby, on a logarithmic scale."""
    return 2 * np.log((variation + 1) / (_around(variation) + 1))


def _around(picture: Picture) -> Picture:
    """The mean over a square that is wider than a bold stroke."""
    return ndimage.uniform_filter(picture, 25)


def _compressed(levels: Picture) -> Picture:
    """On a logarithmic scale, so that faint ink counts beside bright echoes."""
    return np.copysign(np.log1p(np.abs(levels) / 2), levels) / 2


def _strokes(picture: Picture) -> Picture:
    """The second difference across columns, along which speckle is smoothest."""
    strokes = np.zeros_like(picture)
    steps = picture[:, 1:] - picture[:, :-1]
    np.subtract(steps[:, 1:], steps[:, :-1], out=strokes[:, 1:-1])
    return strokes
