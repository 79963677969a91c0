"""The flow's compiled steps. Compiling them takes longer than tracking a whole cine with them."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp

from usjax._core.platforms import possible_platforms
from usjax._core.pytree import is_concrete

Result = TypeVar("Result")

_OLDER_GENERATOR = {
    "xla_cpu_use_fusion_emitters": False,
    "xla_backend_optimization_level": 1,
    "xla_cpu_parallel_codegen_split_count": 2,
}
_QUICK_ON_A_CPU = _OLDER_GENERATOR if jax.__version_info__ < (0, 11) else None
"""XLA's older code generator compiles in half the time, for code a fifth slower. JAX 0.11 lacks it."""


@jax.jit  # Called ten times a frame, and far quicker so than `jnp.zeros` itself.
def _new_array() -> jax.Array:
    return jnp.zeros(())


def kernel(function: Callable[..., Result]) -> Callable[..., Result]:
    """`jax.jit` with products in full precision, which a CPU compiles quickly if it can."""
    function = jax.default_matmul_precision("highest")(function)
    usual, quick = jax.jit(function), jax.jit(function, compiler_options=_QUICK_ON_A_CPU)

    @functools.wraps(function)
    def call(*arguments: object) -> Result:
        # Only the outermost `jit` may have options. Within another, even a new array is traced.
        is_outermost = is_concrete(arguments, _new_array())
        is_quick = is_outermost and possible_platforms(arguments) == ("cpu",)
        return (quick if is_quick else usual)(*arguments)

    return call
