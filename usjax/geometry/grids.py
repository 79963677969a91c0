"""The points at which an image is formed."""

from typing import TypeAlias

from jaxtyping import Float

from usjax._core.arguments import ArrayInput, Number
from usjax._core.limits import MAX_PIXELS
from usjax._core.pytree import namespace, pytree, store
from usjax._core.units import DIRECTION, POSITION, Values


@pytree
class Grid:
    """A Cartesian grid from two axes in metres. Images on it are `(..., z, x)`."""

    x: Float[Values, " x"]
    z: Float[Values, " z"]

    def __init__(self, x: ArrayInput, z: ArrayInput) -> None:
        store(self, x=POSITION.array("grid x", x, ("x",)), z=POSITION.array("grid z", z, ("z",)))

    @property
    def shape(self) -> tuple[int, int]:
        return checked_shape(len(self.z), len(self.x))

    def points(self) -> Float[Values, "z x 2"]:
        xp = namespace(self)
        checked_shape(*self.shape)
        return xp.stack(xp.meshgrid(self.x, self.z), axis=-1)


@pytree
class PolarGrid:
    """A sector about `(0, apex)`. Images on it are `(..., radius, angle)`.

    Attributes:
        angles: From the `z` axis towards +x, in radians.
        radii: From the apex, in metres.
        apex: The apex's `z`. For a convex probe, minus its radius.
    """

    angles: Float[Values, " angle"]
    radii: Float[Values, " radius"]
    apex: Float[Values, ""]

    def __init__(self, angles: ArrayInput, radii: ArrayInput, apex: Number = 0.0) -> None:
        store(
            self,
            angles=DIRECTION.array("grid angles", angles, ("angle",)),
            radii=POSITION.array("grid radii", radii, ("radius",)),
            apex=POSITION.array("grid apex", apex, ()),
        )

    @property
    def shape(self) -> tuple[int, int]:
        return checked_shape(len(self.radii), len(self.angles))

    def points(self) -> Float[Values, "radius angle 2"]:
        xp = namespace(self)
        checked_shape(*self.shape)
        angles, radii = xp.meshgrid(self.angles, self.radii)
        return xp.stack([radii * xp.sin(angles), radii * xp.cos(angles) + self.apex], axis=-1)


@pytree
class Points:
    """Any `(x, z)` positions. Images on them have one row: `(..., 1, point)`."""

    positions: Float[Values, "point 2"]

    def __init__(self, positions: ArrayInput) -> None:
        store(self, positions=POSITION.array("points", positions, ("point", 2)))

    @property
    def shape(self) -> tuple[int, int]:
        return checked_shape(1, len(self.positions))

    def points(self) -> Float[Values, "1 point 2"]:
        return self.positions[None]


AnyGrid: TypeAlias = Grid | PolarGrid | Points


def checked_shape(rows: int, columns: int) -> tuple[int, int]:
    """Asked only once pixels are wanted, so that the axes of too large a grid can still be cut or thinned."""
    if rows * columns > MAX_PIXELS:
        raise ValueError(
            f"a grid of {rows:,} × {columns:,} is past the limit of {MAX_PIXELS:,} pixels: "
            "use larger pixels or a smaller extent"
        )
    return rows, columns
