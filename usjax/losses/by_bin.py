"""An accelerator's way to sum the bins' responses: every pixel in every bin, in a reduction.

A GPU fuses that without storing pixels × bins numbers, and adds in the same order on every run. In the terms
of `binning`, a response is

    σ(a)·σ(−b) = 1 / (1 + exp(b − a) + exp(b) + exp(−a)),

where `a − b` is the bins' width. Each of the other two exponentials is a pixel's factor times a bin's. So a
pixel takes two exponentials, and then two multiply-adds and a reciprocal for each bin.

Levels here are in dB times the growth rate. To stay within float32, denominators are divided by `exp(scale)`.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from usjax.losses.binning import DECAY, TAIL, Bins, Masses
from usjax.losses.pixels import Pair, compare

SPAN = 60  # Bins that lie within this share their pixels' factors, as all of the paper's do.
SCALE = 40  # If there are no other bins, this suits every image.
LARGEST = 87  # The largest exponent in float32.
NEAR = 1 / 6  # Two pixels this close have responses too alike to subtract.

Scalar = Float[Array, ""] | float


def masses(bins: Bins, pair: Pair) -> Masses:
    """The masses of one pair of images. Bins that span more than the paper's are summed in groups."""
    # XLA would store these pixels' levels for the gradient, which costs more than reading the images again.
    prediction, target = jax.lax.optimization_barrier(pair[:2])
    pair = pair._replace(prediction=prediction, target=target)
    groups = math.ceil(bins.count / (SPAN // bins.width + 1))
    size = math.ceil(bins.count / groups)
    group = functools.partial(_group, bins, pair, bins.width * (np.arange(size) - (size - 1) / 2))
    if groups == 1:
        return group(0.0)
    middles_db = (np.arange(groups) + 0.5) * size * bins.width / bins.steepness - bins.limit_db
    found = jax.lax.map(jax.checkpoint(group), jnp.asarray(middles_db, pair.reference.dtype))
    return Masses(*(each.reshape(-1)[: bins.count] for each in found))


def _group(bins: Bins, pair: Pair, centres: Float[np.ndarray, " bin"], middle_db: Scalar) -> Masses:
    """The masses of the bins at `centres`, which are levels about `middle_db`."""
    prediction, target, change = compare(pair, bins.floor_db)
    wanted, scale = _factors(bins, target.above_floor, pair.keep, middle_db)
    predicted, moved_scale = _factors(bins, prediction.above_floor, pair.keep, middle_db)
    finite = functools.reduce(jnp.maximum, wanted + predicted) < math.exp(LARGEST - SPAN / 2 - 1)
    near = (jnp.abs(bins.steepness * change) < NEAR) & finite & pair.keep
    growth = jnp.expm1(jnp.where(near, bins.steepness * change, 0))
    predicted[0] /= 1 + growth  # A near pixel's is then its target's, so that `growth` is all that it needs.
    factors = [jnp.where(pair.keep, factor, jnp.inf) for factor in wanted + predicted]
    stored = jax.lax.optimization_barrier((*factors, near, growth))  # or XLA may redo them for every bin
    *factors, near, growth = (each[..., None] for each in stored)

    for_above, for_below = np.exp([-centres, centres]).astype(growth.dtype).reshape(2, *[1] * change.ndim, -1)
    constant = 1 + math.exp(-bins.width)
    zero = 0 * middle_db  # JAX would lift a constant out of the loop over groups, as pixels × bins zeros.

    def sums(far_terms: Array, near_terms: Array) -> tuple[Array, Array]:
        """Over the far pixels and the near ones, as one complex sum: XLA may store what two sums share."""
        both = jax.lax.complex(jnp.where(near, zero, far_terms), jnp.where(near, near_terms, zero))
        both = both.sum(range(change.ndim))
        return both.real, both.imag

    @jax.checkpoint  # The gradient of a histogram stores no responses either.
    def target_sums(above: Array, below: Array) -> tuple[Array, Array]:
        response = _reciprocal(constant * _exp(-scale) + above * for_above + below * for_below)
        return sums(response, response)

    def prediction_sums(above: Array, below: Array) -> tuple[Array, Array]:
        """A near pixel adds only what its response has over its target's, written so that nothing cancels.

        Its denominator has `growth · (above − below)` over the target's. If that is a share q of it, the
        response has −q / (1 − q) of itself over the target's, and a series spares the division.
        """
        above, below = above * for_above, below * for_below
        rise, fall = (growth * jnp.where(near, each, zero) for each in (above, below))
        response = _reciprocal(constant * _exp(-moved_scale) + above + rise + below)
        q = (rise - fall) * response
        return sums(response, -response * q * (1 + q) * (1 + q**2) * (1 + q**4))

    far, close = target_sums(*factors[:2])
    far_moved, grown = prediction_sums(*factors[2:])
    before, after = far + close, far_moved + close * _exp(moved_scale - scale) + grown
    before, after = (jnp.where(mass == 0, 1, mass) for mass in (before, after))  # if all is masked
    common = jnp.minimum(scale, moved_scale)  # at which nothing overflows
    to_common, moved_to_common = _exp(common - scale), _exp(common - moved_scale)
    difference = (far_moved * moved_to_common - far * to_common) + grown * moved_to_common
    excess = difference * _reciprocal(before) * _exp(scale - common)
    return Masses(_log_mass(before, scale), _log_mass(after, moved_scale), excess)


def _factors(
    bins: Bins, above_floor: Float[Array, "*pixel"], keep: Bool[Array, "*#pixel"], middle_db: Scalar
) -> tuple[list[Array], Scalar]:
    """Each pixel's `exp(b)` and `exp(−a)` for a bin at `middle_db`, and their scale."""
    farthest = bins.limit_db + (TAIL + DECAY) / bins.steepness
    held = jnp.clip(above_floor, -farthest - bins.floor_db, farthest - bins.floor_db)
    level = bins.steepness * (jnp.where(jnp.isinf(above_floor), jnp.nan, held) - (middle_db - bins.floor_db))
    scale: Scalar = float(SCALE)
    if 2 * bins.limit_db * bins.steepness > SPAN:
        # The distance to the nearest pixel. Beside it, those whose factors are capped count for nothing.
        distance = jnp.abs(jax.lax.stop_gradient(level)) - bins.width / 2
        scale = jnp.maximum(jnp.min(distance, where=keep, initial=2 * bins.steepness * farthest), 0)
    return [_exp(side - (bins.width / 2 + scale)) for side in (level, -level)], scale


def _log_mass(scaled: Float[Array, " bin"], scale: Scalar) -> Float[Array, " bin"]:
    """`log(scaled) − scale`. A large logarithm has few decimals, so a large mass is scaled back first."""
    first = jnp.where(scaled > 1, jnp.minimum(scale, SCALE), 0)
    return jnp.log(scaled * jnp.exp(-first)) - (scale - first)


def _exp(exponent: Array | float) -> Array:
    return jnp.exp(jnp.minimum(exponent, LARGEST))


@jax.custom_jvp
def _reciprocal(value: Array) -> Array:
    """`1 / value`, with a derivative that does not square it, which would overflow."""
    return 1 / value


_reciprocal.defjvps(lambda change, result, _: -(change * result) * result)
