"""Our own images as a cine."""

import math
from pathlib import Path

import numpy as np

from usjax.geometry import PolarGrid
from usjax.imaging import envelope, scan_convert
from usjax.io.cines.cine import Cine, check_size
from usjax.io.containers.opening import open_tree
from usjax.io.images import load_images
from usjax.io.outputs import hdf5
from usjax.tracking.radiofrequency import grey_levels, is_radiofrequency


def read_images(path: Path) -> Cine:
    """The RF images. Where those cannot be tracked, on a polar or too coarse a grid, their B-mode."""
    tree = open_tree(path)
    if tree.text("format") is None:
        raise ValueError("is HDF5, but not the output of usjax beamform or usjax enhance")
    hdf5.check_format(tree, hdf5.IMAGES)
    stored, images, times = tree.stored("image"), load_images(path), tree.optional("times")
    check_size(stored.size // math.prod(images.grid.shape), *images.grid.shape)
    frames, grid = stored.whole(stored.size).reshape(-1, *images.grid.shape), images.grid
    rf = not isinstance(grid, PolarGrid) and _is_sampled(frames, images.envelope(0))
    if isinstance(grid, PolarGrid):
        envelopes, grid = scan_convert(np.array([*map(images.envelope, images.frames)]), grid)
        frames = grey_levels(np.asarray(envelopes))
    elif not rf:
        frames = grey_levels(np.array([*map(images.envelope, images.frames)]))
    steps = [np.diff(axis) for axis in (grid.z, grid.x)]
    even = all(len(step) and np.allclose(step, step[0], rtol=1e-3, atol=0) for step in steps)
    return Cine(frames, (steps[0].mean(), steps[1].mean()) if even else None, times, rf=rf)


def _is_sampled(frames: np.ndarray, stored_envelope: np.ndarray) -> bool:
    """Whether the rows keep the carrier apart from its mirror image, so that they give the envelope."""
    miss = np.linalg.norm(np.asarray(envelope(frames[0])) - stored_envelope)
    return is_radiofrequency(frames) and bool(miss <= 0.2 * np.linalg.norm(stored_envelope))
