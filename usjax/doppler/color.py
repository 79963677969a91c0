"""Power Doppler, and colour Doppler by autocorrelation."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from usjax._core.arguments import ArrayInput, Number, positive
from usjax._core.pytree import is_concrete
from usjax._core.units import FRAME_RATE, FREQUENCY, SPEED
from usjax.doppler import ensembles
from usjax.doppler.autocorrelation import Autocorrelation, Widths, autocorrelation, checked_widths, smoothed


class ColorDoppler(NamedTuple):
    """The first two moments of each pixel's Doppler spectrum.

    Attributes:
        velocity: Along the beam, in m/s and positive towards the probe. It wraps at the Nyquist limit.
        variance: In (m/s)². It is 0 for one velocity, and `2 (nyquist / π)²` for noise.
    """

    velocity: Float[Array, "*batch z x"]
    variance: Float[Array, "*batch z x"]


def nyquist_velocity(frame_rate: Number, center_frequency: Number, sound_speed: Number = 1540.0) -> Number:
    """The fastest flow along the beam that does not alias, `c · frame_rate / (4 f)`, in m/s.

    >>> float(nyquist_velocity(10e3, 5e6))
    0.77
    """
    rate = FRAME_RATE.array("frame_rate", frame_rate)
    frequency = FREQUENCY.array("center_frequency", center_frequency)
    return SPEED.array("sound_speed", sound_speed) * rate / (4 * frequency)


def power_doppler(images: ArrayInput) -> Float[Array, "*batch z x"]:
    """The mean of `|x|²` over the frames of `(..., frame, z, x)` images, once their clutter is removed."""
    return _power(ensembles.checked(images, "power Doppler"))


def color_doppler(
    images: ArrayInput, nyquist: Number, *, smoothing: float | tuple[float, float] = 0.0
) -> ColorDoppler:
    """Velocity and its variance, from the autocorrelation R along slow time (Kasai et al., 1985).

    `velocity = nyquist · arg R(1) / π`, and `variance = 2 (nyquist / π)² (1 − |R(1)| / R(0))`.

    Args:
        images: `(..., frame, z, x)`, analytic or IQ, with their clutter removed.
        nyquist: From `nyquist_velocity`.
        smoothing: R is averaged under a Gaussian this many pixels wide at half its height: one number, or
            `(rows, columns)`.

    >>> approaching = jnp.exp(0.5j * jnp.pi * jnp.arange(8)).reshape(8, 1, 1)
    >>> round(color_doppler(approaching, nyquist=0.6).velocity.item(), 3)
    0.3
    """
    array = ensembles.checked(images, "colour Doppler", 2)
    return _color(array, checked_nyquist(nyquist), checked_widths(smoothing))


def checked_nyquist(nyquist: Number) -> Number:
    return positive("nyquist", nyquist) if is_concrete(nyquist) else nyquist


def moments(correlation: Autocorrelation, nyquist: Number, widths: Widths) -> ColorDoppler:
    """`color_doppler`, from the autocorrelation."""
    lagged, paired = smoothed(correlation.lagged, widths), smoothed(correlation.paired, widths)
    coherence = jnp.minimum(abs(lagged) / jnp.where(paired > 0, paired, 1), 1)
    per_radian = jnp.asarray(nyquist) / jnp.pi
    return ColorDoppler(per_radian * phase(lagged), 2 * per_radian**2 * (1 - coherence))


def phase(values: Array) -> Array:
    """With a derivative of 0, not NaN, where there is no signal."""
    return jnp.angle(jnp.where(values == 0, 1, values))


@jax.jit
def _power(images: Array) -> Array:
    return ensembles.for_each(lambda frames: autocorrelation(frames).power, (images,), axes=images.ndim - 3)


@functools.partial(jax.jit, static_argnames="widths")
def _color(images: Array, nyquist: Number, widths: Widths) -> ColorDoppler:
    def one(frames: Array, nyquist: Number) -> ColorDoppler:
        return moments(autocorrelation(frames, ensembles.peak(frames)), nyquist, widths)

    return ensembles.for_each(one, (images,), nyquist, axes=images.ndim - 3)
