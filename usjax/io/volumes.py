"""Cines stored as one array: NIfTI, and our own images."""

from pathlib import Path
from typing import Any

import numpy as np

from usjax.geometry import PolarGrid
from usjax.imaging import envelope, scan_convert
from usjax.io import hdf5
from usjax.io.cines import Cine, check_size
from usjax.io.containers import open_tree
from usjax.io.images import load_images
from usjax.tracking.radiofrequency import grey_levels, is_radiofrequency

_METRES = {"meter": 1.0, "mm": 1e-3, "micron": 1e-6}
_SECONDS = {"sec": 1.0, "msec": 1e-3, "usec": 1e-6}


def read_nifti(path: Path) -> Cine:
    """`(x, y, t)` or `(x, y, 1, t)`. Only the second has a clock."""
    import nibabel

    image: Any = nibabel.load(path, mmap=False)
    shape, zooms = image.shape, [*map(float, image.header.get_zooms())]
    if not 2 <= len(shape) <= 4 or (len(shape) == 4 and min(shape[2:]) > 1):
        raise ValueError(f"holds an array of shape {shape}, not (x, y, t): take one plane from it")
    check_size(*shape)
    frames = np.asarray(image.dataobj).reshape(*shape[:2], -1).T
    space, time = image.header.get_xyzt_units()
    if space == "unknown" and zooms[:2] != [
        1,
        1,
    ]:  # Sizes of 1 with no unit are only what writers start from.
        space = "mm"
    spacing = (zooms[1] * _METRES[space], zooms[0] * _METRES[space]) if space in _METRES else None
    timed = len(shape) == 4 and shape[3] > 1 and time in _SECONDS
    times = np.arange(len(frames)) * zooms[3] * _SECONDS[time] if timed else None
    return Cine(np.ascontiguousarray(frames), spacing, times, aspect=zooms[1] / zooms[0])


def read_images(path: Path) -> Cine:
    """The RF images. Where those cannot be tracked, on a polar or too coarse a grid, their B-mode."""
    tree = open_tree(path)
    if tree.text("format") is None:
        raise ValueError("is HDF5, but not the output of usjax beamform or usjax enhance")
    hdf5.check_format(tree, hdf5.IMAGES)
    stored, images, times = tree.stored("image"), load_images(path), tree.optional("times")
    check_size(*stored.shape)
    frames, grid = stored.whole(stored.size).reshape(-1, *images.grid.shape), images.grid
    if isinstance(grid, PolarGrid):
        envelopes, grid = scan_convert(np.array([*map(images.envelope, images.frames)]), grid)
        frames = grey_levels(np.asarray(envelopes))
    elif not _is_sampled(frames, images.envelope(0)):
        frames = grey_levels(np.array([*map(images.envelope, images.frames)]))
    steps = [np.diff(axis) for axis in (grid.z, grid.x)]
    even = all(len(step) and np.allclose(step, step[0], rtol=1e-3, atol=0) for step in steps)
    return Cine(frames, (steps[0].mean(), steps[1].mean()) if even else None, times)


def _is_sampled(frames: np.ndarray, stored_envelope: np.ndarray) -> bool:
    """Whether the rows keep the carrier apart from its mirror image, so that they give the envelope."""
    miss = np.linalg.norm(np.asarray(envelope(frames[0])) - stored_envelope)
    return is_radiofrequency(frames) and bool(miss <= 0.2 * np.linalg.norm(stored_envelope))
