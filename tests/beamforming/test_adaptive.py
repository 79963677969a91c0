"""Each adaptive beamformer against its equations in NumPy, and against delay-and-sum on a point."""

import itertools

import jax
import numpy as np
import pytest

import usjax
from tests import reference
from tests.reference import error_db
from usjax.beamforming import coherence_factor, dmas, minimum_variance

PROBE = usjax.Probe.linear(elements=20, pitch=3e-4, center_frequency=5e6, bandwidth=0.6)
ACQUISITION = usjax.Acquisition(PROBE, usjax.PlaneWaves([-0.1, 0.1]), 20e6)
GRID = usjax.Grid(x=np.linspace(-1.5e-3, 1.5e-3, 121), z=np.array([8e-3, 10e-3]))
X, Z = np.meshgrid(GRID.x, GRID.z)
NOISE = reference.band_limited_noise(np.random.default_rng(0), (2, 20, 400), 5e6, 20e6)
FLAT = {"f_number": 0.2, "window": "rectangular"}


def test_coherence_factor_follows_its_equation():
    terms = reference.delayed_signals(NOISE, ACQUISITION, X, Z)
    weights = np.stack([reference.receive_weight(ACQUISITION, element, X, Z) for element in range(20)])
    factor = np.abs(terms.sum(0)) ** 2 / (weights.sum(0) * (np.abs(terms) ** 2 / weights).sum(0))
    assert error_db(coherence_factor(NOISE, ACQUISITION, GRID), factor * terms.sum(0)) < -40


def test_dmas_follows_its_equation():
    terms = reference.delayed_signals(NOISE, ACQUISITION, X, Z)
    expected = sum(a * b / np.sqrt(np.abs(a * b)) for a, b in itertools.combinations(terms, 2))
    assert error_db(dmas(NOISE, ACQUISITION, GRID), expected) < -40


def test_minimum_variance_follows_its_equation():
    shifts = np.array([-0.5, 0, 0.5]) * ACQUISITION.wavelength
    terms = np.stack(
        [reference.delayed_signals(NOISE, ACQUISITION, X, Z + shift, **FLAT) for shift in shifts]
    )
    expected = np.zeros(GRID.shape, complex)
    for row, column in np.ndindex(GRID.shape):
        subarrays = np.lib.stride_tricks.sliding_window_view(terms[..., row, column], 10, axis=1)
        covariance = np.einsum("dsi,dsj->ij", subarrays, subarrays.conj())
        weights = np.linalg.inv(covariance + 0.01 * np.trace(covariance) / 10 * np.eye(10)).sum(axis=1)
        expected[row, column] = 20 * np.vdot(weights / weights.sum(), subarrays[1].mean(axis=0))
    assert error_db(minimum_variance(NOISE, ACQUISITION, GRID, **FLAT), expected) < -40


@pytest.mark.parametrize(
    ("beamformer", "options"), [(coherence_factor, {}), (dmas, {}), (minimum_variance, FLAT)]
)
def test_a_point_is_narrower_at_any_scale_and_silence_stays_silent(beamformer, options):
    channels = reference.point_echoes(ACQUISITION, 400, [0, 10e-3])
    plain = np.abs(reference.delay_and_sum(channels, ACQUISITION, X, Z, **options)[1])
    image = np.asarray(beamformer(channels, ACQUISITION, GRID, **options))
    line = np.abs(image[1])
    assert line.argmax() == 60
    assert (line > line.max() / 2).sum() < 0.95 * (plain > plain.max() / 2).sum()
    assert error_db(beamformer(1e-20 * channels, ACQUISITION, GRID, **options) * 1e20, image) < -60
    with jax.no_tracing():
        silence = beamformer(0 * channels, ACQUISITION.replace(sound_speed=1500), GRID, **options)
    np.testing.assert_array_equal(silence, 0)


def test_minimum_variance_keeps_a_points_brightness_when_parts_span_elements():
    channels = reference.point_echoes(ACQUISITION, 400, [0, 10e-3])
    expected = reference.delay_and_sum(channels, ACQUISITION, X, Z, f_number=2.5)[1, 60]
    image = minimum_variance(channels, ACQUISITION, GRID, f_number=2.5, parts=8)
    np.testing.assert_allclose(image[1, 60], expected, rtol=0.05)
