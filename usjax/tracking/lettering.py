"""Finding whatever might be a line of text among echoes, for hiding.

Letters are a row of upright strokes, and so vary from column to column more than the rows above and below
them do. Speckle is smooth across the beam, and much the same from row to row. Strokes are sought in four
pictures of a clip, each at every size:

- its mean, which keeps ink of any level or opacity while moving speckle and the errors of compression fade;
- its standard deviation, which dips under ink even where that is as bright as the tissue;
- the sharpest and the brightest that each pixel ever is, for text that changes or is shown only briefly.
"""

import numpy as np
from scipy import ndimage

from usjax.tracking.screens import Mask, Picture, ReducedClip, connected, moments, pooled

SMALLEST_SIDE = 64
"""Frames are halved for as long as they keep about this many pixels a side."""
LETTER, WORD, SURROUNDINGS = (5, 9), 17, 21
"""In pixels at each size: the window of a letter, the length of a word, and the rows to compare it with."""
MARGIN = (2, 8)
EXCESS = {"mean": 2.25, "still": 2.2, "peak": 2.3, "brightest": 2.9}
"""How many times the strokes of its surroundings a word must hold, in each picture."""
GOES_ON = 0.75
"""The share of that excess at which a line of text is taken to go on."""


def find_lettering(clip: ReducedClip, core: Mask) -> Mask:
    """A wide band over each likely line of text in `core`, since blanked strokes can still be read."""
    levels = 1 + max(0, int(np.log2(np.sqrt(core.size) / SMALLEST_SIDE)))
    peaks = [np.zeros_like(each) for each in _halvings(core.astype(np.float32), levels)]
    brightest = np.zeros_like(peaks[0])
    for picture in clip.pictures(range(len(clip.frames))):
        np.maximum(brightest, picture, out=brightest)
        for peak, each in zip(peaks, _halvings(picture, levels), strict=True):
            np.maximum(peak, _strokes(each), out=peak)
    found, (rows, columns) = np.zeros_like(core), core.shape
    for level, peak in enumerate(peaks):
        size = 2**level
        if not core.any():
            break
        mean, spread = moments(pooled(picture, size) for picture in clip.pictures())
        beside = ndimage.grey_closing(spread, (1, 5))
        dips = 5 * np.maximum(beside - 1.5 * spread, 0) / (beside + 5)
        pictures = {
            "mean": _strokes(mean),
            "still": dips,
            "peak": peak,
            "brightest": _strokes(pooled(brightest, size)),
        }
        scores = [_excess(pictures[name], core) / least for name, least in EXCESS.items()]
        found |= _bands(np.max(scores, axis=0)).repeat(size, 0).repeat(size, 1)[:rows, :columns]
        core = ndimage.minimum_filter(pooled(core, 2) > 0.4, 3)
    return found


def _halvings(picture: Picture, levels: int) -> list[np.ndarray]:
    pictures = [picture]
    while len(pictures) < levels:
        pictures.append(pooled(pictures[-1], 2))
    return pictures


def _strokes(picture: Picture) -> Picture:
    """The size of the second difference across columns."""
    strokes = np.zeros_like(picture)
    strokes[:, 1:-1] = np.abs(2 * picture[:, 1:-1] - picture[:, 2:] - picture[:, :-2])
    return strokes


def _excess(strokes: Picture, core: Mask) -> Picture:
    """The strokes of the word about each pixel, over those of the rows nearby and of the whole sector."""
    weight = core.astype(np.float32)

    def average(values: Picture, window: tuple[int, int]) -> Picture:
        cover = np.maximum(ndimage.uniform_filter(weight, window), 0.1)
        return ndimage.uniform_filter(values * weight, window) / cover

    letters = np.log(np.maximum(average(strokes, LETTER), 0) + 0.4)  # Rounding leaves less.
    usual = np.percentile(letters[core], 75)
    nearby = ndimage.grey_opening(np.where(core, letters, usual), (SURROUNDINGS, 1))
    # In a block of text the rows nearby are text too, so they count for no more than a few times the usual.
    ground = 0.8 * np.minimum(nearby, usual + 1) + 0.2 * usual
    return np.exp(average(letters - ground, (1, WORD))) * weight


def _bands(score: Picture) -> Mask:
    likely = score > GOES_ON
    # Only the rows of a sure word go on, and across the spaces between words.
    sure = score > 1
    rows = ndimage.maximum_filter(sure, (3, 8 * WORD))
    words = connected(ndimage.maximum_filter(likely & rows, (1, WORD)), sure) & likely & rows
    return ndimage.maximum_filter(words, [2 * side + 1 for side in MARGIN])
