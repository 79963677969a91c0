"""What an output may show of a cine. It errs towards hiding, and nothing is measured with it."""

import numpy as np
from jaxtyping import Real, Shaped

from usjax._core.arguments import ArrayInput
from usjax.tracking.checks import checked_mask, checked_screen
from usjax.tracking.lettering import find_lettering
from usjax.tracking.radiofrequency import is_radiofrequency
from usjax.tracking.screens import Mask, eroded, interpolated, median_of_nine, pooled, reduction
from usjax.tracking.sector import MARKS_SIDE, Survey, surroundings


def blank_annotations(
    frames: ArrayInput, *, showable: ArrayInput | None = None, rf: bool | None = None
) -> Shaped[np.ndarray, "frame row column"]:
    """A copy of the frames to show or to store: black outside `find_showable`, and with no thin stroke.

    The mask alone can leave a few small, faint letters. A 3×3 median erases those.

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
    black, blanked = min(frames.min().item(), 0), np.empty_like(frames)
    for index, frame in enumerate(frames):
        blanked[index] = blank_frame(frame, showable, black)
    return blanked


def blank_frame(
    frame: Real[np.ndarray, "row column"], showable: Mask, black: float = 0
) -> Real[np.ndarray, "row column"]:
    """One grey frame of `blank_annotations`. The median works at about the size at which text was sought."""
    ground = frame.dtype.type(black)
    shown = np.where(showable, frame, ground)
    factor = reduction(int(showable.any(axis=0).sum() * showable.any(axis=1).sum()), MARKS_SIDE)
    if factor == 1:
        return np.where(showable, median_of_nine(shown), ground)
    levels = interpolated(median_of_nine(pooled(shown, factor)), factor, frame.shape)
    return np.where(showable, levels if frame.dtype.kind == "f" else levels.round(), ground).astype(
        frame.dtype
    )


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
    return core & ~survey.letters(sector, find_lettering)
