"""MSLAE, the echogenicity divergence and their sum: equations 1 to 5 of Viñals and Thiran (2023)."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Inexact

from usjax._core.arguments import (
    ArrayInput,
    Number,
    aligned,
    numbers,
    positive,
    static_array,
    static_number,
    whole,
)
from usjax._core.limits import MAX_BINS
from usjax._core.pytree import is_concrete
from usjax._core.sharding import left_to_compiler, varying_like
from usjax._core.units import Values
from usjax.losses.binning import Bins
from usjax.losses.divergence import divergence, histogram
from usjax.losses.pixels import Pair, compare, polar
from usjax.losses.summing import per_image, sum_over_tiles

Axis: TypeAlias = int | Sequence[int] | None

FLOOR_DB, LIMIT_DB, BINS, STEEPNESS, KL_WEIGHT = -60.0, 60.0, 40, 0.5, 0.5


def signed_log(
    image: ArrayInput, *, floor_db: ArrayLike = FLOOR_DB, reference: ArrayLike = 1.0
) -> Inexact[Array, "..."]:
    """Compress an image: `sign(x) · log(max(α, |x|) / α) / log(1 / α)`, with `x = image / reference`.

    The result is 0 up to the floor α and ±1 at 0 dB. The sign of a complex pixel is `x / |x|`.

    >>> signed_log(jnp.array([0.0, 1.0, -1000.0])).round(3).tolist()
    [0.0, 1.0, -2.0]
    """
    floor_db, pair = _floor(floor_db), _pair(image, image, reference, None)
    pixels = polar(pair.target, pair.reference, pair.keep, floor_db)
    return pixels.sign * pixels.above_floor / -floor_db


def soft_histogram(
    image: ArrayInput,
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
    pair = _pair(image, image, reference, where)
    return _reduce(histogram, layout, pair, _axes(axis, pair))


def mslae(
    prediction: ArrayInput,
    target: ArrayInput,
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
    pair = _pair(prediction, target, reference, where)
    return _reduce(_mslae, _floor(floor_db), pair, _axes(axis, pair))


def echogenicity_kl(
    prediction: ArrayInput,
    target: ArrayInput,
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
    pair = _pair(prediction, target, reference, where)
    return _reduce(divergence, layout, pair, _axes(axis, pair))


def kld_mslae(
    prediction: ArrayInput,
    target: ArrayInput,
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

    The defaults are the paper's, and suit images in which speckle lies near 0 dB. See `calibrate`.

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
    pair, weight = _pair(prediction, target, reference, where), _weight(kl_weight)
    axes = _axes(axis, pair)
    return _weighted_sum(layout, pair, axes, weight)


@functools.partial(jax.jit, static_argnames=("bins", "axes"))
def _weighted_sum(bins: Bins, pair: Pair, axes: tuple[int, ...], weight: ArrayLike) -> Array:
    return _reduce(_mslae, bins.floor_db, pair, axes) + weight * _reduce(divergence, bins, pair, axes)


@functools.partial(jax.jit, static_argnames=("function", "setting", "axes"))
def _reduce(
    function: Callable[..., Array], setting: Bins | float, pair: Pair, axes: tuple[int, ...]
) -> Array:
    """`function(setting, batch, pair)`, once `axes` are the last and `batch` is the shape before them."""
    others = [axis for axis in range(pair.target.ndim) if axis not in axes]
    batch = tuple(pair.target.shape[axis] for axis in others)

    def reduce(pair: Pair) -> Array:
        # A reference may be NaN where the mask hides it.
        shared = [axis for axis, length in enumerate(pair.reference.shape) if length == 1]
        pair = pair._replace(reference=jnp.where(pair.keep.any(shared, keepdims=True), pair.reference, 1))
        return function(setting, batch, Pair(*(each.transpose(*others, *sorted(axes)) for each in pair)))

    return left_to_compiler(reduce, varying_like(pair), kept=others)


def _mslae(floor_db: float, batch: tuple[int, ...], pair: Pair) -> Float[Array, "*batch"]:
    # In floats, since a pooled batch can hold more pixels than an int32 counts.
    image = range(len(batch), pair.target.ndim)
    repeats = math.prod(pair.target.shape[axis] // pair.keep.shape[axis] for axis in image)
    count = float(repeats) * pair.keep.sum(image, pair.reference.dtype)
    return _summed_error(floor_db, batch, pair) / jnp.maximum(count, 1) / -floor_db


def _error(floor_db: float, batch: tuple[int, ...], pair: Pair) -> Float[Array, "*batch"]:
    """The summed distance between the signed logs (dB), arranged to keep its digits when it is small."""
    prediction, target, change = compare(pair, floor_db)
    error = prediction.sign * change + (prediction.sign - target.sign) * target.above_floor
    distance = jnp.where(error == 0, 0, jnp.abs(error))  # no gradient at a perfect match
    return distance.sum(range(len(batch), error.ndim))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
@functools.partial(jax.jit, static_argnums=(0, 1))
def _summed_error(floor_db: float, batch: tuple[int, ...], pair: Pair) -> Float[Array, "*batch"]:
    whole = functools.partial(_error, floor_db, ())
    return per_image(pair, batch, cpu=functools.partial(sum_over_tiles, whole), accelerator=whole)


@_summed_error.defjvp
def _summed_error_jvp(
    floor_db: float, batch: tuple[int, ...], primals: tuple[Pair], tangents: tuple[Pair]
) -> tuple[Array, Array]:
    # Untiled, the gradient is one fused pass, and the loop has nothing to store for it.
    _, slope = jax.jvp(functools.partial(_error, floor_db, batch), primals, tangents)
    return _summed_error(floor_db, batch, *primals), slope


def checked_bins(floor_db: Number, limit_db: Number, bins: Number, steepness: Number) -> Bins:
    layout = Bins(
        _floor(floor_db),
        positive("limit_db", limit_db),
        whole("bins", bins, 1, MAX_BINS),
        positive("steepness", steepness),
    )
    if layout.steepness * layout.limit_db > 2000:
        raise ValueError(
            f"steepness={steepness} per dB makes the bins' edges too sharp for a useful gradient: "
            f"keep it under {2000 / layout.limit_db:.3g}. The paper uses {STEEPNESS}."
        )
    return layout


def _floor(floor_db: Number) -> float:
    if not -300 <= static_number("floor_db", floor_db) < 0:
        raise ValueError(f"floor_db is in dB and must lie in [-300, 0), like {FLOOR_DB:g}, not {floor_db}")
    return static_number("floor_db", floor_db)


def _weight(kl_weight: ArrayLike) -> ArrayLike:
    weight = numbers("kl_weight", kl_weight, real=True)
    if weight.ndim or (is_concrete(weight) and not 0 <= float(weight) < math.inf):
        raise ValueError(f"kl_weight must be one number, 0 or more, not {kl_weight}")
    return kl_weight


def _floating(name: str, image: ArrayInput) -> Inexact[Array, "..."]:
    image = jnp.asarray(numbers(name, image))
    return image.astype(jnp.promote_types(image.dtype, jnp.float32))


def _pair(
    prediction: ArrayInput, target: ArrayInput, reference: ArrayInput, where: ArrayInput | None
) -> Pair:
    prediction, target = _floating("prediction", prediction), _floating("target", target)
    if prediction.shape != target.shape:
        raise ValueError(
            f"prediction and target must have one shape, not {prediction.shape} and {target.shape}"
        )
    if jnp.iscomplexobj(prediction) != jnp.iscomplexobj(target):
        raise TypeError("one image is RF and the other IQ: pass the real part of the complex one")
    dtype = jnp.result_type(prediction, target)
    prediction, target = prediction.astype(dtype), target.astype(dtype)
    return Pair(prediction, target, _reference(reference, target), _mask(where, target))


def checked_reference(reference: ArrayInput) -> Values:
    """Positive amplitudes. Some may be NaN, since a map need not be known where a mask hides it."""
    amplitudes = numbers("reference", reference, real=True)
    if (
        is_concrete(amplitudes)
        and ((known := np.asarray(amplitudes)) <= 0).any() | (~np.isfinite(known)).all()
    ):
        raise ValueError("reference is the amplitude of 0 dB, not a level in dB, and must be above zero")
    return amplitudes


def _reference(reference: ArrayInput, image: Array) -> Float[Array, "..."]:
    amplitudes = jnp.asarray(checked_reference(reference), jnp.finfo(image.dtype).dtype)
    return aligned("reference", amplitudes, image.shape)


def _mask(where: ArrayInput | None, image: Array) -> Bool[Array, "..."]:
    keep = jnp.asarray(True if where is None else numbers("where", where))
    if keep.dtype != bool:
        raise TypeError(f"where must be boolean, not {keep.dtype}: pass `mask > 0`")
    return aligned("where", keep, image.shape)


def _axes(axis: object, pair: Pair) -> tuple[int, ...]:
    if (image := pair.target).size == 0:
        raise ValueError(f"the images are empty: their shape is {image.shape}")
    if axis is None and image.ndim > 2:
        raise ValueError(
            f"images of shape {image.shape} need `axis`, so that a batch is not pooled by accident: "
            "axis=(-2, -1) for (batch, z, x), axis=(-3, -2, -1) for (batch, z, x, channel), "
            f"or axis={tuple(range(image.ndim))} to pool every pixel"
        )
    axes = range(image.ndim) if axis is None else static_array("axis", axis).ravel().tolist()
    if not all(isinstance(each, int) for each in axes):
        raise TypeError(f"axis must be whole numbers, as in axis=(-2, -1), not {axis}")
    return np.lib.array_utils.normalize_axis_tuple(axes, image.ndim)
