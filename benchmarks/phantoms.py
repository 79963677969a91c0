"""Phantoms for judging the enhancer, drawn without the code that draws its training scenes.

Lengths are in wavelengths, and levels in dB about plain tissue.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

Map = Float[np.ndarray, "z x"]
PATCHWORKS = 3
"""Of each kind."""
TILTS = (0, 10, 15, 20, 25, 30)
"""Of the needles, in degrees."""
NEEDLE_LENGTH, NEEDLE_STRENGTH = 36, 20.0
"""The strength is the amplitude of a wavelength of needle, where a square wavelength of tissue has 1."""


class Disc(NamedTuple):
    x: float
    z: float
    radius: float

    def holds(self, x: Map, z: Map, share: float = 1.0) -> Bool[np.ndarray, "z x"]:
        return np.hypot(x - self.x, z - self.z) < share * self.radius


@dataclasses.dataclass(frozen=True)
class Phantoms:
    """One draw of every kind, for an array that reaches `half` to each side, and down to 100."""

    seed: int
    half: float

    def _rng(self, *part: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *part])

    def speckle(self, which: int, shape: tuple[int, ...]) -> np.ndarray:
        """Circular Gaussian amplitudes, which give fully developed speckle at any density."""
        real, imaginary = self._rng(0, which).standard_normal((2, *shape))
        return (real + 1j * imaginary) / np.sqrt(2)

    def patchwork(self, which: int, x: Map, z: Map) -> Map:
        """Polygons of tissue, with bright streaks and masses, and empty cysts."""
        rng = self._rng(1, which)
        levels = self._polygons(rng, x, z, -14, 6)
        for across, down in self._places(rng, 3):
            tilt = rng.uniform(-0.4, 0.4)
            along, off = (x - across) + tilt * (z - down), (z - down) - tilt * (x - across)
            levels[(np.abs(along) < rng.uniform(10, 25)) & (np.abs(off) < 1)] = rng.uniform(10, 16)
        for place in self._places(rng, 2):
            levels[Disc(*place, rng.uniform(3, 6)).holds(x, z)] = rng.uniform(12, 18)
        for place in self._places(rng, 3):
            levels[Disc(*place, rng.uniform(4, 9)).holds(x, z)] = -np.inf
        return levels

    def stark(self, which: int, x: Map, z: Map) -> Map:
        """Polygons of −40 to +15 dB, most of which one wave buries in clutter."""
        return self._polygons(self._rng(5, which), x, z, -40, 15)

    def _places(self, rng: np.random.Generator, count: int) -> Float[np.ndarray, "place 2"]:
        return rng.uniform([-self.half, 8], [self.half, 95], (count, 2))

    def _polygons(self, rng: np.random.Generator, x: Map, z: Map, lowest: float, highest: float) -> Map:
        centres = self._places(rng, 24)
        nearest = np.hypot(x[..., None] - centres[:, 0], z[..., None] - centres[:, 1]).argmin(axis=-1)
        return np.linspace(lowest, highest, len(centres))[nearest]

    @property
    def mass(self) -> Disc:
        """30 dB above the plain tissue around it."""
        return Disc(*self._rng(2).uniform([-6, 34, 7], [6, 46, 9]))

    @property
    def lesions(self) -> list[Disc]:
        """6 dB below it, one near the mass and one farther off."""
        x, z, radius = self.mass
        return [Disc(x - radius - 10, z, 5), Disc(x + radius + 22, z + 2, 5)]

    def with_mass(self, x: Map, z: Map, *, lesions: bool) -> Map:
        return 30.0 * self.mass.holds(x, z) - 6 * lesions * sum(each.holds(x, z) for each in self.lesions)

    @property
    def cysts(self) -> dict[float, Disc]:
        """By their level, in otherwise plain tissue."""
        shifts = self._rng(3).uniform(-3, 3, (3, 2))
        places = np.array([[-26, 26], [0, 46], [26, 28]]) + shifts
        return {level: Disc(*place, 7) for level, place in zip((-np.inf, -20, -6), places, strict=True)}

    @property
    def weak_point(self) -> Disc:
        return Disc(-28, 52, 1)

    def with_cysts(self, x: Map, z: Map) -> Map:
        return np.select([each.holds(x, z) for each in self.cysts.values()], list(self.cysts), 0.0)

    def needle(self, tilt: float, share: float = 1.0) -> Float[np.ndarray, "point 2"]:
        """Points an eighth apart, along the middle `share` of it. Its mirror echo heads towards the array."""
        rng, angle = self._rng(4, int(tilt)), np.deg2rad(tilt)
        side, depth = rng.choice([-1, 1]), rng.uniform(26, 40)
        across = -side * min(depth * np.tan(2 * angle) / 2, self.half / 2)
        along = np.arange(-share * NEEDLE_LENGTH / 2, share * NEEDLE_LENGTH / 2, 1 / 8)
        return np.stack([across + along * np.cos(angle), depth + side * along * np.sin(angle)], axis=1)
