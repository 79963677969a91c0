"""Where a grating lobe comes from. Lengths are in wavelengths, from the middle of the array.

An array of pitch p cannot tell an echo that arrives at an angle φ from one at ψ, if sin φ − sin ψ is
±1 / (p·f) at the relative frequency f. So what one element heard at one time is drawn in two places: at the
scatterer, and in a grating lobe.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from usjax.models.view import View

Values = Float[Array | np.ndarray, "..."]
_GRAZING = 0.97  # The sine beyond which an element hears nothing.


class Twin(NamedTuple):
    """The other place that an echo may have come from.

    Attributes:
        x, z: That place.
        directivity: The receiving element's amplitude response towards it. It is 0 if there is no twin.
        is_received: Whether the echo's path ends within the array.
    """

    x: Float[Array, "..."]
    z: Float[Array, "..."]
    directivity: Float[Array, "..."]
    is_received: Bool[Array, "..."]


def twin_of(view: View, x: Values, z: Values, Kx: Values, Kz: Values, side: Values) -> Twin:
    """The twin of the wavenumber `(Kx, Kz)` at `(x, z)`, whose sine is less by `side` / (p·f).

    The wavenumber is f times the sum of two unit vectors: the plane wave's, and that from the element to the
    pixel. The twin lies along the other direction from that element, where the round trip is as long.
    """
    sent_x, sent_z = jnp.sin(view.steering), jnp.cos(view.steering)
    frequency = (Kx**2 + Kz**2) / (2 * (Kx * sent_x + Kz * sent_z))
    sine, cosine = Kx / frequency - sent_x, Kz / frequency - sent_z
    distance = z / jnp.maximum(cosine, 0.1)
    element, path = x - distance * sine, x * sent_x + z * sent_z + distance
    is_received = (cosine > 0.1) & (jnp.abs(element) < view.aperture / 2 + jnp.sqrt(distance))

    other_sine = jnp.clip(sine - side / (view.pitch * frequency), -_GRAZING, _GRAZING)
    other_cosine = jnp.sqrt(1 - other_sine**2)
    reach = (path - element * sent_x) / (1 + other_sine * sent_x + other_cosine * sent_z)
    directivity = other_cosine * jnp.abs(jnp.sinc(view.width * frequency * other_sine))
    exists = (cosine > 0.1) & (jnp.abs(other_sine) < _GRAZING)
    place = element + reach * other_sine, reach * other_cosine
    return Twin(*place, jnp.where(exists, directivity, 0), jnp.asarray(is_received))
