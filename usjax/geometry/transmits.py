"""Transmitted waves. For these ideal kinds, time zero is when the wavefront crosses the origin."""

import abc
from typing import TypeAlias

import jax
import numpy as np
from jaxtyping import Float

from usjax._core.arguments import ArrayInput, Number, numbers, static_array
from usjax._core.pytree import is_concrete, namespace, pytree, store
from usjax._core.units import LENGTH, POSITION, STEERING, Values
from usjax.geometry.beams import Beam, TransmitField, smoothstep
from usjax.geometry.probes import Probe

Choice: TypeAlias = ArrayInput | slice
"""Of transmits: an index, a list of them or a slice."""
Answer: TypeAlias = bool | np.bool_ | Values
"""A boolean, which is traced if it depends on traced geometry."""

FAN = 0.3
"""Directions that span more than this many radians make a sector."""
_WIDE_STEERING = 0.33
"""Of a plane wave, in radians. Linear arrays keep within 18°."""


class Transmits(abc.ABC):
    """A sequence of waves of one kind. Every leaf has the transmit as its first axis.

    The methods compute in NumPy's float64 when all their inputs are NumPy, and in JAX otherwise.
    """

    @abc.abstractmethod
    def arrival(self, points: Float[Values, "point 2"]) -> Float[Values, "transmit point"]:
        """How far each wavefront travels, in metres, between time zero and reaching each point.

        At an element's position, this divided by the sound speed is the time at which the element fires.
        """

    def coverage(
        self, points: Float[Values, "point 2"], wavelength: Number
    ) -> Float[Values, "transmit point"] | None:
        """How fully each wave insonifies each point, from 0 to 1. None means fully, everywhere."""
        return None

    def field(self, points: Float[Values, "point 2"], wavelength: Number) -> TransmitField:
        """What beamforming uses: `arrival` and `coverage`, with diffraction near a focus allowed for."""
        return TransmitField(self.arrival(points), self.coverage(points, wavelength), None)

    def fans_out(self, probe: Probe) -> Answer:
        """Whether the waves sweep a sector from a flat array. Python's `False` if this kind never does."""
        return False

    @property
    def count_everywhere(self) -> bool:
        """Whether they have no `coverage`."""
        return self.coverage(np.zeros((1, 2)), 1e-3) is None

    def __len__(self) -> int:
        return len(jax.tree.leaves(self)[0])

    def __getitem__(self, index: Choice) -> "Transmits":
        """The chosen waves. An integer gives a sequence of one."""
        chosen = self.indices(index)
        return jax.tree.map(lambda leaf: leaf[chosen], self)

    def indices(self, index: Choice) -> np.ndarray:
        """The indices of the waves that an integer, a list or a slice selects."""
        index = index if isinstance(index, slice) else static_array("the choice of transmits", index)
        if (chosen := np.atleast_1d(np.arange(len(self))[index])).ndim != 1 or not chosen.size:
            raise ValueError(f"choose one or more of the transmits 0 to {len(self) - 1}, not {index}")
        return chosen


@pytree
class PlaneWaves(Transmits):
    """Plane waves steered by `angles`, in radians. A positive angle fires the lowest `x` first.

    >>> PlaneWaves([0.0]).arrival(np.array([[0.01, 0.02]]))
    array([[0.02]])
    """

    angles: Float[Values, " transmit"]

    def __init__(self, angles: ArrayInput) -> None:
        store(self, angles=STEERING.array("plane wave angles", angles, ("transmit",)))

    def arrival(self, points: Float[Values, "point 2"]) -> Float[Values, "transmit point"]:
        xp = namespace(self, points)
        angles = self.angles[:, None]
        return points[None, :, 0] * xp.sin(angles) + points[None, :, 1] * xp.cos(angles)

    def fans_out(self, probe: Probe) -> Answer:
        return probe.is_phased and (namespace(self).abs(self.angles) > _WIDE_STEERING).any()


@pytree
class DivergingWaves(Transmits):
    """Circular waves from virtual `sources` behind the array."""

    sources: Float[Values, "transmit 2"]

    def __init__(self, sources: ArrayInput) -> None:
        store(self, sources=POSITION.array("sources", sources, ("transmit", 2)))

    def arrival(self, points: Float[Values, "point 2"]) -> Float[Values, "transmit point"]:
        return _distances(self.sources, points) - _distances(self.sources, np.zeros((1, 2)))

    def fans_out(self, probe: Probe) -> Answer:
        return (namespace(self, probe).abs(self.edges(probe)) > FAN / 2).any()

    def edges(self, probe: Probe) -> Float[Values, "transmit 2"]:
        """The direction of each wave at the two ends of the array, in radians from +z."""
        ends = probe.positions[np.array([0, -1])]
        return namespace(self, probe).arctan2(*(ends[:, None] - self.sources[None]).T)


@pytree
class SingleElements(DivergingWaves):
    """Synthetic aperture: each wave comes from the one element at its source.

    An element at distance `d` from the origin fires at time `-d / c`.
    """

    def __init__(self, sources: ArrayInput) -> None:
        DivergingWaves.__init__(self, sources)

    def fans_out(self, probe: Probe) -> Answer:
        return probe.is_phased


@pytree
class FocusedWaves(Transmits):
    """Beams that converge on a focus and diverge past it.

    Attributes:
        foci: Where each beam focuses.
        apertures: The width of the elements that fire, in metres: one number, or one for each beam.
        origins: The centre of those elements. By default, the centre of the array.
    """

    foci: Float[Values, "transmit 2"]
    apertures: Float[Values, " transmit"]
    origins: Float[Values, "transmit 2"]

    def __init__(self, foci: ArrayInput, apertures: ArrayInput, origins: ArrayInput | None = None) -> None:
        foci = POSITION.array("foci", foci, ("transmit", 2))
        origins = POSITION.array("origins", np.zeros(foci.shape) if origins is None else origins, foci.shape)
        apertures = numbers("apertures", apertures)
        apertures = LENGTH.array("apertures", apertures, foci.shape[:1] if apertures.ndim else ())
        if is_concrete(foci, origins) and (foci[:, 1] <= origins[:, 1]).any():
            raise ValueError("foci must lie in front of the array; for sources behind it, use DivergingWaves")
        store(self, foci=foci, apertures=apertures * np.ones(len(foci)), origins=origins)

    @property
    def directions(self) -> Float[Values, " transmit"]:
        """The direction of each beam's axis, in radians from +z."""
        return namespace(self).arctan2(*(self.foci - self.origins).T)

    def fans_out(self, probe: Probe) -> Answer:
        return namespace(self).abs(self.directions).mean() > FAN / 3

    def arrival(self, points: Float[Values, "point 2"]) -> Float[Values, "transmit point"]:
        past_focus, _, _ = self._beam_coordinates(points)
        side = namespace(self, points).sign(past_focus)
        return _distances(self.foci, np.zeros((1, 2))) + side * _distances(self.foci, points)

    def coverage(
        self, points: Float[Values, "point 2"], wavelength: Number
    ) -> Float[Values, "transmit point"]:
        """An hourglass from the aperture through the focus, whose waist is the beam's width there."""
        xp = namespace(self, points, wavelength)
        past_focus, off_axis, focal_length = self._beam_coordinates(points)
        f_number = focal_length / self.apertures[:, None]
        half_width = xp.sqrt((past_focus / (2 * f_number)) ** 2 + (wavelength * f_number) ** 2)
        return smoothstep(2 - 2 * xp.abs(off_axis) / half_width)

    def field(self, points: Float[Values, "point 2"], wavelength: Number) -> TransmitField:
        """Near the focus the wave comes from the aperture as a whole, and not from a point at the focus."""
        past_focus, off_axis, focal_length = self._beam_coordinates(points)
        apertures, distance = self.apertures[:, None], _distances(self.origins, points)
        beam = Beam(off_axis, -past_focus * (apertures / focal_length), distance, apertures, wavelength)
        from_origin = _distances(self.foci, np.zeros((1, 2))) - focal_length + distance
        path = self.arrival(points)
        path = path + (1 - beam.geometric_share()) ** 2 * (from_origin - path)
        return TransmitField(path, self.coverage(points, wavelength), beam.amplitude())

    def _beam_coordinates(self, points: Float[Values, "point 2"]) -> tuple[Values, Values, Values]:
        """Distances past the focus and off the axis, and the length of the axis up to the focus."""
        axis_x, axis_z = (self.foci - self.origins).T[..., None]
        x, z = points.T[:, None] - self.foci.T[..., None]
        length = (axis_x**2 + axis_z**2) ** 0.5
        return (x * axis_x + z * axis_z) / length, (x * axis_z - z * axis_x) / length, length


def _distances(a: Float[Values, "a 2"], b: Float[Values, "b 2"]) -> Float[Values, "a b"]:
    """With a floor of a nanometre, which keeps the gradient finite where two points meet."""
    squares = (a[:, None, 0] - b[None, :, 0]) ** 2 + (a[:, None, 1] - b[None, :, 1]) ** 2
    return namespace(squares).sqrt(squares + 1e-18)
