"""The tool that other tests rely on to show a GPU's and a TPU's rounding."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.rounding import rounded
from usjax._core.platforms import by_platform

VALUES = np.float32([1 + 2**-9 + 2**-13])
KEPT = {None: VALUES[0], "tf32": 1 + 2**-9, "bfloat16": 1}
ONE = np.ones(1, np.float32)


@jax.custom_jvp
def custom(x):
    return x @ ONE


custom.defjvps(lambda change, _, x: change @ ONE)


@jax.jit
def products(x):
    """Each is `x[0]`, by way of an unpinned product."""
    return {
        "left": x @ ONE,
        "right": ONE @ x,
        "high": jnp.dot(x, ONE, precision="high"),
        "complex": ((1j * x) @ ONE.astype(np.complex64)).imag,
        "convolution": jnp.convolve(x, ONE)[0],
        "complex convolution": jnp.convolve(1j * x, ONE)[0].imag,
        "scan": lax.map(jax.jit(lambda row: row @ ONE), jnp.stack([x, x]))[1],
        "cond": lax.cond(x[0] > 0, lambda: x @ ONE, lambda: x[0]),
        "tangent": jax.jvp(custom, (ONE,), (x,))[1],
        "gradient": jax.grad(lambda y: y @ x)(ONE)[0],
    }


def test_unpinned_products_are_rounded_wherever_they_are_and_only_within_the_block():
    assert set(map(float, products(VALUES).values())) == {KEPT[None]}
    for format, kept in KEPT.items():
        with rounded(format):
            found = products(VALUES) | {"eager": jnp.dot(VALUES, ONE)}
        assert found == dict.fromkeys(found, kept)
    assert set(map(float, [*products(VALUES).values(), jnp.dot(VALUES, ONE)])) == {KEPT[None]}


@pytest.mark.parametrize("product", [jnp.dot, jnp.convolve])
def test_pinned_products_are_left_alone(product):
    with rounded("bfloat16"):
        assert product(VALUES, ONE, precision="highest") == VALUES[0]
        assert jax.grad(lambda y: product(y, VALUES, precision="highest").sum())(ONE) == VALUES[0]
        with jax.default_matmul_precision("highest"):
            assert product(VALUES, ONE) == VALUES[0]


def test_the_accelerators_branch_is_taken():
    with rounded("tf32"):
        assert jax.jit(lambda: by_platform(cpu=lambda: 0, accelerator=lambda: 1))() == 1
