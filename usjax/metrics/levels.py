"""The local level of an image, and its error against a compound of many waves.

One wave cannot match a compound's speckle, which makes up much of any pixel-by-pixel error. The level
averages the speckle away. What is left is clutter that stayed, and tissue that was erased.
"""

import functools
import math
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Inexact

from usjax._core.arguments import (
    ArrayInput,
    Number,
    check_array,
    numbers,
    positive,
    refuse_channel_axis,
    static_array,
    static_number,
)
from usjax._core.sharding import on_each_device
from usjax._core.units import Quantity
from usjax.signal import analytic_signal, as_float

SIGMA, FLOOR_DB = 2.0, -40.0
"""The Gaussian's σ in wavelengths, and the level below tissue at which differences stop counting."""
TAIL = 0.01
_TISSUE_QUANTILE = 0.75
_PIXEL = Quantity("wavelengths", 0.002, 10, "metres")
_TINY = 1e-20

Pixel: TypeAlias = tuple[float, float]
Power: TypeAlias = Float[Array, "*batch row column"]


class Tails(NamedTuple):
    """The 1st and 99th percentiles of a `level_difference`, in dB. Below 0 is too dark."""

    darkest: Float[Array, "..."]
    brightest: Float[Array, "..."]


def local_level(
    image: ArrayInput, *, pixel: ArrayInput, floor_db: Number = -200.0, sigma: float = SIGMA
) -> Float[Array, "*batch row column"]:
    """`10·log10(G ∗ |analytic image|² + floor)`, where G is a Gaussian that sums to 1 inside the image.

    The result is sampled every σ/2 or less, evenly from the first pixel to the last.

    Args:
        image: RF, analytic or IQ images `(..., z, x)`.
        pixel: The size in z and x, in wavelengths. Static.
        floor_db: Added in power. 0 dB is an amplitude of 1.
        sigma: In wavelengths. Static.

    >>> level = local_level(jnp.full((81, 41), 10j), pixel=(1 / 8, 1 / 4))
    >>> level.shape, round(float(level.mean()), 3)
    ((11, 11), 20.0)
    """
    (image,) = _checked(image=image)
    return _levels(image, floor_db, _checked_pixel(pixel), positive("sigma", sigma))


def level_difference(
    prediction: ArrayInput,
    target: ArrayInput,
    *,
    pixel: ArrayInput,
    floor_db: Number = FLOOR_DB,
    reference: Number | None = None,
    fit_gain: bool = False,
    sigma: float = SIGMA,
) -> Float[Array, "*batch row column"]:
    """The prediction's `local_level` minus the target's, in dB. Below 0 is too dark.

    Args:
        prediction: RF, analytic or IQ images `(..., z, x)`.
        target: Likewise.
        pixel: The size in z and x, in wavelengths. Static.
        floor_db: A power, in dB relative to `reference`, that is added to both images. So it hardly matters
            exactly how dark an anechoic region is.
        reference: The amplitude of tissue. By default, the upper quartile of each target's local level.
        fit_gain: First fit a smooth gain to the difference, and divide the prediction by it. In dB, that
            gain is quadratic in each of z and x. Static.
        sigma: In wavelengths. Static.
    """
    images = _checked(prediction=prediction, target=target)
    if reference is not None and numbers("reference", reference, real=True).ndim:
        raise ValueError("reference must be one number: divide the images by a map first")
    sizes = _checked_pixel(pixel), positive("sigma", sigma)
    return _differences(images, floor_db, reference, *sizes, bool(fit_gain))


def level_error(
    prediction: ArrayInput,
    target: ArrayInput,
    *,
    pixel: ArrayInput,
    floor_db: Number = FLOOR_DB,
    reference: Number | None = None,
    fit_gain: bool = False,
    sigma: float = SIGMA,
) -> Float[Array, "..."]:
    """The RMS of each image's `level_difference`, in dB. Its gradient is finite everywhere.

    >>> image = jnp.exp(1j * jnp.arange(4096.0)).reshape(64, 64)
    >>> round(float(level_error(image / 2, image, pixel=(1 / 8, 1 / 4))), 1)
    6.0
    """
    difference = level_difference(
        prediction,
        target,
        pixel=pixel,
        floor_db=floor_db,
        reference=reference,
        fit_gain=fit_gain,
        sigma=sigma,
    )
    return root_mean_square(difference)


def root_mean_square(difference: Float[Array, "*batch row column"]) -> Float[Array, "*batch"]:
    return jnp.sqrt(jnp.mean(difference**2, (-2, -1)) + 1e-12)


def level_tails(difference: ArrayInput) -> Tails:
    """The levels beyond which the darkest and the brightest 1% of each `level_difference` lie.

    >>> [round(float(each)) for each in level_tails(jnp.linspace(-100, 100, 400).reshape(20, 20))]
    [-98, 98]
    """
    return _tails(as_float(check_array("difference", difference, "row", "column")))


def equivalent_waves(error: Number, waves: ArrayInput, errors: ArrayInput) -> float:
    """How many compounded waves give a level `error`, if compounds of `waves` give `errors`.

    It is interpolated linearly in the logarithm of the count, and clipped to the first count and the last.
    If `errors` ever rises with the count, the lowest error so far is used in its place.

    >>> round(equivalent_waves(2.5, waves=[1, 4, 16], errors=[4.0, 3.0, 2.0]), 3)
    8.0
    """
    counts, known = static_array("waves", waves, real=True), static_array("errors", errors, real=True)
    if counts.ndim != 1 or counts.shape != known.shape or not counts.size:
        raise ValueError(f"give one error for each number of waves, not {known.shape} for {counts.shape}")
    if counts[0] < 1 or (np.diff(counts) <= 0).any():
        raise ValueError(f"waves must rise from 1 or more, not be {counts.tolist()}")
    falling, fewest = np.unique(np.minimum.accumulate(known), return_index=True)
    return float(np.exp(np.interp(static_number("error", error), falling, np.log(counts[fewest]))))


def _checked(**given: ArrayInput) -> tuple[Array, ...]:
    images = tuple(as_float(check_array(name, image, "z", "x")) for name, image in given.items())
    shapes = [image.shape for image in images]
    if len(set(shapes)) > 1:
        raise ValueError(f"images must share one shape (..., z, x), not {' and '.join(map(str, shapes))}")
    refuse_channel_axis(shapes[0])
    return images


def _checked_pixel(pixel: ArrayInput) -> Pixel:
    row, column = _PIXEL.array("pixel", static_array("pixel", pixel), (2,)).tolist()
    return row, column


@functools.partial(jax.jit, static_argnames=("pixel", "sigma"))
def _levels(images: Array, floor_db: Number, pixel: Pixel, sigma: float) -> Array:
    def levels(images: Array, floor_db: Array) -> Array:
        return _decibels(_local_power(images, pixel, sigma) + 10 ** (floor_db / 10))

    return on_each_device(levels, images, floor_db, axes=images.ndim - 2)


@functools.partial(jax.jit, static_argnames=("pixel", "sigma", "fit_gain"))
def _differences(
    images: tuple[Array, ...],
    floor_db: Number,
    reference: Number | None,
    pixel: Pixel,
    sigma: float,
    fit_gain: bool,
) -> Array:
    def differences(images: tuple[Array, ...], floor_db: Array, reference: Array | None) -> Array:
        # Dividing before squaring keeps any scanner's units within float32.
        unit = _peak(images[1]) if reference is None else reference
        ours, theirs = (_local_power(image / unit, pixel, sigma) for image in images)
        floor = 10 ** (floor_db / 10) * (_tissue_power(theirs) if reference is None else 1) + _TINY
        if fit_gain:
            ours = _without_smooth_gain(ours, theirs, floor)
        return _decibels(ours + floor) - _decibels(theirs + floor)

    return on_each_device(differences, images, floor_db, reference, axes=images[0].ndim - 2)


@jax.jit
def _tails(difference: Array) -> Tails:
    def tails(part: Array) -> Tails:
        return Tails(*jnp.quantile(part, jnp.array([TAIL, 1 - TAIL]), axis=(-2, -1)))

    return on_each_device(tails, difference, axes=difference.ndim - 2)


def _local_power(image: Inexact[Array, "*batch z x"], pixel: Pixel, sigma: float) -> Power:
    image = image if jnp.iscomplexobj(image) else analytic_signal(image, axis=-2)
    down, across = (gaussians(n, sigma / size) for n, size in zip(image.shape[-2:], pixel, strict=True))
    return filtered(down, image.real**2 + image.imag**2, across)


def gaussians(length: int, sigma: float, count: int | None = None) -> Float[np.ndarray, "sample pixel"]:
    """`count` rows that each sum to 1, with `sigma` in pixels. By default they are half of that apart."""
    centres = np.linspace(0, length - 1, count or min(math.ceil(2 * (length - 1) / sigma - 1e-6) + 1, length))
    distances = (np.arange(length) - centres[:, None]) / sigma
    # Beyond 7σ, or −106 dB, the weights would only become subnormal numbers, which are slow.
    weights = np.where(np.abs(distances) < 7, np.exp(-(distances**2) / 2), 0)
    return weights / weights.sum(axis=1, keepdims=True)


def filtered(down: np.ndarray, values: Array, across: np.ndarray) -> Array:
    multiply = functools.partial(jnp.matmul, precision="highest")
    return multiply(multiply(down.astype(values.dtype), values), across.T.astype(values.dtype))


def _peak(image: Inexact[Array, "*batch z x"]) -> Float[Array, "*batch 1 1"]:
    peak = jnp.abs(jax.lax.stop_gradient(image)).max((-2, -1), keepdims=True)
    return jnp.where(peak == 0, 1, peak)


def _tissue_power(power: Power) -> Float[Array, "*batch 1 1"]:
    """The upper quartile. In a field of a few points and no tissue, it is held 60 dB below the brightest."""
    power = jax.lax.stop_gradient(power)
    quartile = jnp.quantile(power, _TISSUE_QUANTILE, axis=(-2, -1), keepdims=True)
    return jnp.maximum(quartile, 1e-6 * power.max((-2, -1), keepdims=True))


def _without_smooth_gain(ours: Power, theirs: Power, floor: Array) -> Power:
    """The floor hides part of the gain from each fit, so the fit is repeated."""
    bases = (np.linalg.qr(np.vander(np.linspace(-1, 1, count), 3))[0] for count in ours.shape[-2:])
    down, across = (basis @ basis.T for basis in bases)
    totals = [each.mean((-2, -1), keepdims=True) + _TINY for each in (ours, theirs)]
    ours = ours * (totals[1] / totals[0])
    for _ in range(4):
        ours = ours / jnp.exp(filtered(down, jnp.log((ours + floor) / (theirs + floor)), across))
    return ours


def _decibels(power: Array) -> Array:
    return 10 / math.log(10) * jnp.log(power)
