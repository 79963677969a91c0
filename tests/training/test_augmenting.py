import numpy as np
import pytest
from scipy import signal

from tests.training import pairs
from usjax.models import View
from usjax.training import EnhancerTask, load_config
from usjax.training.tasks.augmenting import cropped
from usjax.training.tasks.unet import Augmentation

PIXEL, UNITS = (1 / 8, 1 / 3), {"input": 1.0, "target": 1.0}
VIEW = View(top=10.0, left=-20.0, aperture=64.0, pitch=1.0, width=0.9, waves=1, steering=0.1, spread=0.0)


@pytest.mark.parametrize("reuse", [False, True])
def test_blanked_margins_are_blank_in_both_images_and_get_no_noise(reuse):
    settings = {"augmentation.crop": [12, 8], "augmentation.blank": 1, "augmentation.noise_db": 0}
    settings["augmentation.reuse_noise"] = reuse
    task = EnhancerTask(load_config(overrides=settings), pairs.examples(), pairs.setup())
    rng, ones = np.random.default_rng(0), np.ones(pairs.setup().grid.shape, "f")
    for _ in range(10):
        crop = task.prepare({"input": ones, "target": ones}, rng)
        kept = crop["target"] != 0
        np.testing.assert_array_equal(crop["input"] != 0, kept)
        np.testing.assert_array_equal(kept, np.outer(kept.any(axis=1), kept.any(axis=0)))
        assert 0 < kept.mean() < 1 and (crop["input"] != crop["target"])[kept].mean() > 0.9
    assert (ones == 1).all()


def test_a_random_gain_varies_with_depth_alone_and_is_the_same_in_both_images():
    settings = {"augmentation.crop": [], "augmentation.flip": False, "augmentation.gain_db": 5}
    task = EnhancerTask(load_config(overrides=settings), pairs.examples(), pairs.setup())
    rng, ones = np.random.default_rng(0), np.ones(pairs.setup().grid.shape, "f")
    crops = [task.prepare({"input": ones, "target": ones}, rng) for _ in range(20)]
    before, after = (20 * np.log10([crop[name] for crop in crops]) for name in ("input", "target"))
    np.testing.assert_array_equal(before, after)
    assert not np.ptp(before, axis=2).any() and np.ptp(before, axis=1).all()
    assert 4 < np.abs(before).max() <= 5


def echo(view, shape, scale=1.0, side=1):
    """Of a tilted point at (2, 31) true wavelengths, where each is `scale` stated ones."""
    z = (view.top + PIXEL[0] * np.arange(shape[0])[:, None]) / scale - 31
    x = side * (view.left + PIXEL[1] * np.arange(shape[1])) / scale - 2
    return np.float32(np.exp(-(z**2) - x**2 / 2) * np.cos(2 * np.pi * (1.9 * z + 0.3 * x)))


def test_a_stretched_crop_is_the_image_that_its_view_describes():
    image, settings = echo(VIEW, (320, 130)), Augmentation(crop=(256, 104), stretch=0.2, edges=0.4)
    images, rng, scales = {"input": image + 1e-6, "target": 2 * image}, np.random.default_rng(0), []
    for _ in range(20):
        crop, view = cropped(images, VIEW, PIXEL, settings, UNITS, rng)
        scales.append(scale := view.pitch / VIEW.pitch)
        assert (view.aperture, view.width) == pytest.approx((64 * scale, 0.9 * scale))
        expected = echo(view, (256, 104), scale, np.sign(view.steering))
        expected *= np.sign(np.vdot(expected, crop["input"]))  # Its polarity is random too.
        np.testing.assert_allclose([crop["input"], crop["target"] / 2], [expected] * 2, atol=2e-3)
    assert 1 / 1.22 < min(scales) < 0.9 < 1.1 < max(scales) < 1.22


def test_another_pulse_changes_both_spectra_alike_and_keeps_the_level_and_the_blanks():
    rng, settings = np.random.default_rng(0), Augmentation(crop=(), flip=False, pulse_db=6)
    pulse = echo(VIEW._replace(top=29.0, left=0.0), (33, 13))
    speckle = signal.fftconvolve(rng.standard_normal((400, 100)), pulse, "same").astype("f")
    speckle[:40] = 0
    frequencies = []
    for _ in range(8):
        crop, view = cropped({"input": speckle, "target": speckle / 2}, VIEW, PIXEL, settings, UNITS, rng)
        assert view == VIEW and not crop["input"][:40].any() and crop["input"][40:].all()
        np.testing.assert_allclose(crop["target"], crop["input"] / 2, atol=1e-4)
        assert crop["input"].std() == pytest.approx(speckle.std(), rel=0.02)
        power = (np.abs(np.fft.rfft(crop["input"], axis=0)) ** 2).sum(axis=1)
        frequencies.append(np.average(np.fft.rfftfreq(400, PIXEL[0]), weights=power))
    assert min(frequencies) < 1.88 and max(frequencies) > 1.92


def test_with_edges_crops_often_reach_the_images_edges():
    images, rng = dict.fromkeys(UNITS, np.ones((110, 8), "f")), np.random.default_rng(0)
    settings = Augmentation(crop=(10,), edges=0.5)
    tops = np.array([cropped(images, VIEW, PIXEL, settings, UNITS, rng)[1].top for _ in range(400)])
    assert np.mean(tops == 10) == pytest.approx(0.25, abs=0.06)
    assert np.mean(tops == 22.5) == pytest.approx(0.25, abs=0.06)
