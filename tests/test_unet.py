import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.signal import correlate

from usjax.models import UNet, convolutions

KEY = jax.random.key(0)
SMALL = {"width": 2, "depth": 2}


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def random_variables(model):
    rng = np.random.default_rng(1)
    shapes = jax.eval_shape(model.init, KEY, noise(1, 4, 4))
    return jax.tree.map(lambda leaf: 0.15 * rng.standard_normal(leaf.shape, np.float32), shapes)


def exact_unet(params, image, depth):
    """One image in float64, as `(z, x, channel)`, with SciPy's correlation."""

    def conv(x, layer, stride=1):
        x = np.pad(x, [(1, 1), (1, 1), (0, 0)])
        maps = [correlate(x, kernel, "valid") for kernel in np.moveaxis(layer["kernel"].astype(float), 3, 0)]
        y = np.concatenate(maps, -1)[::stride, ::stride] + layer["bias"]
        return 1.0507009873554805 * np.where(y > 0, y, 1.6732632423543772 * np.expm1(y))

    def block(x, name):
        return x + conv(conv(x, params[name]["first"]), params[name]["second"])

    def mix(x, name):
        return x @ params[name]["kernel"][0, 0] + params[name]["bias"]

    x = mix(
        np.pad(image.astype(float), [(0, -length % 2**depth) for length in image.shape])[..., None], "expand"
    )
    skips = []
    for level in range(depth):
        skips.append(block(x, f"encode_{level}"))
        x = conv(skips[-1], params[f"down_{level}"], 2)
    x = block(block(x, "middle_0"), "middle_1")
    for level in reversed(range(depth)):
        x = conv(np.kron(x, np.array([[1, 0], [0, 0]])[..., None]), params[f"up_{level}"])
        x = block(conv(x, params[f"narrow_{level}"]) + skips.pop(), f"decode_{level}")
    return image + mix(x, "contract")[: image.shape[0], : image.shape[1], 0]


def test_the_default_has_the_papers_parameter_count():
    variables = jax.eval_shape(UNet().init, KEY, noise(1, 16, 16))
    assert sum(leaf.size for leaf in jax.tree.leaves(variables)) == 4_712_609


@pytest.mark.parametrize("shape", [(1, 1483, 1189), (2, 1, 1), (3, 17, 32)])
def test_any_size_comes_back_unchanged(shape):
    images = jax.ShapeDtypeStruct(shape, jnp.float32)
    chex.assert_shape(jax.eval_shape(UNet().init_with_output, KEY, images)[0], shape)


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_each_platforms_layers_match_float64(backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    model, images = UNet(**SMALL), noise(2, 13, 10)
    variables = random_variables(model)
    expected = [exact_unet(variables["params"], image, model.depth) for image in images]
    np.testing.assert_allclose(jax.jit(lambda x: model.apply(variables, x))(images), expected, atol=1e-5)


@pytest.mark.parametrize("resample", ["same", "down", "up"])
def test_phased_layers_have_the_plain_derivatives(resample):
    inputs = noise(2, 6, 10, 3), 0.2 * noise(3, 3, 3, 5), noise(1, 1, 1, 5)

    def derivatives(layer, *inputs):
        output, pull = jax.vjp(lambda *inputs: layer(*inputs, resample), *inputs)
        _, tangent = jax.jvp(lambda *inputs: layer(*inputs, resample), inputs, jax.tree.map(jnp.cos, inputs))
        return output, tangent, pull(noise(*output.shape, seed=1))

    run = jax.jit(derivatives, static_argnums=0)
    chex.assert_trees_all_close(
        run(convolutions.phased, *inputs), run(convolutions.plain, *inputs), atol=1e-4
    )


def test_it_starts_as_the_identity_and_every_layer_then_learns():
    model, images = UNet(width=2, depth=1), noise(2, 8, 8)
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


def test_remat_changes_neither_parameters_nor_gradients():
    def gradient(model):
        loss = jax.jit(jax.grad(lambda variables: jnp.mean(model.apply(variables, noise(1, 8, 8)) ** 2)))
        return loss(random_variables(model))

    chex.assert_trees_all_close(gradient(UNet(2, 1, remat=True)), gradient(UNet(2, 1)), atol=1e-6)


def test_bfloat16_layers_keep_float32_parameters_and_output():
    model, images = UNet(**SMALL, dtype=jnp.bfloat16), noise(1, 12, 8)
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
        (UNet(width=0), noise(1, 8, 8), "at least 1"),
    ],
)
def test_bad_input_is_refused_with_the_fix(model, images, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model.init(KEY, images)


def test_conv3x3_is_flaxs_convolution():
    def derivatives(layer):
        output, variables = layer.init_with_output(KEY, x := jnp.asarray(noise(2, 5, 7, 3)))
        return variables, output, jax.vjp(layer.apply, variables, x)[1](noise(*output.shape, seed=1))

    run = jax.jit(derivatives, static_argnums=0)
    chex.assert_trees_all_close(run(convolutions.Conv3x3(4)), run(nn.Conv(4, (3, 3))), atol=1e-5)
