"""The measurement operator, least squares and autofocus."""

import jax
import numpy as np
import pytest

import usjax
from tests.reference import error_db, point_echoes
from usjax.beamforming import autofocus, measurement, reconstruct

PROBE = usjax.Probe.linear(elements=16, pitch=3e-4, center_frequency=5e6)
RF = usjax.Acquisition(PROBE, usjax.PlaneWaves([-0.1, 0.2]), 20e6, start_time=2e-6)
IQ = RF.replace(sampling_frequency=10e6, demodulation_frequency=5e6)
GRID = usjax.Grid(x=np.linspace(-1e-3, 1e-3, 9), z=np.linspace(5e-3, 6e-3, 24))


@pytest.mark.parametrize(
    ("acquisition", "method"), [(RF, "das"), (IQ, "das"), (RF, "spectral"), (IQ, "spectral")]
)
def test_the_adjoint_is_exact(acquisition, method):
    rng = np.random.default_rng(0)
    operator = measurement(acquisition, GRID, 200, method=method)
    reflectivity = rng.standard_normal(GRID.shape)
    echoes = np.asarray(operator.forward(reflectivity))
    data = echoes + echoes.std() * rng.standard_normal(echoes.shape) * (1j if acquisition is IQ else 1)
    np.testing.assert_allclose(
        np.vdot(echoes, data).real, np.vdot(reflectivity, operator.adjoint(data)), rtol=1e-4
    )
    assert (
        error_db(echoes, point_echoes(acquisition, 200, GRID.points().reshape(-1, 2), reflectivity.ravel()))
        < -35
    )


def test_least_squares_solves_the_normal_equations_and_sharpens_a_point():
    matrix = np.stack(
        [point_echoes(RF, 200, point).ravel() for point in GRID.points().reshape(-1, 2)], axis=1
    )
    data = matrix[:, 12 * 9 + 4]
    gram = matrix.T @ matrix
    image = np.asarray(reconstruct(data.reshape(2, 16, 200), RF, GRID, iterations=40)).ravel()
    expected = np.linalg.solve(gram + 0.01 * np.linalg.norm(gram, 2) * np.eye(len(gram)), matrix.T @ data)
    assert error_db(image, expected) < -25  # The largest eigenvalue is only estimated.
    plain = matrix.T @ data
    assert image.max() / np.linalg.norm(image) > 1.3 * plain.max() / np.linalg.norm(plain)
    analytic = reconstruct(data.reshape(2, 16, 200), RF, GRID, iterations=40, analytic=True)
    np.testing.assert_allclose(analytic.real.ravel(), image, atol=1e-6)
    with jax.no_tracing():
        reconstruct(-data.reshape(2, 16, 200), RF, GRID, regularization=0.1, iterations=1)


@pytest.fixture(scope="module")
def speckle():
    rng = np.random.default_rng(0)
    probe = usjax.Probe.linear(elements=48, pitch=3e-4, center_frequency=5e6)
    acquisition = usjax.Acquisition(probe, usjax.PlaneWaves([-0.2, -0.07, 0.07, 0.2]), 20e6, 8e-6, 1480)
    points = rng.uniform([-8e-3, 4e-3], [8e-3, 22e-3], (6000, 2))
    return point_echoes(acquisition, 400, points, rng.standard_normal(6000)), acquisition


@pytest.mark.parametrize("stated", ["true angles", "the scanner's angles"])
def test_autofocus_finds_the_sound_speed_of_speckle(speckle, stated):
    channels, truth = speckle
    sines = np.sin(truth.transmits.angles) * (1 if stated == "true angles" else 1540 / 1480)
    found = autofocus(channels, truth.replace(sound_speed=1540, transmits=usjax.PlaneWaves(np.arcsin(sines))))
    assert abs(found.sound_speed - 1480) < 5
    np.testing.assert_allclose(found.transmits.angles, truth.transmits.angles, atol=1e-3)


def test_autofocus_refuses_data_with_no_focus_and_compiles_once(speckle):
    channels, acquisition = speckle
    for again, noise in enumerate(np.random.default_rng(0).standard_normal((2, *channels.shape))):
        with jax.no_tracing(bool(again)), pytest.raises(ValueError, match="no sound speed"):
            autofocus(noise, acquisition.replace(sound_speed=1540), margin=0.03)
