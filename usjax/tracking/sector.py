"""Finding the imaged sector among a scanner's text, rulers and traces."""

import functools
from collections.abc import Callable

import numpy as np
from jaxtyping import Shaped, UInt8
from scipy import ndimage

from usjax._core.arguments import ArrayInput
from usjax.tracking.annotations import Edges, find_edges, find_lines, find_text
from usjax.tracking.checks import checked_mask, checked_screen
from usjax.tracking.lettering import Logits, find_certain_letters
from usjax.tracking.radiofrequency import is_radiofrequency
from usjax.tracking.screens import (
    Mask,
    Picture,
    ReducedClip,
    connected,
    dilated,
    eroded,
    moments,
    opened,
    reduction,
)
from usjax.tracking.shapes import fit_shape
from usjax.tracking.traces import find_colour, find_traces

SHAPE_SIDE, MARKS_SIDE = 280, 720
"""The working sizes for the outline, and for what is drawn within it."""
SATURATED = 220
"""The grey level above which echoes may be clipped, and so flat and still."""
FEW_FRAMES = 4
"""In so short a clip, whole areas of tissue may not change."""
CHANGING, TEXTURED, BLANK = 1.0, 0.15, -0.1
"""The evidence that a pixel is in the sector. A blank one says little: blood and shadows are blank too."""


def find_sector(frames: ArrayInput, *, rf: bool | None = None) -> Mask:
    """The fan, convex sector, rectangle or disc of each view, less any ECG trace and what is surely text.

    It errs towards keeping tissue, so it may hold text. For pictures, use `blank_annotations`.

    Args:
        frames: `(frame, row, column)`, or one picture.
        rf: Whether they are RF or IQ images, which are kept whole. By default their values tell.
    """
    return Survey(checked_screen(frames), rf).sector


def find_trackable(
    frames: ArrayInput,
    *,
    sector: ArrayInput | None = None,
    colours: UInt8[np.ndarray, "sample rows columns 3"] | None = None,
    rf: bool | None = None,
) -> Mask:
    """The sector, less colour Doppler, watermarks, and lines such as a cursor or a Doppler box.

    Args:
        frames: `(frame, row, column)`.
        sector: What `find_sector` gives for these frames, to save finding it again.
        colours: Some of the frames in RGB, at any size, as in `cine.colours`.
        rf: As for `find_sector`.
    """
    survey = Survey(checked_screen(frames), rf)
    given = checked_mask("sector", sector, survey.frames.shape[1:], empty=True)
    return survey.without_marks(without_colour(survey.sector if given is None else given, colours))


def without_colour(sector: Mask, colours: UInt8[np.ndarray, "sample rows columns 3"] | None) -> Mask:
    """The sector, less what is coloured in these RGB frames of the whole screen."""
    return sector if colours is None else sector & ~find_colour(colours, sector)


class Survey:
    """What the masks of one clip have in common. Each part is worked out once, when it is first needed."""

    def __init__(self, frames: Shaped[np.ndarray, "frame row column"], rf: bool | None) -> None:
        self.frames, self.rf = frames, is_radiofrequency(frames, rf)
        self._lettering: dict[str, Logits] = {}

    @property
    def sector(self) -> Mask:
        """As `find_sector`."""
        return np.ones(self.frames.shape[1:], bool) if self.rf else self.grey_sector

    @functools.cached_property
    def grey_sector(self) -> Mask:
        """The sector, if the frames are taken as grey levels."""
        (rows, columns), factor = self.frames.shape[1:], reduction(self.frames[0].size, SHAPE_SIDE)
        shape, clip = fit_shape(self._echoes[0], factor)[:rows, :columns], self._clip
        if len(self.frames) < 2 or not (inside := clip.reduce(shape)).any():
            return shape
        text = find_text(self._edges, inside, lambda: clip.reduce(self.letters(shape, find_certain_letters)))
        return shape & ~clip.enlarge(text | find_traces(clip, inside))

    def without_marks(self, tissue: Mask) -> Mask:
        """The `tissue`, less any cursor or outline, and any watermark: its still edges would hold tracks."""
        if self.rf or len(self.frames) < 2 or not tissue.any():
            return tissue
        lines = self._clip.enlarge(find_lines(self._edges, self._clip.reduce(tissue)))
        return tissue & ~lines & ~self.letters(tissue, find_certain_letters)

    def letters(self, area: Mask, find: Callable[[Logits], Mask], *, every_frame: bool = False) -> Mask:
        """What `find` makes of the lettering networks' logits, in the `surroundings` of an area.

        A few frames show the text that stays, and only that matters to the tracker.
        """
        box, found = surroundings(area), np.zeros_like(area)
        frames = self.frames[:, *box] if every_frame else self.frames[self._clip.sampled, *box]
        if (key := repr((box, len(frames)))) not in self._lettering:
            self._lettering[key] = Logits(ReducedClip(frames, MARKS_SIDE))
        found[box] = find(self._lettering[key])
        return found

    def is_frozen(self) -> bool:
        """Whether the echoes stand as still as the annotations."""
        evidence, change = self._echoes
        echoes = evidence > 0
        # The slightest motion changes most pixels.
        return bool((evidence < CHANGING).all() and (change[echoes] > 0).sum() <= 0.3 * echoes.sum())

    def check_moving(self) -> None:
        """Refuse a frozen clip. It has nothing to track, and its annotations look like its echoes."""
        if not self.rf and self.is_frozen():
            raise ValueError("shows no echoes that move: give a clip that is not frozen")

    @functools.cached_property
    def _echoes(self) -> tuple[Picture, Picture]:
        return _evidence(ReducedClip(self.frames, SHAPE_SIDE))

    @functools.cached_property
    def _clip(self) -> ReducedClip:
        return ReducedClip(self.frames, MARKS_SIDE)

    @functools.cached_property
    def _edges(self) -> Edges:
        return find_edges(self._clip)


def surroundings(area: Mask) -> tuple[slice, slice]:
    """A box about an area. Words that cross the sector's edge are told by their part outside it too."""
    return ndimage.find_objects(dilated(area, 2 * (min(area.shape) // 32) + 1).astype(np.uint8))[0]


def _evidence(clip: ReducedClip) -> tuple[Picture, Picture]:
    """Each pixel's evidence of echoes, and its standard deviation over time."""
    # An opening takes out all that is thin: text, rulers, traces, and the ripple of compression about them.
    (mean, _), (change, with_thin) = moments(np.stack([opened(each, 3), each]) for each in clip.pictures())
    rippling = change < 0.12 * dilated(with_thin, 5)  # What is left beside a trace that moves.
    smooth, noise = ndimage.uniform_filter(change, 3), 0.0
    changing, is_short = np.zeros(mean.shape, bool), len(clip.sampled) <= FEW_FRAMES
    for box in ndimage.find_objects((change > 0).astype(np.uint8)):  # Less any bars that pad a video.
        quiet, busy = np.percentile(smooth[box], [10, 97])
        # On black, which clips half of the noise, the opening removes the rest. On a grey menu it does not.
        quiet = max(quiet, 0.5 * np.percentile(ndimage.uniform_filter(with_thin, 3)[box], 10))
        # Compression leaves noise in some blocks and none in others. Two corners of a fan's box show both.
        noise = max(min(quiet, 0.2 * busy), min(sorted(_corner_levels(smooth[box]))[1], 0.08 * busy))
        changing = _large_areas((np.minimum(smooth, 2 * change) > max(2.2 * noise, 0.02 * busy)) & ~rippling)
        # Noise alone never reaches this, though it comes nearer in few frames.
        if (plainly := opened(changing & (smooth > (6 if is_short else 4) * noise), 3)).any():
            changing = connected(changing, plainly)
        changing &= changing.mean() >= 0.01
    low, high = eroded(mean, 5), dilated(mean, 5)
    least = 0.5 + 4 * noise / np.sqrt(len(clip.sampled))
    textured = (high - low > least) & ~(rippling & (mean - low < 0.2 * with_thin))
    if (blank := ~textured & ~changing).mean() > 0.02:
        textured |= mean > SATURATED
        textured &= np.abs(mean - np.median(mean[blank])) > least + 1
    textured = opened(textured | changing, 5)
    if changing.any():
        echoes = connected(textured | changing, changing)
        textured = echoes | _islands(textured & ~echoes, echoes) if is_short else echoes
    else:
        textured = _large_areas(textured)
    evidence = np.select([changing, textured], [CHANGING, 4 * TEXTURED if is_short else TEXTURED], BLANK)
    # Resizing and compression spread an edge. It lies where the level has risen by a fair part of its step.
    rim = ~eroded(ndimage.binary_fill_holes(textured), 9)
    return np.where(rim & (mean - low < 0.35 * (high - low)), BLANK, evidence), change


def _islands(textured: Mask, echoes: Mask) -> Mask:
    """The still areas just above or below `echoes`, such as the chest wall. A menu is wider."""
    near = dilated(echoes, (len(echoes) // 8 * 2 + 1, 1))
    labels = ndimage.label(connected(dilated(textured, (3, len(echoes) // 12 + 1)), near & textured))[0]
    widths = np.array([box[1].stop - box[1].start for box in ndimage.find_objects(labels)])
    return textured & np.r_[False, widths < 0.5 * echoes.any(axis=0).sum()][labels]


def _corner_levels(picture: Picture) -> list[float]:
    rows, columns = (side // 6 + 1 for side in picture.shape)
    corners = (picture[::down, ::across][:rows, :columns] for down in (1, -1) for across in (1, -1))
    return [float(np.percentile(corner, 70)) for corner in corners]


def _large_areas(mask: Mask) -> Mask:
    """The largest thick area, and others that are not far smaller or thinner: a chamber may part them."""
    labels, count = ndimage.label(opened(mask, 3 if min(mask.shape) < 160 else 5))
    if not count:
        return labels > 0
    areas = np.bincount(labels.ravel())[1:]
    sides = np.array([[side.stop - side.start for side in box] for box in ndimage.find_objects(labels)])
    kept = (areas > 0.02 * areas.max()) & (sides > 0.15 * sides[areas.argmax()]).all(axis=1)
    return np.r_[False, kept][labels]
