"""A smooth model of the field of a finite aperture: its rays, widened by diffraction."""

from typing import NamedTuple

from jaxtyping import Float

from usjax._core.arguments import Number
from usjax._core.pytree import namespace
from usjax._core.units import Values

_WEAKEST = 0.5
"""The least amplitude, as a share of a beam's mean. Below it, evening out lifts noise and points' skirts."""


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

    def coverage(self) -> Values:
        """1 inside the beam and 0 outside. It is a half on the edge, which is a Fresnel zone wide."""
        return smoothstep(0.5 + self._inside_edges()[0])

    def amplitude(self) -> Values:
        """Relative to a plane wave: a narrower beam carries the same power. Diverging waves count as 1.

        Each edge diffracts as that of a half-plane does. Together they make the main lobe at a focus.
        """
        xp = namespace(self)
        mean = xp.sqrt(xp.maximum(self.aperture, self.width) / self._full_width())
        near, far = map(_edge_response, self._inside_edges())
        return mean * xp.maximum(near + far - 1, _WEAKEST)

    def _inside_edges(self) -> tuple[Values, Values]:
        """How far a point lies inside the nearer edge and the farther one, in Fresnel zones."""
        xp, width = namespace(self), self._full_width()
        zone, off_axis = xp.sqrt(width * self._diffraction()), xp.abs(self.off_axis)
        return (width / 2 - off_axis) / zone, (width / 2 + off_axis) / zone

    def _diffraction(self) -> Values:
        return self.wavelength * (self.distance + self.wavelength) / self.aperture

    def _full_width(self) -> Values:
        return namespace(self).sqrt(self.width**2 + self._diffraction() ** 2)


def _edge_response(inside: Values) -> Values:
    """A pulse's amplitude, so many Fresnel zones `inside` the edge of a beam.

    It is a half on the edge and overshoots once, by 14%. The later fringes of one frequency average out.
    """
    xp = namespace(inside)
    depth = xp.minimum(xp.abs(inside), 1.4)
    shortfall = (1 - 2 * depth) * (1 + 1.9 * depth) * (1 - depth / 1.4) ** 2 / 2
    return xp.where(inside > 0, 1 - shortfall, shortfall)


def smoothstep(rise: Values) -> Values:
    """From 0 at 0 to 1 at 1, with no slope at either."""
    rise = namespace(rise).clip(rise, 0, 1)
    return rise**2 * (3 - 2 * rise)
