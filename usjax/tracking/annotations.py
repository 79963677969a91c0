"""Finding burned-in annotations: text and traces drawn over the echoes. Grey levels run from 0 to 255."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage

Sample = Float[np.ndarray, "frame row column"]
Mask = Bool[np.ndarray, "row column"]
_TOUCHING = np.ones((3, 3))


def find_annotations(sample: Sample, hull: Mask, width: int) -> Mask:
    """A box over each line of text, since blanked strokes can still be read, and a margin about other marks.

    Strokes are narrower than `width`, or not much wider.
    """
    if not hull.any():
        return hull
    sure, likely, faint = _still_strokes(sample, hull, width)
    near = ndimage.maximum_filter(hull, 4 * width)
    likely = (likely | _white_strokes(sample, width)) & near
    # The box about an outline or a cursor would cover much tissue, and it spells nothing.
    labels = ndimage.label(ndimage.maximum_filter(likely, 2), _TOUCHING)[0]
    tall = [rows.stop - rows.start > 8 * width for rows, _ in ndimage.find_objects(labels)]
    outlines = np.array([False, *tall])[labels]
    found, letters = ndimage.maximum_filter(sure | outlines, 5), likely & ~outlines
    labels = ndimage.label(ndimage.maximum_filter(letters, (3, 2 * width + 1)))[0] * letters
    for label, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
        strokes, height = labels[rows, columns] == label, rows.stop - rows.start
        if strokes.sum() < 2 * width or height < 4:  # Speckle that is slow passes too, but only in specks.
            continue
        # The line goes on wherever its ink does: over bright tissue, and through a clock's digits.
        ink = np.median(sample[:, rows, columns][:, strokes])
        inked = (np.abs(sample[:, rows] - ink) < 15).any(axis=0) & (faint[rows] | (ink > 200))
        used = inked.sum(axis=0) > 1
        used[columns] = True
        runs = ndimage.label(ndimage.maximum_filter(used, 2 * height + 1))[0]
        margin = 2 + height // 4
        found[max(rows.start - margin, 0) : rows.stop + margin, runs == runs[columns.start]] = True
    return found


def _still_strokes(sample: Sample, hull: Mask, width: int) -> tuple[Mask, Mask, Mask]:
    """Light or dark strokes that stand still among changing echoes: sure ones, sharp ones, and all."""
    sure, likely, faint = np.zeros((3, *hull.shape), bool)
    spread = sample.std(axis=0)
    usual = np.median(spread[hull])
    lively = ndimage.uniform_filter(spread, 3 * width) > 4  # Elsewhere rounding alone holds a pixel still.
    least = 40 if len(sample) > 4 else 120  # Over a few frames, speckle can stand still too.
    # Dark strokes count only among echoes that show in most frames, which the black around them is not.
    within = ndimage.minimum_filter(hull, width)
    for picture, dark in (sample.min(axis=0), False), (spread - sample.mean(axis=0), True):
        contrast = ndimage.white_tophat(picture, width + 2)
        still = (
            (contrast > least) & (spread < np.minimum(0.04 * contrast, 0.5 * usual)) & (within | (not dark))
        )
        exact = still & (spread < 0.02 * usual) & lively
        sure |= exact & (not dark)  # Gaps between echoes are often clipped to black.
        # The peak of a slow speckle stands still too, but is no sharper than its fellows.
        edge = picture - ndimage.minimum_filter(picture, 3)
        likely |= exact | still & (edge > max(70, 1.6 * np.percentile(edge[hull], 90)))
        faint |= still
    return sure, likely, faint


def _white_strokes(sample: Sample, width: int) -> Mask:
    """Strokes in any one frame that are white, with an edge sharper than an echo's."""
    found = np.zeros(sample.shape[1:], bool)
    for picture in sample:
        sharp = (picture > 225) & (picture - ndimage.minimum_filter(picture, 3) > 110)
        if sharp.any():
            sharp &= ndimage.white_tophat(picture, width) > 90
            labels = ndimage.label(sharp, _TOUCHING)[0]
            # A trace is far longer than a letter, and is left to `find_traces`.
            short = [across.stop - across.start < 8 * width for _, across in ndimage.find_objects(labels)]
            found |= (np.array([False, *short]) & (np.bincount(labels.ravel()) > 4))[labels]
    return found


def find_traces(sample: Sample, hull: Mask, width: int) -> Mask:
    """The rows of any long thin line, such as an ECG, that runs in from outside or keeps one grey level."""
    found = np.zeros_like(hull)
    outside, beside = ~ndimage.maximum_filter(hull, width), ndimage.maximum_filter(hull, width + 4)
    scrolls = (np.ptp(sample, axis=0) > 60) & ~ndimage.maximum_filter(hull, 3 * width)
    for picture in sample[::2]:
        contrast = ndimage.white_tophat(picture, width)
        thin = contrast > 40
        # Bright speckle hides the line within the sector, and then its part outside has to do.
        ends = [
            end for end in _lines((contrast > 90) & outside, 0.05, width) if scrolls[end[0]][end[1]].any()
        ]
        for box, line in (*_lines(thin, 0.15, width), *ends):
            if outside[box][line].mean() > 0.1 and beside[box][line].any():
                found[max(box[0].start - 2, 0) : box[0].stop + 2] = True
        levels = picture.astype(int)
        counts = np.bincount(levels[thin], minlength=256)
        for ink in np.argsort(counts - ndimage.median_filter(counts, 7, mode="constant"))[-3:]:
            for box, line in _lines(hull & (levels == ink), 0.25, width):
                if thin[box][line].mean() > 0.7:
                    found[max(box[0].start - 2, 0) : box[0].stop + 2] = True
    return found


def _lines(strokes: Mask, shortest: float, width: int) -> Iterator[tuple[tuple[slice, ...], np.ndarray]]:
    """The box and pixels of each thin, level stroke that spans more than `shortest` of the columns."""
    labels = ndimage.label(strokes, _TOUCHING)[0]
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        height, length = (side.stop - side.start for side in box)
        if length > shortest * strokes.shape[1] and height < 0.2 * len(strokes):
            line = labels[box] == label
            if line.sum() < width * length:
                yield box, line
