"""A loss on the B-mode that holds the speckle's texture."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from usjax.arguments import check_array, static_array
from usjax.fusion import isolated
from usjax.quantities import Quantity
from usjax.signal import analytic_signal

FLOOR_DB, TEXTURE_WEIGHT = -40.0, 400.0
_GRAIN_LAGS, _CONTRAST_LAG = ((0, 1 / 3), (0, 2 / 3), (1 / 2, 0)), (3 / 2, 5 / 3)
"""In wavelengths of z and x: within a grain of speckle, across it and along it; and past it."""
_SMOOTHER, _ROUGHER = 1.6, 0.4
_HAZY = 10 ** (7 / 10)
_PIXEL = Quantity("wavelengths", 0.002, 10, "metres")
_BLOCK = 8
_ROW = 1 / 4  # The envelope needs no finer rows.


def envelope_error(
    prediction: Any,
    target: Any,
    *,
    pixel: Any,
    source: Any = None,
    texture_weight: Any = TEXTURE_WEIGHT,
    floor_db: Any = FLOOR_DB,
    reference: Any = 1.0,
) -> Float[Array, "..."]:
    """`√(mean(Δ²) + texture_weight · Σ mean(ln² (texture / the target's)))`, in dB, for each image.

    Δ is the difference of the B-modes. By itself it would pay a network to blur, since the target's speckle
    is not the input's. So four textures are compared in blocks of 8 wavelengths. Three are the envelope's
    relative change over short lags in x and z, which measures the width of speckle, or of a point if
    the block has one. The last is the B-mode's change over a long lag, which measures contrast. Too little
    texture weighs 1.6, and too much 0.4.

    Args:
        prediction: RF or analytic images `(..., z, x)`.
        target: Likewise.
        pixel: The size in z and x, in wavelengths. Static.
        source: What the prediction was made from. Where that is over 7 dB brighter than the target, it holds
            haze rather than the tissue's speckle, and texture does not count.
        texture_weight: In dB².
        floor_db: Added to both in power, so that the depth of a black region hardly counts.
        reference: The amplitude of 0 dB.

    >>> image = jnp.exp(1j * jnp.arange(4096.0)).reshape(64, 64)
    >>> round(float(envelope_error(10 * image, image, pixel=(1 / 8, 1 / 4))), 1)
    20.0
    """
    prediction = check_array("prediction", prediction, "z", "x")
    target = check_array("target", target, "z", "x")
    source = None if source is None else check_array("source", source, "z", "x")
    pixel = _PIXEL.array("pixel", static_array("pixel", pixel), (2,)).tolist()
    shapes = [image.shape for image in (prediction, target, source) if image is not None]
    if len(set(shapes)) > 1:
        raise ValueError(f"images must share one shape (..., z, x), not {' and '.join(map(str, shapes))}")
    stride = max(int(_ROW / pixel[0] + 0.01), 1)
    sizes = stride * pixel[0], pixel[1]

    def power(image: Any) -> Array:
        image = image if jnp.iscomplexobj(image) else analytic_signal(image, axis=-2)
        image = image[..., ::stride, :] / reference
        return isolated(lambda: image.real**2 + image.imag**2 + 10 ** (floor_db / 10))

    ours, theirs, before = power(prediction), power(target), power(target if source is None else source)
    levels = isolated(lambda: [10 / math.log(10) * jnp.log(each) for each in (ours, theirs)])
    envelopes = isolated(lambda: [jnp.sqrt(each) for each in (ours, theirs)])
    total = ((levels[0] - levels[1]) ** 2).mean((-2, -1))
    for lag in (_CONTRAST_LAG, *_GRAIN_LAGS):
        blocks = functools.partial(_in_blocks, lag=lag, pixel=sizes)
        # The constants serve black blocks and mirrors, which have no texture.
        if lag == _CONTRAST_LAG:
            found, wanted = (blocks(lambda a, b: jnp.abs(a - b), each) + 3 for each in levels)
        else:
            found, wanted = (
                jnp.sqrt(blocks(lambda a, b: (a - b) ** 2, envelope) / blocks(jnp.add, each) + 0.01)
                for envelope, each in zip(envelopes, (ours, theirs), strict=True)
            )
        tissue = 1 / (1 + (blocks(jnp.add, before) / blocks(jnp.add, theirs) / _HAZY) ** 3)
        weight = tissue * jnp.where(found < wanted, _SMOOTHER, _ROUGHER)
        total += texture_weight * (weight * jnp.log(found / wanted) ** 2).mean((-2, -1))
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
