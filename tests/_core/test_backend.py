import jax
import numpy as np
import pytest


@pytest.mark.optimized
@pytest.mark.parametrize(
    ("first", "second", "axis"), [((1, 20000, 2), (3, 20000, 2), -1), ((3, 4, 20000), (3, 1, 1), 0)]
)
def test_the_installed_jax_gets_large_sums_of_products_right(first, second, axis):
    """JAX 0.10.2 does not on a CPU, which is why `pyproject.toml` excludes it."""
    a, b = (np.random.default_rng(0).standard_normal(shape, np.float32) for shape in (first, second))
    found = jax.jit(lambda a, b: (a * b).sum(axis) + 1)(a, b)
    np.testing.assert_allclose(found, (a * b).sum(axis) + 1, atol=1e-4)
