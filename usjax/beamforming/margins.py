"""How far each pixel lies within the region that an acquisition images: in metres, and negative outside."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from usjax.acquisition import Acquisition
from usjax.beamforming.aperture import Aperture
from usjax.beamforming.echo import receive_legs, transmit_leg
from usjax.geometry import Grid, PolarGrid, SingleElements
from usjax.geometry.knots import interpolated

_DIFFRACTION = math.radians(5)
"""A wave reaches this far past its outermost ray."""
_SPILL_WAVELENGTHS = 6


def image_margin(
    acquisition: Acquisition, grid: Grid | PolarGrid, samples: int, f_number: float | None
) -> Float[np.ndarray, "z x"]:
    """The least of `side_margin` and the depths that the record has to spare, before and after the echoes."""

    def at(knots: Grid | PolarGrid) -> Float[np.ndarray, "row column"]:
        points = np.reshape(knots.points(), (-1, 2))
        first, last = jax.device_get(_first_and_last(acquisition, points, Aperture(f_number)))
        seconds = np.minimum(first, samples - 1 - last).reshape(knots.shape) / acquisition.sampling_frequency
        return seconds * float(acquisition.sound_speed) / 2

    return np.minimum(interpolated(at, grid), side_margin(acquisition, grid))


def side_margin(acquisition: Acquisition, grid: Grid | PolarGrid) -> Float[np.ndarray, "z x"]:
    """To the nearer side of the insonified field. Beyond it, an image holds only lobes of what lies within.

    The sides are the outermost rays from the array's two ends, widened for diffraction. It is infinite for
    beams, which leave the image blank where they do not reach.
    """
    waves, wavelength = acquisition.transmits, float(acquisition.wavelength)
    margin = np.full(grid.shape, np.inf, np.float32)
    if not waves.count_everywhere or isinstance(waves, SingleElements):
        return margin
    positions, points = np.asarray(acquisition.probe.positions), np.asarray(grid.points())
    for side, end in (-1, positions[positions[:, 0].argmin()]), (1, positions[positions[:, 0].argmax()]):
        paths = np.asarray(waves.arrival(end + wavelength * np.array([[0, 1], [1, 1], [0, 2]])))
        across, down = (paths[:, 1:] - paths[:, :1]).T
        # A lone wave may lean inwards, but all that lies under the array is kept.
        angle = np.clip(np.arctan2(side * across, down).max(), 0, np.pi / 2 - _DIFFRACTION) + _DIFFRACTION
        inwards = np.array([-side * np.cos(angle), np.sin(angle)])
        margin = np.minimum(
            margin, (points - end) @ inwards + _SPILL_WAVELENGTHS * wavelength, dtype=np.float32
        )
    return margin


@functools.partial(jax.jit, static_argnames="aperture")
def _first_and_last(
    acquisition: Acquisition, points: Float[Array, "point 2"], aperture: Aperture
) -> tuple[Float[Array, " point"], Float[Array, " point"]]:
    """Of the samples that each point sums."""
    steering = aperture.steering(acquisition, points)
    legs = [
        transmit_leg(acquisition, points),
        receive_legs(acquisition, aperture.apodization(acquisition), points, steering),
    ]
    first = last = jnp.zeros(len(points))
    for delay, weight in legs:
        counts: Bool[Array, "each point"] = jnp.ones(delay.shape, bool) if weight is None else weight != 0
        # Where nothing counts, the quickest path stands in, which keeps the margin continuous.
        counts |= (delay == delay.min(axis=0, keepdims=True)) & ~counts.any(axis=0, keepdims=True)
        first += jnp.min(delay, axis=0, where=counts, initial=jnp.inf)
        last += jnp.max(delay, axis=0, where=counts, initial=-jnp.inf)
    return first, last
