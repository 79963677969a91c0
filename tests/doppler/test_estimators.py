"""The pure functions, against their equations in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.ndimage
import scipy.signal

import usjax
from tests import sharded
from tests.doppler import scenes
from tests.reference import error_db
from usjax import doppler
from usjax.doppler import clutter, records, remnant, response, stray_echoes, svd, wavenumbers
from usjax.doppler.autocorrelation import Autocorrelation, autocorrelation, broadly_smoothed
from usjax.doppler.filtered import of_blood
from usjax.doppler.lobes import LowBand, tilted_low
from usjax.doppler.rank import choose_rank

SHAPE = 32, 43, 32
"""That of the scenes, so that tests share their compiled code."""


def tone(share, frames=32):
    """At this share of the Nyquist limit."""
    return np.exp(1j * np.pi * share * np.arange(frames)).reshape(-1, 1, 1)


@pytest.mark.parametrize("scale", [1, 1e-25, 1e20])
def test_the_svd_filter_is_numpys_under_60_db_of_clutter(scale):
    images = scenes.cluttered(np.random.default_rng(0), 64, 45, 6) * np.float32(scale)
    left, values, right = np.linalg.svd(images.reshape(64, -1).astype(complex), full_matrices=False)
    exact = (left[:, 6:] * values[6:] @ right[6:]).reshape(images.shape)
    assert error_db(doppler.svd_filter(images, 6), exact) < -60


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("peak", "tissue_db", "speed"), [(0.6, 40, 0.05), (0.2, 40, 0.01), (0.5, None, 0)])
def test_the_default_filter_keeps_the_flow_with_tissue_and_without(seed, peak, tissue_db, speed):
    scene = scenes.vessel(np.random.default_rng(500 + seed), 32, peak, tissue_db, speed)
    blood, truth = np.asarray(doppler.svd_filter(scene.images)), scenes.kasai(scene.blood)
    core = scene.lumen & (truth > 0.7 * peak)
    assert np.median(scenes.kasai(blood)[core] / truth[core]) == pytest.approx(1, abs=0.1)
    assert np.mean(abs(blood) ** 2) < 1.3 * np.mean(abs(scene.blood) ** 2)
    assert (doppler.clutter_rank(scene.images) == 0) == (tissue_db is None)


@pytest.mark.parametrize("seed", range(4))
def test_tissue_with_no_blood_leaves_only_noise(seed):
    scene = scenes.vessel(np.random.default_rng(600 + seed), 32, 0.5, 40, 0.08, blood_db=-80)
    assert np.mean(abs(doppler.svd_filter(scene.images)) ** 2) < 1.3 * 0.13**2


def drifting(rng, frames, shift, spread, pixels=1000):
    """Speckle of unit power with a Gaussian Doppler spectrum. Its mean and width are in Nyquist limits."""
    shifts = shift + spread * rng.normal(size=49)
    return np.exp(1j * np.pi * np.outer(range(frames), shifts)) @ scenes.speckle(rng, 49, pixels) / 7


def mean_shift(ensemble):
    return np.angle(np.vdot(ensemble[:-1], ensemble[1:])) / np.pi


def by_the_rule(ensemble):
    """Filtered in float64, since compiling the whole filter for each length is slow."""
    vectors, values, maps = np.linalg.svd(ensemble, full_matrices=False)
    rank = int(jax.jit(choose_rank)(values, vectors))
    return vectors[:, rank:] * values[rank:] @ maps[rank:]


@pytest.mark.parametrize("frames", [8, 12, 16])
def test_short_ensembles_keep_their_blood(frames):
    rng = np.random.default_rng(frames)
    noise = 0.01 * scenes.speckle(rng, frames, 1000)
    for shift in -0.6, -0.4, 0.3, 0.4, 0.6:
        blood = drifting(rng, frames, shift, 0.06)
        kept = by_the_rule(100 * drifting(rng, frames, 0.025, 0.004) + blood + noise)
        assert np.mean(abs(kept) ** 2) > 0.02
        assert mean_shift(kept) == pytest.approx(shift, abs=0.1)
    for shift in -0.13, 0.17, 0.4:
        alone = drifting(rng, frames, shift, 0.015) + noise
        assert error_db(by_the_rule(alone), alone) < -100


@pytest.mark.parametrize(("frames", "tolerance"), [(8, 0.2), (12, 0.12), (24, 0.05)])
def test_slow_flow_in_a_short_ensemble_is_kept_and_reads_true(frames, tolerance):
    """Uncorrected, 8 frames read 45% too fast."""
    for seed in range(700, 703):
        scene = scenes.vessel(np.random.default_rng(seed), frames, 0.15, 40, 0.01)
        ensemble, truth = scene.images.reshape(frames, -1), scenes.kasai(scene.blood)
        vectors, values, _ = np.linalg.svd(ensemble, full_matrices=False)
        kept = vectors[:, int(jax.jit(choose_rank)(values, vectors)) :]
        matrix, core = kept @ kept.conj().T, scene.lumen & (truth > 0.7 * 0.15)
        read = mean_shift(matrix @ ensemble[:, core.ravel()])
        assert corrected(read, matrix) == pytest.approx(truth[core].mean(), rel=tolerance)


@jax.jit
def corrected(shifts, matrix):
    return response.unbiased(shifts, response.response(matrix))


def test_the_correction_gives_each_tone_back():
    shares = np.array([-0.97, -0.5, -0.2, 0.15, 0.3, 0.8, 0.99])
    tones = np.concatenate([tone(share, 8) for share in shares], 2)
    for matrix in np.eye(8), clutter.polynomial_matrix(8, 1):
        read = scenes.kasai(np.tensordot(matrix, tones, 1))
        np.testing.assert_allclose(corrected(read, matrix)[0], shares, atol=1e-3)


def test_tissue_that_moves_under_a_still_reflector_is_not_taken_for_slow_blood():
    scene = scenes.vessel(np.random.default_rng(700), 32, 0.7, 30, 0.1, reflector_db=30)
    assert np.mean(abs(doppler.svd_filter(scene.images)) ** 2) < 1.3 * np.mean(abs(scene.blood) ** 2)


@pytest.mark.parametrize("seed", [60001, 60004, 60052, 60060, 60135])
def test_the_rank_reaches_the_jump_from_fast_tissue_to_faster_blood(seed):
    """The knee alone leaves 8 to 45 dB more error than the best rank does."""
    scene = scenes.hard_vessel(seed)
    vectors, values, _ = np.linalg.svd(scene.images.reshape(len(scene.images), -1), full_matrices=False)
    assert scenes.rank_losses(scene)[int(jax.jit(choose_rank)(values, vectors))] < 1


@pytest.mark.parametrize(
    ("make", "seed"),
    [(scenes.hard_vessel, seed) for seed in (60025, 60073, 60099, 71355, 71365)]
    + [(scenes.two_vessels, seed) for seed in (3, 13, 87, 129)],
)
def test_the_rank_ends_where_the_components_enter_a_lumen(make, seed):
    """From slow time alone, the fast tissue would stay, and the slow vessel would go."""
    scene = make(seed)
    vectors, values, maps = np.linalg.svd(scene.images.reshape(len(scene.images), -1), full_matrices=False)
    losses, choose = scenes.rank_losses(scene), jax.jit(choose_rank)
    assert losses[int(choose(values, vectors, values[:, None] * maps))] < 1
    assert losses[int(choose(values, vectors))] > 3


@pytest.mark.parametrize("seed", [96541, 97045])
def test_fast_tissue_is_removed_from_over_faint_blood(seed):
    """8 frames, with tissue at a quarter of the Nyquist limit. Rank 0 leaves 21 and 31 dB more error."""
    scene = scenes.hard_vessel(seed)
    assert scenes.rank_losses(scene)[int(doppler.clutter_rank(scene.images))] < 1


def test_a_slow_vessel_that_tissue_fills_is_kept_beside_a_fast_one():
    scene = scenes.two_vessels(15)
    assert scenes.rank_losses(scene)[int(doppler.clutter_rank(scene.images))] < 1


@pytest.mark.parametrize("seed", [25, 115, 175])
def test_the_cutoff_covers_a_slow_vessel_that_is_removed_as_tissue(seed):
    scene = scenes.two_vessels(seed)
    *_, matrix = with_and_without_remnant(scene.images)
    blood = scene.blood[:, scene.lumen]
    assert np.linalg.norm(matrix @ blood) ** 2 < 0.1 * np.linalg.norm(blood) ** 2
    assert abs(scene.peak) < jax.jit(response.cutoff)(jax.jit(response.response)(matrix), 1)


@jax.jit
def with_and_without_remnant(images):
    """The filtered images, and the filter."""
    parts = svd.decompose(images, None)
    left = remnant.find(parts, images, autocorrelation(images).power, 1.0, (16.0, 16.0))
    blood = jnp.tensordot(parts.matrix, images, 1)
    return blood, blood - left.term[:, None, None] * left.image[None], parts.matrix


@pytest.mark.parametrize("seed", [60038, 60039])
def test_the_tissues_last_term_goes(seed):
    scene = scenes.hard_vessel(seed)
    *filtered, matrix = with_and_without_remnant(scene.images)
    before, after = (np.linalg.norm(each - np.tensordot(matrix, scene.blood, 1)) ** 2 for each in filtered)
    assert after < before / 3


@pytest.mark.parametrize("seed", [7, 49, 145, 169, 175])
def test_a_slow_vessels_component_is_not_taken_for_the_tissues_last_term(seed):
    """In 16 frames, most of the vessel lies in that one term. Tissue fills the vessels of 145 and 175."""
    scene = scenes.two_vessels(seed)
    before, after = (
        np.linalg.norm(each[:, scene.lumen]) ** 2 for each in with_and_without_remnant(scene.images)[:2]
    )
    assert after > 0.95 * before


@pytest.mark.parametrize("shape", [(5, 7), (43, 32), (30, 200)])
def test_correlations_taken_in_bands_are_those_of_the_whole_image(shape):
    rng = np.random.default_rng(0)
    images, matrix = scenes.speckle(rng, 8, *shape), clutter.polynomial_matrix(8, 1)
    left = remnant.Remnant(*(jnp.asarray(scenes.speckle(rng, *each)) for each in [(8,), shape]))
    blood = np.tensordot(matrix, images, 1) - np.multiply.outer(*map(np.asarray, left))
    found = jax.jit(of_blood, static_argnums=0)(wavenumbers.neighbours, images, matrix, left)
    assert error_db(found.later[0, :-1], np.mean(blood[1:, 1:] * blood[:-1, :-1].conj(), axis=0)) < -110
    beside = np.mean(blood[:-1, :, 1:] * blood[1:, :, :-1].conj(), axis=0)
    assert error_db(found.earlier[1, :, :-1], beside) < -110


def test_broad_smoothing_is_a_gaussian():
    image = scenes.speckle(np.random.default_rng(0), 43, 60)
    exact = scipy.ndimage.gaussian_filter(image, np.array([9, 20]) / np.sqrt(8 * np.log(2)), mode="constant")
    assert error_db(jax.jit(broadly_smoothed, static_argnums=1)(image, (9.0, 20.0)), exact) < -40


def test_both_sides_of_a_beam_count_alike_however_bright_they_are():
    """Two waves at ±20° see flow across the beam at 0.6 ± 0.15 of the Nyquist limit. One is 3 dB brighter."""
    grid = usjax.Grid(np.arange(32) / 2e3, np.arange(1, 9) / 2e3)
    wave, beams = np.exp(4e3j * np.pi * 0.17 * grid.points()[..., 0]), np.zeros((*grid.shape, 2))
    images = jnp.asarray(tone(0.75) * wave + 2**0.5 * tone(0.45) * wave.conj())

    @jax.jit
    def shifts(images, beams, steps):
        lagged, products = autocorrelation(images).lagged, wavenumbers.neighbours(images)
        plain = jnp.angle(lagged[4, 8:24].sum())
        return plain, plain + wavenumbers.imbalance(lagged, products, beams, steps, 1, (2.0, 2.0))[4, 8:24]

    plain, even = shifts(images, beams, wavenumbers.pixel_steps(grid, 1e-3))
    assert plain / np.pi < 0.555
    np.testing.assert_allclose(even / np.pi, 0.6, atol=0.025)


def test_a_term_of_the_tissue_among_the_bloods_is_removed():
    levels = np.concatenate([[0, -15, -32], np.linspace(-51, -60, 13), np.linspace(-80, -81, 16)])
    shifts = np.concatenate([[0.03, 0.03, 0.03, 0.4, 0.05], np.full(27, 0.4)])
    assert (
        jax.jit(choose_rank)(10 ** (levels / 20), np.exp(1j * np.pi * np.outer(range(32), shifts)) / 32**0.5)
        == 5
    )


def test_a_shelf_in_the_tissues_fall_is_not_taken_for_blood():
    tissue = [0, -2, -5, -12, -22, -35, -36, -38, -45]
    levels = np.concatenate([tissue, np.linspace(-53, -55, 11), np.linspace(-67, -68, 12)])
    courses = np.concatenate([tone((index + 1) // 2 * (-1) ** index / 16)[:, 0] for index in range(32)], 1)
    maps = np.linalg.qr(scenes.speckle(np.random.default_rng(0), 43 * 32, 32))[0]
    assert doppler.clutter_rank((courses * 10 ** (levels / 20) @ maps.T).reshape(SHAPE)) == len(tissue)


def test_transmits_can_share_one_filter():
    images = scenes.cluttered(np.random.default_rng(0), 8, 6, 2)
    waves = np.stack(np.split(images, 2, axis=1))
    assert (
        error_db(np.concatenate(doppler.svd_filter(waves, 2, jointly=True), 1), doppler.svd_filter(images, 2))
        < -60
    )


def test_blank_and_still_images_give_no_flow():
    for images in np.zeros(SHAPE, complex), np.ones(SHAPE, complex):
        assert abs(doppler.svd_filter(images)).max() < 1e-5
        assert not doppler.color_doppler(images, 1.0, smoothing=2).velocity.any()


def test_the_polynomial_filter_leaves_the_residual_of_a_fit():
    images, times = scenes.speckle(np.random.default_rng(0), *SHAPE), np.linspace(-1, 1, 32)
    for degree in 0, 3:
        fit = np.vander(times, degree + 1) @ np.polyfit(times, images.reshape(32, -1), degree)
        assert error_db(doppler.polynomial_filter(images, degree), images - fit.reshape(SHAPE)) < -110


def test_the_highpass_filter_has_its_stated_gain_and_no_transient():
    shares = np.array([0.1, 0.2, 0.4, 0.9])
    tones = np.concatenate([*map(tone, shares, [128] * 4), np.linspace(0, 1, 128).reshape(-1, 1, 1) ** 3], 2)
    filtered = doppler.highpass_filter(tones, 100.0, 1000.0)
    gains = 1 / (1 + (np.sin(np.pi * 0.1) / np.sin(np.pi * shares / 2)) ** 8)
    np.testing.assert_allclose(filtered[64, 0, :4], gains * tones[64, 0, :4], atol=1e-3)
    assert abs(filtered[..., 4]).max() < 1e-5


def test_colour_and_power_follow_their_equations():
    images = scenes.speckle(np.random.default_rng(0), *SHAPE)
    np.testing.assert_allclose(doppler.power_doppler(images), np.mean(abs(images) ** 2, axis=0), rtol=1e-5)
    for scale in 1, 1e-25:
        velocity = doppler.color_doppler(scale * images, 0.5).velocity
        np.testing.assert_allclose(velocity, 0.5 * scenes.kasai(images), atol=1e-4)


def test_the_variance_is_that_of_the_spectrum():
    rng = np.random.default_rng(0)
    lines = rng.normal(0.3, 0.05, 2000)
    images = np.exp(1j * np.pi * np.outer(np.arange(32), lines)) @ scenes.speckle(rng, 2000, 43 * 32)
    velocity, variance = doppler.color_doppler(images.reshape(SHAPE), 2.0, smoothing=8)
    assert velocity.mean() == pytest.approx(0.6, rel=0.02)
    assert variance.mean() == pytest.approx(0.1**2, rel=0.1)


def test_vectors_come_back_even_if_one_wave_aliases():
    angles = np.radians([-15, 0, 15])
    directions = np.stack([np.sin(angles), 1 + np.cos(angles)], axis=-1) / 2
    for velocity in [0.7, 0.0], [-0.4, 0.3], [-1.5, -0.9]:
        images = np.stack([tone(-each @ velocity) for each in directions])
        np.testing.assert_allclose(doppler.vector_flow(images, directions, 1.0)[0, 0], velocity, atol=1e-3)


def test_vectors_come_back_when_a_filter_has_taken_the_slow_side_of_each_aperture():
    """Each image is a sum of plane waves, one for each direction on receive, and all move as one."""
    rng, angles, velocity = np.random.default_rng(0), np.radians([-10, 0, 10]), np.array([0.6, -0.1])
    grid, images = usjax.Grid(1e-4 * np.arange(128), 1e-4 * np.arange(1, 44)), []
    for angle in angles:
        back = np.arcsin(np.linspace(-0.3, 0.3, 200))
        beams = np.stack([np.sin(angle) + np.sin(back), np.cos(angle) + np.cos(back)], axis=-1) / 2
        beams = beams[abs(beams @ velocity) > 0.04]
        maps = np.exp(4j * np.pi * grid.points() @ beams.T / 2e-4) * scenes.speckle(rng, len(beams))
        images.append(np.moveaxis(maps @ np.exp(-1j * np.pi * np.outer(beams @ velocity, range(32))), -1, 0))
    directions = np.stack([np.sin(angles), 1 + np.cos(angles)], axis=-1) / 2
    plain = doppler.vector_flow(np.array(images), directions, 1.0, smoothing=16)
    found = doppler.vector_flow(np.array(images), directions, 1.0, smoothing=16, grid=grid, wavelength=2e-4)
    assert abs(np.median(plain[..., 0]) / velocity[0] - 1) > 0.15
    np.testing.assert_allclose(np.median(found, axis=(0, 1)), velocity, rtol=0.05)


def test_vectors_come_back_when_each_wave_has_its_own_mean_frequency():
    """As after attenuation and a clutter filter. The image is large, since XLA compiles those differently."""
    rng, angles, velocity = np.random.default_rng(0), np.radians([-8, 0, 8]), np.array([0.3, -0.5])
    grid = usjax.Grid(1e-4 * np.arange(378), 0.5e-4 * np.arange(1, 196))
    directions = np.stack([np.sin(angles), 1 + np.cos(angles)], axis=-1) / 2
    beams = directions * [[0.88], [0.85], [0.82]]
    maps = np.exp(4j * np.pi * np.moveaxis(grid.points() @ beams.T, -1, 0) / 2e-4)
    images = np.stack([tone(-beam @ velocity, 4) * each for beam, each in zip(beams, maps, strict=True)])
    images += 0.5 * scenes.speckle(rng, *images.shape)
    found = doppler.vector_flow(images, directions, 1.0, smoothing=16, grid=grid, wavelength=2e-4)
    np.testing.assert_allclose(np.median(found, axis=(0, 1)), velocity, rtol=0.03)


@pytest.mark.parametrize("rows", [2, 8])
def test_the_tilt_keeps_the_low_band_and_nulls_the_lobes(rows):
    tones = np.exp(4j * np.pi * np.outer(np.arange(24) / rows, [0.75, 1, 1.25]))[None]
    found = tilted_low(jnp.asarray(tones), rows)
    np.testing.assert_allclose(found[:, 4:-4], (tones * [2, 1, 0])[:, 4:-4], atol=1e-5)


@jax.jit
def true_share(images, cutoff):
    band = LowBand((2.0, 2.0))
    return band.true_share(autocorrelation(images), autocorrelation(band.of(images)).power, cutoff)


@pytest.mark.parametrize(
    ("spread", "weak_gain", "cutoff", "is_lobe"),
    [
        pytest.param(0.25, lambda f: f > 1, 0.1, True, id="grating lobe"),
        pytest.param(0.25, lambda f: 1, 0.1, False, id="weak blood"),
        pytest.param(0.25, lambda f: np.exp(2 - 2 * f), 0.1, False, id="attenuated blood"),
        pytest.param(0.05, lambda f: 1, 0.1, False, id="narrow band"),
        pytest.param(0.25, lambda f: f > 1, 0.35, False, id="low band under the cut-off"),
    ],
)
def test_only_weak_flow_that_lacks_the_low_band_is_a_grating_lobe(spread, weak_gain, cutoff, is_lobe):
    """Flow at 0.4 of the Nyquist limit fills the image, and is 15 dB weaker in its lower part."""
    rng, frequencies = np.random.default_rng(0), (np.fft.fftfreq(128) + 0.5) % 1 + 0.5

    def flow(gains):
        spectra = np.exp(-0.5 * ((frequencies - 1) / spread) ** 2) * gains
        images = drifting(rng, 16, 0.4, 0.1, 128 * 48).reshape(16, 128, 48)
        return np.fft.ifft(images * spectra[:, None] * 128 / np.linalg.norm(spectra), axis=1)

    weak = np.clip(np.arange(128)[:, None] / 8 - 4, 0, 1)
    images = (1 - weak) * flow(1) + 0.18 * weak * flow(weak_gain(frequencies))
    share = true_share(images + 0.02 * scenes.speckle(rng, *images.shape), cutoff)
    assert (share[:32] == 1).all()
    assert share[64:].max() < 0.2 if is_lobe else (share == 1).all()


@pytest.mark.parametrize(
    ("strong", "weak", "shift", "coherence", "is_stray"),
    [
        pytest.param((0, 1), (0, 1.25), 0.4, 0.9, True, id="grating lobe"),
        pytest.param((0, 1), (0.3, 1), 0.4, 0.9, False, id="insonified by one steered wave"),
        pytest.param((0, 1), (0, 1.3), 0.05, 0.9, True, id="tissue past the filter"),
        pytest.param((0, 1), (0.05, 1.05), 0.4, 0.9, False, id="weak blood"),
        pytest.param((0, 1), (0, 1.17), 0.05, 0.9, False, id="slow blood"),
        pytest.param((0, 1), (0, 0.75), 0.4, 0.9, False, id="attenuated blood"),
        pytest.param((0, 0.75), (0, 1), 0.4, 0.9, False, id="above attenuated blood"),
        pytest.param((0.25, 1.2), (0.25, 1.2), 0.4, 0.9, False, id="another frequency and steering"),
        pytest.param((0, 1), (0.4, 1.4), 0.4, 0.1, False, id="noise"),
    ],
)
def test_only_weak_flow_with_a_wavenumber_unlike_bloods_is_stray(strong, weak, shift, coherence, is_stray):
    """The lower half is 15 dB weaker, and the filter's cut-off is at 0.1 of the Nyquist limit."""
    is_weak = np.broadcast_to(np.arange(96)[:, None] >= 48, (96, 40))
    power, found = np.where(is_weak, 0.03, 1), np.where(is_weak[..., None], weak, strong)
    blood = Autocorrelation(power, coherence * power * np.exp(1j * np.pi * shift), power)
    beams = np.broadcast_to([0.0, 1.0], found.shape)
    share = jax.jit(stray_echoes.true_share, static_argnums=4)(blood, found, beams, 0.1, (2.0, 2.0))
    assert (share[:48] == 1).all()
    assert share[72:].max() < 0.05 if is_stray else (share == 1).all()


def test_weak_flow_above_strong_flow_may_have_a_far_longer_wavenumber():
    """The pulse starts 25% above the stated frequency, and attenuation takes that away with depth."""
    rows = np.broadcast_to(np.arange(96)[:, None], (96, 40))
    power, found = np.where(rows < 64, 0.03, 1), np.stack([0 * rows, 1.25 - rows / 300], axis=-1)
    blood, beams = Autocorrelation(power, 0.9j * power, power), np.broadcast_to([0.0, 1.0], found.shape)
    assert (
        jax.jit(stray_echoes.true_share, static_argnums=4)(blood, found, beams, 0.1, (2.0, 2.0)) == 1
    ).all()


@pytest.mark.parametrize("angle", [0, 20, 30, -45])
@pytest.mark.parametrize(("frequency", "gain"), [(0.7, 1), (0.79, np.exp(-0.5)), (1.1, 0)])
def test_the_low_band_has_one_gain_along_any_beam(angle, frequency, gain):
    points = np.stack(np.meshgrid(np.arange(32) / 2, np.arange(43) / 2), axis=-1)
    beam, band = np.array([np.sin(np.radians(angle)), np.cos(np.radians(angle))]), LowBand((2.0, 2.0))
    wave = jnp.asarray(np.exp(4j * np.pi * frequency * points @ beam)[None])
    low = band.of(wave, band.along(np.broadcast_to(beam, points.shape), points))
    np.testing.assert_allclose(abs(low[..., 3:-3]), gain, atol=0.02 if gain else 0.1)


def test_the_spectrogram_is_scipys():
    images = scenes.speckle(np.random.default_rng(0), 100, 2, 3) + tone(0.5, 100)
    power, velocities, frames = doppler.spectrogram(images, 0.4, window=32, step=8)
    *_, theirs = scipy.signal.spectrogram(
        images.T, 1, np.hanning(34)[1:-1], 32, 24, 64, detrend=False, return_onesided=False
    )
    assert error_db(power, np.fft.fftshift(theirs.mean(axis=(0, 1)).T, axes=1) / 64) < -100
    assert velocities[power.sum(axis=0).argmax()] == pytest.approx(0.2)
    np.testing.assert_array_equal(frames, 15.5 + 8 * np.arange(9))


@pytest.mark.parametrize("way", ["explicit", "automatic", pytest.param("shard_map", marks=pytest.mark.slow)])
def test_sharded_ensembles_stay_where_they_are(way):
    def maps(images):
        blood = doppler.polynomial_filter(doppler.svd_filter(images, 1), 0)
        color = doppler.color_doppler(blood, 1.0, smoothing=1)
        vectors = doppler.vector_flow(blood[:, None] * jnp.ones((1, 2, 1, 1, 1)), np.eye(2), 1.0)[..., 0]
        spectra = doppler.spectrogram(blood, 1.0).power.sum(axis=(1, 2), keepdims=True)
        return color.variance + doppler.power_doppler(blood) + vectors + spectra

    batch = scenes.speckle(np.random.default_rng(0), 4, 8, 5, 6).astype(np.complex64)
    arguments = sharded.split(way, batch)
    compiled = sharded.spread(way, maps).lower(*arguments).compile()
    assert "all-" not in compiled.as_text()
    np.testing.assert_allclose(
        compiled(*arguments), jax.jit(jax.vmap(lambda one: maps(one[None])[0]))(batch), atol=1e-3
    )


def test_preemphasis_has_the_root_of_the_frequency_as_its_gain():
    probe = usjax.Probe.linear(elements=2, pitch=3e-4, center_frequency=5e6)
    acquisition = usjax.Acquisition(probe, usjax.PlaneWaves([0.0]), 20e6)
    tones = np.cos(2 * np.pi * np.outer([0.16, 0.36], np.arange(400)))[None]
    emphasized = usjax.signal.preemphasize(tones, acquisition)
    np.testing.assert_allclose(emphasized[0, :, 150:250], (tones[0] * [[0.8], [1.2]])[:, 150:250], atol=5e-3)


def test_the_commands_records_are_preemphasized_banded_and_faded():
    probe = usjax.Probe.linear(elements=2, pitch=3e-4, center_frequency=5e6)
    acquisition = usjax.Acquisition(probe, usjax.PlaneWaves([0.0]), 20e6)
    noise = np.random.default_rng(0).normal(size=(1, 1, 2, 400))
    shares = 4 * np.fft.rfftfreq(400)
    apart = np.fft.irfft(
        np.fft.rfft(noise) * np.sqrt(shares) * np.exp(-np.log(2) * ((shares - 1) / 0.4) ** 2)
    )
    found = records.prepared(noise, acquisition)
    assert error_db(found[..., 100:300], apart[..., 100:300]) < -50
    assert abs(found[..., [0, -1]]).max() < 0.05


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: doppler.svd_filter(np.ones((8, 2, 2))), "analytic=True"),
        (lambda: doppler.svd_filter(tone(0, 7)), "at least 8 frames"),
        (lambda: doppler.polynomial_filter(tone(0, 7)), "at least 8 frames"),
        (lambda: doppler.highpass_filter(tone(0, 7), 100, 1000), "at least 8 frames"),
        (lambda: doppler.svd_filter(tone(0), 32), "from 0 to 31"),
        (lambda: doppler.polynomial_filter(tone(0), 31), "from 0 to 30"),
        (lambda: doppler.highpass_filter(tone(0), 500, 1000), "below half the frame rate"),
        (lambda: doppler.color_doppler(tone(0, 1), 1.0), "at least 2 frames"),
        (lambda: doppler.color_doppler(tone(0), 1.0, smoothing=-1), "number of pixels"),
        (lambda: doppler.vector_flow(tone(0)[None], [[0, 1]], 1.0), "2 steering angles"),
        (lambda: doppler.nyquist_velocity(1e4, 5.0), "megahertz"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
