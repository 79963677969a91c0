"""Which pixels of a cine a picture may show."""

import numpy as np
from jaxtyping import Bool

from usjax._core.arguments import ArrayInput
from usjax.tracking.sector import find_sector


def find_showable(
    frames: ArrayInput, *, sector: ArrayInput | None = None, rf: bool | None = None
) -> Bool[np.ndarray, "row column"]:
    """The pixels of `(frame, row, column)` that a picture may show: echoes with no burned-in annotations."""
    return find_sector(frames, rf=rf) if sector is None else np.asarray(sector, bool)
