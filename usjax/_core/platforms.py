"""Code that takes one form on a CPU and another on a GPU or TPU.

The form is chosen when a program is lowered, not when it is traced. So a program exported for a GPU from a
machine without one gets the GPU's form, and arrays that a GPU machine keeps on its CPU get the CPU's.
"""

import contextlib
from collections.abc import Callable
from typing import Literal, TypeAlias, TypeVar

import jax
import jax.numpy as jnp

from usjax._core.pytree import is_concrete

T = TypeVar("T")
Platform: TypeAlias = Literal["cpu", "gpu", "tpu"]

_assumed = jax.make_user_context(None)  # Part of the key under which `jit` keeps its traces.


def assuming(platform: Platform) -> contextlib.AbstractContextManager[None]:
    """Within this block, trace only the forms for `platform`, wherever they will run."""
    return _assumed(platform)


def assumed() -> Platform | None:
    """The platform of the innermost `assuming` block, or of the `by_platform` branch being traced."""
    return _assumed.value


def possible_platforms(*inputs: object) -> tuple[Platform, ...]:
    """Where a function of these trees of arrays will run. Under a trace: on a CPU, or on an accelerator."""
    if (platform := assumed()) is not None:
        return (platform,)
    leaves = jax.tree.leaves(inputs)
    if not is_concrete(leaves):
        return "cpu", _accelerator()
    placed = (next(iter(leaf.devices())) for leaf in leaves if isinstance(leaf, jax.Array) and leaf.committed)
    place = next(placed, None) or jax.default_device.value or jax.default_backend()
    name = getattr(place, "platform", place)
    return ("cpu" if name == "cpu" else "tpu" if name == "tpu" else "gpu",)


def on_platform_of(*inputs: object) -> contextlib.AbstractContextManager[None]:
    """`assuming` the platform of these inputs if it is known, which spares tracing the other's forms."""
    platforms = possible_platforms(*inputs)
    return assuming(platforms[0]) if len(platforms) == 1 else contextlib.nullcontext()


def by_platform(*arguments: object, cpu: Callable[..., T], accelerator: Callable[..., T]) -> T:
    """`cpu(*arguments)` on a CPU, and `accelerator(*arguments)` elsewhere. Call it under `jit`.

    Both are traced, so both must return the same shapes and types. Only one is compiled.
    """
    if assumed() is not None:
        return (cpu if assumed() == "cpu" else accelerator)(*arguments)

    def branch(platform: Platform, function: Callable[..., T]) -> T:
        with assuming(platform):
            return function(*arguments)

    return jax.lax.platform_dependent(
        cpu=lambda: branch("cpu", cpu), default=lambda: branch(_accelerator(), accelerator)
    )


def isolated(function: Callable[..., T], *arguments: object) -> T:
    """`function(*arguments)`, which a CPU compiles apart from its surroundings.

    XLA's CPU compiler fuses arithmetic into pads, slices, gathers and scatters, where it then runs one
    element at a time. It fuses through an optimisation barrier too, but not through a branch. Elsewhere the
    branch's condition is a constant, and the compiler removes it.
    """
    if assumed() not in (None, "cpu"):
        return function(*arguments)
    function = jax.jit(function, inline=True)  # Traced once, for the shapes and for the branch.
    shapes = function.eval_shape(*arguments)
    return jax.lax.cond(_always(), function, lambda *_: jax.tree.map(jnp.zeros_like, shapes), *arguments)


@jax.jit  # So that it is traced once.
def _always() -> jax.Array:
    """True, in a way that a CPU's compiler cannot see."""
    return by_platform(cpu=lambda: jax.lax.optimization_barrier(True), accelerator=lambda: jnp.bool(True))


def _accelerator() -> Platform:
    return "tpu" if jax.default_backend() == "tpu" else "gpu"
