"""Simulated scans that the enhancer's benchmarks share. No training uses their seeds or their phantoms."""

import dataclasses

import jax
import numpy as np

import usjax
from usjax.pairs.tiles import FAN, as_insonified_by
from usjax.simulation import Canvas, Physics

CAROTID_PROBE = usjax.Probe.linear(elements=128, pitch=0.63 * 1540 / 5e6, center_frequency=5e6)


def key(*path: int) -> jax.Array:
    return jax.random.fold_in(jax.random.key(2**20 + path[0]), sum(path[1:]))


@dataclasses.dataclass(frozen=True)
class Scanner:
    """A probe that looks `depth` wavelengths deep, under its aperture, on pixels of λ/8 by λ/4."""

    probe: usjax.Probe
    depth: float
    angles: np.ndarray = dataclasses.field(default_factory=lambda: FAN)

    @property
    def acquisition(self) -> usjax.Acquisition:
        return usjax.Acquisition(self.probe, usjax.PlaneWaves(self.angles), 4 * self.probe.center_frequency)

    @property
    def straight(self) -> usjax.Acquisition:
        return self.acquisition.select(len(self.angles) // 2)

    @property
    def wavelength(self) -> float:
        return float(self.acquisition.wavelength)

    @property
    def samples(self) -> int:
        return int(4 * 2.3 * self.depth)

    def grid(self, margin: float = 0) -> usjax.Grid:
        half = self.probe.positions[-1, 0] / self.wavelength + margin
        x, z = np.arange(0, 2 * half, 1 / 4), np.arange(4 - min(margin, 3), self.depth + margin, 1 / 8)
        return usjax.Grid((x - x.mean()) * self.wavelength, z * self.wavelength)

    def canvas(self, key: jax.Array) -> Canvas:
        return Canvas(key, self.grid(margin=8), self.wavelength)

    def scan(self, phantom: usjax.Phantom, physics: Physics, key: jax.Array) -> jax.Array:
        return usjax.simulate(phantom, self.acquisition, self.samples, physics=physics, key=key, noise_db=-40)

    def images(self, channels: jax.Array, model: str | None = None) -> dict[str, np.ndarray]:
        """Analytic images of the 0° wave, of its enhancement, and of all the waves in the same units."""
        waves, middle, grid = self.acquisition, [len(self.angles) // 2], self.grid()
        one = usjax.beamform(channels[np.array(middle)], waves.select(middle), grid, analytic=True)
        images = {
            "input": np.asarray(one),
            "enhanced": np.asarray(usjax.enhance(one, self.straight, grid, model)),
        }
        if len(self.angles) > 1:
            compound = np.asarray(usjax.beamform(channels, waves, grid, analytic=True))
            images["target"] = as_insonified_by(compound, self.acquisition, self.straight, grid)
        return images
