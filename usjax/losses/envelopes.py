"""A loss on the B-mode that holds the speckle's texture."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Shaped

from usjax.fusion import isolated
from usjax.signal import analytic_signal

FLOOR_DB, TEXTURE_WEIGHT = -40.0, 400.0
_GRAIN_LAGS, _CONTRAST_LAG = ((0, 1 / 3), (0, 2 / 3), (1 / 2, 0)), (3 / 2, 5 / 3)
"""In wavelengths of z and x: within a grain of speckle, across it and along it; and past it."""
_BLOCK = 8
_ROW = 1 / 4  # The envelope needs no finer rows.


def envelope_error(
    prediction: Shaped[Array | np.ndarray, "..."],
    target: Shaped[Array | np.ndarray, "..."],
    *,
    pixel: tuple[float, float],
    texture_weight: Any = TEXTURE_WEIGHT,
    floor_db: Any = FLOOR_DB,
    reference: Any = 1.0,
) -> Float[Array, "..."]:
    """`√(mean(Δ²) + texture_weight · Σ mean(ln² (texture / the target's)))`, in dB, for each image.

    Δ is the difference of the B-modes. By itself it would pay a network to blur, since the target's speckle
    is not the input's. So four textures are compared in blocks of 8 wavelengths. Three are the envelope's
    relative change over short lags in x and z, which measures the width of speckle, or of a point if
    the block has one. The last is the B-mode's change over a long lag, which measures contrast.

    Args:
        prediction: RF or analytic images `(..., z, x)`.
        target: Likewise.
        pixel: The size in z and x, in wavelengths. Static.
        texture_weight: In dB².
        floor_db: Added to both in power, so that the depth of a black region hardly counts.
        reference: The amplitude of 0 dB.

    >>> image = jnp.exp(1j * jnp.arange(4096.0)).reshape(64, 64)
    >>> round(float(envelope_error(10 * image, image, pixel=(1 / 8, 1 / 4))), 1)
    20.0
    """
    if prediction.shape != target.shape or prediction.ndim < 2:
        raise ValueError(
            f"images must share one shape (..., z, x), not {prediction.shape} and {target.shape}"
        )
    stride = max(int(_ROW / pixel[0] + 0.01), 1)
    sizes = stride * pixel[0], pixel[1]

    def describe(image: Any) -> tuple[Array, list[Array]]:
        image = image if jnp.iscomplexobj(image) else analytic_signal(image, axis=-2)
        image = image[..., ::stride, :] / reference
        power = isolated(lambda: image.real**2 + image.imag**2 + 10 ** (floor_db / 10))
        envelope, decibels = isolated(lambda: (jnp.sqrt(power), 10 / math.log(10) * jnp.log(power)))
        # The constants serve black blocks and mirrors, which have no texture.
        textures = [_in_blocks(lambda a, b: jnp.abs(a - b), decibels, _CONTRAST_LAG, sizes) + 3]
        for lag in _GRAIN_LAGS:
            change = _in_blocks(lambda a, b: (a - b) ** 2, envelope, lag, sizes)
            textures.append(jnp.sqrt(change / _in_blocks(jnp.add, power, lag, sizes) + 0.01))
        return decibels, textures

    (ours, our_textures), (theirs, their_textures) = describe(prediction), describe(target)
    total = ((ours - theirs) ** 2).mean((-2, -1))
    for found, wanted in zip(our_textures, their_textures, strict=True):
        total += texture_weight * (jnp.log(found / wanted) ** 2).mean((-2, -1))
    return jnp.sqrt(total + 1e-12)


def _in_blocks(
    compare: Callable, image: Array, lag: tuple[float, float], pixel: tuple[float, float]
) -> Array:
    """The mean in each block of a comparison of pixels that are `lag` apart."""
    shape = np.array(image.shape[-2:])
    down, across = steps = np.minimum(np.ceil(np.divide(lag, pixel) - 0.4).astype(int), shape - 1)
    sides = np.minimum(np.ceil(_BLOCK / np.array(pixel) - 0.5).astype(int), shape - steps)
    counts = (shape - steps) // sides
    rows, columns = counts * sides
    values = compare(image[..., down : down + rows, across : across + columns], image[..., :rows, :columns])
    return values.reshape(*image.shape[:-2], counts[0], sides[0], counts[1], sides[1]).mean((-3, -1))
