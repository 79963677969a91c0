"""How each platform works through a batch of images and their pixels.

An accelerator takes everything at once. A CPU loops over images and tiles, which stay in its cache. XLA would
gather an axis that is split over devices before looping along it, so each axis is first cut into `parts`, one
for each device that might hold some of it. The parts run side by side, and the loops run within each.
"""

import functools
import math
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from usjax._core.platforms import by_platform
from usjax._core.sharding import mesh_of
from usjax.losses.pixels import Pair

TILE = 2**16  # Pixels: what fits a CPU's cache.
ROUND = 4096  # XLA vectorises loops of a round length.

Arrays = TypeVar("Arrays")
T = TypeVar("T")


def per_image(
    arrays: Arrays, batch: tuple[int, ...], *, cpu: Callable[[Arrays], T], accelerator: Callable[[Arrays], T]
) -> T:
    """Apply the platform's function to each image, in a tree whose first axes broadcast to `batch`."""
    if not batch:
        return by_platform(arrays, cpu=cpu, accelerator=accelerator)
    arrays = jax.tree.map(lambda array: jnp.broadcast_to(array, batch + array.shape[len(batch) :]), arrays)

    def in_turn(arrays: Arrays) -> T:
        parts = _parts(batch, arrays)
        loop = _mapped(functools.partial(jax.lax.map, cpu), sum(count > 1 for count in parts))
        results = loop(jax.tree.map(lambda array: _cut(array, parts), arrays))
        return jax.tree.map(lambda result: _joined(result, parts, batch), results)

    return by_platform(arrays, cpu=in_turn, accelerator=_mapped(accelerator, len(batch)))


def sum_over_tiles(function: Callable[[Pair], Array], pair: Pair) -> Array:
    """Add up `function` over flattened tiles of one image. They all share a field that is one number."""
    shape, parts = pair.target.shape, _parts(pair.target.shape, pair)
    split = tuple(count for count in parts if count > 1)

    def cut(array: Array) -> Array:
        if array.size == 1:
            return jnp.broadcast_to(array.reshape(1), (*split, 1))
        return _cut(jnp.broadcast_to(array, shape), parts)

    sums = _mapped(functools.partial(_sum_flat, function), len(split))(Pair(*map(cut, pair)))
    return sums.sum(range(len(split))) if split else sums


def _sum_flat(function: Callable[[Pair], Array], pair: Pair) -> Array:
    length = len(pair.target)
    tiles = math.ceil(length / TILE)
    if tiles == 1:
        return function(pair)
    size = ROUND * math.ceil(length / tiles / ROUND)

    def visit(index: Array) -> Array:
        # The last tile overlaps the one before, since padding would copy the images.
        start = jnp.minimum(index * size, length - size)
        tile = Pair(*(jax.lax.dynamic_slice_in_dim(each, start, min(size, len(each))) for each in pair))
        return function(tile._replace(keep=tile.keep & (start + jnp.arange(size) >= index * size)))

    return jax.lax.map(visit, jnp.arange(tiles)).sum(0)


def _parts(shape: tuple[int, ...], arrays: object) -> list[int]:
    """For each axis, a multiple of the number of devices that share it. With one device, all are 1."""
    mesh = mesh_of(arrays)
    # What `jit` splits by its `in_shardings` shows no mesh.
    devices = jax.device_count() if mesh is None else math.prod(mesh.shape[name] for name in mesh.auto_axes)
    return [math.gcd(length, devices) for length in shape]


def _cut(array: Array, parts: list[int]) -> Array:
    """Replace the first `len(parts)` axes by one for each count above 1, and one along a flattened part."""
    rank = len(parts)
    items = array.shape[rank:]
    pairs = [
        size for count, length in zip(parts, array.shape, strict=False) for size in (count, length // count)
    ]
    array = jnp.moveaxis(array.reshape(*pairs, *items), range(0, 2 * rank, 2), range(rank))
    return array.reshape(*(count for count in parts if count > 1), math.prod(pairs[1::2]), *items)


def _joined(array: Array, parts: list[int], shape: tuple[int, ...]) -> Array:
    """Undo `_cut`, for axes that had this shape."""
    rank = len(parts)
    items = array.shape[sum(count > 1 for count in parts) + 1 :]
    array = array.reshape(
        (*parts, *(length // count for count, length in zip(parts, shape, strict=True)), *items)
    )
    return jnp.moveaxis(array, range(rank), range(0, 2 * rank, 2)).reshape(shape + items)


def _mapped(function: Callable[..., T], axes: int) -> Callable[..., T]:
    return function if axes == 0 else jax.vmap(_mapped(function, axes - 1))
