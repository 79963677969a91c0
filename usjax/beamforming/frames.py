"""Checking channel data, and feeding it to a kernel a bounded number of frames at a time."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jaxtyping import Inexact, Int

from usjax._core.arguments import ArrayInput, LazyArray, instance
from usjax._core.numerics import divisible
from usjax._core.platforms import on_platform_of
from usjax._core.sharding import on_each_device, varying_like
from usjax._core.units import Values
from usjax.acquisition import Acquisition, check_acquisition, check_channels
from usjax.geometry import AnyGrid
from usjax.signal import as_float

_TRANSFER_BYTES = 2**28


def check_geometry(acquisition: object, grid: object) -> None:
    check_acquisition(acquisition)
    instance(
        "grid", grid, AnyGrid, "a usjax.Grid(x, z), PolarGrid or Points, such as usjax.default_grid makes"
    )


def checked(channels: ArrayInput, acquisition: Acquisition) -> Values | LazyArray:
    """`channels`, still unread if lazy, once it is fit to beamform."""
    channels = check_channels(channels, acquisition)
    if jnp.issubdtype(channels.dtype, jnp.unsignedinteger):
        raise TypeError(
            f"channels must be signed numbers, not {channels.dtype}: convert them, less any offset"
        )
    return channels


def over_frames(kernel: Partial, channels: Values | LazyArray) -> Array:
    """Compile a kernel of `(frame, transmit, element, sample)`, and apply it to data with any leading axes.

    Data on the host, lazy or not, is read and transferred in pieces of one shape. Data on several devices
    stays there.
    """
    count = channels.shape[0] if channels.shape[:-3] else 1
    pieces = min(count, math.ceil(8 * math.prod(channels.shape) / _TRANSFER_BYTES))
    with on_platform_of(channels, kernel):
        if isinstance(channels, Array) or pieces == 1:
            return _on_devices(kernel, as_float(channels))
        size, parts = math.ceil(count / pieces), []
        for start in range(0, count, size):
            overlap = max(0, start + size - count)
            part = _on_devices(kernel, as_float(channels[start - overlap : start - overlap + size]))
            parts.append(jax.block_until_ready(part[overlap:]))
        return jnp.concatenate(parts)


@jax.jit
def _on_devices(kernel: Partial, channels: Inexact[Array, "*frame transmit element sample"]) -> Array:
    def apply(channels: Array, kernel: Partial) -> Array:
        # With x64 on the geometry is float64, and so must the sums be.
        channels = channels.astype(jnp.promote_types(channels.dtype, jnp.result_type(float)))
        kernel, frames = varying_like((kernel, channels.reshape(-1, *channels.shape[-3:])))
        images = kernel(frames)
        return images.reshape(*channels.shape[:-3], *images.shape[1:])

    return on_each_device(apply, channels, kernel, axes=channels.ndim - 3)


def in_batches(kernel: Callable[[Array], Array], items: Array, most: int) -> Array:
    """Apply `kernel` to equal batches of up to about `most` items, under one loop. The last overlaps."""
    batches, size = slots(len(items), most).shape
    if batches == 1:
        return kernel(items)
    size = divisible(size)
    kernel = jax.jit(kernel)  # Traced once, for the shape and for the loop.
    result = jax.eval_shape(kernel, items[:size])

    def fill(results: Array, start: Array) -> tuple[Array, None]:
        batch = kernel(jax.lax.dynamic_slice_in_dim(items, start, size))
        return jax.lax.dynamic_update_slice_in_dim(results, batch, start, 0), None

    blank = varying_like(jnp.zeros((len(items), *result.shape[1:]), result.dtype), result)
    starts = np.minimum(np.arange(batches) * size, len(items) - size)
    return jax.lax.scan(fill, blank, jnp.asarray(starts))[0]


def slots(count: int, most: int) -> Int[np.ndarray, "batch size"]:
    """Indices in the fewest equal batches of at most `most`. The last few may lie past `count`."""
    batches = math.ceil(count / max(1, most))
    return np.arange(batches * math.ceil(count / batches)).reshape(batches, -1)
