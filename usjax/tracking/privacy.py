"""What an output may show of a cine. It errs towards hiding, and nothing is measured with it."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Real, Shaped

from usjax._core.arguments import ArrayInput
from usjax.tracking.checks import checked_mask, checked_screen
from usjax.tracking.lettering import find_lettering
from usjax.tracking.radiofrequency import is_radiofrequency
from usjax.tracking.screens import Mask, eroded, interpolated, median_of_nine, pooled, reduction
from usjax.tracking.sector import MARKS_SIDE, Survey, surroundings
from usjax.tracking.still_detail import Evening, even_out

Frame = Real[np.ndarray, "_row _column"]


def blank_annotations(
    frames: ArrayInput, *, showable: ArrayInput | None = None, rf: bool | None = None
) -> Shaped[np.ndarray, "frame row column"]:
    """A copy of the frames to show or to store: black outside `find_showable`, with no thin or faint stroke.

    The mask alone can leave small or faint letters. A 3×3 median erases the small ones. Evening out the
    clip's mean and standard deviation erases the faint ones, and with them any speckle that stands still.

    Args:
        frames: `(frame, row, column)`. The copy has their shape and type.
        showable: What `find_showable` gives for these frames, to save finding it again.
        rf: Whether they are RF or IQ images. Those stay as they are, if their values bear it out.
    """
    frames = checked_screen(frames)
    given = checked_mask("showable", showable, frames.shape[1:], empty=True)
    showable = find_showable(frames, rf=rf) if given is None else given
    if is_surely_rf(frames, rf):
        return frames * showable
    blanking, blanked = Blanking(showable, min(frames.min().item(), 0)), np.empty_like(frames)
    white = frames.max(where=showable, initial=frames.min()).item()
    evening = blanking.evening(frames, len(frames), white)
    for index, frame in enumerate(frames):
        blanked[index] = blanking.blank(frame, evening, index)
    return blanked


class Blanking:
    """Blanks grey frames one at a time. It works at about the size at which text was sought."""

    def __init__(self, showable: Mask, black: float = 0) -> None:
        self.showable, self.black = showable, black
        self.factor = reduction(int(showable.any(axis=0).sum() * showable.any(axis=1).sum()), MARKS_SIDE)

    def evening(self, frames: Iterable[Frame], count: int, white: float) -> Evening:
        """What takes the still detail out of a clip of `count` frames, whose levels reach `white`."""
        pictures = (self._without_thin_strokes(frame).astype(np.float32) for frame in frames)
        return even_out(pictures, count, pooled(self.showable, self.factor) > 0.5, self.black, white)

    def blank(self, frame: Frame, evening: Evening | None = None, index: int = 0) -> Frame:
        """Frame `index`, in its own type: black outside the mask, after the median and any `evening`."""
        levels = self._without_thin_strokes(frame)
        levels = levels if evening is None else evening.apply(levels, index)
        levels = levels if self.factor == 1 else interpolated(levels, self.factor, frame.shape)
        levels = levels if frame.dtype.kind == "f" else levels.round()
        return np.where(self.showable, levels.astype(frame.dtype), frame.dtype.type(self.black))

    def _without_thin_strokes(self, frame: Frame) -> Frame:
        shown = np.where(self.showable, frame, frame.dtype.type(self.black))
        return median_of_nine(shown if self.factor == 1 else pooled(shown, self.factor))


def is_surely_rf(frames: Shaped[np.ndarray, "frame row column"], rf: bool | None) -> bool:
    """Whether they are RF or IQ images, which bear no annotations. The caller's word alone is not enough."""
    return is_radiofrequency(frames, rf) and is_radiofrequency(frames)


def find_showable(frames: ArrayInput, *, sector: ArrayInput | None = None, rf: bool | None = None) -> Mask:
    """The pixels that a picture may show: the sector, less a box over whatever might be burned-in text.

    Nothing of a still picture or a frozen clip is showable, since only motion tells echoes from ink.
    A few small, faint letters may be left, so show what `blank_annotations` gives, not `frames * showable`.

    Args:
        frames: `(frame, row, column)`.
        sector: What `find_sector` gives for these frames, to save finding it again.
        rf: Whether they are RF or IQ images. Those are shown whole, if their values bear it out.
    """
    frames = checked_screen(frames)
    return showable_of(Survey(frames, rf), checked_mask("sector", sector, frames.shape[1:], empty=True))


def showable_of(survey: Survey, sector: Mask | None = None) -> Mask:
    """`find_showable`, from what the other masks have found already."""
    if is_surely_rf(survey.frames, survey.rf):
        return survey.sector
    sector = survey.grey_sector if sector is None or survey.rf else sector
    if not sector.any() or survey.is_frozen():
        return np.zeros_like(sector)
    # The outline may run a pixel or two into the surround.
    core = eroded(sector, 4 * reduction(sector[surroundings(sector)].size, MARKS_SIDE) + 1)
    return core & ~survey.letters(sector, find_lettering, every_frame=True)
