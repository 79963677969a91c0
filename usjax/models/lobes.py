"""Where a grating lobe comes from. Lengths are in wavelengths, from the middle of the array.

An array of pitch p cannot tell an echo that arrives at an angle φ from one at ψ, if sin φ − sin ψ is
±1 / (p·f) at the relative frequency f. So what one element heard at one time is drawn in two places: at the
scatterer, and in a grating lobe.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from usjax._core.numerics import take
from usjax._core.sharding import on_each_device
from usjax.models.bands import CELL, DIRECTIONS, FREQUENCIES
from usjax.models.view import View

Values = Float[Array | np.ndarray, "..."]
Blocks = Float[Array, "batch row column _"]
"""Values for blocks of 2 × 2 cells."""
_BLOCK = 2 * CELL
_MIDDLE = DIRECTIONS // 2
_SIDES = np.tile(np.repeat(np.array([-1, 1], np.float32), _MIDDLE + 1), FREQUENCIES)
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


class Twins(NamedTuple):
    """The twins of each block's bands.

    Attributes:
        block: The twin's, counted row by row.
        response: The log power of the element's directivity towards it.
        is_seen: Whether there is a twin, and the image holds it.
        unseen: If the image does not, how far the wave insonifies it, from 0 to 1.
    """

    block: Int[Array, "batch row column twin"]
    response: Float[Array, "batch row column twin"]
    is_seen: Bool[Array, "batch row column twin"]
    unseen: Float[Array, "batch row column twin"]


def twins_of(views: Float[Array, "batch _"], Kx: Blocks, Kz: Blocks, inside: Blocks) -> Twins:
    """From the mean wavenumbers of each band, and the share of each block that is `inside` the image."""

    def find(view: Array, Kx: Array, Kz: Array, inside: Array) -> Twins:
        known, shape = View(*view), inside.shape[:2]
        top, left = known.top + 0.75 * CELL, known.left + 0.5 * CELL  # The first block's middle.
        row, column = np.indices(shape, np.float32)[..., None]
        x, z = left + _BLOCK * column, jnp.maximum(top + _BLOCK * row, 1)
        twin = twin_of(known, x, z, _for_each_twin(Kx), _for_each_twin(Kz), _SIDES[None, None])
        row, column = (twin.z - top) / _BLOCK, (twin.x - left) / _BLOCK
        nearest = [jnp.clip(jnp.rint(at), 0, n - 1) for at, n in zip((row, column), shape, strict=True)]
        block = (nearest[0] * shape[1] + nearest[1]).astype(jnp.int32)
        is_inside = (jnp.abs(row - nearest[0]) < 2) & (jnp.abs(column - nearest[1]) < 2)
        is_inside &= take(inside.ravel(), block) > 0
        exists = twin.is_received & (twin.directivity > 0)
        margin = known.aperture / 2 - jnp.abs(twin.x - twin.z * jnp.tan(known.steering))
        unseen = (exists & ~is_inside) * jnp.clip(0.5 + margin / 12, 0, 1)
        return Twins(block, 2 * jnp.log(twin.directivity + 0.03), exists & is_inside, unseen)

    return jax.vmap(find)(jnp.asarray(views), Kx, Kz, inside)


def _for_each_twin(values: Float[Array, "row column band"]) -> Float[Array, "row column twin"]:
    """Repeat the middle direction, which has a twin to each side."""
    bands = values.reshape(*values.shape[:2], FREQUENCIES, DIRECTIONS)
    return jax.lax.collapse(jnp.concatenate([bands[..., : _MIDDLE + 1], bands[..., _MIDDLE:]], axis=-1), 2)


@jax.jit
def lobe_levels(levels: Blocks, twins: Twins) -> Blocks:
    """For each of the log `levels` and each twin, how bright its lobe would be, against the block's own.

    A lobe holds the same echo as its source, so only the other bands can say which of the two is real.
    """

    def look_up(batch: tuple[Blocks, Twins]) -> Blocks:
        levels, twins = batch

        def lobes(level: Float[Array, "batch row column"]) -> Blocks:
            there = jax.vmap(take)(jax.lax.collapse(level, 1), twins.block)
            return twins.is_seen * (jnp.clip(there + twins.response - level[..., None], -8, 8) + 4) / 3

        return jnp.concatenate([lobes(level) for level in jnp.unstack(levels, axis=-1)], axis=-1)

    return on_each_device(look_up, (levels, twins), axes=1)
