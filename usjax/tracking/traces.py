"""Finding what a scanner draws over the echoes and redraws in each frame: ECG traces and colour Doppler."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8
from scipy import ndimage

from usjax.tracking.screens import Mask, Picture, ReducedClip, connected, dilated, opened, spanned

TRACED_FRAMES, COUNTED_FRAMES = 4, 8
INK_ERROR = 16
"""The grey levels by which compression changes most pixels of a thin line."""
LEVEL_SHARE = 0.6
"""An ECG lies on its baseline for at least this share of its length."""
BROKEN_SHARE = 0.05
"""And it leaves a gap in its baseline for at least this share, unlike a level line."""
LEAST_EXCESS, CHANCE_EXCESS = 0.14, 32
"""How many more pixels a faint baseline holds at its grey level than the rows beside it: as a share of the
sector's width, and as a count that speckle does not reach by chance."""
FROZEN_SHARE = 0.33
"""The least share of its row that a still baseline holds. The arc of a Doppler box holds less."""
LEAST_CHROMA = 28
"""How far a colour lies from the B-mode's own, out of 255. Compression leaves less on grey pixels."""


class _Baseline(NamedTuple):
    """The `band` of rows about a line, its `row` within them, its columns and its grey level."""

    band: slice
    row: int
    columns: Bool[np.ndarray, " column"]
    ink: int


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
    rows = connected(((votes > 0) | peaks)[:, None], sure[:, None])
    counted = _counted_frames(clip)
    return (
        rows | _heartbeats(pictures, counted, inside, width)[:, None] | _frozen_line(counted, inside, width)
    )


def _counted_frames(clip: ReducedClip) -> UInt8[np.ndarray, "frame rows columns"]:
    indices = np.unique(np.linspace(0, len(clip.frames) - 1, COUNTED_FRAMES).astype(int))
    return np.array([np.rint(each).clip(0, 255).astype(np.uint8) for each in clip.pictures(indices)])


def _frozen_line(frames: UInt8[np.ndarray, "frame rows columns"], inside: Mask, width: int) -> Mask:
    """A thin level line of one grey that stays while the echoes beside it change, and the rows of any waves.

    Opaque ink does so however bright it is. A flat layer's echo keeps one grey only if it is clipped.
    """
    found, step, levels = np.zeros_like(inside), width // 2 + 1, frames.astype(np.int16)
    if len(frames) < TRACED_FRAMES:
        return found
    change = np.abs(np.diff(levels, axis=0)).mean(axis=0, dtype=np.float32)
    frozen = _valleys(ndimage.uniform_filter1d(change, width), step) & inside
    row = int(frozen.sum(axis=1).argmax())
    ink = _commonest(levels[:, row, frozen[row]].ravel())
    inked = inside[row] & (np.percentile(abs(levels[:, row] - ink), 70, axis=0) < INK_ERROR / 2)
    is_long = (inked & frozen[row]).sum() > _least_excess(inside)
    is_long &= inked.sum() > FROZEN_SHARE * inside[row].sum()
    if not is_long or not INK_ERROR / 2 < ink < 255 - 2 * INK_ERROR:
        return found
    for band, middle, columns, _ in _trimmed(row, len(inside), inked.astype(float), ink, width):
        errors = np.abs(levels[:, band] - ink).mean(axis=0)
        alike = errors < min(2 * np.median(errors[middle, columns]) + 2, INK_ERROR / 2)
        strokes = alike & (_valleys(errors, step) | _valleys(errors.T, step).T)
        heights = np.arange(len(errors)) - middle
        found[band] = line = np.outer(abs(heights) <= 1, columns)
        strokes = dilated(strokes, 3) & (abs(heights) > 2)[:, None]
        # A cursor, or the side of a Doppler box, runs on.
        runs_on = connected(strokes, strokes & np.isin(heights, heights[[0, -1]])[:, None])
        waves = heights[connected(strokes & ~runs_on, strokes & dilated(line, 5)).any(axis=1)]
        if np.ptp(swept := np.r_[waves, -2, 2]) > width + 2:
            # A gap shaped like the waves would hold the flow as they do. Their tips may be too thin to see.
            found[max(row + 4 * swept.min() // 3, 0) : row + swept.max() + 2] = True
    return found


def _valleys(values: Float[np.ndarray, "rows columns"], step: int) -> Mask:
    """The pixels that are far below both those `step` rows above and below, and by over half a grey level."""
    valleys = np.zeros_like(values, bool)
    valleys[step:-step] = values[step:-step] + 0.5 < 0.6 * np.minimum(values[: -2 * step], values[2 * step :])
    return valleys


def _least_excess(inside: Mask) -> float:
    return max(LEAST_EXCESS * inside.sum(axis=1).max(), CHANCE_EXCESS)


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
    for swept, _ in boxes:
        rows[max(swept.start - 2, 0) : swept.stop + 2] = True
    return rows


def _heartbeats(
    pictures: list[Picture], counted: UInt8[np.ndarray, "frame rows columns"], inside: Mask, width: int
) -> Bool[np.ndarray, " row"]:
    """The rows of each ECG that compression has broken up and given many grey levels.

    Its baseline is thin, level and about one grey. So may a flat layer's echo be, but no waves leave that.
    """
    frames = np.rint(pictures).astype(np.int16)
    # A baseline stays while the speckle moves, so the median may show one that no frame does.
    middle = frames.sum(axis=0, dtype=np.int16) - frames.min(axis=0) - frames.max(axis=0)
    views = [middle // (len(frames) - 2), *frames] if len(frames) > 2 else frames
    for baselines in (
        *(_baselines(view, inside, width) for view in views),
        _faint_baseline(counted, inside, width),
    ):
        votes = np.zeros(len(inside), int)
        for baseline in baselines:
            for levels in frames:
                votes[baseline.band][_waves(levels, baseline, width)] += 1
        if (swept := votes >= min(2, len(frames))).any():
            break
    return swept


def _waves(frame: Int[np.ndarray, "rows columns"], baseline: _Baseline, width: int) -> slice:
    """The rows of a baseline's band that an ECG takes up in this frame, if any."""
    band, row, columns, ink = baseline
    levels = frame[band, columns]
    errors = np.abs(levels - ink)
    inked, near = errors < 1.5 * INK_ERROR, errors < 2.5 * INK_ERROR
    if inked[row - 1 : row + 2].any(axis=0).mean() < LEVEL_SHARE or (~near[row]).mean() < BROKEN_SHARE:
        return slice(0)
    level = _ridges(levels, width // 2) & near
    upright = (_ridges(levels.T, 1) | _ridges(levels.T, 3)).T & near
    path = _follow(errors, level, upright, row)
    # Some curve through speckle keeps to any grey level, but not to one row as well.
    if ((np.abs(path - row) <= 1) & inked[path, np.arange(len(path))]).mean() < LEVEL_SHARE:
        return slice(0)
    return _swept(path, dilated(level | upright, (1, 3)), ~near[row], row)


def _baselines(levels: Int[np.ndarray, "rows columns"], inside: Mask, width: int) -> Iterator[_Baseline]:
    flat, run = _ridges(levels, width // 2) & inside, (1, 2 * width + 1)
    counts = opened(flat, run).sum(axis=1)
    reach, least = len(levels) // 10, 0.2 * inside.sum(axis=1).max()
    for row in np.flatnonzero((counts == ndimage.maximum_filter1d(counts, reach + 1)) & (counts > least / 2)):
        band, ink = _band(int(row), len(levels)), _commonest(levels[row, flat[row]])
        heights = np.abs(np.arange(len(levels)) - row)[band]
        runs = opened(dilated((np.abs(levels[band] - ink) < INK_ERROR) & flat[band], (3, 1)), (1, 3))
        line, others = runs[heights == 0], runs[(heights > width) & (heights < 4 * width)].sum(axis=1)
        # Speckle that is long across the beam fills one row much as it does the next.
        if len(others) and line.sum() >= max(least, 3 * np.percentile(others, 75)):
            yield from _trimmed(int(row), len(levels), line[0].astype(float), ink, width)


def _faint_baseline(
    frames: UInt8[np.ndarray, "frame rows columns"], inside: Mask, width: int
) -> Iterator[_Baseline]:
    """The row, if any, that keeps to one grey level over many frames, while those beside it vary.

    Ink as bright as the speckle makes no ridge, so this is all that shows it.
    """
    if len(frames) < COUNTED_FRAMES:
        return
    bins = 256 * np.nonzero(inside)[0]
    counts = sum(np.bincount(bins + frame[inside], minlength=256 * len(inside)) for frame in frames)
    near = ndimage.convolve1d(np.reshape(counts, (-1, 256)), np.ones(3 * INK_ERROR // 2 + 1), mode="constant")
    beside = np.pad(np.zeros(width, bool), 3, constant_values=True)
    excess = near - ndimage.maximum_filter(near, footprint=beside[:, None], mode="nearest")
    row, ink = map(int, np.unravel_index(excess.argmax(), excess.shape))
    if excess[row, ink] / COUNTED_FRAMES > _least_excess(inside):
        inked = (abs(frames[:, row].astype(int) - ink) < INK_ERROR).mean(axis=0) * inside[row]
        yield from _trimmed(row, len(inside), inked, ink, width)


def _trimmed(
    row: int, rows: int, inked: Float[np.ndarray, " column"], ink: int, width: int
) -> Iterator[_Baseline]:
    """The baseline, if any, less the stray speckle beyond its ends. That would pass for a gap and a wave."""
    line = ndimage.uniform_filter1d(inked, 4 * width + 1, mode="constant") > 0.5
    if line.any():
        band = _band(row, rows)
        yield _Baseline(band, row - band.start, spanned(line[None], 1)[0], ink)


def _band(row: int, rows: int) -> slice:
    """The rows that the waves of a baseline may reach."""
    return slice(max(row - rows // 10, 0), row + rows // 10 + 1)


def _commonest(levels: Int[np.ndarray, " pixel"]) -> int:
    """The grey level that most are near. Where waves pass, a baseline's pixels are partly tissue."""
    counts = np.bincount(levels.clip(0, 255), minlength=256).astype(float)
    return int(ndimage.gaussian_filter1d(counts, INK_ERROR / 3).argmax())


def _follow(
    errors: Int[np.ndarray, "_row _column"], level: Mask, upright: Mask, baseline: int
) -> Int[np.ndarray, " column"]:
    """The row in each column of the curve that keeps best to the ink, by Viterbi's method.

    It runs from the baseline to the baseline. `level` and `upright` are the thin strokes that may be ink.
    """
    stays = np.clip(1 - (errors / (1.5 * INK_ERROR)) ** 2, -2, np.where(level | upright, 1, 0.4))
    stays[np.arange(len(stays)) != baseline] -= 0.4
    strokes, likely = opened(dilated(upright, (1, 2)), (3, 1)), errors < 2.5 * INK_ERROR
    climbs = np.cumsum(np.select([strokes & likely, strokes | likely], [-0.15, 0.3], 1), axis=0).T
    totals = [np.where(np.arange(len(errors)) == baseline, 0, -np.inf)]
    for stay, climb in zip(stays.T, climbs, strict=True):
        from_above = np.maximum.accumulate(totals[-1] + climb) - climb
        from_below = np.maximum.accumulate((totals[-1] - climb)[::-1])[::-1] + climb
        totals.append(np.maximum(from_above, from_below) + stay)
    path, rows = [baseline], np.arange(len(errors))
    for total, climb in zip(totals[-2:0:-1], climbs[:0:-1], strict=True):
        path.append(int(np.argmax(total - np.sign(rows - path[-1]) * (climb - climb[path[-1]]))))
    return np.array(path[::-1])


def _swept(
    path: Int[np.ndarray, " column"], strokes: Mask, broken: Bool[np.ndarray, " column"], baseline: int
) -> slice:
    """The rows of a curve's waves, or none if it has no wave for which the baseline is `broken`."""
    before, rows = np.r_[baseline, path[:-1]], np.arange(len(strokes))[:, None]
    curve = (rows >= np.minimum(before, path)) & (rows <= np.maximum(before, path))
    waves = ndimage.label(curve & (rows != baseline), np.ones((3, 3)))[0]
    top, bottom, beats = baseline - 1, baseline + 2, False
    for label, (down, across) in enumerate(ndimage.find_objects(waves), 1):
        # A cursor, or the side of a Doppler box, runs on.
        if strokes[waves == label].mean() > 0.75 and down.start > 1 and down.stop < len(strokes) - 1:
            top, bottom = min(top, down.start), max(bottom, down.stop)
            beats |= down.stop - down.start > max(2, len(strokes) / 16) and broken[across].any()
    return slice(max(top - (baseline - top) // 6 - 2, 0), bottom + 2) if beats else slice(0)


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


def find_gaps(view: Mask) -> Mask:
    """Where a trace, an annotation or colour Doppler has been cut out of a view."""
    shown, rows = np.asarray(view.any(axis=1)), np.arange(len(view))
    above = np.maximum.accumulate(np.where(shown, rows, 0))
    below = np.minimum.accumulate(np.where(shown, rows, len(view) - 1)[::-1])[::-1]
    # A trace takes whole rows, and a fan is wider on one side of them.
    return spanned((view[above] | view[below]) & (shown[above] & shown[below])[:, None], 0) & ~view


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
