import numpy as np
import pytest

from usjax import doppler


@pytest.mark.optimized
def test_vector_flow_is_right_on_a_large_grid():
    rng, angles = np.random.default_rng(0), np.radians([-10, 0, 10])
    directions = np.c_[np.sin(angles), 1 + np.cos(angles)] / 2
    velocity = rng.uniform(-0.1, 0.1, (300, 256, 2))
    shifts = -np.pi * np.einsum("wk,zxk->wzx", directions, velocity) / 0.3
    images = np.exp(1j * shifts[:, None] * np.arange(3)[:, None, None]).astype(np.complex64)
    np.testing.assert_allclose(doppler.vector_flow(images, directions, 0.3), velocity, atol=1e-3)
