"""SpeckleDNet, its inputs, its scores and its baselines, each against something independent."""

import jax
import numpy as np
import pytest
from scipy import stats
from skimage import feature
from sklearn import metrics

from tests.rounding import FORMATS, rounded
from usjax.evaluation.texture import texture_features
from usjax.metrics.classification import classification_scores, curves
from usjax.models import SpeckleDNet
from usjax.models.specklednet import _similarity
from usjax.tracking.trackability import corner_strength, network_input


def shapes(model):
    inputs = [np.zeros((3, side, side), np.float32) for side in model.input_sizes]
    return jax.eval_shape(model.init_with_output, jax.random.key(0), *inputs)


@pytest.mark.parametrize(
    ("options", "count"),
    [({}, 3_063_489), ({"complementary_width": 10}, 3_149_217), ({"complementary_width": 16}, 3_260_865)],
)
def test_the_papers_parameter_counts(options, count):
    assert SpeckleDNet(**options).input_sizes == (30, 40)
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes(SpeckleDNet(**options))[1])) == count


@pytest.mark.parametrize(
    ("main", "size", "layers"), [("three", 14, 0), ("four", 14, 2), ("five", 30, 6), ("four", 46, 4)]
)
def test_the_searched_architectures_give_a_logit_each(main, size, layers):
    assert shapes(SpeckleDNet(main, 2, size, layers, correlation=layers > 0))[0].shape == (3,)


def test_the_cpus_products_in_training_are_the_convolutions():
    model, rng = SpeckleDNet("three", 2, 14, 2, dropout=0), np.random.default_rng(0)
    inputs = [rng.random((3, side, side), np.float32) for side in model.input_sizes]
    weights = jax.tree.map(lambda leaf: rng.normal(0, 0.3, leaf.shape).astype(np.float32), shapes(model)[1])
    trained, plain = (
        jax.jit(model.apply, static_argnums=3)(weights, *inputs, each) for each in (True, False)
    )
    np.testing.assert_allclose(trained, plain, rtol=1e-4)


def test_bad_inputs_are_named():
    target, key = np.zeros((1, 30, 30), np.float32), jax.random.key(0)
    with pytest.raises(ValueError, match=r"takes \(batch, 30, 30\) and \(batch, 40, 40\)"):
        SpeckleDNet().init(key, target)
    with pytest.raises(TypeError, match="divide"):
        SpeckleDNet(complementary_layers=0).init(key, target.astype(np.uint8))
    with pytest.raises(ValueError, match="too small"):
        SpeckleDNet("five", size=14).check()


def test_the_correlation_path_starts_from_normalised_correlation():
    region = np.random.default_rng(0).random((1, 40, 40), np.float32)
    target = region[:, 13:33, 8:28]
    found = _similarity(target, region, 17)[0, ..., 0]
    np.testing.assert_allclose(found, feature.match_template(region[0], target[0])[2:-2, 2:-2], atol=1e-3)


@pytest.mark.parametrize("format", FORMATS)
def test_an_accelerator_correlates_faint_speckle_beside_a_bright_edge(format):
    region = 0.1 * np.random.default_rng(0).random((1, 40, 40), np.float32)
    region[:, :, 30:] += 0.9
    target = region[:, 13:33, 8:28]
    with rounded(format):
        found = _similarity(target, region, 17)[0, ..., 0]
    np.testing.assert_allclose(found, _similarity(target, region, 17)[0, ..., 0], atol=1e-4)


@pytest.mark.parametrize("size", [12, 48])
def test_resizing_is_jaxs(size):
    window = np.random.default_rng(0).integers(256, size=(size, size), dtype=np.uint8)
    expected = jax.image.resize(window / 255, (30, 30), "linear")
    np.testing.assert_allclose(network_input(window, 30), expected, atol=1e-5)


def test_corner_strength_is_the_smaller_eigenvalue():
    rows, columns = np.indices((60, 60))
    assert abs(corner_strength(3.0 * rows + columns)[30, 30]) < 1e-3  # A slope fixes only one direction.
    # The gradient of x y is (y, x), whose variance over 15 pixels is (15² − 1) / 12. Sobel's gain is 8.
    saddle = corner_strength((rows - 30.0) * (columns - 30.0))
    assert saddle[30, 30] == pytest.approx(64 * 224 / 12, rel=1e-4)


def test_texture_features_are_scikit_images():
    patch = np.random.default_rng(0).integers(90, 110, size=(20, 20), dtype=np.uint8)
    matrices = feature.graycomatrix(patch, [1, 3, 7], np.arange(4) * np.pi / 4, symmetric=True, normed=True)
    names = "ASM", "contrast", "correlation", "homogeneity"
    second = np.array([feature.graycoprops(matrices, name).mean(axis=1) for name in names]).T
    pixels = patch.ravel().astype(float)
    first = pixels.mean(), pixels.var(), stats.skew(pixels), stats.kurtosis(pixels, fisher=False)
    np.testing.assert_allclose(texture_features(patch), [*first, *second.ravel()], atol=1e-9)
    assert np.isfinite(texture_features(np.zeros((5, 5), np.uint8))).all()


def test_scores_are_scikit_learns():
    rng = np.random.default_rng(0)
    labels = rng.random(300) < 0.4
    scores = np.round(labels + rng.normal(0, 0.7, 300), 1)  # With ties.
    curve = curves(scores, labels)
    found, called = classification_scores(scores, labels, curve.threshold()), scores >= curve.threshold()
    assert found["auprc"] == pytest.approx(metrics.average_precision_score(labels, scores))
    assert found["auroc"] == pytest.approx(metrics.roc_auc_score(labels, scores))
    for name in "accuracy", "precision", "recall", "f1":
        assert found[name] == pytest.approx(getattr(metrics, f"{name}_score")(labels, called))
    every = [classification_scores(scores, labels, value) for value in np.unique(scores)]
    assert found["f1"] == max(each["f1"] for each in every)
    precise = max((each for each in every if each["precision"] >= 0.9), key=lambda each: each["recall"])
    assert classification_scores(scores, labels, curve.threshold(0.9))["recall"] == precise["recall"]
    assert curves([2.0, 1.0], [0, 1]).threshold(0.9) > 2


def test_glorot_weights_are_uniform_within_glorots_limit():
    network = SpeckleDNet("three", 4, 10, 0, initialization="glorot")
    for name, layer in network.init(jax.random.key(0), np.zeros((1, 10, 10), np.float32))["params"].items():
        *window, inputs, outputs = layer["kernel"].shape
        shares = np.abs(layer["kernel"]) / np.sqrt(6 / (np.prod(window) * (inputs + outputs)))
        assert 0.9 < shares.max() <= 1, name
        assert shares.mean() == pytest.approx(0.5, abs=0.1), name
        assert not np.any(layer["bias"])
