"""Vector flow from the Doppler shifts of several steering angles."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Complex, Float

from usjax._core.arguments import ArrayInput, Number, check_array, numbers, positive
from usjax._core.pytree import is_concrete
from usjax.doppler import ensembles
from usjax.doppler.autocorrelation import Widths, autocorrelation, checked_widths, smoothed
from usjax.doppler.color import checked_nyquist, phase
from usjax.doppler.wavenumbers import Neighbours, measured, neighbours, pixel_steps, unit
from usjax.geometry import AnyGrid

_DAMPING = 1e-6
"""It leaves no flow across the beam where all the waves come from one direction."""
_LOCAL = 0.25
"""The share of the smoothing's width over which each wave's phases are first measured."""


class WaveCorrelations(NamedTuple):
    """Each pixel's autocorrelation at lag 1, and its products with its neighbours."""

    lagged: Complex[Array, "*transmit z x"]
    neighbours: Neighbours


def vector_flow(
    images: ArrayInput,
    directions: ArrayInput,
    nyquist: Number,
    *,
    smoothing: float | tuple[float, float] = 0.0,
    grid: AnyGrid | None = None,
    wavelength: Number | None = None,
) -> Float[Array, "*batch z x 2"]:
    """The velocity `v = (vx, vz)` in m/s that best explains each wave's Doppler velocity, `−direction · v`.

    `vz` is positive away from the probe, as `z` is. The fit is by least squares, with each wave weighted by
    its `|R(1)|`. Shifts are unwrapped about their mean, so one wave may alias as long as the mean does not.

    A clutter filter takes the slow side of each wave's aperture and the low end of its band, and more from
    some waves than from others. So with a `grid`, each direction is corrected to the mean wavenumber of that
    wave's blood, which its phase shows from one pixel to the next. That allows for attenuation too.

    Args:
        images: `(..., transmit, frame, z, x)`: each wave's own analytic images, with their clutter removed
            by one filter, as `svd_filter(images, jointly=True)` does.
        directions: `(transmit, z, x, 2)`, from `usjax.beamforming.beam_directions`. `(transmit, 2)` gives
            every pixel the same: for a plane wave at θ and a receive aperture straight above the pixel,
            `(sin θ, 1 + cos θ) / 2`.
        nyquist: From `nyquist_velocity`, at the rate at which each wave repeats.
        smoothing: As in `color_doppler`. Flow across the beam is a small difference of shifts, so it needs
            a few wavelengths.
        grid, wavelength: Of analytic images. Leave both out for IQ images, which have lost that phase.
            Rows more than 0.6 λ apart get no correction, nor do columns more than 0.75 λ apart.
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
    if (grid is None) != (wavelength is None):
        raise ValueError("give both the grid and the wavelength, or neither")
    steps = None
    if grid is not None and wavelength is not None:
        if grid.shape != tuple(shape):
            raise ValueError(f"the grid has shape {grid.shape}, and the images {tuple(shape)}")
        steps = pixel_steps(
            grid, positive("wavelength", wavelength) if is_concrete(wavelength) else wavelength
        )
    return _vector_flow(array, beams, steps, checked_nyquist(nyquist), checked_widths(smoothing))


def wave_correlations(frames: Complex[Array, "frame z x"], scale: Number = 1.0) -> WaveCorrelations:
    """Those of `frames / scale`."""
    return WaveCorrelations(autocorrelation(frames, scale).lagged, neighbours(frames, scale))


def fitted_vectors(
    correlations: WaveCorrelations,
    directions: Float[Array, "transmit #z #x 2"],
    steps: Float[Array, "side z x 2"] | None,
    nyquist: Number,
    widths: Widths,
) -> Float[Array, "z x 2"]:
    """`vector_flow`, from each wave's correlations and the `pixel_steps`."""
    local = jax.tree.map(lambda each: smoothed(each, (_LOCAL * widths[0], _LOCAL * widths[1])), correlations)
    # The filter leaves more of the slow flow at a wall in some waves than in others. With their own weights,
    # the waves would average different parts of the profile, and the difference would pass for vx.
    shared = abs(local.lagged).mean(axis=0, keepdims=True)
    if steps is not None:
        spatial = shared[:, None] * unit(local.neighbours.spatial(local.lagged))
        directions = measured(directions, spatial, steps, widths)
    lagged = smoothed(abs(local.lagged), widths) * unit(smoothed(shared * unit(local.lagged), widths))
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
def _vector_flow(
    images: Array, directions: Array, steps: Array | None, nyquist: Number, widths: Widths
) -> Array:
    def one(waves: Array, directions: Array, steps: Array | None, nyquist: Number) -> Array:
        correlations = jax.vmap(wave_correlations, (0, None))(waves, ensembles.peak(waves))
        return fitted_vectors(correlations, directions, steps, nyquist, widths)

    return ensembles.for_each(one, (images,), directions, steps, nyquist, axes=images.ndim - 4)
