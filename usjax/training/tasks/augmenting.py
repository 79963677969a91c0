"""Random changes to a training pair. A stored run resumes with the same draws, so their order is fixed."""

import functools
import math
from collections.abc import Mapping
from fractions import Fraction
from typing import TypeAlias

import numpy as np
from jaxtyping import Float, Num

from usjax.enhancement.domains import Pixel
from usjax.models.view import View
from usjax.training.tasks.other_probes import as_another_probe, random_scale
from usjax.training.tasks.unet import Augmentation

Images: TypeAlias = dict[str, Num[np.ndarray, "_z _x"]]
"""The `input` and the `target`, in that order."""
_NOISE_STARTS = 2**20


def cropped(
    images: Images,
    view: View,
    pixel: Pixel,
    settings: Augmentation,
    units: Mapping[str, float],
    rng: np.random.Generator,
) -> tuple[Images, View]:
    """A random crop of each image over its `units`, perhaps mirrored and from another probe, and its view."""
    whole = images["input"].shape
    shape = [min(pair) for pair in zip(whole, (*settings.crop, *whole[len(settings.crop) :]), strict=True)]
    scale = random_scale(settings.stretch, rng) if settings.stretch else Fraction(1)
    window = [slice(0, full) for full in whole]
    for axis in range(len(settings.crop)):
        length = min(math.ceil(shape[axis] / scale), whole[axis])
        room = whole[axis] - length
        beyond = int(room * settings.edges)
        start = int(np.clip(rng.integers(room + 2 * beyond + 1) - beyond, 0, room))
        window[axis] = slice(start, start + length)
    # A mirrored scene, or one of the opposite polarity, is as likely. One upside down is not.
    side, polarity = (2 * int(rng.integers(2)) - 1 for _ in range(2)) if settings.flip else (1, 1)
    images = {
        name: np.asarray(image[tuple(window)], np.float32)[:, ::side] / np.float32(polarity * units[name])
        for name, image in images.items()
    }
    view = view.moved(window[0].start * pixel[0], window[1].start * pixel[1])
    view = view if side > 0 else view.mirrored((images["input"].shape[1] - 1) * pixel[1])
    if settings.stretch or settings.pulse_db:
        pair = np.stack(list(images.values()))
        pair, view = as_another_probe(pair, view, pixel, scale, shape, settings.pulse_db, rng)
        images = dict(zip(images, pair, strict=True))
    return images, view


def as_scanned(images: Images, settings: Augmentation, reference: float, rng: np.random.Generator) -> None:
    """Give the images a scanner's TGC, noise and blank margins, in place. `reference` is speckle's level."""
    if span := settings.gain_db:
        sliders = rng.uniform(-span, span, 3)
        gain = 10 ** (np.interp(np.linspace(0, 2, len(images["input"])), [0, 1, 2], sliders) / 20)
        for image in images.values():
            image *= gain.astype(np.float32)[:, None]
    if (most := settings.noise_db) is not None:
        level = reference * 10 ** (rng.uniform(most - 60, most) / 20)
        draw, image = _reused_noise if settings.reuse_noise else _new_noise, images["input"]
        np.add(image, np.float32(level) * draw(image.shape, rng), out=image, where=image != 0)
    if settings.blank and rng.random() < settings.blank:
        _blank_margins(list(images.values()), rng)


def _new_noise(shape: tuple[int, ...], rng: np.random.Generator) -> Float[np.ndarray, "z x"]:
    return rng.standard_normal(shape, np.float32)


def _reused_noise(shape: tuple[int, ...], rng: np.random.Generator) -> Float[np.ndarray, "z x"]:
    """A random stretch of one long draw. A GPU can train on images sooner than new noise can be drawn."""
    first, pixels = rng.integers(_NOISE_STARTS), math.prod(shape)
    return _white_noise(pixels)[first : first + pixels].reshape(shape)


@functools.lru_cache(4)
def _white_noise(pixels: int) -> Float[np.ndarray, " sample"]:
    return np.random.default_rng(0).standard_normal(pixels + _NOISE_STARTS, np.float32)


def _blank_margins(images: list[np.ndarray], rng: np.random.Generator) -> None:
    """Set all but one rectangle to 0, as if the user had beamformed only that region."""
    for axis, length in enumerate(images[0].shape):
        kept = int(length * rng.uniform(0.25, 1))
        first = rng.integers(length - kept + 1)
        for image in images:
            lines = np.moveaxis(image, axis, 0)
            lines[:first] = lines[first + kept :] = 0
