"""The autocorrelation along slow time at lags 0 and 1, from which every map of flow follows."""

import math
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Complex, Float, Inexact

from usjax._core.arguments import Number, static_array
from usjax._core.sharding import varying_like
from usjax.geometry import Grid, PolarGrid

Widths: TypeAlias = tuple[float, float]
"""Of a Gaussian at half its height, in rows and in columns."""


class Autocorrelation(NamedTuple):
    """Means over the frames, so that those of several ensembles can be averaged.

    Attributes:
        power: Of `|x[n]|²`.
        lagged: Of `x[n + 1] · conj(x[n])`.
        paired: Of `(|x[n + 1]|² + |x[n]|²) / 2`, which `|lagged|` cannot exceed.
    """

    power: Float[Array, "*pixel"]
    lagged: Complex[Array, "*pixel"]
    paired: Float[Array, "*pixel"]


def autocorrelation(frames: Complex[Array, "frame *pixel"], scale: Number = 1.0) -> Autocorrelation:
    """That of `frames / scale`."""
    count, gain = len(frames), 1 / scale

    def energy(frame: Array) -> Array:
        return frame.real**2 + frame.imag**2

    def add(index: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        before, after = frames[index - 1] * gain, frames[index] * gain
        return sums[0] + energy(after), sums[1] + after * before.conj()

    first, last = energy(frames[0] * gain), energy(frames[-1] * gain)
    # A loop over whole frames: on a CPU, XLA's sum over a leading axis is several times slower.
    start = varying_like((first, jnp.zeros_like(frames[0])), frames)
    total, lagged = jax.lax.fori_loop(1, count, add, start)
    pairs = max(count - 1, 1)
    return Autocorrelation(total / count, lagged / pairs, (total - (first + last) / 2) / pairs)


def checked_widths(smoothing: object) -> Widths:
    widths = static_array("smoothing", smoothing, real=True)
    if widths.shape not in ((), (2,)) or not (np.isfinite(widths) & (widths >= 0)).all():
        raise ValueError(f"smoothing must be a number of pixels, or (rows, columns), not {smoothing!r}")
    rows, columns = np.broadcast_to(widths, 2).tolist()
    return float(rows), float(columns)


def widths_of(grid: Grid | PolarGrid, metres: float) -> Widths:
    """In rows and in columns, by the size of the pixels in the middle of the grid."""
    points, (rows, columns) = np.asarray(grid.points()), grid.shape
    lines = points[:, columns // 2], points[rows // 2]
    lengths = [float(np.linalg.norm(np.diff(line, axis=0), axis=1).sum()) for line in lines]
    down, across = (
        metres * (len(line) - 1) / (length or 1) for line, length in zip(lines, lengths, strict=True)
    )
    return down, across


def smoothed(image: Inexact[Array, "*batch z x"], widths: Widths) -> Inexact[Array, "*batch z x"]:
    """Under a Gaussian, with zeros outside. That dims the edges, but leaves phases and ratios right."""
    for axis, width in zip((image.ndim - 2, image.ndim - 1), widths, strict=True):
        length = image.shape[axis]
        if reach := min(math.floor(1.2 * width), length - 1):
            weights = 0.5 ** (2 * np.arange(-reach, reach + 1) / width) ** 2
            image = _convolved(image, jnp.asarray(weights / weights.sum(), image.real.dtype), axis)
    return image


def broadly_smoothed(image: Inexact[Array, "*batch z x"], widths: Widths) -> Inexact[Array, "*batch z x"]:
    """`smoothed`, for wide Gaussians: a narrower one takes the image to a few knots, and then back again."""
    if jnp.iscomplexobj(image):
        return jax.lax.complex(*broadly_smoothed(jnp.stack([image.real, image.imag]), widths))
    down, across = (_to_knots(*each, image.dtype) for each in zip(image.shape[-2:], widths, strict=True))
    knots = jnp.einsum("kz,...zx,lx->...kl", down, image, across, precision="highest")
    return jnp.einsum("kz,...kl,lx->...zx", down, knots, across, precision="highest")


def _to_knots(length: int, width: float, dtype: np.dtype) -> Float[Array, "knot pixel"]:
    """A matrix `K` for which `Kᵀ K` is a Gaussian of this width."""
    width = max(width, 1.0)
    apart = max(width / 3, 1.0)
    knots = jnp.arange(-width, length + width, apart, dtype)
    weights = 0.5 ** (8 * ((knots[:, None] - jnp.arange(length, dtype=dtype)[None]) / width) ** 2)
    return weights * math.sqrt(8 * math.log(2) / math.pi * apart) / width


def _convolved(image: Array, weights: Float[Array, " tap"], axis: int) -> Array:
    padded = jnp.pad(image, [(len(weights) // 2 * (each == axis),) * 2 for each in range(image.ndim)])

    def add(tap: Array, total: Array) -> Array:
        return total + weights[tap] * jax.lax.dynamic_slice_in_dim(padded, tap, image.shape[axis], axis)

    return jax.lax.fori_loop(0, len(weights), add, varying_like(jnp.zeros_like(image), image))
