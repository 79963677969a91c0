"""Gains that make uniform speckle read 0 dB. Divide an RF image by one to apply it."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Float, Inexact

from usjax._core.arguments import refuse_channel_axis
from usjax._core.numerics import fast_length
from usjax._core.sharding import on_each_device
from usjax.geometry import Grid
from usjax.imaging import envelope


def normalization_map(
    speckle: Iterable[ArrayLike], grid: Grid, smoothing: float = 2e-3
) -> Float[Array, "z x"]:
    """The mean B-mode of uniform speckle frames, as an amplitude (Viñals and Thiran 2023).

    Args:
        speckle: Real or complex `(z, x)` images: a stack, or an iterator that makes them one at a time.
        grid: Their grid.
        smoothing: The mean of a few frames is itself speckle, so it is smoothed over a Gaussian window
            of this width in metres over √frames.
    """
    total, frames = jnp.zeros(grid.shape), 0
    for frame in speckle:
        if jnp.shape(frame) != grid.shape:
            raise ValueError(
                f"each speckle frame must have the grid's shape {grid.shape}, not {jnp.shape(frame)}"
            )
        total, frames = total + _log_envelope(frame), frames + 1
    if not frames:
        raise ValueError("a normalisation map needs at least one frame of speckle")
    sigma = smoothing / frames**0.5
    # The gain climbs steeply below the probe. A row averages many speckles, so it can follow that closely.
    profile = _fit_lines(total.mean(axis=1, keepdims=True) / frames, grid.z, sigma / 3)
    rest = _fit_lines(_fit_lines(total / frames - profile, grid.z, sigma).T, grid.x, sigma).T
    return jnp.exp(profile + rest)


def depth_profile(
    image: Inexact[ArrayLike, "*frame z x"], grid: Grid, smoothing: float = 3e-3
) -> Float[Array, "*frame z 1"]:
    """Each image's own mean B-mode by depth, smoothed, as an amplitude: a stand-in for a probe's map."""
    refuse_channel_axis(jnp.shape(image), lines=True)
    return _depth_profile(image, grid.z, smoothing)


@jax.jit
def _depth_profile(
    image: Inexact[Array, "*frame z x"], z: Float[Array, " z"], smoothing: ArrayLike
) -> Float[Array, "*frame z 1"]:
    def profile(image: Array, z: Array, smoothing: Array) -> Array:
        return jnp.exp(_smooth(_log_envelope(image).mean(axis=-1), z, smoothing))[..., None]

    return on_each_device(profile, image, z, smoothing, axes=image.ndim - 2)


@jax.jit
def _log_envelope(image: Inexact[ArrayLike, "*frame z x"]) -> Float[Array, "*frame z x"]:
    """With a floor 100 dB below the peak, since pixels beyond the record are zero."""
    rows = jnp.shape(image)[-2]
    # Without silence below it, the bright bottom of an image would wrap round into its faint top.
    padding = [(0, 0)] * (jnp.ndim(image) - 2) + [(0, fast_length(rows + 128) - rows), (0, 0)]
    amplitude = envelope(jnp.pad(image, padding))[..., :rows, :]
    peak = amplitude.max(axis=(-2, -1), keepdims=True)
    return jnp.log(jnp.maximum(amplitude, jnp.maximum(1e-5 * peak, 1e-30)))


@jax.jit
def _fit_lines(
    values: Float[Array, "n m"], axis: Float[Array, " n"], sigma: ArrayLike
) -> Float[Array, "n m"]:
    """Gaussian local regression down the first axis. Unlike an average, it keeps a slope up to the edges."""
    offset = (axis[None] - axis[:, None]) / sigma
    window = jnp.exp(-0.5 * offset**2)
    first, second = ((window * offset**power).sum(axis=1, keepdims=True) for power in (1, 2))
    weights = window * (second + 1e-3 - offset * first)  # The constant serves a window of one pixel.
    return jnp.matmul(weights / weights.sum(axis=1, keepdims=True), values, precision="highest")


@jax.jit
def _smooth(
    values: Float[Array, "*batch n"], axis: Float[Array, " n"], sigma: ArrayLike
) -> Float[Array, "*batch n"]:
    """A Gaussian average along the last axis, over the points that exist."""
    count = len(axis)
    step = (axis[-1] - axis[0]) / max(count - 1, 1)
    response = jnp.fft.rfft(jnp.exp(-0.5 * (jnp.fft.fftfreq(2 * count, 1 / (2 * count)) * step / sigma) ** 2))

    def blur(line: Array) -> Array:
        return jnp.fft.irfft(jnp.fft.rfft(line, 2 * count) * response)[:count]

    weight = blur(jnp.ones(count))
    return jax.vmap(lambda line: blur(line) / weight)(values.reshape(-1, count)).reshape(values.shape)
