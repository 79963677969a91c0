"""Regions of interest (ROIs), in metres. A centre is `(x, z)`."""

import dataclasses
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from jaxtyping import Bool

from usjax._core.arguments import static_array
from usjax._core.pytree import store
from usjax._core.units import LENGTH, POSITION
from usjax.geometry import AnyGrid, Grid

if TYPE_CHECKING:
    Point: TypeAlias = tuple[float, float]
    Metres: TypeAlias = float
else:  # A region converts whatever numbers it is given, and refuses the rest by name.
    Point = Metres = object


@dataclasses.dataclass(frozen=True)
class Disc:
    """The points within `radius` of `center`."""

    center: Point
    radius: Metres

    def __post_init__(self) -> None:
        _check(self, "radius")

    def __str__(self) -> str:
        return f"the disc of radius {1e3 * self.radius:.4g} mm {_where(self)}"

    def mask(self, grid: AnyGrid) -> Bool[np.ndarray, "rows columns"]:
        return np.hypot(*_offsets(self, grid)) <= self.radius


@dataclasses.dataclass(frozen=True)
class Ring:
    """The points between two radii about `center`."""

    center: Point
    inner: Metres
    outer: Metres

    def __post_init__(self) -> None:
        _check(self, "inner", "outer")
        if self.inner >= self.outer:
            raise ValueError(
                f"a ring's inner radius must be below its outer, not {self.inner} and {self.outer}"
            )

    def __str__(self) -> str:
        return f"the ring from {1e3 * self.inner:.4g} to {1e3 * self.outer:.4g} mm {_where(self)}"

    def mask(self, grid: AnyGrid) -> Bool[np.ndarray, "rows columns"]:
        return Disc(self.center, self.outer).mask(grid) & ~Disc(self.center, self.inner).mask(grid)


@dataclasses.dataclass(frozen=True)
class Rectangle:
    """`width` along `x` by `height` along `z`, about `center`."""

    center: Point
    width: Metres
    height: Metres

    def __post_init__(self) -> None:
        _check(self, "width", "height")

    def __str__(self) -> str:
        return f"the rectangle of {1e3 * self.width:.4g} × {1e3 * self.height:.4g} mm {_where(self)}"

    def mask(self, grid: AnyGrid) -> Bool[np.ndarray, "rows columns"]:
        x, z = np.abs(_offsets(self, grid))
        return (x <= self.width / 2) & (z <= self.height / 2)


Region: TypeAlias = Disc | Ring | Rectangle


def surroundings(region: Region, grid: AnyGrid) -> tuple[tuple[slice, slice], AnyGrid]:
    """Rows and columns that hold the region, and their grid. Only a Cartesian one is cut."""
    if not isinstance(grid, Grid):
        return np.s_[:, :], grid
    if isinstance(region, Rectangle):
        reaches = region.width / 2, region.height / 2
    else:
        reaches = (region.outer if isinstance(region, Ring) else region.radius,) * 2
    x, z = np.asarray(grid.x), np.asarray(grid.z)
    near = [
        np.abs(axis.astype(float) - middle) <= reach
        for axis, middle, reach in zip((x, z), region.center, reaches, strict=True)
    ]
    columns, rows = (slice(each.argmax(), len(each) - each[::-1].argmax()) for each in near)
    return (rows, columns), Grid(x[columns], z[rows])


def _check(region: Region, *sizes: str) -> None:
    kind = type(region).__name__.lower()
    store(
        region,
        center=tuple(POSITION.array(f"{kind} center", static_array("center", region.center), (2,)).tolist()),
    )
    store(region, **{name: LENGTH.number(f"{kind} {name}", getattr(region, name)) for name in sizes})


def _where(region: Region) -> str:
    return f"at x = {1e3 * region.center[0]:.4g} mm, z = {1e3 * region.center[1]:.4g} mm"


def _offsets(region: Region, grid: AnyGrid) -> np.ndarray:
    return np.moveaxis(np.asarray(grid.points()) - region.center, -1, 0)
