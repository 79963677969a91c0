"""Simulated clips with known motion: hearts, deformed still pictures, and noise."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, UInt8
from PIL import Image
from scipy import ndimage

from usjax.simulation import Scanner, SimulatedHeart, hazy_heart, random_heart

LENGTHS = (5, 25, 49)
"""In frames. Each compiles a training step of its own."""
CONTOUR, POINTS = 49, 400
_LOST = 1e3  # How far off the truth is put, in pixels, where there is nothing to follow.


class KnownClip(NamedTuple):
    """Frames and true tracks. The first `CONTOUR` points lie along a line.

    Attributes:
        weights: Of each point in the loss on positions. Confidence is learned at all of them.
        tolerance: 2 mm in pixels, or as large a share of the view.
    """

    frames: UInt8[np.ndarray, "frame row column"]
    mask: Bool[np.ndarray, "row column"]
    tracks: Float[np.ndarray, "frame point 2"]
    weights: Float[np.ndarray, " point"]
    tolerance: float


def training_heart(seed: int) -> SimulatedHeart:
    """Three in five are hazy. Half start at end-diastole."""
    rng = np.random.default_rng([seed, 5])
    start = max(rng.uniform(-1, 1), 0)
    if seed % 5 < 3:
        return hazy_heart(seed, frames=LENGTHS[-1], start=start)
    return random_heart(seed, frames=LENGTHS[-1], start=start, difficulty=rng.uniform())


def clips_from(heart: SimulatedHeart, seed: int) -> Iterator[KnownClip]:
    """The whole cine, parts of it at other sizes and frame rates, and one clip that is no heart."""
    rng = np.random.default_rng([seed, 6])
    is_small = rng.random() < 0.35
    for length, small in (49, is_small), (25, not is_small), (25 if seed % 2 else 5, rng.random() < 0.3):
        stride = rng.choice([1, 1, 2]) if length < 49 else 1
        chosen = rng.integers(49 - stride * (length - 1)) + stride * np.arange(length)
        if rng.random() < 0.1:  # A file that plays faster than the scanner imaged.
            chosen = chosen[(np.arange(length) * rng.uniform(0.5, 0.95)).astype(int)]
        clip = _beating(heart, chosen[:: -1 if rng.random() < 0.2 else 1], rng)
        yield _shrunk(clip, 112 if rng.random() < 0.7 else int(rng.integers(128, 240))) if small else clip
    length = int(rng.choice(LENGTHS, p=[0.35, 0.55, 0.1]))
    yield _noise(length, rng) if seed % 6 == 0 else _deformed(heart, length, rng)


def _beating(heart: SimulatedHeart, chosen: np.ndarray, rng: np.random.Generator) -> KnownClip:
    mask = heart.sector
    line = heart.positions(heart.contour)[chosen]
    # The wall, its lining with the trabeculae, and anything in view.
    wall = np.argwhere(heart.myocardium)
    points = np.concatenate([rng.choice(wall, 180), rng.choice(np.argwhere(mask), POINTS - CONTOUR - 180)])
    points = points + rng.normal(0, 0.7e-3 / heart.spacing[0], points.shape)
    tracks = np.concatenate([line, heart.positions(points)[chosen]], axis=1)
    blood = heart.anatomy.echogenicity(heart.at_rest(points[180:], 0))[1]
    weights = np.r_[np.full(CONTOUR, 2), np.ones(180), np.where(blood, 0.03, 0.3)]
    weights *= np.where(_within(mask, tracks).all(axis=0), 1, 0.2)
    frames = heart.frames[chosen]
    if rng.random() < 0.3:  # Another grey map, which may clip at either end.
        levels = (np.arange(256) / 255) ** rng.uniform(0.7, 1.5) * rng.uniform(0.6, 1.6) - rng.uniform(
            0, 0.08
        )
        frames = np.rint(255 * levels.clip(0, 1)).astype(np.uint8)[frames]
    return KnownClip(frames, mask, tracks, weights, 2e-3 / heart.spacing[0])


def _shrunk(clip: KnownClip, side: int) -> KnownClip:
    def resized(picture: np.ndarray) -> np.ndarray:
        return np.asarray(Image.fromarray(picture).resize((side, side), Image.Resampling.BOX))

    scale = side / np.array(clip.mask.shape)
    frames, mask = np.array([resized(each) for each in clip.frames]), resized(np.uint8(255) * clip.mask) > 127
    return KnownClip(
        frames, mask, (clip.tracks + 0.5) * scale - 0.5, clip.weights, clip.tolerance * scale.mean()
    )


def _deformed(heart: SimulatedHeart, length: int, rng: np.random.Generator) -> KnownClip:
    """A picture that shifts, turns, stretches and ripples along an open path. Part of it may be replaced."""
    if rng.random() < 0.4:
        picture, mask = heart.frames[0].astype(np.float32), heart.sector
    else:
        mask = np.ones(rng.integers(80, 280) + rng.integers(0, 80, 2), bool)
        picture = _speckle(mask.shape, rng.uniform(0.7, 2.5) * rng.uniform(1, 1.6, 2), rng)
    shape, size = mask.shape, max(mask.shape)
    pixels = np.indices(shape, np.float32)
    centred = pixels - np.array(shape, np.float32)[:, None, None] / 2
    vigour = rng.choice([0.03, 0.3, 1, 1]) * min(length / 16, 1)
    gradient = rng.normal(0, 0.07, (2, 2)) + rng.normal(0, 0.1) * np.array([[0, 1], [-1, 0]])
    fields = [np.tensordot(gradient, centred, 1), rng.normal(0, 0.03 * size, (2, 1, 1)) + 0 * centred]
    ripple = rng.choice([0, 0.002, 0.006]) * size
    for knots in rng.integers(3, 9, 8):
        coarse = rng.normal(0, ripple * 3 / knots, (2, knots, knots)).astype(np.float32)
        fields.append(np.array([Image.fromarray(each).resize(shape[::-1]) for each in coarse]))
    turns = np.r_[rng.uniform(0.1, 0.7, 2), rng.uniform(0.2, 1 + length / 8, 8)]
    course = np.sin(np.outer(np.linspace(0, 2 * np.pi, length), turns) + rng.uniform(0, 7, 10))
    # Each frame shows the picture at its pixels plus a shift, so the tracks are found by fixed-point steps.
    shifts = np.tensordot(vigour * (course - course[0]), np.array(fields), 1).astype(np.float32)

    ends = rng.uniform(0.3, 0.7, (2, 2)) * shape
    points = np.r_[np.linspace(ends[0], ends[1], CONTOUR), rng.choice(np.argwhere(mask), POINTS - CONTOUR)]
    tracks, frames = np.repeat(points[None], length, axis=0), []
    noise, grain = rng.uniform(0, 5) ** 2, rng.uniform(0, 1.3)
    replaced = np.hypot(*(pixels - (rng.random(2) * shape)[:, None, None])) < rng.uniform(0.15, 0.4) * size
    onset, other = rng.integers(1, 4 * length), _speckle(shape, np.full(2, 1.6), rng)
    picture = ndimage.spline_filter(picture, 2, np.float32)
    for index, (shift, track) in enumerate(zip(shifts, tracks, strict=True)):
        for _ in range(12):
            track[:] = points - np.array([_read(each, track.T, 1) for each in shift]).T
        frame = _read(picture, pixels + shift, 2)
        frame = np.where(replaced, other, frame) if index >= onset else frame
        frames.append(frame + noise * _smooth_noise(shape, np.full(2, grain), rng))
    lost = np.maximum.accumulate(_within(replaced, tracks) & (np.arange(length) >= onset)[:, None])
    weights = _within(mask, tracks).all(axis=0) * ~lost[-1] + 0.0
    return KnownClip(
        _grey(np.array(frames) * mask), mask, tracks + _LOST * lost[..., None], weights, size / 90
    )


def _noise(length: int, rng: np.random.Generator) -> KnownClip:
    """A probe in air: noise that the scanner's persistence makes last for a few frames."""
    mask = Scanner(shape=(240, 300), angle=rng.uniform(1, 1.6)).sector | (rng.random() < 0.3)
    widths, persistence = rng.uniform(0.4, 2) * rng.uniform(1, 2, 2), rng.uniform(0, 0.9)
    frames = [_smooth_noise(mask.shape, widths, rng)]
    for _ in range(length - 1):
        frames.append(
            persistence * frames[-1] + (1 - persistence**2) ** 0.5 * _smooth_noise(mask.shape, widths, rng)
        )
    gain = 1 + rng.uniform(-0.5, 0.5) * np.linspace(-1, 1, len(mask))[:, None]
    tracks = np.repeat(rng.choice(np.argwhere(mask), POINTS)[None] + 0.0, length, axis=0)
    tracks[1:] += _LOST
    levels = rng.uniform(5, 35) * gain * (rng.uniform(0.5, 4) + np.array(frames))
    return KnownClip(_grey(levels * mask), mask, tracks, np.zeros(POINTS), 3.0)


def _speckle(shape: tuple[int, ...], widths: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    amplitude = np.hypot(*(_smooth_noise(shape, widths, rng) for _ in range(2))) ** rng.uniform(0.3, 1)
    return 20 + 200 * amplitude / amplitude.max()


def _smooth_noise(shape: tuple[int, ...], widths: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    field = ndimage.gaussian_filter(rng.standard_normal(shape, np.float32), widths)
    return field / field.std()


def _read(picture: np.ndarray, places: np.ndarray, order: int) -> np.ndarray:
    return ndimage.map_coordinates(picture, places, order=order, mode="mirror", prefilter=False)


def _within(mask: np.ndarray, tracks: np.ndarray) -> Bool[np.ndarray, "frame point"]:
    return ndimage.map_coordinates(mask, np.moveaxis(tracks, -1, 0), order=0)


def _grey(levels: np.ndarray) -> np.ndarray:
    return np.rint(levels.clip(0, 255)).astype(np.uint8)
