"""What the losses compute for each pixel, and how they sum it without whole-image temporaries."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Inexact

from usjax._core.platforms import isolated

DB_PER_NEPER = 20 / math.log(10)
CPU_TILE, ACCELERATOR_TILE = 2**16, 2**21  # Pixels: what fits the cache, and what fills the device.


class Pair(NamedTuple):
    """Images to compare. `reference` and `keep` broadcast to them."""

    prediction: Array
    target: Array
    reference: Array
    keep: Array


class Pixels(NamedTuple):
    """An image in polar form, with magnitudes raised to the floor."""

    sign: Array
    magnitude: Array
    above_floor: Array
    """In dB."""


def polar(
    image: Inexact[Array, "..."], reference: Float[Array, "..."], keep: Bool[Array, "..."], floor_db: float
) -> Pixels:
    # Masking comes first, or a masked NaN would reach the gradient.
    image, floor = jnp.where(keep, image, 0), reference * 10 ** (floor_db / 20)
    faint = jnp.abs(image) <= floor
    magnitude = jnp.where(faint, floor, jnp.abs(image))
    sign = image / magnitude if jnp.iscomplexobj(image) else jnp.sign(image)
    return Pixels(sign, magnitude, jnp.where(faint, 0, DB_PER_NEPER * (jnp.log(magnitude) - jnp.log(floor))))


def compare(pair: Pair, floor_db: float) -> tuple[Pixels, Pixels, Float[Array, "..."]]:
    """The prediction, the target, and how much brighter the prediction is (dB), with every digit of that."""
    prediction, target = (polar(image, pair.reference, pair.keep, floor_db) for image in pair[:2])
    rough = prediction.above_floor - target.above_floor
    a, b = jax.lax.stop_gradient((prediction.magnitude, target.magnitude))
    # ln(a / b) = 2·artanh(s). The derivative is the rough form's, which cannot overflow.
    s = (a - b) / (a + b)
    fine = 2 * DB_PER_NEPER * s * (1 + s * s * (1 / 3 + s * s * (1 / 5 + s * s / 7)))
    change = jnp.where(jnp.abs(s) < 0.15, fine + (rough - jax.lax.stop_gradient(rough)), rough)
    return prediction, target, change


def sum_over_tiles(function: Callable[[Pair], Array], pair: Pair) -> Array:
    """Add up `function` over tiles of a flattened pair. A field of length 1 is shared by every tile."""
    length = len(pair.target)
    tiles = math.ceil(length / (CPU_TILE if jax.default_backend() == "cpu" else ACCELERATOR_TILE))
    if tiles == 1:
        return function(pair)
    size = 4096 * math.ceil(length / tiles / 4096)  # XLA vectorises loops of a round length

    def visit(index: Array) -> Array:
        # The last tile overlaps the one before, since padding would copy the images.
        start = jnp.minimum(index * size, length - size)
        tile = Pair(*(jax.lax.dynamic_slice_in_dim(each, start, min(size, len(each))) for each in pair))
        return isolated(function, tile._replace(keep=tile.keep & (start + jnp.arange(size) >= index * size)))

    return jax.lax.map(visit, jnp.arange(tiles)).sum(0)


def per_image(function: Callable[[Pair], Array], pair: Pair, axes: tuple[int, ...]) -> Array:
    """Apply a function of one flattened pair to each image, where an image spans `axes`."""
    shape = pair.target.shape
    batch = tuple(length for axis, length in enumerate(shape) if axis not in axes)

    def rows(array: Array) -> Array:
        uniform = all(array.shape[axis] == 1 for axis in axes)
        array = jnp.broadcast_to(array, [1 if uniform and i in axes else n for i, n in enumerate(shape)])
        return jnp.moveaxis(array, axes, range(-len(axes), 0)).reshape(*[math.prod(batch)] * bool(batch), -1)

    pair = Pair(*map(rows, pair))
    if not batch:
        return function(pair)
    result = jax.lax.map(function, pair, batch_size=None if jax.default_backend() == "cpu" else 16)
    return result.reshape(batch + result.shape[1:])
