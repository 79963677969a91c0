"""Simulated clips with no text, which the network must leave alone. Many are harder than hearts."""

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from usjax.simulation import hazy_heart, random_heart
from usjax.tracking.screens import Picture
from usjax.training.lettering.copies import Frames, resized

SIDE, FRAMES = 160, 20
DOPPLER_SHARE = 0.27
"""Of the clips, those with colour Doppler, whose mottle hides text well."""
Generator = np.random.Generator


def training_heart(seed: int) -> Frames:
    if seed % 2:
        return hazy_heart(seed, frames=FRAMES).frames
    return random_heart(seed, frames=FRAMES, difficulty=seed // 2 % 4 / 3).frames


def background(heart: Frames, count: int, rng: Generator) -> Frames:
    """`count` frames of part of this heart or of a phantom, on a random scanner, `SIDE` pixels square."""
    frames = _phantom(count, rng) if rng.random() < 0.3 else _part_of(heart, count, rng)
    if rng.random() < 0.6:  # The chest wall and its reverberations stand still.
        still = (_field(3, rng) - rng.uniform(0.1, 0.7)) * rng.choice([3, 3, 40])
        still = np.clip(still, 0, rng.choice([1, rng.uniform(0.6, 1)]))
        frames += still * (frames[0] - frames)
    if count > 3 and rng.random() < 0.15:  # The file plays faster than the scanner imaged.
        frames = frames[(np.arange(count) * rng.uniform(0.5, 0.9)).astype(int)]
    frames = _displayed(frames, rng)
    if rng.random() < DOPPLER_SHARE:
        _add_doppler(frames, rng)
    if rng.random() < 0.25:
        _add_lines(frames, rng)
    return np.clip(frames, 0, 255).astype(np.uint8)


def _part_of(heart: Frames, count: int, rng: Generator) -> np.ndarray:
    step = rng.choice([1, 1, FRAMES // count])
    frames = heart[rng.integers(FRAMES - step * (count - 1)) :: step][:count]
    rows = np.exp(rng.uniform(np.log(200), np.log(800))) if rng.random() < 0.8 else rng.uniform(100, 200)
    sides = (SIDE * len(heart[0]) / rows * np.exp(rng.normal(0, 0.12, 2))).astype(int)
    # The near field has the finest speckle, and the stillest.
    shares = (0, rng.uniform(0.4, 0.6)) if rng.random() < 0.3 else np.add(rng.beta(2, 3, 2), (0, 0.1))
    top, left = (np.subtract(frames.shape[1:], sides) * shares).astype(int)
    box = int(left), int(top), int(left + sides[1]), int(top + sides[0])  # Pillow refuses NumPy integers.
    parts = [Image.fromarray(each).crop(box) for each in frames]
    # Some exports shrink frames with no antialiasing.
    method = Image.Resampling.NEAREST if rows < len(heart[0]) and rng.random() < 0.2 else None
    frames = np.stack([np.asarray(each.resize((SIDE, SIDE), method), np.float32) for each in parts])
    return frames.swapaxes(1, 2) if rng.random() < 0.04 else frames[:, :: rng.choice([1, -1], p=[0.9, 0.1])]


def _phantom(count: int, rng: Generator) -> np.ndarray:
    """Uniform speckle that slides, often finer and sharper than a heart's."""
    noise, width = rng.standard_normal((2, SIDE + 112, SIDE + 112), np.float32), rng.uniform(0.6, 2)
    real, imaginary = ndimage.gaussian_filter(noise, (0, width, width * max(1, rng.uniform(0.5, 2.2))))
    envelope = np.hypot(real, imaginary * (rng.random() < 0.7))
    envelope /= envelope.mean()
    if rng.random() < 0.5:
        tissue = rng.uniform(70, 140) + rng.uniform(50, 160) * np.log10(envelope + 1e-3)
    else:
        tissue = rng.uniform(0, 40) + rng.uniform(20, 110) * envelope ** rng.uniform(0.5, 1.1)
    speed, parts = rng.uniform(-2.8, 2.8, 2) * rng.choice([0, 0.3, 1, 1], 2), []
    for index in range(count):
        (top, left), (down, across) = np.divmod(55 + index * speed, 1)
        part = tissue[int(top) :, int(left) :][: SIDE + 1, : SIDE + 1]
        part = part[:-1] + np.float32(down) * (part[1:] - part[:-1])
        parts.append(part[:, :-1] + np.float32(across) * (part[:, 1:] - part[:, :-1]))
    frames = np.stack(parts)
    if rng.random() < 0.6:
        frames += rng.uniform(0.5, 6) * rng.standard_normal(frames.shape, np.float32)
    if rng.random() < 0.3:
        frames *= np.clip(2.5 * _field(rng.integers(3, 9), rng) - 0.3, 0.1, 1.8)
    rows, columns = np.indices((SIDE, SIDE)) - rng.uniform([-150, 20], [20, SIDE - 20])[:, None, None]
    radius, near = np.hypot(rows, columns), rng.uniform(0, 80)
    fan = (np.abs(np.arctan2(columns, rows)) < rng.uniform(0.5, 0.9)) & (radius < rng.uniform(150, 350))
    return (fan & (radius > near)) * np.clip(frames, 0, 255)


def _displayed(frames: np.ndarray, rng: Generator) -> np.ndarray:
    """After speckle reduction or edge enhancement, and a grey map."""
    choice = rng.random()
    if choice < 0.45:
        size = 3 if choice < 0.3 else rng.choice([5, 7])
        detail = frames - ndimage.uniform_filter(frames, (1, size, size))
        if choice < 0.2:
            frames = frames + np.float32(rng.uniform(0, 1.5)) * detail
        else:  # Weak detail goes, and bright specks and edges stay.
            least = np.float32(rng.uniform(4, 30))
            frames = frames - np.float32(rng.uniform(0.6, 1)) * np.clip(detail, -least, least)
    black, gain, gamma = (
        rng.choice([0, rng.uniform(0, 70)]),
        np.exp(rng.uniform(-0.5, 0.9)),
        rng.uniform(0, 2.2),
    )
    levels = 200 * gain * (np.maximum(np.arange(256) - black, 0) / 200) ** max(gamma, 1)
    return np.minimum(levels, 255).astype(np.float32)[np.clip(frames, 0, 255).astype(np.uint8)]


def _add_doppler(frames: np.ndarray, rng: Generator) -> None:
    """Colour Doppler's luma: patches with sharp edges, mottled where the flow is turbulent."""
    box, cells, grain = np.minimum(_field(3, rng) - 0.5, 0), rng.integers(4, 30), rng.integers(12, 140)
    steady, share, (low, high) = _field(cells, rng), rng.random(), np.sort(rng.uniform(20, 230, 2))
    wraps, shape = rng.choice([1, 1, 1.5, 2.5]), (int(grain), max(int(grain // rng.integers(1, 4)), 2))
    for frame in frames:
        jet = share * steady + (1 - share) * _field(cells, rng) + box > 0.5
        mottle = resized(rng.random((1, *shape), np.float32), (SIDE, SIDE))[0]
        frame[jet] = low + (high - low) * (wraps * np.clip(mottle[jet], 0, 0.999) % 1)


def _add_lines(frames: np.ndarray, rng: Generator) -> None:
    """A Doppler box or a cursor, which may be dotted."""
    corners = rng.uniform(-30, SIDE + 30, (rng.integers(2, 5), 2))
    pen = ImageDraw.Draw(page := Image.new("1", (SIDE, SIDE)))
    if rng.random() < 0.3:
        for dot in np.linspace(corners[0], corners[1], rng.integers(5, 20)):
            pen.circle(dot.tolist(), 1, 1)
    else:
        pen.line(corners.ravel().tolist(), 1, int(rng.integers(1, 3)))
    frames[:, np.asarray(page)] = rng.uniform(120, 255)


def _field(cells: int | np.integer, rng: Generator) -> Picture:
    """Smooth random values from about 0 to 1."""
    return resized(rng.random((1, cells, cells), np.float32), (SIDE, SIDE))[0]
