"""A loss on the B-mode that holds the speckle's texture."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from usjax._core.arguments import (
    ArrayInput,
    Number,
    aligned,
    check_array,
    numbers,
    refuse_channel_axis,
    static_array,
)
from usjax._core.sharding import on_each_device
from usjax._core.units import Quantity
from usjax.signal import analytic_signal, as_float

FLOOR_DB, TEXTURE_WEIGHT = -40.0, 400.0
_WIDTH_LAGS, _CONTRAST_LAG = ((0, 1 / 3), (0, 2 / 3), (1 / 2, 0)), (3 / 2, 5 / 3)
"""As `(z, x)` in wavelengths: two lateral lags and an axial one within a speckle, and one beyond it."""
_WIDER, _NARROWER = 1.7, 0.3
_CLUTTERED = 10 ** (7 / 10)
"""The ratio of the input's power to the target's above which a block counts as clutter."""
_PIXEL = Quantity("wavelengths", 0.002, 10, "metres")
BLOCK = 8
_ROW = 1 / 4  # The envelope needs no finer rows.


def envelope_error(
    prediction: ArrayInput,
    target: ArrayInput,
    *,
    pixel: ArrayInput,
    source: ArrayInput | None = None,
    texture_weight: Number = TEXTURE_WEIGHT,
    floor_db: Number = FLOOR_DB,
    reference: ArrayInput = 1.0,
) -> Float[Array, "..."]:
    """`√(mean(Δ²) + texture_weight · Σ mean(w · ln² (texture / the target's)))`, in dB, for each image.

    Δ is the difference of the B-modes. By itself it would pay a network to blur, since the target's speckle
    is not the input's. So four textures are compared in blocks of 8 wavelengths. The B-mode's change over a
    long lag measures contrast, with w = 2. The envelope's change over three short lags in x and z, relative
    to the long one, measures the width of speckle or of a point: w is 1.7 if too wide, and 0.3 if too narrow.

    Args:
        prediction: RF or analytic images `(..., z, x)`.
        target: Likewise.
        pixel: The size in z and x, in wavelengths. Static.
        source: What the prediction was made from. Where that is over 7 dB brighter than the target, it holds
            clutter rather than the tissue's speckle, and texture does not count.
        texture_weight: In dB².
        floor_db: Added to both in power, so that the depth of a black region hardly counts.
        reference: The amplitude of 0 dB: a number, or an array that broadcasts to the images.

    >>> image = jnp.exp(1j * jnp.arange(4096.0)).reshape(64, 64)
    >>> round(float(envelope_error(10 * image, image, pixel=(1 / 8, 1 / 4))), 1)
    20.0
    """
    given = {"prediction": prediction, "target": target} | ({} if source is None else {"source": source})
    images = {name: as_float(check_array(name, image, "z", "x")) for name, image in given.items()}
    pixel = _PIXEL.array("pixel", static_array("pixel", pixel), (2,)).tolist()
    shapes = [image.shape for image in images.values()]
    if len(set(shapes)) > 1:
        raise ValueError(f"images must share one shape (..., z, x), not {' and '.join(map(str, shapes))}")
    refuse_channel_axis(shapes[0])
    reference = aligned("reference", numbers("reference", reference, real=True), shapes[0])
    return _errors(images, reference, texture_weight, floor_db, tuple(pixel))


@functools.partial(jax.jit, static_argnames="pixel")
def _errors(
    images: dict[str, Array],
    reference: Array,
    texture_weight: ArrayLike,
    floor_db: ArrayLike,
    pixel: tuple[float, float],
) -> Float[Array, "..."]:
    batch = images["target"].shape[:-2]
    references = jnp.broadcast_to(reference, batch + reference.shape[-2:])
    error = functools.partial(_error, pixel=pixel)
    return on_each_device(error, (images, references), texture_weight, floor_db, axes=len(batch))


def _error(
    batch: tuple[dict[str, Array], Array],
    texture_weight: Array,
    floor_db: Array,
    pixel: tuple[float, float],
) -> Float[Array, "..."]:
    images, reference = batch
    stride = max(int(_ROW / pixel[0] + 0.01), 1)
    sizes = stride * pixel[0], pixel[1]

    def power(image: Array) -> Array:
        image = image if jnp.iscomplexobj(image) else analytic_signal(image, axis=-2)
        image = image[..., ::stride, :] / reference[..., ::stride, :]
        return image.real**2 + image.imag**2 + 10 ** (floor_db / 10)

    ours, theirs = power(images["prediction"]), power(images["target"])
    before = power(images["source"]) if "source" in images else theirs
    levels = [10 / math.log(10) * jnp.log(each) for each in (ours, theirs)]
    envelopes = [jnp.sqrt(each) for each in (ours, theirs)]
    total = ((levels[0] - levels[1]) ** 2).mean((-2, -1))
    blocks = functools.partial(_in_blocks, pixel=sizes)

    def textures(power: Array, level: Array, envelope: Array) -> list[Array]:
        # The constants serve black blocks and mirrors, which have no texture.
        contrast = blocks(lambda a, b: jnp.abs(a - b), level, _CONTRAST_LAG) + 3
        far, *near = (
            blocks(lambda a, b: (a - b) ** 2, envelope, lag) for lag in (_CONTRAST_LAG, *_WIDTH_LAGS)
        )
        return [contrast, *(jnp.sqrt(each / (far + 0.02 * blocks(jnp.add, power)) + 0.03) for each in near)]

    clear = clear_share(blocks(jnp.add, before), blocks(jnp.add, theirs))
    found, wanted = map(textures, (ours, theirs), levels, envelopes)
    contrast, *widths = (jnp.log(a / b) for a, b in zip(found, wanted, strict=True))
    errors = 2 * contrast**2 + sum(jnp.where(width < 0, _WIDER, _NARROWER) * width**2 for width in widths)
    return jnp.sqrt(total + texture_weight * (clear * errors).mean((-2, -1)) + 1e-12)


def clear_share(source_power: Array, target_power: Array) -> Array:
    """Near 1 where the source holds the tissue's own speckle, and near 0 where it holds clutter."""
    return 1 / (1 + (source_power / target_power / _CLUTTERED) ** 3)


def _in_blocks(
    compare: Callable, image: Array, lag: tuple[float, float] = (0, 0), *, pixel: tuple[float, float]
) -> Array:
    """The mean in each block of a comparison of pixels that are `lag` apart. All lags share their blocks."""
    shape = np.array(image.shape[-2:])
    steps, longest = (
        np.minimum(np.ceil(np.divide(each, pixel) - 0.4).astype(int), shape - 1)
        for each in (lag, _CONTRAST_LAG)
    )
    sides = np.minimum(np.ceil(BLOCK / np.array(pixel) - 0.5).astype(int), shape - longest)
    counts = (shape - longest) // sides
    (down, across), (rows, columns) = steps, counts * sides
    # Pairs are centred alike, so that a point weighs the same at every lag.
    image = image[..., (longest[0] - down) // 2 :, (longest[1] - across) // 2 :]
    values = compare(image[..., down : down + rows, across : across + columns], image[..., :rows, :columns])
    return values.reshape(*image.shape[:-2], counts[0], sides[0], counts[1], sides[1]).mean((-3, -1))
