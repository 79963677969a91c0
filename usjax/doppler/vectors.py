"""Vector flow from the Doppler shifts of several steering angles."""

import functools

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Complex, Float

from usjax._core.arguments import ArrayInput, Number, check_array, numbers
from usjax.doppler import ensembles
from usjax.doppler.autocorrelation import Widths, autocorrelation, checked_widths, smoothed
from usjax.doppler.color import checked_nyquist, phase

_DAMPING = 1e-6
"""It leaves no flow across the beam where all the waves come from one direction."""


def vector_flow(
    images: ArrayInput,
    directions: ArrayInput,
    nyquist: Number,
    *,
    smoothing: float | tuple[float, float] = 0.0,
) -> Float[Array, "*batch z x 2"]:
    """The velocity `v = (vx, vz)` in m/s that best explains each wave's Doppler velocity, `−direction · v`.

    `vz` is positive away from the probe, as `z` is. The fit is by least squares, with each wave weighted by
    its `|R(1)|`. Shifts are unwrapped about their mean, so one wave may alias as long as the mean does not.

    Args:
        images: `(..., transmit, frame, z, x)`: each wave's own analytic images, with their clutter removed
            by one filter, as `svd_filter(images, jointly=True)` does.
        directions: `(transmit, z, x, 2)`, from `usjax.beamforming.beam_directions`. `(transmit, 2)` gives
            every pixel the same: for a plane wave at θ and a receive aperture straight above the pixel,
            `(sin θ, 1 + cos θ) / 2`.
        nyquist: From `nyquist_velocity`, at the rate at which each wave repeats.
        smoothing: As in `color_doppler`. Flow across the beam is a small difference of shifts, so it needs
            a few wavelengths.
    """
    check_array("images", images, "transmit", "frame", "z", "x")
    array = ensembles.checked(images, "vector flow", 2)
    waves, _, *shape = array.shape[-4:]
    if waves < 2:
        raise ValueError("vector flow needs at least 2 steering angles, and there is only 1")
    beams = numbers("directions", directions, real=True)
    if beams.shape not in ((waves, 2), (waves, *shape, 2)):
        raise ValueError(
            f"directions must have shape {(waves, *shape, 2)} or {(waves, 2)}, not {beams.shape}"
        )
    beams = jnp.asarray(beams[:, None, None] if beams.ndim == 2 else beams, array.real.dtype)
    return _vector_flow(array, beams, checked_nyquist(nyquist), checked_widths(smoothing))


def fitted_vectors(
    lagged: Complex[Array, "transmit z x"],
    directions: Float[Array, "transmit #z #x 2"],
    nyquist: Number,
    widths: Widths,
) -> Float[Array, "z x 2"]:
    """`vector_flow`, from each wave's R(1)."""
    lagged = smoothed(lagged, widths)
    total = abs(lagged).sum(axis=0, keepdims=True)
    lagged = lagged / jnp.where(total > 0, total, 1)
    weights, mean = abs(lagged), lagged.sum(axis=0, keepdims=True)
    shifts = jnp.asarray(nyquist) / -jnp.pi * (phase(mean) + phase(lagged * mean.conj()))

    def averaged(values: Array) -> Array:
        return jnp.sum(weights * values, axis=0)

    x, z = directions[..., 0], directions[..., 1]
    xx, xz, zz = averaged(x * x) + _DAMPING, averaged(x * z), averaged(z * z) + _DAMPING
    along_x, along_z = averaged(x * shifts), averaged(z * shifts)
    solved = jnp.stack([zz * along_x - xz * along_z, xx * along_z - xz * along_x], axis=-1)
    return solved / (xx * zz - xz**2)[..., None]


@functools.partial(jax.jit, static_argnames="widths")
def _vector_flow(images: Array, directions: Array, nyquist: Number, widths: Widths) -> Array:
    def one(waves: Array, directions: Array, nyquist: Number) -> Array:
        lagged = jax.vmap(autocorrelation, (0, None))(waves, ensembles.peak(waves)).lagged
        return fitted_vectors(lagged, directions, nyquist, widths)

    return ensembles.for_each(one, (images,), directions, nyquist, axes=images.ndim - 4)
