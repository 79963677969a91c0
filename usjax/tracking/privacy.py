"""Which pixels of a cine a picture may show. It errs towards hiding, and nothing is measured with it."""

import numpy as np
from scipy import ndimage

from usjax._core.arguments import ArrayInput
from usjax.tracking.checks import checked_mask, checked_screen
from usjax.tracking.lettering import find_lettering
from usjax.tracking.radiofrequency import is_radiofrequency
from usjax.tracking.screens import Mask, ReducedClip, dilated, eroded
from usjax.tracking.sector import MARKS_SIDE, find_sector, is_frozen


def find_showable(frames: ArrayInput, *, sector: ArrayInput | None = None, rf: bool | None = None) -> Mask:
    """The pixels that a picture may show: the sector, less a box over whatever might be burned-in text.

    Nothing of a still picture or a frozen clip is showable, since only motion tells echoes from ink.
    A few small, faint letters may be left. A 3×3 median erases those, as in `usjax track`.

    Args:
        frames: `(frame, row, column)`.
        sector: What `find_sector` gives for these frames, to save finding it again.
        rf: Whether they are RF or IQ images. Those are shown whole, if their values bear it out.
    """
    frames = checked_screen(frames)
    if is_radiofrequency(frames, rf) and is_radiofrequency(frames):
        return np.ones(frames.shape[1:], bool)
    given = checked_mask("sector", sector, frames.shape[1:], empty=True)
    sector = find_sector(frames, rf=False) if given is None or rf else given
    showable = np.zeros_like(sector)
    if not sector.any() or is_frozen(frames):
        return showable
    # Words that cross the sector's edge are told by their part outside it too.
    (box,) = ndimage.find_objects(dilated(sector, 2 * (min(sector.shape) // 32) + 1).astype(np.uint8))
    clip = ReducedClip(frames[:, *box], MARKS_SIDE)
    core = eroded(sector, 4 * clip.factor + 1)  # The outline may run a pixel or two into the surround.
    showable[box] = core[box] & ~find_lettering(clip)
    return showable
