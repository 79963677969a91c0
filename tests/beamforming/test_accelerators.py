"""The accelerators' forms of the beamformers: run on the CPU, lowered for a GPU and a TPU, and sharded."""

import dataclasses
import functools

import jax
import numpy as np
import pytest

import usjax
from tests import sharded
from tests.reference import band_limited_noise, delay_and_sum, error_db
from tests.rounding import rounded
from usjax._core.platforms import assuming
from usjax.beamforming import coherence_factor, das_fused, dmas, minimum_variance

PROBE = usjax.Probe.linear(elements=19, pitch=3e-4, center_frequency=5e6, bandwidth=0.6)
ACQUISITION = usjax.Acquisition(PROBE, usjax.PlaneWaves([-0.1, 0.05, 0.15]), 20e6, start_time=1e-6)
GRID = usjax.Grid(x=np.linspace(-2e-3, 2e-3, 29), z=np.linspace(5e-3, 8e-3, 41))
NOISE = band_limited_noise(np.random.default_rng(0), (8, 3, 19, 256), 5e6, 20e6).astype(np.float32)
FORMERS = {
    "das": functools.partial(usjax.beamform, method="das", f_number=1.0),
    "spectral": functools.partial(usjax.beamform, method="spectral"),
    "slabs": functools.partial(usjax.beamform, method="spectral", f_number=1.0, window="hann"),
    "coherence_factor": coherence_factor,
    "dmas": functools.partial(dmas, f_number=1.0),
    "minimum_variance": functools.partial(minimum_variance, f_number=1.0, parts=8),
}


def former(name):
    return lambda channels: FORMERS[name](channels, ACQUISITION, GRID)


@functools.cache
def on_one_cpu(name):
    return np.asarray(former(name)(NOISE))


@functools.cache
def exact():
    return np.stack([delay_and_sum(frame, ACQUISITION, *np.meshgrid(GRID.x, GRID.z)) for frame in NOISE[:5]])


def small_plan(method, platform, **limits):
    plan = usjax.plan(ACQUISITION, GRID, 256, method=method, platform=platform)
    return dataclasses.replace(plan, tuning=plan.tuning._replace(**limits))


@pytest.mark.parametrize("name", FORMERS)
def test_each_beamformer_keeps_its_image_on_an_accelerator_that_rounds_products(name):
    with rounded("bfloat16"):
        images = former(name)(NOISE)
    with rounded("tf32"):
        assert error_db(former(name)(NOISE), np.asarray(images)) < -120  # So no product was left unpinned.
    # It may take another spline, or FFTs of another length.
    assert error_db(images, on_one_cpu(name)) < (-45 if name in ("das", "spectral", "slabs") else -70)


@pytest.mark.parametrize(
    ("method", "limits"),
    [
        ("das", {"scratch": 2**14, "terms": 2**13}),
        ("das", {"scratch": 2**17}),
        ("spectral", {"scratch": 2**16}),
        ("spectral", {"scratch": 2**19}),
    ],
)
def test_uneven_pieces_of_frames_waves_elements_and_pixels_add_up(method, limits, monkeypatch):
    monkeypatch.setattr(das_fused, "_PIXELS", 500)
    plan = small_plan(method, "gpu", **limits)
    assert error_db(usjax.beamform(NOISE[:5], ACQUISITION, GRID, plan=plan, analytic=True), exact()) < -40


@pytest.mark.parametrize("method", ["das", "spectral"])
def test_an_accelerators_gradients_are_a_cpus(method):
    def gradients(platform):
        def match(channels, speed):
            acquisition = ACQUISITION.replace(sound_speed=speed)
            image = usjax.beamform(channels, acquisition, GRID, plan=small_plan(method, platform))
            return (image * exact()[:2].imag).sum()

        return jax.jit(jax.grad(match, (0, 1)))(NOISE[:2], 1540.0)

    for found, expected in zip(gradients("gpu"), gradients("cpu"), strict=True):
        assert error_db(found, np.asarray(expected)) < -70


@pytest.mark.optimized
def test_a_gradient_over_frames_stores_no_geometry_for_each_wave():
    def scratch(waves):
        acquisition = ACQUISITION.replace(transmits=usjax.PlaneWaves(np.linspace(0, 0.2, waves)))
        slope = jax.grad(lambda data: (usjax.beamform(data, acquisition, GRID, method="spectral") ** 2).sum())
        data = jax.ShapeDtypeStruct((2, waves, 19, 256), np.float32)
        return jax.jit(slope).lower(data).compile().memory_analysis().temp_size_in_bytes

    assert scratch(200) < 4 * (2 * 200 * 19 * 256 * 4)  # A few copies of the data.


@pytest.mark.parametrize("name", FORMERS)
def test_an_export_for_an_accelerator_holds_its_form_and_no_branch(name):
    for platform in ("cuda", "tpu"):
        lines = (
            jax.export.export(jax.jit(former(name)), platforms=[platform])(NOISE[0])
            .mlir_module()
            .splitlines()
        )
        assert all("HIGHEST" in line for line in lines if "stablehlo.dot_general" in line)
        assert sum("stablehlo.case" in line for line in lines) <= 2  # Those choose the platform.
        assert any("window_dilations" in line and ", 2>" in line for line in lines)  # The fused sum.


def test_auto_chooses_by_each_platforms_own_costs():
    acquisition = usjax.Acquisition(usjax.Probe.preset("L7-4"), usjax.PlaneWaves([-0.1, 0, 0.1]), 20e6)
    full = usjax.default_grid(acquisition, 1500)

    def methods(platform):
        grids = (usjax.Grid(full.x[::step], full.z[::step]) for step in range(1, 17))
        return [usjax.plan(acquisition, grid, 1500, platform=platform).method for grid in grids]

    cpu, gpu = methods("cpu"), methods("gpu")
    assert cpu != gpu
    assert (cpu[0], cpu[-1]) == (gpu[0], gpu[-1]) == ("spectral", "das")


@pytest.mark.parametrize("way", sharded.WAYS)
@pytest.mark.parametrize("name", ["das", "spectral"])
def test_sharded_frames_give_the_same_images(name, way):
    assert error_db(sharded.run(way, former(name), NOISE[:4]), on_one_cpu(name)[:4]) < -90


@pytest.mark.parametrize("name", ["das", "spectral", "minimum_variance"])
def test_an_accelerators_forms_run_in_shard_map(name):
    with assuming("gpu"):
        assert error_db(sharded.run("shard_map", former(name), NOISE), on_one_cpu(name)) < -45


@pytest.mark.parametrize("name", ["das", "dmas"])
def test_a_plain_call_leaves_sharded_frames_where_they_are(name):
    (frames,) = sharded.split("explicit", NOISE)
    images = former(name)(frames)
    assert images.sharding.is_equivalent_to(frames.sharding.update(spec=sharded.BY_ITEM), images.ndim)
    assert error_db(images, on_one_cpu(name)) < -100


@pytest.mark.parametrize("way", sharded.MESHES)
def test_a_gradient_of_sharded_frames_exchanges_nothing(way):
    slope = jax.grad(lambda channels: (former("spectral")(channels) ** 2).sum())
    assert sharded.collectives(way, slope, NOISE) == set()


def test_several_cpu_devices_solve_large_covariances_at_once():
    def capon(channels):
        return minimum_variance(channels, ACQUISITION, GRID, subarray=16)

    assert error_db(sharded.run("explicit", capon, NOISE[:4]), np.asarray(capon(NOISE[:4]))) < -60


def test_a_mesh_may_mix_explicit_and_automatic_axes():
    kinds = jax.sharding.AxisType
    with jax.set_mesh(jax.make_mesh((2, 2), ("batch", "other"), (kinds.Explicit, kinds.Auto))):
        images = former("das")(jax.device_put(NOISE, sharded.BY_ITEM))
    assert error_db(images, on_one_cpu("das")) < -90


def test_a_sweep_of_sound_speeds_may_be_split_over_devices():
    def at(speed):
        return usjax.beamform(NOISE[0], ACQUISITION.replace(sound_speed=speed), GRID, f_number=1.0)

    speeds = np.float32([1480, 1500, 1540, 1600])
    with jax.set_mesh(sharded.mesh_of("explicit")):
        images = np.asarray(jax.jit(jax.vmap(at))(jax.device_put(speeds, sharded.BY_ITEM)))
    assert error_db(images, np.stack([at(speed) for speed in speeds])) < -80
