"""A smooth model of the field of a finite aperture: its rays, widened by diffraction."""

from typing import NamedTuple

from jaxtyping import Float

from usjax._core.arguments import Number
from usjax._core.pytree import namespace
from usjax._core.units import Values


class TransmitField(NamedTuple):
    """What beamforming needs to know of each wave at each point."""

    path: Float[Values, "transmit point"]
    """How far the wavefront has travelled since time zero, in metres."""
    coverage: Float[Values, "transmit point"] | None
    """How fully the wave counts, from 0 to 1, or None if all count everywhere."""
    amplitude: Float[Values, "transmit point"] | None
    """Of the wave where it counts, relative to a plane wave, or None if that is taken as 1."""


class Beam(NamedTuple):
    """Where points lie in beams. Lengths are in metres, and the arrays broadcast to `(transmit, point)`.

    Attributes:
        off_axis: From the middle of the beam to the point.
        width: Between the outermost rays, abreast of the point. It is negative past a focus.
        distance: From the aperture to the point.
        aperture: Its width, seen along the beam.
        wavelength: At the centre frequency.
    """

    off_axis: Values
    width: Values
    distance: Values
    aperture: Values
    wavelength: Number

    def geometric_share(self) -> Values:
        """1 where rays describe the wave, falling to 0 at a focus, where diffraction sets its width."""
        return self.width**2 / self._full_width() ** 2

    def profile(self) -> Values:
        """The amplitude across the beam: 1 inside, and a half on its edge, which is a Fresnel zone wide."""
        xp, width = namespace(self), self._full_width()
        edge = xp.sqrt(width * self._diffraction())
        return smoothstep(0.5 + (width / 2 - xp.abs(self.off_axis)) / edge)

    def amplitude(self) -> Values:
        """Relative to a plane wave: a narrower beam carries the same power. Diverging waves count as 1."""
        xp = namespace(self)
        on_axis = xp.sqrt(xp.maximum(self.aperture, self.width) / self._full_width())
        return on_axis * (1 + self.profile()) / 2

    def _diffraction(self) -> Values:
        return self.wavelength * (self.distance + self.wavelength) / self.aperture

    def _full_width(self) -> Values:
        return (self.width**2 + self._diffraction() ** 2) ** 0.5


def smoothstep(rise: Values) -> Values:
    """From 0 at 0 to 1 at 1, with no slope at either."""
    rise = namespace(rise).clip(rise, 0, 1)
    return rise**2 * (3 - 2 * rise)
