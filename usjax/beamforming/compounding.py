"""Even brightness where beams, or receive apertures, overlap.

A sum of N waves is made as bright as if each had reached every point as a plane wave does. With coverage `w`,
amplitude `A`, and `m` = 1 where an element listened, an element's *exposure* to a point is `Σ w A m` over the
waves. Beams are normalised pixel by pixel. Waves that count everywhere are normalised channel by channel,
which serves every method. Across a sector, an F-number also makes up for the elements' directivity, and for
the waves that miss its sides.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Inexact

from usjax._core.platforms import isolated
from usjax.acquisition import Acquisition
from usjax.beamforming.aperture import Aperture, bearing
from usjax.beamforming.echo import receive_apodization
from usjax.beamforming.frames import in_batches, slots
from usjax.beamforming.tuning import tuning_for
from usjax.geometry import DelayedWaves, DivergingWaves, FocusedWaves, PlaneWaves
from usjax.geometry.delayed import Rays

_FRINGE = 0.25
"""Where the beams' coverage adds up to less than this, the image fades out instead of being amplified."""
_LEAST_DIRECTIVITY = 0.5
"""That is undone. Further to the side, there is more noise than echo to gain."""
_LOWEST_F_NUMBER = 0.7
"""Of a transmit from narrow elements, whose cos φ limits it."""


def listened_to(
    channels: Inexact[Array, "*frame transmit element sample"], acquisition: Acquisition
) -> Inexact[Array, "*frame transmit element sample"]:
    """With zeros, whatever the samples held, where an element did not listen."""
    if acquisition.receive_apertures is None:
        return channels
    return jnp.where(jnp.broadcast_to(acquisition.receive_apertures[..., None], channels.shape), channels, 0)


def as_received(
    channels: Inexact[Array, "*frame transmit element sample"], acquisition: Acquisition
) -> Inexact[Array, "*frame transmit element sample"]:
    """Ready to sum. Unless the waves are beams, each element weighs the same however often it listened."""
    channels = listened_to(channels, acquisition)
    if acquisition.receive_apertures is None or are_overlapping_beams(acquisition):
        return channels
    counts = acquisition.receive_apertures.sum(axis=0)
    weights = counts.sum() / jnp.maximum((counts > 0).sum() * counts, 1)
    return channels * jnp.broadcast_to(weights[:, None], channels.shape).astype(channels.real.dtype)


def as_fired(acquisition: Acquisition) -> Acquisition:
    """With each focused beam's aperture cut to the elements that reach its focus, as seen from there."""
    if not isinstance(waves := acquisition.transmits, FocusedWaves):
        return acquisition
    fired = jax.vmap(functools.partial(_fired, acquisition))
    return acquisition.replace(transmits=FocusedWaves(waves.foci, *fired(*jax.tree.leaves(waves))))


def normalized(
    images: Inexact[Array, "*frame row column"],
    acquisition: Acquisition,
    points: Float[Array, "row column 2"],
    aperture: Aperture,
) -> Inexact[Array, "*frame row column"]:
    """A sum over beams, or over a sector with an F-number, made even. Other images are unchanged."""
    may_turn = aperture.turns(acquisition) is not False
    beams, waves = are_overlapping_beams(acquisition), acquisition.transmits
    if not (beams or may_turn):
        return images

    @jax.checkpoint
    def gain_at(points: Float[Array, "point 2"]) -> Float[Array, " point"]:
        points = isolated(lambda: points.T).T
        gain = _obliquity_gain(acquisition, aperture, points)
        if beams:
            return gain * _overlap_gain(acquisition, aperture, points)
        if (
            type(waves) in (PlaneWaves, DivergingWaves) and len(waves) > 1
        ):  # Single elements reach everywhere.
            return gain * _fan_gain(acquisition, points)
        return gain

    block = 2**12 if tuning_for().platform == "cpu" else tuning_for().scratch // acquisition.probe.elements
    gain = in_batches(gain_at, points.reshape(-1, 2), block).reshape(points.shape[:2])
    return images * jnp.broadcast_to(gain, images.shape).astype(images.real.dtype)


def evened(
    signals: Inexact[Array, "*depth element point"],
    weights: Float[Array, "element point"],
    acquisition: Acquisition,
    points: Float[Array, "point 2"],
) -> tuple[Inexact[Array, "*depth element point"], Float[Array, "element point"]]:
    """Delayed signals and their weights, with each element's exposure moved from the one to the other.

    Their products stay the same. An element that seldom listened then counts for little, where its weak
    signal would have passed for incoherence.
    """
    if acquisition.receive_apertures is None:
        return signals, weights
    if not are_overlapping_beams(acquisition):
        return signals, weights * jnp.any(acquisition.receive_apertures, axis=0)[:, None]
    share = jnp.maximum(_shares(_exposures(acquisition, points)[0]), 1e-6)
    return signals / jnp.broadcast_to(share, signals.shape), weights * share


def are_overlapping_beams(acquisition: Acquisition) -> bool:
    """Whether images are normalised pixel by pixel. That of a single beam is left as it is."""
    return isinstance(acquisition.transmits, FocusedWaves | DelayedWaves) and len(acquisition.transmits) > 1


def _fired(
    acquisition: Acquisition, focus: Float[Array, " 2"], width: Float[Array, ""], origin: Float[Array, " 2"]
) -> tuple[Float[Array, ""], Float[Array, " 2"]]:
    """The width and the centre of one beam's aperture."""
    probe = acquisition.probe
    offsets = probe.positions - origin[None]
    normal = jnp.asarray(probe.normals)[(offsets**2).sum(axis=1).argmin()]
    elements, _ = bearing(normal, *offsets.T)
    ends = jnp.array([-width, width]) / 2
    low, high = jnp.clip(ends, elements.min() - probe.width / 2, elements.max() + probe.width / 2)
    origin = origin + (low + high) / 2 * jnp.array([normal[1], -normal[0]])
    across, along = bearing(normal, *(focus - origin))
    focal_length = jnp.hypot(across, along)
    # An element's own beam is about λ / width wide, so it adds nothing to a focus far to its side.
    widest = focal_length / jnp.maximum(probe.width / acquisition.wavelength, _LOWEST_F_NUMBER)
    return jnp.clip((high - low) * along / focal_length, probe.width, widest), origin


def _overlap_gain(
    acquisition: Acquisition, aperture: Aperture, points: Float[Array, "point 2"]
) -> Float[Array, " point"]:
    exposures, coverage = _exposures(acquisition, points)
    wanted = len(acquisition.transmits) * jnp.minimum(coverage / _FRINGE, 1)
    if acquisition.receive_apertures is None:
        return wanted / jnp.maximum(exposures[0], 1e-6)
    # An element belongs fully to a point's aperture if it heard half as much of it as any other did.
    weights = jnp.abs(receive_apodization(acquisition, aperture, points))
    belonging = (weights * jnp.minimum(2 * _shares(exposures), 1)).sum(axis=0)
    return wanted * belonging / jnp.maximum((weights * exposures).sum(axis=0), 1e-6)


def _obliquity_gain(
    acquisition: Acquisition, aperture: Aperture, points: Float[Array, "point 2"]
) -> Float[Array, " point"]:
    """Undoes the elements' directivity in the direction that an F-number's window has turned to."""
    if (tangent := aperture.steering(acquisition, points)) is None:
        return jnp.ones_like(points[:, 0])
    cosine = jax.lax.rsqrt(1 + tangent**2)
    directivity = Aperture().apodization(acquisition)(tangent * cosine, cosine)
    return jnp.where(tangent == 0, 1, 1 / jnp.maximum(directivity, _LEAST_DIRECTIVITY))


def fan_rays(acquisition: Acquisition) -> Rays:
    """Each plane or diverging wave's rays, from the two ends and the middle of a flat array."""
    positions = jnp.asarray(acquisition.probe.positions)
    left, right = positions[positions[:, 0].argmin()], positions[positions[:, 0].argmax()]
    starts = jnp.stack([left, (left + right) / 2, right])
    # By Snell's law, the slope of the delays along a flat array is the sine of each ray's direction.
    paths, sines = jax.jvp(acquisition.transmits.arrival, [starts], [jnp.zeros_like(starts).at[:, 0].set(1)])
    x, z = (jnp.broadcast_to(axis, paths.shape) for axis in starts.T)
    return Rays(x, z, paths, sines, jnp.sqrt(jnp.maximum(1 - sines**2, 1e-6)))


def _fan_gain(acquisition: Acquisition, points: Float[Array, "point 2"]) -> Float[Array, " point"]:
    """How many waves reach the middle of the sector at each point's range, over how many reach the point.

    It is at most `1 / _FRINGE`, and falls back to 1 outside the sector.
    """
    rays = fan_rays(acquisition)
    sines, middle = rays.sine, jnp.stack([rays.x[0, 1], rays.z[0, 1]])
    central = jnp.abs(sines[:, 1] - sines[:, 1].mean()).argmin()
    direction = jnp.stack([rays.sine[central, 1], rays.cosine[central, 1]])
    ranges = jnp.sqrt((points[:, 0] - middle[0]) ** 2 + (points[:, 1] - middle[1]) ** 2 + 1e-18)
    here, in_middle = (
        rays.beam(each, acquisition.wavelength).coverage().sum(axis=0)
        for each in (points, middle[None] + ranges[:, None] * direction[None])
    )
    share = here / jnp.maximum(in_middle, 1e-6)
    gain = jnp.maximum(share / jnp.maximum(share, _FRINGE) ** 2, 1)
    return jnp.where(acquisition.aperture_follows_beam, gain, 1)


def _shares(exposures: Float[Array, "element point"]) -> Float[Array, "element point"]:
    return exposures / jnp.maximum(exposures.max(axis=0, keepdims=True), 1e-6)


def _exposures(
    acquisition: Acquisition, points: Float[Array, "point 2"]
) -> tuple[Float[Array, "_ point"], Float[Array, " point"]]:
    """Each element's, or one row if all listened, and the sum of the beams' coverage."""
    listened, count = acquisition.receive_apertures, len(acquisition.transmits)

    @jax.checkpoint
    def some_waves(waves: Array) -> tuple[Array, Array]:
        beams = jax.tree.map(lambda leaf: jnp.take(leaf, waves, 0, mode="clip"), acquisition.transmits)
        _, coverage, amplitude = beams.field(points, acquisition.wavelength)
        coverage = coverage * (waves < count)[:, None]
        if listened is None:
            return (coverage * amplitude).sum(axis=0, keepdims=True), coverage.sum(axis=0)
        members = jnp.take(listened, waves, 0, mode="clip").T.astype(coverage.dtype)
        return jnp.matmul(members, coverage * amplitude, precision="highest"), coverage.sum(axis=0)

    exposures, coverage = jax.lax.map(some_waves, slots(count, 128))
    return exposures.sum(axis=0), coverage.sum(axis=0)
