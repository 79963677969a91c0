"""Which pixels of a cine a picture may show. It errs towards hiding, and nothing is measured with it."""

import numpy as np
from scipy import ndimage

from usjax._core.arguments import ArrayInput
from usjax.tracking.annotations import find_ink, interior
from usjax.tracking.checks import checked_mask, checked_screen
from usjax.tracking.lettering import find_lettering
from usjax.tracking.radiofrequency import is_radiofrequency
from usjax.tracking.screens import Mask, ReducedClip
from usjax.tracking.sector import MARKS_SIDE, find_sector, is_frozen


def find_showable(frames: ArrayInput, *, sector: ArrayInput | None = None, rf: bool | None = None) -> Mask:
    """The pixels that a picture may show: the sector, less a box over whatever might be burned-in text.

    Nothing of a still picture or a frozen clip is showable, since only motion tells echoes from ink.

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
    clip = ReducedClip(frames, MARKS_SIDE)
    inside = clip.reduce(sector)
    core = interior(inside)
    if not (core & inside).any() or is_frozen(frames):
        return np.zeros_like(sector)
    ink = ndimage.maximum_filter(find_ink(clip, core)[0], 9)
    return sector & ~clip.enlarge(~core | ink | find_lettering(clip, core))
