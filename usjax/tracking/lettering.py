"""Finding whatever might be text among echoes, for hiding.

A small convolutional network looks for letters in three pictures of a clip, each at every size:

- its mean, which keeps ink of any level or opacity while moving speckle and the errors of compression fade;
- its standard deviation, which dips under ink even where that is as bright as the tissue;
- a mosaic of the frames that are sharpest in each place, for text that changes or is shown only briefly.

It runs in NumPy, in less time than JAX would take to compile it. `benchmarks/lettering.py` trains it.
"""

from collections.abc import Iterator, Mapping

import numpy as np
from jaxtyping import Float

from usjax._core.shipped import shipped_arrays
from usjax.tracking.screens import Mask, Picture, ReducedClip, connected, dilated, filled_out, moments, pooled

SMALLEST_SIDE = 48
"""Frames are halved for as long as they keep about this many pixels a side."""
CELL, TILE = 4, 8
"""In pixels at each size: the side of what the network judges, and of the mosaic's pieces."""
DILATIONS = 1, 2, 3, 1
SURE, LIKELY = 0.0, -1.5
"""The logit at which a cell holds text, and that at which text goes on from such a cell."""

Features = Float[np.ndarray, "*batch _row _column _channel"]


def find_lettering(clip: ReducedClip) -> Mask:
    """A patch over each likely word, and not just its strokes, since blanked strokes can be read."""
    rows, columns = (-(-side // clip.factor) for side in clip.frames.shape[1:])
    found = np.zeros((rows, columns), bool)
    for level, each in enumerate(features(clip)):
        logits, size = judge(shipped_arrays("lettering"), each[None])[0], CELL * 2**level
        words = dilated(connected(logits > LIKELY, logits > SURE), 1 if level else 3)
        found |= words.repeat(size, 0).repeat(size, 1)[:rows, :columns]
    return found


def features(clip: ReducedClip) -> Iterator[Features]:
    """The network's input at the working size, then at half of that, and so on."""
    levels = 1 + max(0, int(np.log2(np.sqrt(clip.frames[0].size) / clip.factor / SMALLEST_SIDE)))
    mosaics = [_Mosaic() for _ in range(levels)]

    def halvings(index: int | np.integer) -> list[Picture]:
        pictures = [filled_out(next(clip.pictures([index])), TILE)]
        while len(pictures) < levels:
            pictures.append(filled_out(pooled(pictures[-1], 2), TILE))
        for mosaic, picture in zip(mosaics, pictures, strict=True):
            mosaic.add(picture)
        return pictures

    for index in np.setdiff1d(np.arange(len(clip.frames)), clip.sampled):
        halvings(index)
    sizes = moments(np.concatenate(halvings(index), axis=None) for index in clip.sampled)
    parts = (np.split(each, np.cumsum([mosaic.strokes.size for mosaic in mosaics])) for each in sizes)
    for level, (mosaic, *flat) in enumerate(zip(mosaics, *parts, strict=False)):
        mean, spread = (each.reshape(mosaic.strokes.shape) for each in flat)
        spread = np.log1p(spread)
        strokes = _strokes(mean), _strokes(mean.T).T, mosaic.strokes, 16 * _strokes(spread)
        planes = [mean / 128 - 0.5, spread / 2 - 1, np.log1p(mosaic.peak) / 2 - 1]
        planes += [np.copysign(np.log1p(np.abs(each) / 2), each) / 2 for each in strokes]
        yield np.stack([*planes, np.full_like(mean, level > 0)], axis=-1)


def judge(weights: Mapping[str, np.ndarray], x: Features) -> Float[np.ndarray, "batch _row _column"]:
    """The logit that each cell lies on a word. It takes the arrays of NumPy or of JAX."""
    xp = x.__array_namespace__()

    def layer(x: Features, name: str, shifts: tuple[int, ...], halve: bool = False) -> Features:
        margin = 1 if halve else shifts[1]
        x = xp.pad(x, [(0, 0), (margin, margin), (margin, margin), (0, 0)])
        if halve:  # Squares of 2×2 pixels become channels, so that 2×2 taps span 4×4 pixels.
            x = x.reshape(len(x), x.shape[1] // 2, 2, x.shape[2] // 2, -1).swapaxes(2, 3)
            x = x.reshape(*x.shape[:3], -1)
        rows, columns = (side - shifts[-1] for side in x.shape[1:3])
        taps = xp.concatenate([x[:, i : i + rows, j : j + columns] for i in shifts for j in shifts], axis=-1)
        y = taps.reshape(-1, taps.shape[-1]) @ weights[name] + weights[f"{name}_bias"]
        return xp.maximum(y, 0).reshape(len(x), rows, columns, -1)

    x = layer(layer(x, "strokes", (0, 1), halve=True), "letters", (0, 1), halve=True)
    for index, step in enumerate(DILATIONS):
        x = x + layer(x, f"words_{index}", (0, step, 2 * step))
    return x @ weights["logit"] + weights["logit_bias"]


class _Mosaic:
    """The strokes of whichever frame has the most in each tile, and the greatest stroke at each pixel."""

    def __init__(self) -> None:
        self.strokes = self.peak = self.most = np.zeros(0, np.float32)

    def add(self, picture: Picture) -> None:
        strokes = _strokes(picture)
        sizes = np.abs(strokes)
        energy = pooled(sizes * sizes, TILE)
        if not self.most.size:
            self.strokes, self.peak, self.most = strokes, sizes, energy
            return
        rows, columns = np.nonzero(energy > self.most)
        kept, new = (each.reshape(len(energy), TILE, -1, TILE) for each in (self.strokes, strokes))
        kept[rows, :, columns] = new[rows, :, columns]
        np.maximum(self.most, energy, out=self.most)
        np.maximum(self.peak, sizes, out=self.peak)


def _strokes(picture: Picture) -> Picture:
    """The second difference across columns, along which speckle is smoothest."""
    strokes = np.zeros_like(picture)
    steps = picture[:, 1:] - picture[:, :-1]
    np.subtract(steps[:, 1:], steps[:, :-1], out=strokes[:, 1:-1])
    return strokes
