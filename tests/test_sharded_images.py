"""The losses, metrics, B-mode and filters give the same on a batch that is split over four devices."""

import contextlib
import functools
import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import usjax
from tests import sharded
from tests.reference import error_db
from tests.rounding import rounded
from usjax import losses, metrics, signal
from usjax._core.platforms import assuming
from usjax.losses import summing
from usjax.normalization import depth_profile

# Odd sides keep a CPU's program small, with one part for each image.
PAIR = tuple(np.random.default_rng(0).standard_normal((2, 8, 2, 23, 19), np.float32))
MASK = np.random.default_rng(1).random((23, 19)) > 0.2
GRID = usjax.Grid(np.linspace(0, 0.01, 19), np.linspace(0.01, 0.02, 23))
SECTOR = usjax.PolarGrid(np.linspace(-0.3, 0.6, 19), np.linspace(0.03, 0.08, 23))
PROBE = usjax.Probe.linear(elements=23, pitch=3e-4, center_frequency=5e6)
ACQUISITION = usjax.Acquisition(PROBE, usjax.PlaneWaves([0.0, 0.1]), 20e6)
IMAGES = (-2, -1)


@pytest.fixture(scope="module", autouse=True)
def small_tiles():
    """So that these images are summed in a loop, as whole ones are."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(summing, "TILE", 256)
        patch.setattr(summing, "ROUND", 64)
        yield


def with_gradient(function):
    def both(prediction, target):
        value, pull = jax.vjp(lambda prediction: function(prediction, target), prediction)
        return value, *pull(value)

    return both


def paper_loss(prediction, target, axis):
    reference = jnp.abs(target).mean(IMAGES, keepdims=True)
    return losses.kld_mslae(prediction, target, axis=axis, where=MASK, reference=reference)


def without_fft(prediction, target):
    return (
        losses.signed_log(prediction),
        metrics.psnr(prediction, target),
        *with_gradient(metrics.ssim)(prediction, target),
        metrics.histogram_kl(prediction, target),
        usjax.scan_convert(prediction, SECTOR)[0],
        signal.time_gain(prediction, ACQUISITION),
    )


def with_fft(prediction, target):
    error = functools.partial(losses.envelope_error, pixel=(1 / 8, 1 / 2), reference=2.0)
    return (
        *with_gradient(error)(prediction, target),
        *with_gradient(functools.partial(metrics.level_error, pixel=(1, 1), fit_gain=True))(
            prediction, target
        ),
        *metrics.level_tails(metrics.local_level(prediction, pixel=(1, 1))),
        usjax.bmode(prediction, dynamic_range=40),
        depth_profile(prediction, GRID),
        signal.bandpass(prediction, ACQUISITION),
        signal.demodulate(prediction, ACQUISITION)[0],
    )


PER_IMAGE = with_gradient(functools.partial(paper_loss, axis=IMAGES))
POOLED = with_gradient(functools.partial(paper_loss, axis=(0, 1, 2, 3)))


@functools.cache
def unsharded(function):
    return jax.jit(function)(*PAIR)


def assert_same(results, function):
    for actual, expected in zip(results, unsharded(function), strict=True):
        assert error_db(np.reshape(actual, expected.shape), np.asarray(expected)) < -90


def run(way, function):
    """Its results on a split pair, and the compiled program."""
    if way == "pmap":
        pair = [each.reshape(4, 2, *each.shape[1:]) for each in PAIR]
        program = jax.pmap(function).lower(*pair).compile()
        return program(*pair), program.as_text()
    grid = Mesh(np.reshape(jax.devices(), (2, 2)), ("batch", "other"))
    sharding = {
        "in_shardings": NamedSharding(grid, PartitionSpec("batch", "other")),
        "set_mesh": NamedSharding(jax.make_mesh((2, 2), grid.axis_names), PartitionSpec("batch", "other")),
    }.get(way, NamedSharding(sharded.mesh_of(way), sharded.BY_ITEM))
    if way == "in_shardings":  # The traced arrays then show no mesh.
        pair, jitted = PAIR, jax.jit(function, in_shardings=sharding)
    else:
        pair = jax.device_put(PAIR, sharding)
        jitted = sharded.spread(way, jax.vmap(function) if way == "vmap" else function)
    with jax.set_mesh(sharding.mesh) if way == "set_mesh" else contextlib.nullcontext():
        program = jitted.lower(*pair).compile()
        return program(*pair), program.as_text()


def exchanges(program):
    """The kind of each exchange between devices, and how many numbers it moves."""
    found = re.findall(r"= (.*?) (all-gather|all-reduce|all-to-all|collective-permute)\(", program)
    return [
        (kind, sum(math.prod(map(int, shape.split(","))) for shape in re.findall(r"\[([\d,]+)\]", types)))
        for types, kind in found
    ]


WAYS = [*sharded.WAYS, "in_shardings", "set_mesh", "vmap"]


@pytest.mark.parametrize(
    ("platform", "way"), [*(("cpu", way) for way in WAYS), ("gpu", "explicit"), ("gpu", "shard_map")]
)
def test_the_papers_loss_and_its_gradient_exchange_nothing(platform, way):
    with assuming("gpu") if platform == "gpu" else contextlib.nullcontext():
        results, program = run(way, PER_IMAGE)
    assert_same(results, PER_IMAGE)
    assert not exchanges(program) and not results[1].is_fully_replicated


@pytest.mark.parametrize(
    ("platform", "way", "sums"),
    [("cpu", "explicit", 3 * 1185 * 4), ("cpu", "in_shardings", 3 * 1185 * 4), ("gpu", "automatic", 4 * 40)],
)
def test_a_pooled_batch_exchanges_only_its_sums(platform, way, sums):
    with assuming("gpu") if platform == "gpu" else contextlib.nullcontext():
        results, program = run(way, POOLED)
    assert_same(results, POOLED)
    assert {kind for kind, _ in exchanges(program)} == {"all-reduce"}
    assert max(size for _, size in exchanges(program)) <= sums and not results[1].is_fully_replicated


@pytest.mark.parametrize("way", ["explicit", "automatic", "shard_map", "in_shardings", "vmap"])
def test_metrics_and_ffts_are_right_and_stay_split_where_the_mesh_shows(way):
    for function in without_fft, with_fft:
        results, program = run(way, function)
        assert_same(results, function)
        if way in sharded.WAYS:
            assert not exchanges(program) and not any(each.is_fully_replicated for each in results)


def test_calls_outside_jit():
    prediction, target = sharded.split("explicit", *PAIR)
    assert losses.calibrate(target) == losses.calibrate(PAIR[1])
    disc = metrics.Disc((5e-3, 15e-3), 3e-3)
    for function in (
        functools.partial(losses.soft_histogram, axis=(0, 2, 3), where=MASK),
        functools.partial(usjax.bmode, reference=2.0),
        lambda images: metrics.speckle_snr(usjax.envelope(images), GRID, disc),
    ):
        assert error_db(function(prediction), np.asarray(function(PAIR[0]))) < -90


def test_a_gradient_inside_shard_map_by_weights_that_every_device_holds():
    def loss(gain, prediction, target):
        return (paper_loss(gain * prediction, target, IMAGES) ** 2 / 2).sum()

    specs = (PartitionSpec(), sharded.BY_ITEM, sharded.BY_ITEM)
    mesh = sharded.mesh_of("shard_map")
    step = jax.shard_map(jax.grad(loss), mesh=mesh, in_specs=specs, out_specs=PartitionSpec())
    expected = np.sum(unsharded(PER_IMAGE)[1] * PAIR[0])
    np.testing.assert_allclose(jax.jit(step)(1.0, *sharded.split("shard_map", *PAIR)), expected, rtol=1e-4)


def test_rounded_products_change_nothing():
    def smoothed(prediction, _):
        return (usjax.normalization_map(prediction[0], GRID),)

    for function in without_fft, with_fft, smoothed:
        with rounded("bfloat16"):
            results = jax.jit(function)(*PAIR)
        assert_same(results, function)
