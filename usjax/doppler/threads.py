"""Keeping LAPACK to one thread for the SVD filter's small matrices.

OpenBLAS's threads spin while they wait for one another. On a busy machine, that is ten to fifty times slower.
"""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import scipy.linalg  # noqa: F401  JAX calls SciPy's LAPACK, which must be loaded before it can be found.
from threadpoolctl import ThreadpoolController

from usjax._core.platforms import possible_platforms

T = TypeVar("T")

_MOST_FRAMES = 512
"""Larger matrices gain from more threads."""
_controller = functools.cache(ThreadpoolController)


def on_one_thread(function: Callable[..., T], images: jax.typing.ArrayLike, *others: object) -> T:
    """`function(images, *others)`. Under a trace or on an accelerator, that is all."""
    if possible_platforms(images) != ("cpu",) or jax.numpy.shape(images)[-3] > _MOST_FRAMES:
        return function(images, *others)
    with _controller().limit(limits=1, user_api="blas"):
        return jax.block_until_ready(function(images, *others))
