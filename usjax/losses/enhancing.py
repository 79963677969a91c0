"""LobeNet's loss, in which erasing or inventing structure costs more than leaving clutter."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Complex, Float

from usjax._core.arguments import ArrayInput, Number, check_array, static_array
from usjax._core.sharding import on_each_device
from usjax.losses.envelopes import BLOCK, FLOOR_DB, TEXTURE_WEIGHT, clear_share, envelope_error
from usjax.metrics.levels import SIGMA, Pixel, filtered, gaussians, local_level
from usjax.signal import analytic_signal, as_float

LEVEL_WEIGHT, FAULT_WEIGHT = 14.0, 20.0
_FINE, _SURROUNDINGS = 0.75, 3.0
"""The σ of Gaussians in wavelengths: for points and needles, and for what lies around them."""
_STRUCTURE_DB = 10
"""Above the floor. What is darker counts as black, so that emptying a cyst is no fault."""
_TISSUE_DB = 23
"""Above the floor. What is brighter must come back as speckle, even from under clutter."""

Image = Complex[Array, "*batch z x"]
Level = Float[Array, "*batch row column"]


class _Weights(NamedTuple):
    level: Number
    fault: Number
    texture: Number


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
    """`√(envelope_error² + level_weight · L + fault_weight · (F + 10 E) + texture_weight · S)`, in dB.

    Each term is a mean over one image, and the levels are those of `usjax.metrics.local_level`.

    - L is the squared difference of the prediction's and the target's levels.
    - F is the square of how far the prediction's level lies below both the source's and the target's, or
      above both. It is summed over Gaussians of 2 and 0.75 wavelengths, past margins of 1 and 2 dB.
    - E is the square of how far the finer level lies over 0.5 dB below both, where both stand 3 to 5 dB above
      their surroundings. Without it, a needle would cover too few pixels to matter.
    - S is ln² of the ratio of the two B-modes' standard deviations, in blocks of 8 wavelengths. It prices a
      grey wash over tissue, which may be hidden under clutter, but not in a cyst.

    An image that is left alone has F = E = 0.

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
    [23, 37]
    """
    images = prediction, target, source = tuple(_analytic(image) for image in (prediction, target, source))
    settings = {"texture_weight": texture_weight, "floor_db": floor_db, "reference": reference}
    envelope = envelope_error(prediction, target, pixel=pixel, source=source, **settings)
    weights, sizes = _Weights(level_weight, fault_weight, texture_weight), static_array("pixel", pixel)
    return jnp.sqrt(envelope**2 + _other_terms(images, weights, floor_db, reference, tuple(sizes.tolist())))


@functools.partial(jax.jit, static_argnames="pixel")
def _other_terms(
    images: tuple[Image, ...], weights: _Weights, floor_db: Number, reference: Number, pixel: Pixel
) -> Float[Array, "..."]:
    def terms(images: tuple[Image, ...], weights: _Weights, floor_db: Array, reference: Array) -> Array:
        images = tuple(image / reference for image in images)
        coarse, fine = (
            [local_level(image, pixel=pixel, floor_db=floor_db, sigma=sigma) for image in images]
            for sigma in (SIGMA, _FINE)
        )
        level = _mean((coarse[0] - coarse[1]) ** 2)
        coarse, fine = (
            [_power_sum(each, floor_db + _STRUCTURE_DB) for each in both] for both in (coarse, fine)
        )
        faults = _faults(coarse, margin=1) + _faults(fine, margin=2) + 10 * _erasure(*fine)
        return (
            weights.level * level + weights.fault * faults + weights.texture * _wash(images, floor_db, pixel)
        )

    return on_each_device(terms, images, weights, floor_db, reference, axes=images[0].ndim - 2)


def _faults(levels: list[Level], margin: float) -> Float[Array, "..."]:
    ours, target, source = levels
    outside = jnp.maximum(jnp.minimum(target, source) - ours, ours - jnp.maximum(target, source))
    return _mean(jax.nn.relu(outside - margin) ** 2)


def _erasure(ours: Level, target: Level, source: Level) -> Float[Array, "..."]:
    # A level is sampled twice in each σ.
    down, across = (gaussians(count, 2 * _SURROUNDINGS / _FINE, count) for count in ours.shape[-2:])
    prominence = jnp.minimum(*(each - filtered(down, each, across) for each in (target, source)))
    lost = jax.nn.relu(jnp.minimum(target, source) - ours - 0.5)
    return _mean(jnp.clip((prominence - 3) / 2, 0, 1) * lost**2)


def _wash(images: tuple[Image, ...], floor_db: Array, pixel: Pixel) -> Float[Array, "..."]:
    """A difference over one lag would not do: a network learns to fake that with a lattice of gains."""
    shape = np.array(images[0].shape[-2:])
    sides = np.minimum(np.ceil(BLOCK / np.array(pixel) - 0.5).astype(int), shape)
    counts, within = shape // sides, (-3, -1)

    def powers(image: Image) -> Float[Array, "*batch down _ across _"]:
        image = image[..., : counts[0] * sides[0], : counts[1] * sides[1]]
        power = image.real**2 + image.imag**2 + 10 ** (floor_db / 10)
        return power.reshape(*power.shape[:-2], counts[0], sides[0], counts[1], sides[1])

    ours, target, source = map(powers, images)
    bmodes = [10 / math.log(10) * jnp.log(each) for each in (ours, target)]
    # The 4 dB² serve black blocks, which have no speckle.
    ratio = jnp.log((bmodes[0].var(within) + 4) / (bmodes[1].var(within) + 4)) / 2
    is_tissue = jax.nn.sigmoid((bmodes[1].mean(within) - floor_db - _TISSUE_DB) / 2)
    return _mean((2 * clear_share(source.mean(within), target.mean(within)) + 0.7 * is_tissue) * ratio**2)


def _analytic(image: ArrayInput) -> Image:
    image = as_float(check_array("each image", image, "z", "x"))
    return image if jnp.iscomplexobj(image) else analytic_signal(image, axis=-2)


def _power_sum(first_db: Level, second_db: Number) -> Level:
    per_neper = 10 / math.log(10)
    return per_neper * jnp.logaddexp(first_db / per_neper, second_db / per_neper)


def _mean(values: Level) -> Float[Array, "..."]:
    return values.mean((-2, -1))
