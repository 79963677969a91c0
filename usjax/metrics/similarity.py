"""How close a B-mode image is to its target. Images are in dB, `(..., z, x)`, and give a value each."""

import functools
import inspect
from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from usjax._core.arguments import numbers, refuse_channel_axis, static_array, whole
from usjax._core.limits import MAX_BINS
from usjax._core.platforms import isolated
from usjax._core.sharding import on_each_device
from usjax._core.units import Values

Range: TypeAlias = tuple[float, float]

RANGE_DB = (-40.0, 40.0)
WINDOW, SIGMA = 11, 1.5


def _compiled(metric: Callable[..., Array]) -> Callable[..., Array]:
    """Check the arguments before `jit` meets them, since its own errors do not state the fix."""
    signature = inspect.signature(metric)
    options = [name for name in ("range_db", "bins") if name in signature.parameters]

    @functools.partial(jax.jit, static_argnames=options)
    def kernel(images: dict[str, Array], **settings: Range | int) -> Array:
        batch_axes = next(iter(images.values())).ndim - 2
        return on_each_device(lambda part: metric(**part, **settings), images, axes=batch_axes)

    @functools.wraps(metric)
    def checked(*arguments: object, **keywords: object) -> Array:
        given = signature.bind(*arguments, **keywords).arguments
        images = {name: numbers(name, value) for name, value in given.items() if name not in options}
        ends = static_array("range_db", given.get("range_db", RANGE_DB))
        if ends.shape != (2,) or not -np.inf < ends[0] < ends[1] < np.inf:
            raise ValueError(f"range_db must be (low, high), not {given['range_db']}")
        _check(list(images.values()), "range_db" in given)
        bins = {"bins": whole("bins", given["bins"], 1, MAX_BINS)} if "bins" in given else {}
        return kernel(images, range_db=tuple(ends.astype(float).tolist()), **bins)

    return checked


def _check(images: list[Values], has_range: bool) -> None:
    shapes = [image.shape for image in images]
    if len(set(shapes)) > 1 or len(shapes[0]) < 2 or 0 in shapes[0][-2:]:
        raise ValueError(f"images must share one shape (..., z, x), not {' and '.join(map(str, shapes))}")
    refuse_channel_axis(shapes[0])
    if any(map(jnp.iscomplexobj, images)):
        raise TypeError("these metrics take B-mode images in dB: pass usjax.bmode(image)")
    if not has_range and any(image.dtype.kind in "bu" for image in images):
        raise TypeError(f"grey levels would be clipped to {RANGE_DB} dB: pass a range_db such as (0, 255)")


@_compiled
def psnr(prediction: Values, target: Values, *, range_db: Range = RANGE_DB) -> Float[Array, "..."]:
    """The peak signal-to-noise ratio in dB, after clipping to `range_db`, whose width is the peak.

    >>> round(float(psnr(jnp.full((4, 4), 8.0), jnp.zeros((4, 4)))), 3)
    20.0
    """
    prediction, target = _clipped(range_db, prediction, target)
    error = jnp.mean((prediction - target) ** 2, (-2, -1))
    return 10 * jnp.log10((range_db[1] - range_db[0]) ** 2 / error)


@_compiled
def ssim(prediction: Values, target: Values, *, range_db: Range = RANGE_DB) -> Float[Array, "..."]:
    """The structural similarity (Wang et al., IEEE TIP 13:600, 2004), after clipping to `range_db`.

    The window is an 11 × 11 Gaussian with σ = 1.5 that stays inside the image, and covariances are those of
    the population. The dB values keep their sign: shifting them to start at 0 gives another score.
    """
    a, b = _clipped(range_db, prediction, target)
    if min(a.shape[-2:]) < WINDOW:
        raise ValueError(f"SSIM needs images of at least {WINDOW} × {WINDOW} pixels, not {a.shape[-2:]}")
    c1, c2 = ((k * (range_db[1] - range_db[0])) ** 2 for k in (0.01, 0.03))
    moments = [a, b, a * b, a * a + b * b]
    for axis in (-2, -1):
        moments = [isolated(functools.partial(_blur, axis=axis), moment) for moment in moments]

    def similarity(mean_a: Array, mean_b: Array, mean_product: Array, mean_squares: Array) -> Array:
        product, squares = mean_a * mean_b, mean_a**2 + mean_b**2
        luminance = (2 * product + c1) / (squares + c1)
        return luminance * (2 * (mean_product - product) + c2) / (mean_squares - squares + c2)

    return jnp.mean(isolated(similarity, *moments), (-2, -1))


@_compiled
def histogram(image: Values, *, range_db: Range = RANGE_DB, bins: int = 80) -> Float[Array, "*batch bin"]:
    """The share of an image's pixels in each of `bins` equal bins. The end bins take what lies beyond."""
    (image,) = _clipped(range_db, image)
    low, high = range_db
    pixels = image.reshape(-1, image.shape[-2] * image.shape[-1])
    index = jnp.clip(((pixels - low) * (bins / (high - low))).astype(jnp.int32), 0, bins - 1)
    shares = jax.vmap(functools.partial(jnp.bincount, length=bins))(index) / pixels.shape[1]
    shares = jnp.where(jnp.isnan(pixels).any(1, keepdims=True), jnp.nan, shares)
    return shares.reshape(*image.shape[:-2], bins)


@_compiled
def histogram_kl(
    prediction: Values, target: Values, *, range_db: Range = RANGE_DB, bins: int = 80
) -> Float[Array, "..."]:
    """KL(target ‖ prediction) between the images' `histogram`s, in nats.

    A bin that the prediction leaves empty counts as half a pixel, so the result is finite.
    """
    q, p = (
        histogram(image, range_db=range_db, bins=bins) for image in _clipped(range_db, prediction, target)
    )
    q = jnp.maximum(q, 0.5 / (target.shape[-2] * target.shape[-1]))
    return jnp.sum(p * jnp.log(jnp.where(p == 0, q, p) / q), -1)


def _clipped(range_db: Range, *images: Values) -> list[Array]:
    return [
        jnp.clip(image.astype(jnp.promote_types(image.dtype, jnp.float32)), *range_db) for image in images
    ]


def _blur(image: Float[Array, "*batch z x"], axis: int) -> Float[Array, "*batch _ _"]:
    taps = np.exp(-0.5 * ((np.arange(WINDOW) - WINDOW // 2) / SIGMA) ** 2)
    length = image.shape[axis] - WINDOW + 1
    shifted = [jax.lax.slice_in_dim(image, start, start + length, axis=axis) for start in range(WINDOW)]
    return functools.reduce(jnp.add, map(jnp.multiply, (taps / taps.sum()).tolist(), shifted))
