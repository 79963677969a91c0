"""What the losses compute for each pixel."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Inexact

DB_PER_NEPER = 20 / math.log(10)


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
    """The prediction and the target in polar form, and the difference of their levels in dB.

    The difference keeps its precision when the two are nearly equal.
    """
    prediction, target = (polar(image, pair.reference, pair.keep, floor_db) for image in pair[:2])
    rough = prediction.above_floor - target.above_floor
    a, b = jax.lax.stop_gradient((prediction.magnitude, target.magnitude))
    # ln(a / b) = 2·artanh(s). The derivative is the rough form's, which cannot overflow.
    s = (a - b) / (a + b)
    fine = 2 * DB_PER_NEPER * s * (1 + s * s * (1 / 3 + s * s * (1 / 5 + s * s / 7)))
    fixed = jax.lax.stop_gradient(rough)
    change = jnp.where(jnp.abs(s) < 0.15, fine, fixed) + (rough - fixed)
    return prediction, target, change
