"""Transmits given by their elements' delays, for wavefronts that are neither plane nor circular.

The delays are smoothed along the array. By Snell's law, their slope there sends a ray from each point of the
aperture. A wave reaches a point along the ray through it, which is the stationary path.
"""

import copy
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.polynomial import chebyshev

from usjax._core.arguments import ArrayInput, Number, instance, numbers
from usjax._core.pytree import Flags, is_concrete, namespace, pytree, store
from usjax._core.units import SPEED, TIME, Values, flags
from usjax.geometry.beams import Beam, TransmitField
from usjax.geometry.probes import Probe
from usjax.geometry.transmits import FAN, Answer, Transmits

ROUGH = 1 / 8
"""The most that delays may differ from their wavefront, as a root mean square in wavelengths."""
_HALVINGS = 6
_RAYS = 2**_HALVINGS + 1
_ADVICE = "Check their unit (seconds), the pitch and the element order"


class Rays(NamedTuple):
    """Where rays leave the array, how far the wave has travelled by then, and their direction from +z."""

    x: Values
    z: Values
    path: Values
    sine: Values
    cosine: Values

    def offset(self, x: Values, z: Values) -> Values:
        """How far a point lies to the side of each ray, towards +x."""
        return (x - self.x) * self.cosine - (z - self.z) * self.sine

    def beam(self, points: Float[Values, "point 2"], wavelength: Number) -> Beam:
        """Where points lie between the outermost of `(transmit, ray)` rays, which are in order of `x`."""
        first, middle, last = (Rays(*(part[:, [n]] for part in self)) for n in (0, self.x.shape[1] // 2, -1))
        x, z = points.T[:, None]
        left, right = first.offset(x, z), last.offset(x, z)
        aperture = middle.offset(last.x, last.z) - middle.offset(first.x, first.z)
        distance = ((x - middle.x) ** 2 + (z - middle.z) ** 2 + 1e-18) ** 0.5
        return Beam((left + right) / 2, left - right, distance, aperture + wavelength / 2, wavelength)


@pytree
class DelayedWaves(Transmits):
    """Waves given by the time at which each element fires. Time zero is a delay of 0.

    Use them where no ideal wave fits: for a convex array steered along its arc, for a sequence that mixes
    kinds, or for a wave from part of the array. Each contributes only to the pixels that it insonifies.

    Args:
        probe: The array that fires.
        delays: `(transmit, element)`, in seconds. NaN marks an element that does not fire.
        sound_speed: In metres per second.
        firing: `(transmit, element)` booleans, in place of the NaNs. Traced delays need them.

    Attributes:
        paths: The delays times the sound speed, and 0 where an element does not fire.
        firing: Which elements fire.
        rays: Evenly spaced across each aperture, from its end at lower `x`. Each is `(transmit, ray)`.

    >>> probe = Probe.preset("L7-4")
    >>> left_half = np.where(probe.positions[:, 0] < 0, 0.0, np.nan)
    >>> waves = DelayedWaves(probe, [left_half])
    >>> waves.coverage(np.array([[-0.01, 0.02], [0.01, 0.02]]), wavelength=3e-4)
    array([[1., 0.]])
    """

    paths: Float[Values, "transmit element"]
    rays: Rays
    firing: Flags[Values] = Flags()

    def __init__(
        self, probe: Probe, delays: ArrayInput, sound_speed: Number = 1540.0, firing: ArrayInput | None = None
    ) -> None:
        delays, fires = checked_delays(probe, delays, firing)
        speed = SPEED.array("sound_speed", sound_speed, ())
        xp, paths = namespace(delays, speed), speed * delays
        wavelength = speed / probe.center_frequency
        each = [_rays(probe, paths[n], np.flatnonzero(on), wavelength, n) for n, on in enumerate(fires)]
        rays = Rays(*map(xp.stack, zip(*each, strict=True)))
        store(self, paths=paths, firing=fires.astype(float), rays=rays)

    @property
    def origins(self) -> Float[Values, "transmit 2"]:
        """The middle of each aperture."""
        return namespace(self).stack([self.rays.x[:, _RAYS // 2], self.rays.z[:, _RAYS // 2]], axis=-1)

    @property
    def directions(self) -> Float[Values, " transmit"]:
        """The direction in which each wave leaves the middle of its aperture, in radians from +z."""
        return namespace(self).arctan2(self.rays.sine[:, _RAYS // 2], self.rays.cosine[:, _RAYS // 2])

    @property
    def departures(self) -> Float[Values, " transmit"]:
        """How far each wave has travelled since time zero when it leaves the middle of its aperture."""
        return self.rays.path[:, _RAYS // 2]

    def stretched(self, ratio: Number) -> "DelayedWaves":
        """The same delays at `ratio` times the sound speed, near 1. The rays' slight turn is left out."""
        waves = copy.copy(self)
        store(waves, paths=self.paths * ratio, rays=self.rays._replace(path=self.rays.path * ratio))
        return waves

    def fans_out(self, probe: Probe) -> Answer:
        """Whether any wave diverges, or they are steered and either converge or come from a phased array."""
        spread, steered = (
            self.rays.sine[:, -1] - self.rays.sine[:, 0],
            namespace(self).abs(self.directions).mean() > FAN / 3,
        )
        return (spread > FAN).any() | (steered & ((spread < -FAN / 6).any() | probe.is_phased))

    def arrival(self, points: Float[Values, "point 2"]) -> Float[Values, "transmit point"]:
        """The path length along the ray through each point; outside the beam, from the aperture's end."""
        return self._path(points, self._ray_through(points))

    def coverage(
        self, points: Float[Values, "point 2"], wavelength: Number
    ) -> Float[Values, "transmit point"]:
        """1 between the outermost rays, fading across them over a Fresnel zone."""
        return self.rays.beam(points, wavelength).coverage()

    def field(self, points: Float[Values, "point 2"], wavelength: Number) -> TransmitField:
        beam, middle = self.rays.beam(points, wavelength), _RAYS // 2
        ray = middle + beam.geometric_share() * (self._ray_through(points) - middle)
        return TransmitField(self._path(points, ray), beam.coverage(), beam.amplitude())

    def _ray_through(self, points: Float[Values, "point 2"]) -> Float[Values, "transmit point"]:
        """Its index, with a fraction, by bisection. Past a focus the rays are in the opposite order."""
        xp, (x, z) = namespace(self, points), points.T[:, None]
        first, last = (Rays(*(part[:, [n]] for part in self.rays)) for n in (0, -1))
        order = xp.where(first.offset(x, z) < last.offset(x, z), -1, 1)
        below = xp.zeros(order.shape, np.int32)
        for step in (2**n for n in reversed(range(_HALVINGS))):
            below = xp.where(order * self._chosen(below + step).offset(x, z) > 0, below + step, below)
        near, far = (order * self._chosen(below + n).offset(x, z) for n in (0, 1))
        return below + xp.clip(near / xp.maximum(near - far, 1e-9), 0, 1)

    def _path(
        self, points: Float[Values, "point 2"], ray: Float[Values, "transmit point"]
    ) -> Float[Values, "transmit point"]:
        """To each point from where a ray starts. It is stationary, so an error in the ray hardly shows."""
        below = namespace(ray).clip(ray.astype(np.int32), 0, _RAYS - 2)
        pairs = zip(self._chosen(below), self._chosen(below + 1), strict=True)
        start = Rays(*(near + (ray - below.astype(ray.dtype)) * (far - near) for near, far in pairs))
        x, z = points.T[:, None]
        return start.path + ((x - start.x) ** 2 + (z - start.z) ** 2 + 1e-18) ** 0.5

    def _chosen(self, index: Values) -> Rays:
        """For each transmit and point, the ray of that index."""
        xp, flat = namespace(self, index), index + _RAYS * np.arange(len(self), dtype=np.int32)[:, None]
        return Rays(*(xp.take(part.ravel(), flat, mode="clip") for part in self.rays))


def checked_delays(
    probe: Probe, delays: ArrayInput, firing: ArrayInput | None = None
) -> tuple[Float[Values, "transmit element"], np.ndarray]:
    """The delays, with 0 for the elements that do not fire, and which do."""
    instance("probe", probe, Probe, 'a Probe, such as Probe.preset("L7-4")')
    if not is_concrete(probe, firing):
        raise TypeError("the probe and the elements that fire must be known: close over them under jit")
    delays = numbers("delays", delays, real=True)
    if delays.ndim != 2 or delays.shape[1] != probe.elements or not delays.size:
        raise ValueError(f"delays must have shape (transmit, {probe.elements}), but have {delays.shape}")
    fires = np.ones(delays.shape, bool) if firing is None else flags("firing", firing, delays.shape) > 0
    if is_concrete(delays):
        fires = fires & ~np.isnan(delays := np.asarray(delays))
    if not fires.any(axis=1).all():
        raise ValueError(f"no element fires in transmit {fires.any(axis=1).argmin()}")
    return TIME.array("delays", namespace(delays).where(fires, delays, 0)), np.asarray(fires)


def _rays(
    probe: Probe, paths: Float[Values, " element"], fired: np.ndarray, wavelength: Number, number: int
) -> Rays:
    """Those of transmit `number`, whose `fired` elements are given by index."""
    xp, positions, normals = namespace(paths), np.asarray(probe.positions), np.asarray(probe.normals)
    fired = fired[np.lexsort((positions[fired, 0], np.arctan2(*normals[fired].T).round(3)))]  # Towards +x.
    along = np.cumulative_sum(np.linalg.norm(np.diff(positions[fired], axis=0), axis=1), include_initial=True)
    if np.diff(along).max(initial=0) > max(4.5 * probe.pitch, along[-1] / 8):
        raise ValueError(f"transmit {number} fires separate parts of the array, which is not supported")
    starts, half = np.linspace(0, along[-1], _RAYS), max(along[-1] / 2, 1e-9)

    # A polynomial of this degree follows any one wavefront, and averages out the rounding of the delays.
    degree = min(len(fired) - 1, math.ceil(math.sqrt(len(fired))) + 1)
    at_elements, at_rays = (chebyshev.chebvander(each / half - 1, degree) for each in (along, starts))
    slopes = chebyshev.chebval(starts / half - 1, chebyshev.chebder(np.eye(degree + 1))).T / half
    coefficients = (np.linalg.pinv(at_elements) * paths[fired][None]).sum(axis=1)
    fitted, path, slope = ((each * coefficients[None]).sum(axis=1) for each in (at_elements, at_rays, slopes))
    if is_concrete(paths):
        _check_wavefront((fitted - paths[fired]) / wavelength, slope, number)

    x, z, facing = (
        np.interp(starts, along, each) for each in (*positions[fired].T, np.arctan2(*normals[fired].T))
    )
    direction = facing + xp.arcsin(xp.clip(slope, -0.999, 0.999))
    return Rays(xp.asarray(x), xp.asarray(z), path, xp.sin(direction), xp.cos(direction))


def _check_wavefront(misfit: Values, slope: Values, number: int) -> None:
    """`misfit` is in wavelengths at each element, and `slope` is the sine of each ray's steering."""
    if misfit.std() > ROUGH or np.abs(misfit).max() > 3 * ROUGH:
        raise ValueError(
            f"the delays of transmit {number} are up to {np.abs(misfit).max():.2g} wavelengths from any "
            f"plane, diverging or focused wave, or other smooth wavefront. {_ADVICE}"
        )
    if np.mean(np.abs(slope) > 1) > 0.1:
        raise ValueError(
            f"the delays of transmit {number} cross the array more slowly than sound, so they send no plane, "
            f"diverging or focused wave. {_ADVICE}"
        )
