"""Finding opaque burned-in annotations, for the tracker to leave out. It errs towards keeping tissue."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from usjax.tracking.screens import Mask, Picture, ReducedClip, dilated, eroded, moments, spanned


class Marks(NamedTuple):
    """Boxes over lines of text, and the pixels of long lines such as a cursor or a Doppler box."""

    text: Mask
    lines: Mask


def find_opaque_marks(clip: ReducedClip, inside: Mask) -> Marks:
    """What is surely ink, and would hold the flow still.

    A still or saturated echo may pass in places, but forms neither a row of strokes nor a long thin line.
    """
    marks = Marks(np.zeros_like(inside), np.zeros_like(inside))
    core = _interior(inside)
    if not core.any():
        return marks
    ink, mean, sharp = _find_ink(clip, core)
    gap = max(5, round(np.sqrt(inside.size) / 30))
    labels = ndimage.label(dilated(ink, (3, gap)))[0] * ink
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        strokes = labels[box] == label
        height, width = strokes.shape
        # Each stroke that a row crosses gives two steps.
        steps = np.diff(mean[box], axis=1, prepend=mean[box][:, :1])
        signs = [np.sign(row[np.abs(row) > 0.4 * np.median(sharp[box][strokes])]) for row in steps]
        turns = np.median([np.count_nonzero(np.diff(row)) for row in signs])
        if 5 <= height < min(width, 0.2 * len(inside)) and turns >= 4 and strokes.mean() > 0.15:
            marks.text[box] = True
        elif max(height, width) > 0.2 * min(inside.shape) and strokes.sum() < 6 * (height + width):
            marks.lines[box] |= strokes
    return Marks(*(dilated(mask, 5) for mask in marks))


def _find_ink(clip: ReducedClip, core: Mask) -> tuple[Mask, Picture, Picture]:
    """Still pixels by a lasting edge sharper than an echo's, the mean picture, and the edges' heights."""
    mean, spread = moments(map(_with_steps, clip.pictures()))
    edge = np.maximum(np.abs(mean[1:]) - 1.5 * spread[1:], 0).max(axis=0)
    sharp = dilated(edge * core, 3)
    ink = (sharp > max(30, 2 * np.percentile(edge[core], 80))) & (spread[0] < 0.06 * sharp)
    return ink & (spread[0] <= 0.4 * dilated(spread[0], 7)), mean[0], sharp


def _with_steps(picture: Picture) -> np.ndarray:
    """The picture, and its steps to the next row and to the next column."""
    planes = np.zeros((3, *picture.shape), np.float32)
    planes[0] = picture
    np.subtract(picture[1:], picture[:-1], out=planes[1, :-1])
    np.subtract(picture[:, 1:], picture[:, :-1], out=planes[2, :, :-1])
    return planes


def _interior(sector: Mask) -> Mask:
    """The sector with its gaps filled, less its own edge, which is as sharp and lasting as a letter's."""
    return eroded(spanned(sector, 0), 5)
