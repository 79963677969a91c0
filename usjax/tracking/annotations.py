"""Finding opaque burned-in annotations, for the tracker to leave out. It errs towards keeping tissue."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from usjax.tracking.screens import Mask, Picture, ReducedClip, dilated, eroded, moments, spanned

_REACH = 19
"""The pixels over which a drawn line is about straight."""


class Edges(NamedTuple):
    """A clip's mean and standard deviation, and the `height` of the step that lasts at each pixel."""

    mean: Picture
    spread: Picture
    height: Picture


def find_edges(clip: ReducedClip) -> Edges:
    mean, spread = moments(map(_with_steps, clip.pictures()))
    return Edges(mean[0], spread[0], np.maximum(np.abs(mean[1:]) - 1.5 * spread[1:], 0).max(axis=0))


def find_text(edges: Edges, inside: Mask, find_letters: Callable[[], Mask]) -> Mask:
    """Boxes over rows of sharp strokes that would hold the flow still, and that look like letters.

    Fine speckle in tissue that does not move passes the first test, but not the second. That is the costly
    one, so `find_letters` is called only if there are such rows.
    """
    (ink, sharp), mean = _find_ink(edges, inside), edges.mean
    gap = max(5, round(np.sqrt(inside.size) / 30))
    labels, boxes = ndimage.label(dilated(ink, (3, gap)))[0] * ink, []
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        strokes = labels[box] == label
        height, width = strokes.shape
        if not (5 <= height < min(width, 0.2 * len(inside)) and strokes.mean() > 0.15):
            continue
        # Each stroke that a row crosses gives two steps.
        steps = np.diff(mean[box], axis=1, prepend=mean[box][:, :1])
        signs = [np.sign(row[np.abs(row) > 0.4 * np.median(sharp[box][strokes])]) for row in steps]
        if np.median([np.count_nonzero(np.diff(row)) for row in signs]) >= 4:
            boxes.append(box)
    text = np.zeros_like(inside)
    for box in boxes:
        text[box] = True
    return dilated(text & find_letters(), 5) if boxes else text


def find_lines(edges: Edges, inside: Mask) -> Mask:
    """The pixels of long thin lines that stand still, such as a cursor or a Doppler box."""
    ink, lines = _find_ink(edges, inside)[0], np.zeros_like(inside)
    labels = ndimage.label(dilated(ink, 5))[0] * ink
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        strokes = labels[box] == label
        if max(strokes.shape) > 0.2 * min(inside.shape) and strokes.sum() < 6 * sum(strokes.shape):
            straight = _straight(strokes)
            if straight.sum() > 0.5 * strokes.sum():
                lines[box] |= strokes & dilated(straight, _REACH)
    return dilated(lines, 5)


def _straight(strokes: Mask) -> Mask:
    """The pixels whose neighbours lie along a line. Those of still speckle are scattered."""
    rows, columns = np.indices(strokes.shape)
    terms = np.stack([strokes * each for each in (1.0, rows, columns, rows**2, rows * columns, columns**2)])
    count, *sums = ndimage.uniform_filter(terms, (1, _REACH, _REACH), mode="constant")[:, strokes]
    row, column, *squares = sums / count
    down, both, across = squares - np.stack([row**2, row * column, column**2])
    straight = np.zeros_like(strokes)
    straight[strokes] = np.hypot(down - across, 2 * both) > 0.75 * (down + across)
    return straight


def _find_ink(edges: Edges, inside: Mask) -> tuple[Mask, Picture]:
    """Still pixels by a lasting edge sharper than an echo's, and the height of the edge by each pixel."""
    core = _interior(inside)
    sharp, usual = dilated(edges.height * core, 3), np.percentile(edges.height[core], 80) if core.any() else 0
    ink = (sharp > max(30, 2 * usual)) & (edges.spread < 0.06 * sharp)
    return ink & (edges.spread <= 0.4 * dilated(edges.spread, 7)), sharp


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
