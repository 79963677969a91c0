"""Taking the fine detail that stands still out of a clip's pictures, since faint ink is such detail.

Ink of level `ink` and opacity `α` turns an echo into `(1 − α) · echo + α · ink`. It shifts a pixel's mean
over time and damps its standard deviation, so those two pictures can show letters that no frame shows. Each
pixel therefore gets the gain and the offset that give it the mean and the deviation of its surroundings.
That needs no text to be found, and what moves stays as sharp as it was.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Real
from scipy import ndimage

from usjax.tracking.screens import Mask, Picture, interpolated, moments, pooled

CELLS, WINDOW = 96, 7
"""A pixel's surroundings are a disc of `WINDOW` cells across, where `CELLS` span the view."""
FAINT, FAINT_IN_SPECKLE = 1 / 16, 2.0
"""A mean moves by at most this share of white, plus so many deviations. Stronger ink is easily found."""
GAINS = (0.7, 3.0)
"""The greatest restores the speckle behind ink that is two-thirds opaque. A lower least would dim valves."""
ENOUGH_FRAMES = 10
"""Fewer are evened out less. Their speckle still covers faint ink, and their mean still holds the valves."""


class Evening(NamedTuple):
    """The `gain · picture + offset` that leaves no faint stroke in a clip's mean or standard deviation."""

    gain: Picture
    offset: Picture
    black: float
    white: float

    def apply(self, picture: Real[np.ndarray, "row column"]) -> Picture:
        return np.clip(self.gain * picture + self.offset, self.black, self.white)


def even_out(pictures: Iterable[Picture], count: int, shown: Mask, black: float, white: float) -> Evening:
    """For a clip's `count` pictures, with levels from `black` to `white`. Only the `shown` pixels matter."""
    mean, deviation = moments(pictures)
    usual_mean, usual_deviation = (_surroundings(each, shown) for each in (mean, deviation))
    span, strength = white - black or 1, min(1, max(count - 2, 0) / (ENOUGH_FRAMES - 2))
    gain = np.clip((usual_deviation + span / 1000) / (deviation + span / 1000), *GAINS) ** strength
    limit = FAINT * span + strength * FAINT_IN_SPECKLE * usual_deviation
    return Evening(gain, mean + np.clip(usual_mean - mean, -limit, limit) - gain * mean, black, white)


def _surroundings(picture: Picture, shown: Mask) -> Picture:
    """The median of the shown pixels about each pixel. It keeps a wall's edge, and drops a bold stroke."""
    cell = max(1, round(np.sqrt(shown.any(axis=0).sum() * shown.any(axis=1).sum()) / CELLS))
    shares = pooled(shown, cell)
    nearest = ndimage.distance_transform_edt(shares == 0, return_distances=False, return_indices=True)
    cells = (pooled(picture * shown, cell) / np.maximum(shares, cell**-2))[*nearest]
    disc = np.hypot(*(np.indices((WINDOW, WINDOW)) - WINDOW // 2)) <= WINDOW / 2
    for _ in range(2):  # Once leaves a blurred copy of the largest letters.
        cells = ndimage.median_filter(cells, footprint=disc)
    return interpolated(cells, cell, picture.shape)
