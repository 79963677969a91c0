"""Taking the fine detail that stands still out of a clip's pictures, since faint ink is such detail.

Ink of level `ink` and opacity `α` turns an echo into `(1 − α) · echo + α · ink`. It shifts a pixel's mean
over time and damps its standard deviation, so those two pictures can show letters that no frame shows. Each
pixel therefore gets the gain and the offset that give it the mean and the deviation of its surroundings.
Where opaque ink left nothing to amplify, it gets flicker. That needs no text to be found, and what
moves stays as sharp as it was.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Real
from scipy import ndimage

from usjax.tracking.screens import Mask, Picture, interpolated, moments, pooled

CELLS, WINDOW = 96, 7
"""A pixel's surroundings are a disc of `WINDOW` cells across, where `CELLS` span the view."""
FAINT, FAINT_IN_SPECKLE = 1 / 16, 2.0
"""A mean moves by at most this share of white, plus so many deviations. Stronger ink is easily found."""
LEAST_GAIN, GREATEST_GAIN = 0.7, 3.0
"""A lower least would dim valves. The greatest restores the speckle behind ink that is two-thirds opaque."""
ENOUGH_FRAMES = 10
"""Fewer lose less of their mean's detail. Their speckle still covers faint ink, and the valves are in it."""


class Evening(NamedTuple):
    """The `gain · picture + offset + flicker` that leaves no faint stroke in a clip's mean or deviation.

    Attributes:
        flicker: The two quadratures of a sinusoid in time, which makes up the deviation that gain cannot.
        turn: Its phase from one frame to the next. The clip holds whole periods, so it has no mean.
    """

    gain: Picture
    offset: Picture
    flicker: Float[np.ndarray, "2 row column"]
    turn: float
    black: float
    white: float

    def apply(self, picture: Real[np.ndarray, "row column"], index: int) -> Picture:
        phase = self.turn * index
        flicker = self.flicker[0] * math.cos(phase) + self.flicker[1] * math.sin(phase)
        return np.clip(self.gain * picture + self.offset + flicker, self.black, self.white)


def even_out(pictures: Iterable[Picture], count: int, shown: Mask, black: float, white: float) -> Evening:
    """For a clip's `count` pictures, with levels from `black` to `white`. Only the `shown` pixels matter."""
    mean, deviation = moments(pictures)
    usual_mean, usual_deviation = (_surroundings(each, shown) for each in (mean, deviation))
    span, strength = white - black or 1, min(1, max(count - 2, 0) / (ENOUGH_FRAMES - 2))
    gain = (usual_deviation + span / 1000) / (deviation + span / 1000)
    gain = np.clip(gain, LEAST_GAIN**strength, GREATEST_GAIN)
    limit = FAINT * span + strength * FAINT_IN_SPECKLE * usual_deviation
    offset = mean + np.clip(usual_mean - mean, -limit, limit) - gain * mean
    missing = np.sqrt(np.maximum(usual_deviation**2 - (gain * deviation) ** 2, 0))
    turn = 2 * math.pi * max(count // 3, 1) / count
    return Evening(gain, offset, math.sqrt(2) * missing * _random_phases(mean.shape), turn, black, white)


def _random_phases(shape: tuple[int, ...]) -> Float[np.ndarray, "2 row column"]:
    """The cosines and sines of angles that vary about as quickly as speckle does."""
    noise = np.random.default_rng(0).standard_normal((2, *shape), np.float32)
    noise = ndimage.gaussian_filter(noise, (0, 1.5, 1.5))
    return noise / np.hypot(*noise)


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
