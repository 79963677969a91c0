"""Regions of an image, in metres. A centre is `(x, z)`."""

import dataclasses
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Bool

from usjax.geometry import AnyGrid
from usjax.pytree import store
from usjax.quantities import LENGTH, POSITION


@dataclasses.dataclass(frozen=True)
class Disc:
    """The points within `radius` of `center`."""

    center: Any
    radius: Any

    def __post_init__(self) -> None:
        _check(self, "radius")

    def mask(self, grid: AnyGrid) -> Bool[np.ndarray, "rows columns"]:
        return np.hypot(*_offsets(self, grid)) <= self.radius


@dataclasses.dataclass(frozen=True)
class Ring:
    """The points between two radii about `center`."""

    center: Any
    inner: Any
    outer: Any

    def __post_init__(self) -> None:
        _check(self, "inner", "outer")
        if self.inner >= self.outer:
            raise ValueError(
                f"a ring's inner radius must be below its outer, not {self.inner} and {self.outer}"
            )

    def mask(self, grid: AnyGrid) -> Bool[np.ndarray, "rows columns"]:
        return Disc(self.center, self.outer).mask(grid) & ~Disc(self.center, self.inner).mask(grid)


@dataclasses.dataclass(frozen=True)
class Rectangle:
    """`width` along `x` by `height` along `z`, about `center`."""

    center: Any
    width: Any
    height: Any

    def __post_init__(self) -> None:
        _check(self, "width", "height")

    def mask(self, grid: AnyGrid) -> Bool[np.ndarray, "rows columns"]:
        x, z = np.abs(_offsets(self, grid))
        return (x <= self.width / 2) & (z <= self.height / 2)


Region: TypeAlias = Disc | Ring | Rectangle


def _check(region: Region, *sizes: str) -> None:
    kind = type(region).__name__.lower()
    store(region, center=tuple(POSITION.array(f"{kind} center", region.center, (2,)).tolist()))
    store(region, **{name: LENGTH.number(f"{kind} {name}", getattr(region, name)) for name in sizes})


def _offsets(region: Region, grid: AnyGrid) -> np.ndarray:
    return np.moveaxis(np.asarray(grid.points()) - region.center, -1, 0)
