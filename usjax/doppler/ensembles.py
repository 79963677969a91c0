"""Checking ensembles of `(..., frame, z, x)` images, and matrix products along their slow time.

Products are written in real numbers, which XLA multiplies several times faster than complex ones on a CPU.
They are all in full float32: an accelerator's default would round tissue by more than the blood's amplitude.
"""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Complex, Float, Inexact

from usjax._core.arguments import ArrayInput, check_array
from usjax._core.platforms import by_platform
from usjax._core.sharding import on_each_device, varying_like
from usjax.signal import as_float

T = TypeVar("T")
Ensemble = Complex[Array, "frame pixel"]
"""The Casorati matrix, with a row for each frame."""

_LEAST_FILTERED_FRAMES, _MOST_FILTERED_FRAMES = 8, 2048
"""A filter leaves only high frequencies of fewer, so slow flow would read fast. It is a matrix of frames by
frames, which bounds them above."""
CPU_PIXELS, ACCELERATOR_PIXELS = 2**10, 2**16
"""In a strip. On a CPU, a strip and its products stay in the cache."""

product = functools.partial(jnp.matmul, precision="highest")


def checked(images: ArrayInput, job: str, least: int = 1) -> Complex[Array, "..."]:
    """`images` on the device, once they are complex and have as many frames as the `job` needs."""
    array = check_array("images", images, "frame", "z", "x")
    if not jnp.issubdtype(array.dtype, jnp.complexfloating):
        raise TypeError(
            "Doppler needs analytic or IQ images, and these are real: beamform with analytic=True"
        )
    check_frames(array.shape[-3], job, least)
    return as_float(array)


def check_frames(frames: int, job: str, least: int) -> None:
    if frames < least:
        raise ValueError(f"{job} needs at least {least} frames, and the ensemble has only {frames}")


def check_filterable(frames: int) -> None:
    check_frames(frames, "to tell slow flow from tissue, a clutter filter", _LEAST_FILTERED_FRAMES)
    if frames > _MOST_FILTERED_FRAMES:
        raise ValueError(
            f"a clutter filter takes at most {_MOST_FILTERED_FRAMES:,} frames at once, not {frames:,}: "
            "use shorter ensembles"
        )


def for_each(function: Callable[..., T], batch: tuple, *shared: object, axes: int) -> T:
    """`function(*item, *shared)` for each item along the first `axes` of `batch`, on its own device."""

    def mapped(batch: tuple, *shared: object) -> T:
        def apply(*item: object) -> T:
            return function(*item, *shared)

        for _ in range(axes):
            apply = jax.vmap(apply)
        return apply(*batch)

    return on_each_device(mapped, batch, *shared, axes=axes)


def times(matrix: Inexact[Array, "row frame"], strip: Ensemble) -> Complex[Array, "row pixel"]:
    """`matrix @ strip`, for as few pixels as stay in the cache."""
    return jax.lax.complex(*_times(matrix, strip))


def transformed(matrix: Inexact[Array, "row frame"], ensemble: Ensemble) -> Complex[Array, "row pixel"]:
    """`matrix @ ensemble`."""
    return of_transformed(lambda strip: strip, matrix, ensemble)


def of_transformed(
    function: Callable[[Ensemble], T], matrix: Inexact[Array, "row frame"], ensemble: Ensemble
) -> T:
    """`function(matrix @ ensemble)`, a strip at a time, so the whole product is never held.

    `function` must treat each pixel alone, and give arrays whose last axis is the pixels.
    """

    def of_strip(strip: Ensemble) -> T:
        return function(times(matrix, strip))

    def fill(results: T, strip: Ensemble, start: Array, _: Array) -> T:
        put = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=start, axis=-1)
        return jax.tree.map(put, results, of_strip(strip))

    blank = jax.tree.map(lambda each: jnp.zeros(each.shape, each.dtype), jax.eval_shape(of_strip, ensemble))
    return _over_strips(fill, varying_like(blank, matrix), ensemble)


def gram(matrix: Complex[Array, "frame frame"], ensemble: Ensemble) -> Complex[Array, "frame frame"]:
    """`Y Yᴴ`, for `Y = matrix @ ensemble`."""

    def add(total: Array, strip: Ensemble, _: Array, is_new: Array) -> Array:
        real, imaginary = _times(matrix, jnp.where(is_new[None], strip, 0))
        return total + _folded_gram(real, imaginary)

    return _unfolded(_over_strips(add, jnp.zeros(matrix.shape, matrix.real.dtype), ensemble))


def sketch(ensemble: Ensemble) -> tuple[Complex[Array, "frame frame"], Float[Array, ""]]:
    """A rough Gram matrix of `ensemble / scale`, and a `scale` that keeps its squares within float32.

    It is that of a random mixture of the strips. So it sees every pixel, for the products of one strip.
    """
    frames, pixels = ensemble.shape
    width = min(pixels, CPU_PIXELS)
    weights = jnp.asarray(np.random.default_rng(0).normal(size=pixels // width + 1), ensemble.real.dtype)

    def add(total: Ensemble, strip: Ensemble, start: Array, _: Array) -> Ensemble:
        return total + weights[-(-start // width)] * strip

    mixture = _fold(add, jnp.zeros((frames, width), ensemble.dtype), ensemble, width)
    scale = peak(mixture)
    return _unfolded(_folded_gram(mixture.real / scale, mixture.imag / scale)), scale


def peak(images: Complex[Array, "*frame row column"]) -> Float[Array, ""]:
    """The largest real or imaginary part, or 1 if all are zero."""
    frames = jax.lax.stop_gradient(images).reshape(-1, *images.shape[-2:])

    def larger(most: Array, frame: Array) -> tuple[Array, None]:
        return jnp.maximum(most, jnp.maximum(abs(frame.real), abs(frame.imag))), None

    # A loop over whole frames, as in `autocorrelation`.
    largest = jax.lax.scan(larger, varying_like(jnp.zeros_like(frames[0].real), frames), frames)[0].max()
    return jnp.where(largest > 0, largest, 1)


def _times(matrix: Inexact[Array, "row frame"], strip: Ensemble) -> tuple[Array, Array]:
    """The real and imaginary parts of `matrix @ strip`. A complex matrix takes Gauss's three products."""
    if not jnp.iscomplexobj(matrix):
        return product(matrix, strip.real), product(matrix, strip.imag)
    shared = product(matrix.real, strip.real + strip.imag)
    return (
        shared - product(matrix.real + matrix.imag, strip.imag),
        shared + product(matrix.imag - matrix.real, strip.real),
    )


def _folded_gram(real: Float[Array, "frame pixel"], imaginary: Float[Array, "frame pixel"]) -> Array:
    """The real part of a Gram matrix plus its imaginary part, which takes two products in place of four."""
    return product(real + imaginary, real.T) + product(imaginary - real, imaginary.T)


def _unfolded(folded: Float[Array, "frame frame"]) -> Complex[Array, "frame frame"]:
    """The real part is symmetric, and the imaginary part antisymmetric."""
    return jax.lax.complex(folded + folded.T, folded - folded.T) / 2


def _over_strips(step: Callable[..., T], state: T, ensemble: Ensemble) -> T:
    return by_platform(
        cpu=lambda: _fold(step, state, ensemble, CPU_PIXELS),
        accelerator=lambda: _fold(step, state, ensemble, ACCELERATOR_PIXELS),
    )


def _fold(step: Callable[..., T], state: T, ensemble: Ensemble, most: int) -> T:
    """`state = step(state, strip, start, is_new)` for each strip of pixels. The last overlaps."""
    pixels = ensemble.shape[1]
    width = min(pixels, most)

    def visit(state: T, first_new: Array) -> tuple[T, None]:
        start = jnp.minimum(first_new, pixels - width)
        strip = jax.lax.dynamic_slice_in_dim(ensemble, start, width, 1)
        return step(state, strip, start, start + jnp.arange(width) >= first_new), None

    return jax.lax.scan(visit, varying_like(state, ensemble), jnp.arange(0, pixels, width))[0]
