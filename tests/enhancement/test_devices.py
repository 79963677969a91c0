"""The networks and `enhance` on several devices, and on an accelerator's path."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec
from scipy.signal import hilbert

import usjax
from tests import sharded
from tests.reference import error_db
from tests.rounding import rounded
from tests.training import pairs
from tests.training.pairs import ACQUISITION
from usjax.enhancement import applying, frames, open_model, requirements
from usjax.io.models import save_enhancer
from usjax.models import BandGains, LobeNet, SpeckleDNet, UNet, View

GRID, PIXEL = pairs.grid(), (1 / 8, 1 / 4)
IMAGES = np.stack([example["input"] for example in pairs.examples()])
VIEWS = np.stack([View(5 + n, -9, 40, 1, 0.9, 1, 0, 0).array() for n in range(8)])
BANDS = BandGains(2, 0)


def band_model():
    params = pairs.weights(lambda key: BANDS.init(key, IMAGES, VIEWS, PIXEL), 0.2)
    return dataclasses.replace(
        pairs.model(), architecture={"name": "bands", "width": 2, "depth": 0}, params=params
    )


def network(module, *batch, **options):
    keys = {"dropout": jax.random.key(0)}
    params = pairs.weights(lambda key: module.init(key, *batch, **options), 0.2)
    return lambda params, *batch: module.apply(params, *batch, **options, rngs=keys), params, batch


def enhancer(model):
    apply, params = usjax.load_enhancer(model)
    return lambda params, images: apply(params, images, ACQUISITION, GRID), params, (IMAGES,)


CASES = {
    "UNet": lambda: network(UNet(2, 0, layers="cpu"), IMAGES[:, :8, :8]),
    "BandGains": lambda: network(BandGains(2, 1), IMAGES, VIEWS, pixel=PIXEL),
    "LobeNet": lambda: network(LobeNet(2, 1, 1), IMAGES, VIEWS, pixel=PIXEL),
    "SpeckleDNet": lambda: network(
        SpeckleDNet("three", 1, 14, 2, 1, True), IMAGES[:, :14, :14], IMAGES[:, :16, :16]
    ),
    "band enhancer": lambda: enhancer(band_model()),
    "enhancer": lambda: enhancer(pairs.model()),
}


def derivatives(function, params, *batch):
    """The output, and the gradients of its energy in the weights and in the first array of the batch."""
    output, pull = jax.vjp(lambda params, first: function(params, first, *batch[1:]), params, batch[0])
    return output, *pull(output)


def compiled(function, *arguments):
    """Without optimising the machine code, which would take most of these tests' time."""
    return jax.jit(function).lower(*arguments).compile({"xla_backend_optimization_level": 0})


def spread(way, function, params, batch):
    """`derivatives` with the batch split over the devices, and its arguments."""
    if way == "shard_map":
        specs = PartitionSpec(), *[sharded.BY_ITEM] * len(batch)
        function = jax.shard_map(
            function, mesh=sharded.mesh_of(way), in_specs=specs, out_specs=sharded.BY_ITEM
        )
    return functools.partial(derivatives, function), (params, *sharded.split(way, *batch))


@functools.cache
def case(name):
    function, params, batch = CASES[name]()
    whole = compiled(functools.partial(derivatives, function), params, *batch)
    return function, params, batch, whole(params, *batch)


def assert_same(found, expected):
    for ours, theirs in zip(jax.device_get(found), expected, strict=True):
        assert (
            error_db(
                *(np.concatenate([np.ravel(x) for x in jax.tree.leaves(tree)]) for tree in (ours, theirs))
            )
            < -80
        )


@pytest.mark.parametrize(
    ("name", "way"),
    [
        ("UNet", "shard_map"),
        ("BandGains", "explicit"),
        ("LobeNet", "explicit"),
        ("SpeckleDNet", "explicit"),
        ("SpeckleDNet", "automatic"),
        ("enhancer", "explicit"),
        ("enhancer", "automatic"),
    ],
)
def test_a_sharded_batch_gives_the_same_output_and_gradients_and_is_never_gathered(name, way):
    *problem, expected = case(name)
    function, arguments = spread(way, *problem)
    program = compiled(function, *arguments)
    found = program(*arguments)
    assert "all-gather" not in program.as_text()
    assert found[0].sharding.spec[0] == found[2].sharding.spec[0] == "batch"
    assert_same(found, expected)


@pytest.mark.parametrize(("name", "way"), [("UNet", "explicit"), ("band enhancer", "shard_map")])
def test_the_other_ways_keep_the_batch_split_in_their_types(name, way):
    function, arguments = spread(way, *CASES[name]())
    output, _, gradient = jax.jit(function).trace(*arguments).out_info
    assert output.sharding.spec[0] == gradient.sharding.spec[0] == "batch"


def test_the_enhancer_under_pmap():
    function, params, (images,), expected = case("enhancer")
    run = jax.pmap(functools.partial(derivatives, function, params))
    output, of_params, of_images = jax.device_get(run(images.reshape(4, 2, *GRID.shape)))
    assert_same((output, jax.tree.map(lambda leaf: leaf.sum(axis=0), of_params), of_images), expected)


@pytest.mark.parametrize("way", sharded.MESHES)
def test_enhance_leaves_sharded_images_on_their_devices_and_sends_the_weights_once(way, monkeypatch):
    model, stack, seen = pairs.model(), IMAGES.reshape(4, 2, *GRID.shape), []
    apply = applying._apply
    monkeypatch.setattr(applying, "_apply", lambda *given: seen.append(given[1]) or apply(*given))
    (images,) = sharded.split(way, stack)
    found, _ = (usjax.enhance(images, ACQUISITION, GRID, model) for _ in range(2))
    assert images._npy_value is None  # Where JAX keeps a copy that the host has asked for.
    assert found.sharding.is_equivalent_to(images.sharding, 4)
    assert seen[0] is seen[1] and all(leaf.devices() == images.devices() for leaf in jax.tree.leaves(seen[0]))
    assert error_db(found, usjax.enhance(stack, ACQUISITION, GRID, model)) < -80


@pytest.mark.parametrize("scale", [1e-25, 1e25])
@pytest.mark.parametrize("kind", [np.real, np.asarray])
def test_images_are_measured_alike_on_the_devices_and_on_the_host(kind, scale):
    images = kind(scale * np.cumsum(IMAGES + 1j * IMAGES[::-1], axis=1))
    analytic = images.astype("D") if kind is np.asarray else hilbert(images.astype(float), axis=1)
    above, below = analytic[:, :-1], analytic[:, 1:]
    expected = np.vdot(above, below) / np.linalg.norm(above) / np.linalg.norm(below)
    for given in images, *sharded.split("explicit", images):
        assert requirements._measured(given) == (True, pytest.approx(expected, abs=1e-5))


@pytest.mark.parametrize(("spoil", "message"), [(lambda x: 9 + x, "not an envelope"), (np.log, "NaN")])
def test_sharded_images_are_refused_as_others_are(spoil, message):
    with np.errstate(invalid="ignore"), pytest.raises(ValueError, match=message):
        usjax.enhance(*sharded.split("explicit", spoil(IMAGES)), ACQUISITION, GRID, pairs.model())


def test_images_that_jit_closes_over_leave_no_tracer_among_the_weights():
    model = pairs.model()
    jax.jit(lambda: usjax.enhance(IMAGES[0], ACQUISITION, GRID, model)).trace()
    assert np.isfinite(usjax.enhance(IMAGES[0], ACQUISITION, GRID, model)).all()


def test_a_stored_model_is_read_again_only_when_it_changes(tmp_path):
    save_enhancer(tmp_path, pairs.model())
    assert open_model(tmp_path) is open_model(str(tmp_path))
    save_enhancer(tmp_path, pairs.model(spread=0))
    assert not any(leaf.any() for leaf in jax.tree.leaves(open_model(tmp_path).params))


@pytest.mark.parametrize("model", [band_model, pairs.model])
def test_an_accelerator_takes_frames_in_groups_of_bounded_size(model, monkeypatch):
    monkeypatch.setattr(frames, "PIXELS_AT_ONCE", 3 * IMAGES[0].size)
    model, images = model(), IMAGES[:5] * np.float32([1, 1e4, 0, 1e-4, 1])[:, None, None]
    run = jax.jit(lambda images: usjax.enhance(images, ACQUISITION, GRID, model))
    assert "tensor<2x3x48x32xf32>" in jax.export.export(run, platforms=["cuda", "tpu"])(images).mlir_module()
    with rounded(None):
        found = run(images)
    for ours, image in zip(np.asarray(found), images, strict=True):
        expected = usjax.enhance(image, ACQUISITION, GRID, model)
        np.testing.assert_allclose(ours, expected, atol=1e-4 * np.abs(expected).max())
