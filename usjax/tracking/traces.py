"""Finding what a scanner draws over the echoes and redraws in each frame: ECG traces and colour Doppler."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, UInt8
from scipy import ndimage

from usjax.tracking.screens import Mask, Picture, ReducedClip, connected

TRACED_FRAMES = 4
LEAST_CHROMA = 28
"""How far a colour lies from the B-mode's own, out of 255. Compression leaves less on grey pixels."""


def find_traces(clip: ReducedClip, inside: Mask) -> Mask:
    """The rows that a long thin line sweeps, if it runs in from outside or keeps one grey level."""
    width = max(5, round(np.sqrt(inside.size) / 120) * 2 + 1)
    indices = np.unique(np.linspace(0, len(clip.frames) - 1, TRACED_FRAMES).astype(int))
    outside, beside = ~ndimage.maximum_filter(inside, width), ndimage.maximum_filter(inside, width + 4)
    pictures = list(clip.pictures(indices))
    far = ~ndimage.maximum_filter(inside, 3 * width)
    scrolls = (np.ptp(pictures, axis=0) > 60) & far
    votes = np.sum(
        [_traced_rows(each, inside, outside, beside, far, scrolls, width) for each in pictures], axis=0
    )
    # Tissue may look like a trace for a moment. A trace is there throughout, though its peaks move.
    sure = votes >= min(2, len(pictures))
    peaks = ndimage.maximum_filter(scrolls.any(axis=1), 5) & ndimage.maximum_filter(
        sure, len(inside) // 4 + 1
    )
    return np.broadcast_to(connected(((votes > 0) | peaks)[:, None], sure[:, None]), inside.shape)


def _traced_rows(
    picture: Picture, inside: Mask, outside: Mask, beside: Mask, far: Mask, scrolls: Mask, width: int
) -> Bool[np.ndarray, " row"]:
    levels = np.rint(picture).astype(np.uint8)
    contrast = ndimage.white_tophat(levels, width)
    thin = contrast > 40
    # Bright speckle hides the line within the sector, and then its part outside has to do.
    clear = (contrast > 90) & outside
    ends = [
        (box, line)
        for box, line in _lines(clear, 0.05, width)
        if scrolls[box][line].any()
        and clear[box[0]].any(axis=0).mean() > min(0.1, 0.4 * outside[box[0]].mean())
    ]
    boxes = [
        box
        for box, line in (*_lines(thin, 0.15, width), *ends)
        if outside[box][line].mean() > 0.1 and beside[box][line].any() and far[box][line].any()
    ]
    counts = np.bincount(levels[thin & inside], minlength=256)
    for ink in np.argsort(counts - ndimage.median_filter(counts, 7, mode="constant"))[-2:]:
        inked = inside & (levels == ink)
        for box, line in _lines(inked, 0.25, width, flatness=4):
            # A saturated echo keeps one level too, but shares it with much other tissue.
            if thin[box][line].mean() > 0.7 and line.sum() > 0.3 * inked.sum():
                boxes.append(box)
    rows = np.zeros(len(picture), bool)
    for box in boxes:
        rows[max(box[0].start - 2, 0) : box[0].stop + 2] = True
    return rows


def _lines(
    strokes: Mask, shortest: float, width: int, flatness: float = 1.5
) -> Iterator[tuple[tuple[slice, ...], np.ndarray]]:
    """The box and pixels of each thin stroke with a level baseline.

    It spans over `shortest` of the columns, and over `flatness` times its own height.
    """
    labels = ndimage.label(strokes, np.ones((3, 3)))[0]
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        height, length = (side.stop - side.start for side in box)
        if length > max(shortest * strokes.shape[1], flatness * height) and height < 0.2 * len(strokes):
            line = labels[box] == label
            baseline = ndimage.maximum_filter1d(line, 3, axis=0).sum(axis=1).max()
            if line.sum() < width * length and baseline > 0.45 * length:
                yield box, line


def find_colour(colours: UInt8[np.ndarray, "frame rows columns 3"], sector: Mask) -> Mask:
    """The pixels of `sector` that colour Doppler or a coloured trace covers in over a tenth of the frames.

    A B-mode may be tinted, but its hue follows from its brightness. Colour is what departs from that tint.
    `colours` are RGB frames of the whole screen, at any size.
    """
    size = colours.shape[1:3]
    inside = _resized(sector, size)
    if not inside.any():
        return np.zeros_like(sector)
    pixels = colours[:, inside].astype(np.int16)
    brightness = pixels.sum(axis=-1) // 48
    chroma = pixels[..., ::2] - pixels[..., 1:2]
    # Doppler has a box of its own, so the tint is taken from the sector's edge.
    edge = (inside & ~ndimage.minimum_filter(inside, max(3, min(size) // 8), mode="constant"))[inside]
    known, samples = brightness[:, edge], chroma[:, edge]
    steps = np.flatnonzero(np.bincount(known.ravel()) >= min(50, known.size // 16))
    tints = np.array([np.median(samples[known == step], axis=0) for step in steps])
    tint = np.transpose([np.interp(np.arange(16), steps, each) for each in tints.T])
    distance = np.minimum(np.abs(chroma - tint[brightness]).max(axis=-1), np.abs(chroma).max(axis=-1))
    coloured = np.zeros(size, bool)
    coloured[inside] = (distance > LEAST_CHROMA).mean(axis=0) > 0.1
    return _resized(ndimage.maximum_filter(coloured, 3), sector.shape) & sector


def _resized(mask: Mask, shape: tuple[int, ...]) -> Bool[np.ndarray, "rows columns"]:
    return mask[np.ix_(*(np.arange(new) * old // new for old, new in zip(mask.shape, shape, strict=True)))]
