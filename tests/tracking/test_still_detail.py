"""Faint ink that no network found is taken out of the pictures, and moving echoes are not."""

import numpy as np
import pytest
from scipy import ndimage

from usjax.plots.overlays import Screen
from usjax.tracking import as_bmode, blank_annotations
from usjax.training.lettering.inscriptions import Ink, Inscription

SHAPE = (200, 300)
EVERYWHERE = np.ones(SHAPE, bool)
WORDS = Inscription("Jane Roe", "DejaVuSans", 34, (150, 100), angle=20)


def speckle(level, count=24, seed=0):
    """Echoes that change wholly from frame to frame, as blood's do, and a white corner."""
    parts = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(2, count, *SHAPE)), (0, 0, 1, 1))
    frames = np.clip(level * np.hypot(*parts) / np.hypot(*parts).mean(), 0, 255).astype(np.uint8)
    frames[:, :20, :20] = 255
    return frames


def overlay(frames):
    return np.stack(list(Screen(as_bmode(frames, rf=False), EVERYWHERE).pictures(SHAPE)))


def blanked(frames):
    return blank_annotations(frames, showable=EVERYWHERE)


def trace_of_letters(frames):
    """How far the strokes stand from the pixels beside them, in the mean and in the deviation."""
    cover = WORDS.cover(SHAPE)
    beside = (WORDS.cover(SHAPE, 2) > 0.5) & (cover == 0)
    pictures = frames.mean(axis=0), frames.std(axis=0)
    return np.array([abs(each[cover > 0.9].mean() - each[beside].mean()) for each in pictures])


@pytest.mark.parametrize("show", [overlay, blanked])
@pytest.mark.parametrize(
    ("level", "ink"),
    [(60, Ink(181, 0.25)), (90, Ink(0, 0.3)), (3, Ink(16, 0.6)), (70, Ink(70, 0.5)), (70, Ink(70))],
    ids=["watermark", "dark watermark", "black on black", "as bright as the echoes", "and opaque"],
)
def test_faint_letters_leave_the_mean_and_the_deviation(level, ink, show):
    WORDS.burn(frames := speckle(level), ink)
    before, after = trace_of_letters(frames), trace_of_letters(show(frames))
    assert before.max() > 7 and after.max() < 0.1 * before.max()


@pytest.mark.parametrize("count", [2, 5, 24])
def test_moving_echoes_and_a_broad_wall_stay(count):
    frames = speckle(40, count)
    frames[:, :, 120:150] = speckle(90, count, seed=1)[:, :, 120:150]
    shown, filtered = blanked(frames)[:, 30:], ndimage.median_filter(frames, (1, 3, 3))[:, 30:]
    assert np.corrcoef(shown.ravel(), filtered.ravel())[0, 1] > (0.95 if count > 10 else 0.8)
    np.testing.assert_allclose(shown.mean(axis=(0, 1))[123:147], filtered[:, :, 123:147].mean(), rtol=0.1)


def test_what_is_hidden_has_no_effect_on_what_is_shown():
    frames, showable = speckle(60, 12), WORDS.cover(SHAPE, 2, box=True) == 0
    expected = blank_annotations(frames, showable=showable)
    WORDS.burn(frames, Ink(255))
    np.testing.assert_array_equal(blank_annotations(frames, showable=showable), expected)
    assert not blank_annotations(frames, showable=~EVERYWHERE).any()


@pytest.mark.parametrize(("scale", "kind"), [(1 / 255, np.float32), (1e6, np.float64), (257, np.uint16)])
def test_the_scale_of_grey_does_not_matter(scale, kind):
    frames = speckle(60, 12)
    shown = blanked((frames * float(scale)).astype(kind))
    assert shown.dtype == kind and np.abs(shown / scale - blanked(frames)).max() < 0.51
