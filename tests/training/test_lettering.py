"""The network that finds text is trained as it is run, on labels that lie where the ink is."""

import jax
import numpy as np
import pytest
from scipy import ndimage

from usjax.tracking import lettering
from usjax.training.lettering import fitting
from usjax.training.lettering.inscriptions import Ink, Inscription
from usjax.training.lettering.scenes import scene


@pytest.mark.parametrize("network", lettering.CHANNELS)
def test_training_and_the_product_run_one_network_at_any_size(network):
    rng, shipped = np.random.default_rng(0), lettering.shipped_weights(network)
    weights = fitting.initial_weights(channels := len(lettering.CHANNELS[network]), rng)
    assert jax.tree.map(np.shape, weights) == jax.tree.map(np.shape, shipped)
    features = rng.integers(-80, 80, (1, 64, 96, channels), np.int8)
    in_jax = jax.jit(lettering.judge, static_argnums=2)(weights, features, fitting.convolve)
    in_numpy = lettering.judge(jax.device_get(weights), features)
    np.testing.assert_allclose(in_numpy, in_jax, atol=1e-3)
    assert lettering.judge(shipped, features[:, :37, :5]).shape == (1, 10, 2)


def test_moving_text_is_burned_within_its_cover():
    words = Inscription("Roe", "DejaVuSans", 14, (30, 20), angle=30, speed=(3, -1))
    words.burn(frames := np.zeros((5, 48, 80), np.uint8), Ink(255))
    np.testing.assert_array_equal(frames.any(axis=0), words.cover((48, 80), frames=5) > 0)
    shift = np.subtract(*(ndimage.center_of_mass(frames[index]) for index in (4, 0)))
    np.testing.assert_allclose(shift, (-4, 12), atol=1e-6)


def test_the_shipped_network_agrees_with_the_labels_of_new_scenes(monkeypatch):
    # The limits below are those of this mix, whatever shares of hard scenes the training takes.
    monkeypatch.setattr("usjax.training.lettering.scenes.MOVING_SHARES", (0.04, 0.12))
    monkeypatch.setattr("usjax.training.lettering.backgrounds.DOPPLER_SHARE", 0.2)
    heart = 400 * ndimage.gaussian_filter(np.random.default_rng(0).random((20, 240, 300)), (0.5, 1, 2)) - 120
    scenes = [scene(heart.astype(np.uint8), np.random.default_rng([1, seed])) for seed in range(16)]
    features, words, weights = map(np.stack, zip(*scenes, strict=True))
    found = lettering.judge(lettering.shipped_weights("contrast"), features) > lettering.PROBABLE
    assert found[words].mean() > 0.75 and found[~words & (weights > 0)].mean() < 0.03
