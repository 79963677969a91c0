"""A drawn ventricle that shrinks evenly towards its apex, so that every part of it has one known strain."""

import numpy as np
from scipy import ndimage, spatial

from tests.tracking.scenes import SHAPE, speckle

APEX = np.array([28.0, 88.0])


def arch(left=32, right=32, length=90):
    """The middle of the wall, from the left end through the apex. Its sides are `left` and `right` wide."""
    angle = np.linspace(-1.85, 1.85, 201)
    depth = length * (1 - np.cos(angle)) / (1 - np.cos(1.85))
    return APEX + np.c_[depth, np.where(angle < 0, left, right) * np.sin(angle)]


def picture(wall, level=1, around=0.3):
    pixels = np.indices(SHAPE).reshape(2, -1).T
    distance = spatial.KDTree(wall).query(pixels)[0].reshape(SHAPE)
    return speckle(0) * np.where(distance < 7, level, around)


def contraction(phase):
    """From 0 at end-diastole to 1, with a pause in filling before the atrial kick."""
    rises = (
        np.sin(np.pi / 2 * np.clip((phase % 1 - a) / b, 0, 1)) ** 2
        for a, b in [(0, 1 / 3), (0.4, 0.25), (0.8, 0.2)]
    )
    return np.array([1, -0.75, -0.25]) @ np.array(list(rises))


def scales(phases, shortenings=(0.15,), creep=0.0):
    """The ventricle's size at each phase, in beats. It also grows by `creep` in each beat."""
    beats = np.floor(phases).astype(int)
    return 1 - np.take(shortenings, beats, mode="wrap") * contraction(phases) + creep * (phases - phases[0])


def beating(sizes):
    still, rng = picture(arch()), np.random.default_rng(0)
    frames = [
        ndimage.affine_transform(still, [1 / s] * 2, APEX * (1 - 1 / s), order=1, mode="mirror")
        for s in sizes
    ]
    echoes = np.clip(frames + rng.normal(0, 3, (len(sizes), *SHAPE)), 0, 255).astype(np.uint8)
    return np.pad(echoes[:, 8:-8, 8:-8], [(0, 0), (8, 8), (8, 8)])  # On a black screen.
