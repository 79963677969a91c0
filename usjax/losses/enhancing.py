"""LobeNet's loss, in which erasing or inventing structure costs more than leaving clutter."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from usjax._core.arguments import ArrayInput, Number, check_array
from usjax.losses.envelopes import FLOOR_DB, TEXTURE_WEIGHT, envelope_error
from usjax.metrics.levels import SIGMA, local_level
from usjax.signal import analytic_signal, as_float

LEVEL_WEIGHT, FAULT_WEIGHT = 8.0, 20.0
_SCALES = ((SIGMA, 1.0), (0.75, 2.0))
"""A Gaussian's σ in wavelengths, for tissue and for points and needles, and the dB that speckle may stray."""
_STRUCTURE_DB = 10
"""Above the floor. What is darker counts as black, so that emptying a cyst is no fault."""
_TISSUE_DB = 22
"""Above the floor. What is brighter must come back as speckle, even from under clutter."""


def enhancement_error(
    prediction: ArrayInput,
    target: ArrayInput,
    source: ArrayInput,
    *,
    pixel: ArrayInput,
    level_weight: Number = LEVEL_WEIGHT,
    fault_weight: Number = FAULT_WEIGHT,
    texture_weight: Number = TEXTURE_WEIGHT,
    floor_db: Number = FLOOR_DB,
    reference: Number = 1.0,
) -> Float[Array, "..."]:
    """`√(envelope_error² + level_weight · mean(Δ²) + fault_weight · Σ mean(fault²))`, in dB, for each image.

    Δ is the difference of the prediction's and the target's `usjax.metrics.local_level`. A fault is how far
    the prediction's level lies below both the source's and the target's, or above both. It is summed over
    Gaussians of 2 and 0.75 wavelengths, past a margin of 1 and 2 dB. An image left alone has no faults.

    Args:
        prediction: RF or analytic images `(..., z, x)`.
        target: Likewise.
        source: What the prediction was made from, in the target's units.
        pixel: The size in z and x, in wavelengths. Static.
        texture_weight: See `envelope_error`.
        floor_db: Added to all in power, so that the depth of a black region hardly counts.
        reference: The amplitude of 0 dB, near which speckle should lie.

    >>> clean = jnp.exp(1j * jnp.arange(4096.0)).reshape(64, 64)
    >>> left, erased = 2 * clean, clean / 2
    >>> [round(float(enhancement_error(each, clean, left, pixel=(1 / 8, 1 / 4)))) for each in (left, erased)]
    [18, 34]
    """
    prediction, target, source = (_analytic(image) for image in (prediction, target, source))
    total = (
        envelope_error(
            prediction,
            target,
            pixel=pixel,
            source=source,
            texture_weight=texture_weight,
            floor_db=floor_db,
            tissue_db=floor_db + _TISSUE_DB,
            reference=reference,
        )
        ** 2
    )
    images = [image / reference for image in (prediction, target, source)]
    for sigma, margin in _SCALES:
        levels = [local_level(image, pixel=pixel, floor_db=floor_db, sigma=sigma) for image in images]
        if sigma == SIGMA:
            total += level_weight * ((levels[0] - levels[1]) ** 2).mean((-2, -1))
        ours, *bounds = (_power_sum(level, floor_db + _STRUCTURE_DB) for level in levels)
        fault = jnp.maximum(jnp.minimum(*bounds) - ours, ours - jnp.maximum(*bounds))
        total += fault_weight * (jax.nn.relu(fault - margin) ** 2).mean((-2, -1))
    return jnp.sqrt(total)


def _analytic(image: ArrayInput) -> Array:
    image = as_float(check_array("each image", image, "z", "x"))
    return image if jnp.iscomplexobj(image) else analytic_signal(image, axis=-2)


def _power_sum(first_db: Array, second_db: Number) -> Array:
    per_neper = 10 / jnp.log(10)
    return per_neper * jnp.logaddexp(first_db / per_neper, second_db / per_neper)
