"""MSLAE, the echogenicity divergence and their sum: equations 1 to 5 of Viñals and Thiran (2023)."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Inexact, Shaped

from usjax.losses import binning
from usjax.pytree import is_concrete

Image: TypeAlias = Shaped[Array | np.ndarray, "..."]
Axis: TypeAlias = int | Sequence[int] | None

FLOOR_DB, LIMIT_DB, BINS, STEEPNESS, KL_WEIGHT = -60.0, 60.0, 40, 0.5, 0.5
DB_PER_NEPER = 20 / math.log(10)


def signed_log(
    image: Image, *, floor_db: ArrayLike = FLOOR_DB, reference: ArrayLike = 1.0
) -> Inexact[Array, "..."]:
    """Compress an image: `sign(x) · log(max(α, |x|) / α) / log(1 / α)`, with `x = image / reference`.

    The result is 0 up to the floor α and ±1 at 0 dB. The sign of a complex pixel is `x / |x|`.

    >>> signed_log(jnp.array([0.0, 1.0, -1000.0])).round(3).tolist()
    [0.0, 1.0, -2.0]
    """
    floor_db = _floor(floor_db)
    image = _floating(image)
    floor = _reference(reference, image) * 10 ** (floor_db / 20)
    magnitude = _magnitude(image, floor)
    return _sign(image, magnitude) * _above(magnitude, floor) * (DB_PER_NEPER / -floor_db)


def soft_histogram(
    image: Image,
    *,
    floor_db: ArrayLike = FLOOR_DB,
    limit_db: ArrayLike = LIMIT_DB,
    bins: ArrayLike = BINS,
    steepness: ArrayLike = STEEPNESS,
    reference: ArrayLike = 1.0,
    axis: Axis = None,
    where: ArrayLike | None = None,
) -> Float[Array, "*batch bin"]:
    """The differentiable distribution of an image's levels, `z = 20·log10(max(α, |x|))`.

    A pixel adds `σ(η·(z − low)) − σ(η·(z − high))` to the bin from `low` to `high`, and the bins are then
    scaled to sum to 1. They form the last axis of the result. The arguments are those of `kld_mslae`.

    >>> soft_histogram(jnp.ones((8, 8)), bins=2).round(3).tolist()
    [0.5, 0.5]
    """
    layout = checked_bins(floor_db, limit_db, bins, steepness)
    image = _floating(image)
    return _histogram(image, _reference(reference, image), _mask(where, image), layout, _axes(axis, image))


def mslae(
    prediction: Image,
    target: Image,
    *,
    floor_db: ArrayLike = FLOOR_DB,
    reference: ArrayLike = 1.0,
    axis: Axis = None,
    where: ArrayLike | None = None,
) -> Float[Array, "..."]:
    """The mean signed logarithmic absolute error, `mean(|signed_log(prediction) − signed_log(target)|)`.

    The arguments are those of `kld_mslae`. Reference: Perdios et al., IEEE TUFFC 69:1154, 2022.

    >>> round(float(mslae(jnp.full((8, 8), 10.0), jnp.ones((8, 8)))), 3)  # 20 dB of 60
    0.333
    """
    return _mslae(*_pair(prediction, target, reference, where), _floor(floor_db), _axes(axis, target))


def echogenicity_kl(
    prediction: Image,
    target: Image,
    *,
    floor_db: ArrayLike = FLOOR_DB,
    limit_db: ArrayLike = LIMIT_DB,
    bins: ArrayLike = BINS,
    steepness: ArrayLike = STEEPNESS,
    reference: ArrayLike = 1.0,
    axis: Axis = None,
    where: ArrayLike | None = None,
) -> Float[Array, "..."]:
    """`Σ p·ln(p / q)`, where p is the target's `soft_histogram` and q the prediction's.

    The arguments are those of `kld_mslae`.

    >>> image = jnp.arange(64.0).reshape(8, 8)
    >>> round(float(echogenicity_kl(-image.T, image)), 6)  # neither position nor sign matters
    0.0
    """
    layout = checked_bins(floor_db, limit_db, bins, steepness)
    return _divergence(*_pair(prediction, target, reference, where), layout, _axes(axis, target))


def kld_mslae(
    prediction: Image,
    target: Image,
    *,
    kl_weight: ArrayLike = KL_WEIGHT,
    floor_db: ArrayLike = FLOOR_DB,
    limit_db: ArrayLike = LIMIT_DB,
    bins: ArrayLike = BINS,
    steepness: ArrayLike = STEEPNESS,
    reference: ArrayLike = 1.0,
    axis: Axis = None,
    where: ArrayLike | None = None,
) -> Float[Array, "..."]:
    """`mslae + β · echogenicity_kl`, from Viñals and Thiran, J. Imaging 9:256, 2023.

    The defaults are the paper's, and suit images in which speckle lies near 0 dB. For others, see `calibrate`.

    Args:
        prediction: An RF or IQ image, or a batch of them.
        target: Of the same shape.
        kl_weight: β.
        floor_db: α, below zero. Fainter pixels count as this level and have no gradient. Static.
        limit_db: γ. The bins span −γ to γ. Static.
        bins: K, the number of bins. Static.
        steepness: η, the growth rate of a bin's logistic edges, per dB. Static.
        reference: The amplitude of 0 dB: a number, or an array that broadcasts to the images.
        axis: The axes of one image. Required above two dimensions; `(-2, -1)` gives a value per image.
        where: Which pixels count; it broadcasts to the images. An image with none has a loss of 0.

    Returns:
        The loss, in float32 or wider, with `axis` removed.

    >>> target = jax.random.normal(jax.random.key(0), (4, 64, 64))
    >>> kld_mslae(2 * target, target, axis=(-2, -1)).shape
    (4,)
    """
    layout = checked_bins(floor_db, limit_db, bins, steepness)
    pair, axes = _pair(prediction, target, reference, where), _axes(axis, target)
    return _mslae(*pair, layout.floor_db, axes) + kl_weight * _divergence(*pair, layout, axes)


@functools.partial(jax.jit, static_argnames=("floor_db", "axes"))
def _mslae(
    prediction: Array, target: Array, reference: Array, keep: Array, floor_db: float, axes: tuple[int, ...]
) -> Array:
    prediction, target = jnp.where(keep, prediction, 0), jnp.where(keep, target, 0)
    floor = jnp.where(keep, reference, 1) * 10 ** (floor_db / 20)
    predicted, wanted = _magnitude(prediction, floor), _magnitude(target, floor)
    sign = _sign(prediction, predicted)
    # The difference of the signed logs, arranged to keep its digits when the images nearly agree.
    error = sign * _log_ratio(predicted, wanted) + (sign - _sign(target, wanted)) * _above(wanted, floor)
    total = jnp.where(error == 0, 0, jnp.abs(error)).sum(axes)  # no gradient at a perfect match
    count = jnp.broadcast_to(keep, error.shape).sum(axes)
    return total / jnp.maximum(count, 1) * (DB_PER_NEPER / -floor_db)


@functools.partial(jax.jit, static_argnames=("bins", "axes"))
def _divergence(
    prediction: Array, target: Array, reference: Array, keep: Array, bins: binning.Bins, axes: tuple[int, ...]
) -> Array:
    predicted, _ = _levels(prediction, reference, keep, bins.floor_db)
    wanted, level = _levels(target, reference, keep, bins.floor_db)
    change = DB_PER_NEPER * _log_ratio(predicted, wanted)
    return _per_image(functools.partial(binning.divergence, bins), axes, level, change, keep)


@functools.partial(jax.jit, static_argnames=("bins", "axes"))
def _histogram(
    image: Array, reference: Array, keep: Array, bins: binning.Bins, axes: tuple[int, ...]
) -> Array:
    _, level = _levels(image, reference, keep, bins.floor_db)
    return _per_image(functools.partial(binning.histogram, bins), axes, level, keep)


def _per_image(function: Callable[..., Array], axes: tuple[int, ...], *arrays: Array) -> Array:
    """Apply a function of flattened images to each image."""
    shape = arrays[0].shape
    batch = tuple(length for axis, length in enumerate(shape) if axis not in axes)
    rows = [
        jnp.moveaxis(jnp.broadcast_to(array, shape), axes, range(-len(axes), 0)).reshape(math.prod(batch), -1)
        for array in arrays
    ]
    result = jax.lax.map(lambda row: function(*row), rows, batch_size=16)
    return result.reshape(batch + result.shape[1:])


def _levels(image: Array, reference: Array, keep: Array, floor_db: float) -> tuple[Array, Array]:
    """Magnitudes raised to the floor, and the same in dB. Masking comes first, or a NaN reaches the gradient."""
    reference = jnp.where(keep, reference, 1)
    magnitude = _magnitude(jnp.where(keep, image, 0), reference * 10 ** (floor_db / 20))
    return magnitude, DB_PER_NEPER * (jnp.log(magnitude) - jnp.log(reference))


def _magnitude(image: Array, floor: Array) -> Array:
    return jnp.where(jnp.abs(image) <= floor, floor, jnp.abs(image))


def _sign(image: Array, magnitude: Array) -> Array:
    return image / magnitude if jnp.iscomplexobj(image) else jnp.sign(image)


def _above(magnitude: Array, floor: Array) -> Array:
    return jnp.where(magnitude == floor, 0, jnp.log(magnitude) - jnp.log(floor))


@jax.custom_jvp
def _log_ratio(a: Array, b: Array) -> Array:
    """`log(a / b)`, to full precision near 1 and with no overflow far from it."""
    excess = (a - b) / b
    return jnp.where(jnp.abs(excess) < 0.5, jnp.log1p(excess), jnp.log(a) - jnp.log(b))


_log_ratio.defjvps(lambda dot, _, a, b: dot / a, lambda dot, _, a, b: -dot / b)


def checked_bins(floor_db: Any, limit_db: Any, bins: Any, steepness: Any) -> binning.Bins:
    count = _positive("bins", bins)
    layout = binning.Bins(
        _floor(floor_db), _positive("limit_db", limit_db), int(count), _positive("steepness", steepness)
    )
    if count != layout.count:
        raise ValueError(f"bins is a count of bins and must be a whole number, not {bins}")
    if layout.steepness * layout.limit_db > 2000:
        raise ValueError(
            f"steepness={steepness} per dB makes steps of the bins' edges, which have no useful gradient: "
            f"keep it under {2000 / layout.limit_db:.3g}. The paper uses {STEEPNESS}."
        )
    return layout


def _static(name: str, value: Any) -> float:
    if not is_concrete(value):
        raise TypeError(f"{name} is static: bind it with functools.partial, or list it in static_argnames")
    return float(value)


def _positive(name: str, value: Any) -> float:
    if not 0 < _static(name, value) < math.inf:
        raise ValueError(f"{name} must be above zero and finite, not {value}")
    return float(value)


def _floor(floor_db: Any) -> float:
    if not -300 <= _static("floor_db", floor_db) < 0:
        raise ValueError(f"floor_db is in dB and must lie in [-300, 0), like {FLOOR_DB:g}, not {floor_db}")
    return float(floor_db)


def _floating(image: Image) -> Inexact[Array, "..."]:
    image = jnp.asarray(image)
    return image.astype(jnp.promote_types(image.dtype, jnp.float32))


def _pair(prediction: Image, target: Image, reference: Any, where: Any) -> tuple[Array, Array, Array, Array]:
    prediction, target = _floating(prediction), _floating(target)
    if prediction.shape != target.shape:
        raise ValueError(
            f"prediction and target must have one shape, not {prediction.shape} and {target.shape}"
        )
    if jnp.iscomplexobj(prediction) != jnp.iscomplexobj(target):
        raise TypeError("one image is RF and the other IQ: pass the real part of the complex one")
    dtype = jnp.result_type(prediction, target)
    prediction, target = prediction.astype(dtype), target.astype(dtype)
    return prediction, target, _reference(reference, target), _mask(where, target)


def _reference(reference: Any, image: Array) -> Float[Array, "..."]:
    if is_concrete(reference) and np.any(np.asarray(reference) <= 0):
        raise ValueError("reference is the amplitude of 0 dB, not a level in dB, and must be above zero")
    return _aligned("reference", jnp.asarray(reference, jnp.finfo(image.dtype).dtype), image)


def _mask(where: Any, image: Array) -> Bool[Array, "..."]:
    keep = jnp.asarray(True if where is None else where)
    if keep.dtype != bool:
        raise TypeError(f"where must be boolean, not {keep.dtype}: pass `mask > 0`")
    return _aligned("where", keep, image)


def _aligned(name: str, array: Array, image: Array) -> Array:
    """Give `array` the rank of `image`."""
    aligned = array.reshape((1,) * (image.ndim - array.ndim) + array.shape)
    if aligned.ndim > image.ndim or any(
        n not in (1, m) for n, m in zip(aligned.shape, image.shape, strict=True)
    ):
        raise ValueError(f"{name} of shape {array.shape} does not broadcast to the images' {image.shape}")
    return aligned


def _axes(axis: Axis, image: Image) -> tuple[int, ...]:
    if image.size == 0:
        raise ValueError(f"the images are empty: their shape is {image.shape}")
    if axis is None and image.ndim > 2:
        raise ValueError(
            f"images of shape {image.shape} need `axis`, so that a batch is not pooled by accident: "
            "axis=(-2, -1) for (batch, z, x), axis=(-3, -2, -1) for (batch, z, x, channel), "
            f"or axis={tuple(range(image.ndim))} to pool every pixel"
        )
    axes = range(image.ndim) if axis is None else axis
    return np.lib.array_utils.normalize_axis_tuple(axes, image.ndim)
