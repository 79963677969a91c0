"""The direction in which each wave's image senses motion."""

import functools

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from usjax.acquisition import Acquisition
from usjax.beamforming.aperture import Aperture
from usjax.beamforming.echo import receive_leg
from usjax.beamforming.frames import check_geometry
from usjax.geometry import AnyGrid


def beam_directions(
    acquisition: Acquisition, grid: AnyGrid, *, f_number: float | None = None, window: str = "tukey"
) -> Float[Array, "transmit z x 2"]:
    """The direction along which Doppler measures velocity at each pixel, as `(x, z)`, away from the probe.

    It is half the gradient of the transmit-plus-receive path length, so its length is close to 1.

    A scatterer with velocity `v` shows a Doppler velocity of `−direction · v`. The receive direction is
    averaged over the aperture, weighted by each element's power, so it tilts near the ends of the array.

    Args:
        acquisition, grid, f_number, window: The same as were given to `beamform`.
    """
    check_geometry(acquisition, grid)
    return _directions(acquisition, jnp.asarray(grid.points()), Aperture(f_number, window))


@functools.partial(jax.jit, static_argnames="aperture")
def _directions(acquisition: Acquisition, pixels: Float[Array, "z x 2"], aperture: Aperture) -> Array:
    points, probe = pixels.reshape(-1, 2), acquisition.probe
    (x, z), steering = points.T, aperture.steering(acquisition, points)
    apodization, directivity = aperture.apodization(acquisition), Aperture().apodization(acquisition)

    def path(points: Array) -> Array:
        return jnp.asarray(acquisition.transmits.field(points, acquisition.wavelength).path)

    def add(
        sums: tuple[Array, Array], element: tuple[Array, Array, Array]
    ) -> tuple[tuple[Array, Array], None]:
        position, normal, listens = element
        applied = receive_leg(acquisition, apodization, position, normal, x, z, steering).weight
        heard = receive_leg(acquisition, directivity, position, normal, x, z).weight
        assert applied is not None and heard is not None
        offsets = points - position[None]
        rays = offsets / jnp.sqrt(jnp.sum(offsets**2, axis=1, keepdims=True) + 1e-18)
        # Speckle's power in a direction is the square of the amplitude for each radian, and the elements
        # crowd together as they are seen more obliquely. Spreading weakens them by as much.
        facing = jnp.maximum(jnp.sum(rays * normal[None], axis=1), 0.1)
        power = (listens[:, None] * ((applied * heard) ** 2 / facing)[None])[..., None]
        return (sums[0] + power * rays[None], sums[1] + power), None

    listening = acquisition.receive_apertures
    listening = jnp.ones((1, probe.elements)) if listening is None else jnp.asarray(listening, float)
    blank = jnp.zeros((len(listening), len(points), 2)), jnp.zeros((len(listening), len(points), 1))
    elements = jnp.asarray(probe.positions), jnp.asarray(probe.normals), listening.T
    (back, total), _ = jax.lax.scan(add, blank, elements)
    slopes = [jax.jvp(path, (points,), (jnp.broadcast_to(axis, points.shape),))[1] for axis in jnp.eye(2)]
    both = jnp.stack(slopes, axis=-1) + back / jnp.where(total > 0, total, 1)
    return both.reshape(-1, *pixels.shape) / 2
