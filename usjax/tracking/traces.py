"""Finding what a scanner draws over the echoes and redraws in each frame: ECG traces and colour Doppler."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Int, UInt8
from scipy import ndimage

from usjax.tracking.screens import Mask, Picture, ReducedClip, connected, dilated, opened, spanned

TRACED_FRAMES = 4
INK_ERROR = 16
"""The grey levels by which compression changes most pixels of a thin line."""
LEAST_CHROMA = 28
"""How far a colour lies from the B-mode's own, out of 255. Compression leaves less on grey pixels."""


def find_traces(clip: ReducedClip, inside: Mask) -> Mask:
    """The rows that a long thin line sweeps, if it runs in from outside, keeps one grey level, or beats."""
    width = max(5, round(np.sqrt(inside.size) / 120) * 2 + 1)
    indices = np.unique(np.linspace(0, len(clip.frames) - 1, TRACED_FRAMES).astype(int))
    outside, beside = ~dilated(inside, width), dilated(inside, width + 4)
    pictures = list(clip.pictures(indices))
    far = ~dilated(inside, 3 * width)
    scrolls = (np.ptp(pictures, axis=0) > 60) & far
    votes = np.sum(
        [_traced_rows(each, inside, outside, beside, far, scrolls, width) for each in pictures], axis=0
    )
    # Tissue may look like a trace for a moment. A trace is there throughout, though its peaks move.
    sure = votes >= min(2, len(pictures))
    near = ndimage.maximum_filter1d(sure, len(inside) // 4 + 1)
    peaks = ndimage.maximum_filter1d(scrolls.any(axis=1), 5) & near
    return np.broadcast_to(connected(((votes > 0) | peaks)[:, None], sure[:, None]), inside.shape)


def _traced_rows(
    picture: Picture, inside: Mask, outside: Mask, beside: Mask, far: Mask, scrolls: Mask, width: int
) -> Bool[np.ndarray, " row"]:
    levels = np.rint(picture).astype(np.uint8)
    contrast = levels - opened(levels, width)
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
    for swept in *(box[0] for box in boxes), *_heartbeats(levels.astype(np.int16), inside, width):
        rows[max(swept.start - 2, 0) : swept.stop + 2] = True
    return rows


def _heartbeats(levels: Int[np.ndarray, "rows columns"], inside: Mask, width: int) -> Iterator[slice]:
    """The rows of each ECG that compression has broken up and given many grey levels.

    Its baseline is thin, level and about one grey. So may a flat layer's echo be, but no spikes leave that.
    """
    flat, run = _ridges(levels, width // 2) & inside, (1, 2 * width + 1)
    counts = opened(flat, run).sum(axis=1)
    reach, least = len(levels) // 10, 0.25 * inside.sum(axis=1).max()
    for row in np.flatnonzero((counts == ndimage.maximum_filter1d(counts, reach + 1)) & (counts > least / 2)):
        first = max(int(row) - reach, 0)
        about, ink = levels[first : row + reach + 1], np.median(levels[row, flat[row]])
        errors, heights = np.abs(about - ink), np.abs(np.arange(len(about)) + first - row)
        inked = (errors < INK_ERROR) & flat[first : row + reach + 1]
        runs = opened(dilated(inked, (3, 1)), (1, 3))
        baseline, others = runs[heights == 0], runs[(heights > width) & (heights < 4 * width)].sum(axis=1)
        # Speckle that is long across the beam fills one row much as it does the next.
        if not len(others) or baseline.sum() < max(least, 3 * np.percentile(others, 75)):
            continue
        upright = _ridges(about.T, width // 2).T & (errors < 2.5 * INK_ERROR)
        strokes = opened(dilated(upright & dilated(spanned(baseline, 1) & ~baseline, 3), (1, 2)), (3, 1))
        # A cursor, or the side of a Doppler box, runs on both above and below.
        joined, far = dilated(strokes, (width, 3)), (heights > 0.6 * reach)[:, None]
        above = (np.arange(len(about)) < row - first)[:, None]
        strokes = strokes & ~(connected(joined, far & above) & connected(joined, far & ~above))
        # A spike rises unbroken from the baseline. Its tip may be lost among echoes as bright as it is.
        spikes, tips = (
            connected(dilated(strokes, (gap, 3)), heights[:, None] <= width // 2 + 1).any(axis=1)
            for gap in (3, width)
        )
        if heights[spikes].max(initial=0) > width:
            swept = np.flatnonzero(tips | (heights <= width)) + first
            yield slice(swept[0], swept[-1])


def _ridges(levels: Int[np.ndarray, "rows columns"], step: int) -> Mask:
    """The pixels that are brighter or darker than both those `step` rows above and below."""
    ridges = np.zeros_like(levels, bool)
    above, middle, below = levels[: -2 * step], levels[step:-step], levels[2 * step :]
    ridges[step:-step] = np.maximum(middle - np.maximum(above, below), np.minimum(above, below) - middle) > 12
    return ridges


def _lines(
    strokes: Mask, shortest: float, width: int, flatness: float = 1.5
) -> Iterator[tuple[tuple[slice, ...], np.ndarray]]:
    """The box and pixels of each thin stroke with a level baseline.

    It spans over `shortest` of the columns, and over `flatness` times its own height.
    """
    if strokes.any(axis=0).mean() <= shortest:
        return
    labels = ndimage.label(strokes, np.ones((3, 3)))[0]
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        height, length = box[0].stop - box[0].start, box[1].stop - box[1].start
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
    return _resized(dilated(coloured, 3), sector.shape) & sector


def _resized(mask: Mask, shape: tuple[int, ...]) -> Bool[np.ndarray, "rows columns"]:
    return mask[np.ix_(*(np.arange(new) * old // new for old, new in zip(mask.shape, shape, strict=True)))]
