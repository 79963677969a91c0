import contextlib
import functools
import re
import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.reference_losses import PAPER, exact_histogram, exact_kl, exact_mslae, exact_total
from tests.rounding import rounded
from usjax import losses

IMAGES = {"axis": (-2, -1)}


@pytest.fixture(params=["cpu", "accelerator"])
def platform(request):
    """Each platform's form in turn: the accelerator's with any product rounded as a TPU would round it."""
    with contextlib.nullcontext() if request.param == "cpu" else rounded("bfloat16"):
        yield request.param


def tissue(seed, shape=(48, 40)):
    """Speckle whose echogenicity spreads by 12 dB."""
    rng = np.random.default_rng(seed)
    return (rng.normal(size=shape) * 10 ** rng.normal(0, 0.6, shape)).astype(np.float32)


def assert_close(actual, expected, tolerance):
    error = np.linalg.norm(np.asarray(actual) - expected)
    assert error <= tolerance * np.linalg.norm(expected), error / np.linalg.norm(expected)


@functools.cache
def with_gradients(loss, **constants):
    return jax.jit(jax.value_and_grad(functools.partial(loss, **constants), (0, 1)))


def assert_exact(prediction, target, **constants):
    value, gradients = with_gradients(losses.echogenicity_kl, **constants)(prediction, target)
    for actual, expected in zip((value, *gradients), exact_kl(prediction, target, **constants), strict=True):
        assert_close(actual, expected, 2e-4 if actual.ndim else 5e-5)
    floor_db = constants.get("floor_db", -60.0)
    value, (gradient, _) = with_gradients(losses.mslae, floor_db=floor_db)(prediction, target)
    for actual, expected in zip((value, gradient), exact_mslae(prediction, target, floor_db), strict=True):
        assert_close(actual, expected, 1e-5)


def with_outliers(image):
    image = image.copy()
    image[0, :6] = 1e4, -1e6, 1e12, 1e30, 1e-30, 0
    return image


PREDICTIONS = {
    "unrelated": lambda target: tissue(9, target.shape),
    "brighter": lambda target: 2.7 * target,
    "noisy": lambda target: target + 0.1 * tissue(9, target.shape),
    "gain of 1e-2": lambda target: 1.01 * target,
    "gain of 1e-4": lambda target: 1.0001 * target,
    "noise of 1e-4": lambda target: target * (1 + 1e-4 * tissue(9, target.shape)),
    "opposite": lambda target: -1.001 * target,
    "half under the floor": lambda target: 2e-3 * target,
    "half over the limit": lambda target: 2e3 * target,
    "outliers": lambda target: with_outliers(0.1 * target),
}


@pytest.mark.optimized
@pytest.mark.parametrize("shape", [(48, 40), (1, 7)])
@pytest.mark.parametrize("case", PREDICTIONS)
def test_value_and_gradients_match_float64(case, shape, platform):
    for seed in range(3):
        target = tissue(seed, shape)
        assert_exact(PREDICTIONS[case](target), target)


@pytest.mark.parametrize(
    "constants",
    [
        {"floor_db": -40.0, "limit_db": 50.0, "bins": 25, "steepness": 0.2},
        {"floor_db": -100.0, "limit_db": 30.0, "bins": 200, "steepness": 3.0},  # tails underflow float32
    ],
)
def test_other_constants_match_float64(constants, platform):
    target = tissue(0)
    for case in ("unrelated", "brighter", "gain of 1e-4", "half under the floor", "outliers"):
        assert_exact(PREDICTIONS[case](target), target, **constants)


def test_total_weights_the_two_terms():
    prediction, target = 2 * tissue(1), tissue(0)
    assert_close(losses.kld_mslae(prediction, target), exact_total(prediction, target), 1e-5)
    expected = exact_mslae(prediction, target, -50)[0] + 3 * exact_kl(prediction, target, floor_db=-50)[0]
    assert_close(losses.kld_mslae(prediction, target, kl_weight=3, floor_db=-50), expected, 1e-5)


def test_soft_histogram_and_signed_log_follow_the_printed_equations(platform):
    image = tissue(0).astype(float)
    delta = 20 * np.log10(np.maximum(1e-3, np.abs(image))).reshape(-1, 1) - (-60 + 3 * (np.arange(40) + 0.5))
    mass = (1 / (1 + np.exp(-0.5 * (delta + 1.5))) - 1 / (1 + np.exp(-0.5 * (delta - 1.5)))).sum(0)
    np.testing.assert_allclose(losses.soft_histogram(image), mass / mass.sum(), rtol=2e-5)
    signed = np.sign(image) * np.log(1e-3 / np.maximum(1e-3, np.abs(image))) / np.log(1e-3)
    np.testing.assert_allclose(losses.signed_log(7 * image, reference=7), signed, atol=1e-6)

    log_share, slopes = exact_histogram(image, **PAPER)
    gradient = jax.jit(jax.grad(lambda x: jnp.log(losses.soft_histogram(x)[22])))(image)
    assert_close(gradient.ravel(), slopes[:, 22] - slopes @ np.exp(log_share), 2e-4)


def test_reference_makes_the_loss_independent_of_scale():
    prediction, target = 2 * tissue(1), tissue(0)
    step = jax.jit(jax.value_and_grad(lambda *pair: losses.kld_mslae(*pair[:2], reference=pair[2])))
    value, gradient = step(prediction, target, 1.0)
    for scale in (1e-20, 1e-6, 1e-3, 1e3, 1e6, 1e20):
        scaled_value, scaled_gradient = step(scale * prediction, scale * target, scale)
        assert_close(scaled_value, value, 1e-5)
        assert_close(scale * scaled_gradient, gradient, 1e-4)
    gains = np.geomspace(1e-3, 1e3, 40, dtype=np.float32)
    assert_close(losses.kld_mslae(gains * prediction, gains * target, reference=gains), value, 1e-5)


@pytest.mark.optimized
@pytest.mark.parametrize(
    ("platform", "images"),
    # A CPU stores the pixels × bins numbers that an accelerator does not: for 16 images, over 10 GB.
    # `make accelerator-check` takes all 16 on the accelerator itself.
    [("cpu", 16), ("accelerator", 0.5)],
    indirect=["platform"],
)
def test_up_to_28_million_nearly_equal_pixels(platform, images):
    # Repeating a row changes neither term, so the row gives the exact answer.
    target, prediction = (1 + 1e-4 * tissue(seed, (1, 1189)) for seed in range(2))
    terms = jax.jit(lambda *pair: (losses.mslae(*pair), losses.echogenicity_kl(*pair)))
    for gain in (1.001, 1.01, 1.5):
        error, divergence = terms(
            *(jnp.tile(row, (int(images * 1483), 1)) for row in (gain * prediction, target))
        )
        assert_close(error, exact_mslae(gain * prediction, target)[0], 1e-5)
        assert_close(divergence, exact_kl(gain * prediction, target)[0], 1e-4)


def test_blank_identical_and_wholly_out_of_range_images(platform):
    image, step = tissue(0), with_gradients(losses.kld_mslae)
    blank = np.zeros_like(image)
    for pair in [(blank, image), (image, blank), (1e20 * image, image), (image, 1e20 * image)]:
        value, gradients = step(*pair)
        assert_close(value, exact_total(*pair), 1e-5)
        chex.assert_tree_all_finite(gradients)
    for same in (blank, image):
        chex.assert_trees_all_close(step(same, same), (0.0, (blank, blank)), atol=0)


def test_complex_images_use_the_modulus_and_the_phase(platform):
    target, prediction = (tissue(seed) + 1j * tissue(seed + 1) for seed in (0, 2))
    prediction[0, 0] = target[0, 1] = 0
    value, (gradient, _) = with_gradients(losses.kld_mslae)(prediction, target)
    assert_close(value, exact_total(prediction, target), 1e-5)
    direction = 1e-6 * prediction.astype(complex) * (tissue(5) + 1j * tissue(6))
    change = exact_total(prediction + direction, target) - exact_total(prediction - direction, target)
    assert_close(np.sum(np.asarray(gradient) * direction).real, change / 2, 1e-3)


def test_bfloat16_is_computed_in_float32():
    prediction, target = (jnp.asarray(tissue(seed), jnp.bfloat16) for seed in range(2))
    value, (gradient, _) = with_gradients(losses.kld_mslae)(prediction, target)
    chex.assert_type([value, gradient], [jnp.float32, jnp.bfloat16])
    assert_close(value, exact_total(prediction, target), 1e-5)


def test_integers_are_not_wrapped():
    target = np.array([[-32768, 32767, 5, 0]], np.int16)
    assert_close(losses.mslae(target[:, ::-1], target), exact_mslae(target[:, ::-1], target)[0], 1e-5)


@pytest.mark.parametrize(
    "batched",
    [
        functools.partial(losses.kld_mslae, **IMAGES),
        jax.vmap(losses.kld_mslae),
        jax.pmap(losses.kld_mslae),
        lambda *pair: losses.kld_mslae(*(x.transpose(1, 0, 2) for x in pair), axis=(0, 2)),
    ],
    ids=["axis", "vmap", "pmap", "middle axis"],
)
def test_a_batch_gives_a_value_per_image(batched):
    prediction, target = 2 * tissue(1, (4, 12, 10)), tissue(0, (4, 12, 10))
    expected = list(map(exact_total, prediction, target))
    np.testing.assert_allclose(batched(prediction, target), expected, rtol=1e-5)


def test_jvp_and_second_derivatives(platform):
    prediction, target, direction = 2 * tissue(1), tissue(0), tissue(2)
    direction *= prediction
    loss = functools.partial(losses.echogenicity_kl, target=target)
    (_, _), (slope, curvature) = jax.jit(lambda x: jax.jvp(jax.value_and_grad(loss), (x,), (direction,)))(
        prediction
    )
    assert_close(slope, np.sum(exact_kl(prediction, target)[1] * direction), 1e-4)
    above, below = (
        exact_kl(prediction + step * direction.astype(float), target)[1] for step in (1e-7, -1e-7)
    )
    assert_close(curvature, (above - below) / 2e-7, 1e-3)


def test_an_accelerator_gets_no_scatter_and_no_product():
    # It would add a scatter's floats in another order on each run, and round a product's inputs.
    def every_loss(prediction, target, reference):
        options = {"reference": reference, "where": target > 0, **IMAGES}
        return (
            losses.kld_mslae(prediction, target, **options).sum()
            + losses.soft_histogram(prediction, limit_db=90, **options)[:, 20].sum()
            + losses.envelope_error(prediction, target, pixel=(1 / 8, 1 / 2), reference=reference).sum()
        )

    images = jax.ShapeDtypeStruct((2, 301, 263), jnp.float32)
    traced = jax.jit(jax.value_and_grad(every_loss, (0, 1, 2)))
    program = jax.export.export(traced, platforms=["cuda", "tpu"])(images, images, images).mlir_module()
    assert not re.search(r"stablehlo\.(scatter|select_and_scatter|dot|convolution)", program)
    assert "tensor<2x301x263x40xf32>" in program


def test_new_data_does_not_recompile():
    chex.clear_trace_counter()
    loss = jax.jit(chex.assert_max_traces(losses.kld_mslae, n=1))
    first, second = (
        loss(tissue(seed), tissue(5), reference=seed + 1.0, kl_weight=0.1 * seed) for seed in range(2)
    )
    assert first != second


def test_masked_pixels_are_ignored_even_if_nan(platform):
    prediction, target = 2 * tissue(1, (3, 12, 10)), tissue(0, (3, 12, 10))
    where = np.ones(target.shape, bool)
    where[0, 5:] = where[2] = False
    expected = [exact_total(prediction[0, :5], target[0, :5]), exact_total(prediction[1], target[1]), 0]
    prediction[~where], target[~where] = np.nan, np.inf
    reference = np.array([1, 1, np.nan]).reshape(3, 1, 1)
    loss = functools.partial(losses.kld_mslae, where=where, reference=reference, **IMAGES)
    value, pull = jax.vjp(loss, prediction, target)
    np.testing.assert_allclose(value, expected, rtol=1e-5)
    for gradient in pull(jnp.ones(3)):
        assert np.isfinite(gradient).all() and not gradient[~where].any() and gradient[1].any()
    shares = losses.soft_histogram(target, where=where, **IMAGES)
    np.testing.assert_allclose(shares.sum(-1), [1, 1, 0], rtol=1e-5)


@pytest.mark.parametrize("loss", [losses.mslae, losses.echogenicity_kl, losses.kld_mslae])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_an_unmasked_nan_is_never_hidden(loss, bad, platform):
    good, broken = tissue(0), tissue(1)
    broken[3, 4] = bad
    for pair in [(good, broken), (broken, good), (broken, broken)]:
        assert not np.isfinite(loss(*pair))
    assert np.isnan(losses.soft_histogram(broken)).all()
    assert not np.isfinite(losses.signed_log(broken)[3, 4])


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((2, 4, 4), {}, r"axis=\(-2, -1\)"),
        ((4, 4), {"axis": 2}, "out of bounds"),
        ((0, 4), {}, "empty"),
        ((4, 4), {"floor_db": 1e-3}, "floor_db is in dB"),
        ((4, 4), {"bins": 2.5}, "whole number"),
        ((4, 4), {"limit_db": -60}, "above zero"),
        ((4, 4), {"steepness": 1e4}, "too sharp for a useful gradient"),
        ((4, 4), {"reference": 0}, "amplitude of 0 dB"),
        ((4, 4), {"where": np.ones(3, bool)}, "does not broadcast"),
        ((4, 4), {"where": np.ones(4)}, "boolean"),
    ],
)
def test_bad_arguments_are_refused_with_the_fix(shape, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        losses.kld_mslae(np.ones(shape), np.ones(shape), **options)


def test_mismatched_images_and_traced_constants_are_refused():
    image = tissue(0)
    with pytest.raises(ValueError, match="one shape"):
        losses.mslae(image, image[:1])
    with pytest.raises(TypeError, match="real part"):
        losses.mslae(image, 1j * image)
    with pytest.raises(TypeError, match="static_argnames"):
        jax.jit(losses.kld_mslae)(image, image, bins=20)


@pytest.mark.parametrize("part", [np.real, np.asarray])
def test_calibrate_puts_speckle_at_0_db(part):
    rng = np.random.default_rng(0)
    speckle = rng.normal(size=(4, 128, 128)) + 1j * rng.normal(size=(4, 128, 128))
    speckle *= 1e5 / np.exp(np.log(np.abs(speckle)).mean())
    padded = (np.pad(image, 100) for image in part(speckle))
    assert losses.calibrate(padded) == {
        "reference": pytest.approx(1e5, rel=0.02),
        "floor_db": -60,
        "limit_db": 60,
        "bins": 40,
    }


def test_calibrate_widens_the_range_for_wider_data():
    target = 1e-5 * tissue(0) ** 3
    constants = losses.calibrate(target)
    levels = 20 * np.log10(np.abs(target) / constants["reference"])
    assert constants["floor_db"] < -60 and constants["limit_db"] == 1.5 * constants["bins"]
    assert np.mean((levels < constants["floor_db"]) | (levels > constants["limit_db"])) < 0.02
    assert losses.kld_mslae(2 * target, target, **constants) > 6 / -constants["floor_db"]


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_check_range_refuses_data_until_it_is_calibrated(scale):
    targets = scale * tissue(0, (2, 48, 40))
    with pytest.raises(ValueError, match=r"calibrate\(targets\) proposes: reference="):
        losses.check_range(targets)
    losses.check_range(targets, **losses.calibrate(targets), kl_weight=1.0)
    losses.check_range(targets / scale)


@pytest.mark.parametrize(("fill", "message"), [(0.0, "blank"), (np.nan, "NaN")])
def test_unusable_targets_are_refused(fill, message):
    for function in (losses.calibrate, losses.check_range):
        with pytest.raises(ValueError, match=message):
            function(np.full((4, 4), fill))


@pytest.mark.optimized
def test_a_full_image_needs_little_scratch_memory():
    image = jax.ShapeDtypeStruct((1483, 1189), jnp.float32)
    compiled = jax.jit(jax.value_and_grad(losses.kld_mslae)).lower(image, image).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 100e6


def test_the_import_is_light():
    script = "import sys, usjax.losses; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"tensorflow_datasets", "orbax", "grain", "matplotlib", "flax", "h5py"} & set(loaded.split())


def test_images_of_several_tiles():
    target = tissue(0, (2, 271, 263))
    prediction = np.stack([1.001 * target[0], tissue(1, target.shape[1:])])
    value, pull = jax.vjp(lambda x: losses.echogenicity_kl(x, target, **IMAGES), prediction)
    for actual, gradient, *pair in zip(value, pull(jnp.ones(2))[0], prediction, target, strict=True):
        expected = exact_kl(*pair)
        assert_close(actual, expected[0], 5e-5)
        assert_close(gradient, expected[1], 2e-4)
    assert_close(losses.mslae(prediction[1], target[1]), exact_mslae(prediction[1], target[1])[0], 1e-5)
