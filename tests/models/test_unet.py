import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.lowering import convolutions_on
from tests.reference import error_db
from tests.reference_unet import exact_unet
from tests.rounding import rounded
from usjax.models import UNet, convolutions
from usjax.models.cpu import interleaved, strips

KEY = jax.random.key(0, impl="unsafe_rbg")  # It compiles far sooner than the default.
LAYERS = "auto", "cpu", "plain"
SMALL = {"width": 2, "depth": 2}


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def random_variables(model):
    rng = np.random.default_rng(1)
    shapes = jax.eval_shape(model.init, KEY, noise(1, 4, 4))
    return jax.tree.map(lambda leaf: 0.15 * rng.standard_normal(leaf.shape, np.float32), shapes)


def test_the_default_has_the_papers_parameter_count():
    variables = jax.eval_shape(UNet().init, KEY, noise(1, 16, 16))
    assert sum(leaf.size for leaf in jax.tree.leaves(variables)) == 4_712_609


@pytest.mark.parametrize("shape", [(1, 1483, 1189), (2, 1, 1), (3, 17, 32)])
def test_any_size_comes_back_unchanged(shape):
    images = jax.ShapeDtypeStruct(shape, jnp.float32)
    chex.assert_shape(jax.eval_shape(UNet().init_with_output, KEY, images)[0], shape)


@pytest.fixture
def small_strips(monkeypatch):
    """Cut even tiny maps into strips. A trace is cached by shape, so use shapes that no other test has."""
    monkeypatch.setattr(strips, "STRIP", 1)
    monkeypatch.setattr(strips, "FEWEST_ROWS", 2)
    monkeypatch.setattr(interleaved, "STRIP", 1)
    monkeypatch.setattr(interleaved, "WHOLE", 0)


@pytest.mark.parametrize("layers", ["cpu", "plain"])
def test_each_platforms_layers_match_float64(layers, small_strips):
    model, images = UNet(**SMALL, layers=layers), noise(2, 41, 10)
    variables = random_variables(model)
    expected = [exact_unet(variables["params"], image, model.depth) for image in images]
    traced = jax.jit(lambda x: model.apply(variables, x)).trace(images)
    assert str(traced.jaxpr).count("dynamic_update_slice") == (6 if layers == "cpu" else 0)
    np.testing.assert_allclose(traced.lower().compile()(images), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("platform", "rows", "layers"),
    [("cpu", 200, "cpu"), ("cpu", 2, "plain"), ("cuda", 200, "plain"), ("tpu", 200, "plain")],
)
def test_the_platform_and_the_size_pick_the_layers(platform, rows, layers):
    inputs = random_variables(UNet(2, 0)), noise(1, rows, 100)
    found = {each: convolutions_on(platform, UNet(2, 0, layers=each).apply, *inputs) for each in LAYERS}
    assert found["auto"] == found[layers] and found["cpu"] != found["plain"]


@pytest.mark.parametrize(("format", "limit"), [("tf32", -60), ("bfloat16", -40)])
def test_an_accelerators_rounding_stays_far_below_what_the_network_adds(format, limit):
    model, images = UNet(2, 1), noise(1, 130, 128)
    variables = random_variables(model)
    with rounded(format):
        found = jax.jit(model.apply)(variables, images)
    expected = exact_unet(variables["params"], images[0], model.depth)
    assert error_db(found[0] - images[0], expected - images[0]) < limit


@pytest.mark.parametrize(("resample", "channels"), [("same", (17, 3)), ("down", (3, 5)), ("up", (3, 5))])
def test_cpu_layers_have_the_plain_derivatives(resample, channels, small_strips):
    x, weights = noise(2, 16, 6, channels[0]), (0.2 * noise(3, 3, *channels), noise(1, 1, 1, channels[1]))
    skip = noise(2, 16, 6, channels[1], seed=2) if resample == "same" else None

    def plain(x, weights, skip):
        return convolutions.plain(x, weights, resample, skip)

    def for_cpu(x, weights, skip):
        x, skip = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, 2), (x, skip))
        return jnp.moveaxis(convolutions.for_cpu(x, weights, resample, skip), 2, 0)

    def derivatives(layer, *inputs):
        output, pull = jax.vjp(layer, *inputs)
        _, tangent = jax.jvp(layer, inputs, jax.tree.map(jnp.cos, inputs))
        return output, tangent, pull(noise(*output.shape, seed=1))

    run = jax.jit(derivatives, static_argnums=0)
    chex.assert_trees_all_close(run(for_cpu, x, weights, skip), run(plain, x, weights, skip), atol=1e-4)


def test_cpu_layers_have_second_derivatives_under_vmap(small_strips):
    def curvature(layer, x, weights):
        slope = jax.grad(lambda weights: jnp.mean(layer(x, weights, skip=x) ** 2))
        return jax.jvp(slope, (weights,), (weights,))

    run = jax.jit(jax.vmap(curvature, (None, 0, None)), static_argnums=0)
    x, weights = noise(2, 1, 8, 5, 2), (0.3 * noise(3, 3, 2, 2), noise(1, 1, 1, 2))
    expected = run(convolutions.plain, x, weights)
    chex.assert_trees_all_close(run(convolutions.for_cpu, np.moveaxis(x, 1, 3), weights), expected, atol=1e-5)


def test_it_starts_as_the_identity_and_every_layer_then_learns():
    model, images = UNet(width=2, depth=1, layers="plain"), noise(2, 8, 8)
    output, variables = jax.jit(model.init_with_output)(KEY, images)
    np.testing.assert_array_equal(output, images)
    step = jax.jit(jax.value_and_grad(lambda variables: jnp.mean(model.apply(variables, images) ** 2)))
    before, gradient = step(variables)
    after, gradient = step(jax.tree.map(lambda x, dx: x - 0.01 * dx, variables, gradient))
    assert after < before
    assert all(leaf.any() for leaf in jax.tree.leaves(gradient))


def test_pytorch_initialization_is_uniform_within_the_inverse_root_of_the_fan_in():
    params = jax.jit(UNet(width=32, depth=0, initialization="pytorch").init)(KEY, noise(1, 2, 2))["params"]
    for layer, fan_in in [
        (params["expand"], 1),
        (params["middle_0"]["second"], 288),
        (params["contract"], 32),
    ]:
        values = np.concatenate([leaf.ravel() for leaf in layer.values()]) * fan_in**0.5
        assert np.abs(values).max() <= 1 and layer["bias"].all()
        assert values.std() == pytest.approx(3**-0.5, rel=2 / values.size**0.5)


def test_remat_and_the_cpus_layers_change_neither_parameters_nor_gradients():
    def gradient(model):
        loss = jax.jit(jax.grad(lambda variables: jnp.mean(model.apply(variables, noise(1, 8, 8)) ** 2)))
        return loss(random_variables(model))

    chex.assert_trees_all_close(
        gradient(UNet(2, 1, remat=True, layers="cpu")), gradient(UNet(2, 1, layers="plain")), atol=1e-6
    )


@pytest.mark.parametrize("layers", ["cpu", "plain"])
def test_bfloat16_layers_keep_float32_parameters_and_output(layers):
    model, images = UNet(2, 1, jnp.bfloat16, layers=layers), noise(1, 12, 8)
    variables = random_variables(model)
    output = jax.jit(model.apply)(variables, images)
    chex.assert_type([output, *jax.tree.leaves(jax.eval_shape(model.init, KEY, images))], jnp.float32)
    np.testing.assert_allclose(output[0], exact_unet(variables["params"], images[0], model.depth), atol=0.02)


@pytest.mark.parametrize(
    ("model", "images", "message"),
    [
        (UNet(), noise(8, 8), r"image\[None\]"),
        (UNet(), 1j * noise(1, 8, 8), "real part"),
        (UNet(initialization="he"), noise(1, 8, 8), "'identity' or 'pytorch'"),
        (UNet(layers="gpu"), noise(1, 8, 8), "'cpu' or 'plain'"),
        (UNet(width=0), noise(1, 8, 8), "at least 1"),
    ],
)
def test_bad_input_is_refused_with_the_fix(model, images, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model.init(KEY, images)


def test_conv3x3_is_flaxs_convolution():
    x = jnp.asarray(noise(2, 5, 7, 3))
    variables = {"params": {"kernel": noise(3, 3, 3, 4), "bias": noise(4)}}

    def derivatives(layer):
        output, pull = jax.vjp(layer.apply, variables, x)
        return output, pull(noise(*output.shape, seed=1))

    run = jax.jit(derivatives, static_argnums=0)
    chex.assert_trees_all_close(run(convolutions.Conv3x3(4)), run(nn.Conv(4, (3, 3))), atol=1e-5)


def test_winograds_form_is_as_exact_as_float32(monkeypatch):
    monkeypatch.setattr(interleaved, "WINOGRAD_WORK", 0)
    x, kernel = noise(9, 5, 2, 128), noise(3, 3, 128, 3, seed=1)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(1, 1)] * 2 + [(0, 0)] * 2), (3, 3), (0, 1))
    expected = np.einsum("zxbcij,ijck->zxbk", windows, kernel, dtype=float)
    traced = jax.jit(interleaved.convolve, static_argnums=2).trace(x, kernel, "same")
    assert str(traced.jaxpr).count("conv_general_dilated") == 6
    assert np.linalg.norm(traced.lower().compile()(x, kernel) - expected) < 2e-6 * np.linalg.norm(expected)
