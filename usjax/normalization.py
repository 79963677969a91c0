"""Gains that make uniform speckle read 0 dB. Divide an RF image by one to apply it."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Float, Inexact

from usjax.geometry import Grid
from usjax.imaging import envelope


def normalization_map(speckle: Iterable[Any], grid: Grid, smoothing: float = 2e-3) -> Float[Array, "z x"]:
    """The mean B-mode of uniform speckle frames, as an amplitude (Viñals and Thiran 2023).

    Args:
        speckle: Real or complex `(z, x)` images: a stack, or an iterator that makes them one at a time.
        grid: Their grid.
        smoothing: The mean of a few frames is itself speckle, so it is smoothed by a Gaussian of this
            width in metres over √frames.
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
    return jnp.exp(_smooth(_smooth(total / frames, grid.x, sigma).T, grid.z, sigma).T)


def depth_profile(
    image: Inexact[ArrayLike, "*frame z x"], grid: Grid, smoothing: float = 3e-3
) -> Float[Array, "*frame z 1"]:
    """Each image's own mean B-mode by depth, smoothed, as an amplitude: a stand-in for a probe's map."""
    return jnp.exp(_smooth(_log_envelope(image).mean(axis=-1), grid.z, smoothing))[..., None]


@jax.jit
def _log_envelope(image: Inexact[ArrayLike, "*frame z x"]) -> Float[Array, "*frame z x"]:
    """With a floor 100 dB below the peak, since pixels beyond the record are zero."""
    amplitude = envelope(image)
    peak = amplitude.max(axis=(-2, -1), keepdims=True)
    return jnp.log(jnp.maximum(amplitude, jnp.maximum(1e-5 * peak, 1e-30)))


@jax.jit
def _smooth(
    values: Float[Array, "*batch n"], axis: Float[Array, " n"], sigma: Any
) -> Float[Array, "*batch n"]:
    """A Gaussian average along the last axis, over the points that exist."""
    count = len(axis)
    step = (axis[-1] - axis[0]) / max(count - 1, 1)
    response = jnp.fft.rfft(jnp.exp(-0.5 * (jnp.fft.fftfreq(2 * count, 1 / (2 * count)) * step / sigma) ** 2))

    def blur(line: Array) -> Array:
        return jnp.fft.irfft(jnp.fft.rfft(line, 2 * count) * response)[:count]

    weight = blur(jnp.ones(count))
    return jnp.vectorize(lambda line: blur(line) / weight, signature="(n)->(n)")(values)
