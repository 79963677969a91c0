"""Regions that a user marks, in a picture or in any file that could be a cine."""

import numpy as np
from jaxtyping import Bool
from PIL import Image

from usjax.io.cines import pictures
from usjax.io.cines.loading import load_cine
from usjax.io.containers.streams import first_bytes
from usjax.io.errors import PathLike
from usjax.io.locations import reading_copy

_LABELS = 16
"""More values than this are the soft edges of one region, unless a label is asked for."""


def load_mask(
    path: PathLike, shape: tuple[int, ...], *, frame: int = 0, label: int | None = None
) -> Bool[np.ndarray, "row column"]:
    """The pixels that are set, or that equal `label`, in one picture or in `frame` of a sequence."""

    def levels(picture: Image.Image) -> np.ndarray:
        """A palette's indices are labels, with 0 for the background, unless it only saves space."""
        grey = pictures.grey(picture)
        if picture.mode != "P" or picture.format == "GIF":  # Writers renumber a GIF's colours.
            return grey
        indices = np.asarray(picture)
        is_soft = label is None and len(np.unique(indices)) > _LABELS
        return grey if is_soft or indices[grey == 0].any() else indices

    with reading_copy(path, only=pictures.is_frame) as copy:
        is_picture = copy.is_dir() or pictures.recognises(first_bytes(copy))
        masks = (pictures.read(copy, levels) if is_picture else load_cine(copy)).frames
        if masks.shape[1:] != shape or 1 < len(masks) <= frame:
            raise ValueError(f"has shape {masks.shape}, but must cover frame {frame} of {shape}")
        picture = masks[frame if len(masks) > 1 else 0]
        values = np.unique(picture)
        if label is None and 2 < len(values) <= _LABELS:
            raise ValueError(f"holds the values {values.tolist()}: choose one with `label`")
        mask = picture > values[-1] / 2 if label is None else picture == label
        if not mask.any():
            known = f" with {label}: its values are {values[:_LABELS].tolist()}"
            raise ValueError("marks no pixels" + ("" if label is None else known))
        return mask
