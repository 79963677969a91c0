"""`beamform` under jit, vmap and grad, its plans, its memory and its errors."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import usjax
from tests.reference import band_limited_noise, delay_and_sum, error_db, point_echoes
from usjax.beamforming import frames

PROBE = usjax.Probe.linear(elements=16, pitch=3e-4, center_frequency=5e6, bandwidth=0.6)
ACQUISITION = usjax.Acquisition(PROBE, usjax.PlaneWaves([-0.1, 0.15]), 20e6, start_time=1e-6)
GRID = usjax.Grid(x=np.linspace(-2e-3, 2e-3, 24), z=np.linspace(5e-3, 8e-3, 40))
NOISE = band_limited_noise(np.random.default_rng(0), (5, 2, 16, 256), 5e6, 20e6).astype(np.float32)
PLAN = usjax.plan(ACQUISITION, GRID, 256, method="spectral")


def exact(channels, acquisition=ACQUISITION):
    return delay_and_sum(channels, acquisition, *np.meshgrid(GRID.x, GRID.z))


class Variants(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True, with_pmap=True)
    def test_known_geometry_plans_itself(self):
        image = self.variant(lambda data: usjax.beamform(data, ACQUISITION, GRID, method="spectral"))(
            NOISE[0]
        )
        chex.assert_shape(image, GRID.shape)
        assert error_db(image, exact(NOISE[0]).real) < -40


def test_traced_geometry_follows_one_plan_without_recompiling():
    @jax.jit
    @chex.assert_max_traces(n=1)
    def form(channels, acquisition, grid, plan):
        return usjax.beamform(channels, acquisition, grid, plan=plan, analytic=True)

    for speed, channels in zip([1450, 1540, 1630], NOISE, strict=False):
        acquisition = ACQUISITION.replace(sound_speed=speed)
        assert error_db(form(channels, acquisition, GRID, PLAN), exact(channels, acquisition)) < -40
    assert jnp.isnan(form(NOISE[0], ACQUISITION.replace(sound_speed=1200), GRID, PLAN)).all()


def test_similar_geometries_share_a_plan():
    assert hash(usjax.plan(ACQUISITION.replace(sound_speed=1535), GRID, 256, method="spectral")) == hash(PLAN)


def test_vmap_over_sound_speed_needs_no_plan():
    speeds = np.array([1400.0, 1600.0])
    images = jax.vmap(lambda c: usjax.beamform(NOISE[0], ACQUISITION.replace(sound_speed=c), GRID))(speeds)
    for image, speed in zip(images, speeds, strict=True):
        assert error_db(image, exact(NOISE[0], ACQUISITION.replace(sound_speed=speed)).real) < -40


@pytest.mark.parametrize("method", ["das", "spectral"])
def test_frames_are_independent_however_they_are_fed(method, monkeypatch):
    expected = np.stack([exact(frame).real for frame in NOISE])
    mapped = jax.vmap(lambda frame: usjax.beamform(frame, ACQUISITION, GRID, method=method))(NOISE)
    assert error_db(mapped, expected) < -40
    monkeypatch.setattr(frames, "_TRANSFER_BYTES", 5 * NOISE[0].nbytes)
    in_pieces = usjax.beamform(NOISE[:, None], ACQUISITION, GRID, method=method)
    assert error_db(in_pieces, np.asarray(mapped)[:, None]) < -70
    with jax.no_tracing():
        usjax.beamform(NOISE[::-1, None], ACQUISITION.replace(sound_speed=1535), GRID, method=method)


@pytest.mark.optimized
@pytest.mark.parametrize("method", ["das", "spectral"])
def test_scratch_memory_does_not_grow_with_frames_or_transmits(method):
    def scratch(frames, waves):
        acquisition = usjax.Acquisition(usjax.Probe.preset("9L-D"), usjax.PlaneWaves(np.zeros(waves)), 20e6)
        grid = usjax.Grid(x=np.linspace(-0.02, 0.02, 500), z=np.linspace(0.002, 0.05, 1000))
        data = jax.ShapeDtypeStruct((frames, waves, 192, 2000), np.float32)
        form = jax.jit(lambda channels: usjax.beamform(channels, acquisition, grid, method=method))
        return form.lower(data).compile().memory_analysis().temp_size_in_bytes

    assert scratch(1001, 1) < 2**29
    assert scratch(1, 1001) < 2**29


@pytest.mark.parametrize("method", ["das", "spectral"])
def test_gradients_match_finite_differences_of_the_exact_sum(method):
    channels = point_echoes(ACQUISITION, 256, [0.4e-3, 6.5e-3])
    pattern = exact(channels, ACQUISITION.replace(sound_speed=1546)).real
    plan = usjax.plan(ACQUISITION, GRID, 256, method=method)

    def match(channels, speed):
        image = usjax.beamform(channels, ACQUISITION.replace(sound_speed=speed), GRID, plan=plan)
        return (image * pattern).sum()

    by_data, by_speed = jax.grad(match, (0, 1))(channels, 1540.0)
    np.testing.assert_allclose((by_data * channels).sum(), (exact(channels).real * pattern).sum(), rtol=5e-3)
    slower, faster = (
        exact(channels, ACQUISITION.replace(sound_speed=1540 + step)).real for step in (-0.5, 0.5)
    )
    np.testing.assert_allclose(by_speed, ((faster - slower) * pattern).sum(), rtol=0.01)


def test_gradients_in_element_positions_are_right_even_with_a_spectral_plan():
    channels = point_echoes(ACQUISITION, 256, [0.4e-3, 6.5e-3])
    pattern = exact(channels).imag
    gradient = jax.grad(lambda a: (usjax.beamform(channels, a, GRID, plan=PLAN) * pattern).sum())(ACQUISITION)
    chex.assert_tree_all_finite(gradient)
    step = 2e-6 * np.random.default_rng(0).uniform(0, 1, (16, 2))
    before, after = (
        exact(channels, ACQUISITION.replace(probe=usjax.Probe(moved, PROBE.normals, PROBE.width, 5e6))).real
        for moved in (PROBE.positions - step, PROBE.positions + step)
    )
    expected = ((after - before) * pattern).sum() / 2
    np.testing.assert_allclose((gradient.probe.positions * step).sum(), expected, rtol=0.01)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"channels": NOISE[0].T}, r"transmit=2, element=16"),
        ({"channels": NOISE[0, 0]}, "add an axis"),
        ({"channels": NOISE.astype(np.uint8)}, "offset"),
        ({"channels": NOISE + 0j}, "demodulation_frequency"),
        ({"acquisition": ACQUISITION.replace(demodulation_frequency=5e6)}, "real channels"),
        ({"method": "fk"}, "'auto', 'spectral' or 'das'"),
        ({"channels": "scan.mat"}, "must be numbers"),
        ({"channels": NOISE[:0]}, "none of them 0"),
        ({"f_number": 0}, "above 0"),
        ({"window": "hann"}, "needs an f_number"),
        ({"method": "spectral", "grid": usjax.Points([[0, 0.01]])}, "Cartesian"),
        ({"plan": PLAN, "grid": usjax.Grid(GRID.x, 2 * GRID.z)}, "does not cover this z"),
        ({"plan": PLAN, "channels": NOISE[..., :100]}, "number of samples"),
    ],
)
def test_bad_arguments_are_refused_with_the_fix(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        usjax.beamform(**{"channels": NOISE, "acquisition": ACQUISITION, "grid": GRID} | change)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: usjax.beamform(data[..., 1:, :], ACQUISITION, GRID), "element=16"),
        (lambda data: usjax.beamforming.minimum_variance(data, ACQUISITION, GRID, parts=0), "at least 1"),
        (lambda data: usjax.beamforming.autofocus(data, ACQUISITION), "outside jit"),
        (lambda data: usjax.beamforming.measurement(ACQUISITION, GRID, 200).adjoint(data), "200 samples"),
        (lambda data: usjax.plan(ACQUISITION, GRID, 256, platform="cuda"), "cpu, gpu, tpu"),
        (lambda data: frames.check_geometry(GRID, ACQUISITION), "a usjax.Acquisition"),
        (lambda data: frames.check_geometry(ACQUISITION, (GRID.x, GRID.z)), r"Grid\(x, z\)"),
    ],
)
def test_they_are_refused_under_jit_too(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jax.jit(call)(NOISE)


def test_spectral_on_traced_geometry_asks_for_a_plan():
    with pytest.raises(ValueError, match=r"usjax\.plan"):
        jax.jit(lambda acquisition: usjax.beamform(NOISE, acquisition, GRID, method="spectral"))(ACQUISITION)


@pytest.mark.parametrize("method", ["das", "spectral"])
def test_it_is_linear_to_jax(method):
    def form(channels):
        return usjax.beamform(channels, ACQUISITION, GRID, method=method, f_number=1.0)

    image = form(NOISE[0])
    (back,) = jax.linear_transpose(form, NOISE[0])(image)
    np.testing.assert_allclose((back * NOISE[0]).sum(), (image**2).sum(), rtol=1e-4)


@pytest.mark.parametrize("method", ["das", "spectral"])
def test_the_slope_of_a_points_brightness_is_right_near_its_peak(method):
    channels = point_echoes(ACQUISITION, 256, [0.4e-3, 6.5e-3])
    plan = usjax.plan(ACQUISITION, GRID, 256, method=method)

    def brightness(speed):
        image = usjax.beamform(
            channels, ACQUISITION.replace(sound_speed=speed), GRID, plan=plan, analytic=True
        )
        return (image * image.conj()).real.sum()

    def exact_slope(speed):
        below, above = (exact(channels, ACQUISITION.replace(sound_speed=speed + step)) for step in (-2, 2))
        return (abs(above) ** 2 - abs(below) ** 2).sum() / 4

    speeds = [1470.0, 1500.0, 1530.0, 1560.0]
    assert (
        error_db([jax.grad(brightness)(speed) for speed in speeds], np.array([*map(exact_slope, speeds)]))
        < -30
    )
