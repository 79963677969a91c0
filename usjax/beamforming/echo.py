"""The physics of delay-and-sum: what one element heard of one wave from one point.

    echo = transmit coverage · receive apodization · signal(transmit delay + receive delay)

The image is the sum of these over waves and elements, which `compounding` evens out where they overlap.
`das_tiled` and `das_fused` differ only in how they order that sum.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Inexact, Int

from usjax._core.platforms import isolated
from usjax._core.units import Values
from usjax.acquisition import Acquisition
from usjax.beamforming.aperture import Aperture, Apodization, bearing
from usjax.beamforming.tuning import Tuning
from usjax.beamforming.upsampling import Upsampling

Reader: TypeAlias = Callable[[Int[Array, "..."], list[Float[Array, "..."]]], Inexact[Array, "..."]]
"""From a row of the upsampled table, and the weights of that row and the next few, to their weighted sum."""


class Setup(NamedTuple):
    """The static choices of one sum. With no aperture, there is no receive apodization."""

    aperture: Aperture | None
    upsampling: Upsampling
    tuning: Tuning
    analytic: bool

    def apodization(self, acquisition: Acquisition) -> Apodization | None:
        return None if self.aperture is None else self.aperture.apodization(acquisition)

    def steering(
        self, acquisition: Acquisition, points: Float[Array, "*shape 2"]
    ) -> Float[Array, "*shape"] | None:
        return None if self.aperture is None else self.aperture.steering(acquisition, points)


class Leg(NamedTuple):
    """Half of an echo's path: from the probe to some points, or from them back to an element."""

    delay: Float[Array, "..."]
    """In samples."""
    weight: Float[Array, "..."] | None
    """None where every point counts fully."""


def transmit_leg(acquisition: Acquisition, points: Float[Array, "point 2"]) -> Leg:
    """When each wave reaches each point, counted from its first sample, as `(transmit, point)`."""
    path, coverage, _ = acquisition.transmits.field(points, acquisition.wavelength)
    seconds = path / acquisition.sound_speed - acquisition.start_times[:, None]
    delay = seconds * acquisition.sampling_frequency
    return Leg(jnp.asarray(delay), None if coverage is None else jnp.asarray(coverage))


def receive_leg(
    acquisition: Acquisition,
    apodization: Apodization | None,
    position: Float[Values, " 2"],
    normal: Float[Values, " 2"],
    x: Float[Array, " point"],
    z: Float[Array, " point"],
    steering: Float[Array, " point"] | None = None,
) -> Leg:
    """How long an echo takes from each point `(x, z)` to one element, and its receive apodization there."""
    x, z = x - position[0], z - position[1]
    distance = jnp.sqrt(x**2 + z**2 + 1e-18)
    delay = distance * (acquisition.sampling_frequency / acquisition.sound_speed)
    if apodization is None:
        return Leg(delay, None)
    across, along = bearing(normal, x, z, steering)
    return Leg(delay, apodization(across / distance, along / distance))


def receive_legs(
    acquisition: Acquisition,
    apodization: Apodization | None,
    points: Float[Array, "point 2"],
    steering: Float[Array, " point"] | None = None,
) -> Leg:
    """`receive_leg` for every element, as `(element, point)`."""
    probe, (x, z) = acquisition.probe, isolated(lambda: (points[:, 0], points[:, 1]))
    leg = functools.partial(receive_leg, acquisition, apodization, x=x, z=z, steering=steering)
    return jax.vmap(leg)(probe.positions, probe.normals)


def receive_apodization(
    acquisition: Acquisition, aperture: Aperture, points: Float[Array, "point 2"]
) -> Float[Array, "element point"]:
    steering = aperture.steering(acquisition, points)
    weights = receive_legs(acquisition, aperture.apodization(acquisition), points, steering).weight
    assert weights is not None
    return weights


def echo(
    read: Reader, upsampling: Upsampling, channel: Int[Array, "..."], transmit: Leg, receive: Leg
) -> Inexact[Array, "..."]:
    """The weighted signal of a `channel` of the table, at the time that the two legs take together."""
    weight = math.prod(leg.weight for leg in (transmit, receive) if leg.weight is not None)
    row, taps = upsampling.locate(transmit.delay + receive.delay, weight)
    return read(channel * upsampling.fine + row, taps)


def some_channels(
    channels: Inexact[Array, "frame transmit element sample"],
    acquisition: Acquisition,
    waves: Int[Array, " wave"],
    elements: Int[Array, " member"],
) -> tuple[Inexact[Array, "frame wave member sample"], Acquisition]:
    """The signals of some waves and elements, and their acquisition. Indices past the end are silent."""
    signals = channels.at[:, waves[:, None], elements[None]].get(mode="fill", fill_value=0)
    return signals, some_elements(some_waves(acquisition, waves), elements)


def some_waves(acquisition: Acquisition, waves: Int[Array, " wave"]) -> Acquisition:
    """`Acquisition.select` for traced indices. The receive apertures are already in the signals."""
    transmits, start_time = jax.tree.map(
        lambda leaf: jnp.take(leaf, waves, 0, mode="clip"), (acquisition.transmits, acquisition.start_times)
    )
    return acquisition.replace(transmits=transmits, start_time=start_time, receive_apertures=None)


def some_elements(acquisition: Acquisition, elements: Int[Array, " member"]) -> Acquisition:
    probe = jax.tree.map(lambda leaf: jnp.take(leaf, elements, 0, mode="clip"), acquisition.probe)
    return acquisition.replace(probe=probe, receive_apertures=None)
