"""The beamforming jobs that several benchmarks time or count."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

import usjax
from tests.reference import band_limited_noise

IMAGE = (1483, 1189)
"""The rows and columns of the first paper's images."""


class Job(NamedTuple):
    acquisition: usjax.Acquisition
    grid: usjax.Grid | usjax.PolarGrid
    shape: tuple[int, ...]
    """Of the channel data."""

    @property
    def name(self) -> str:
        return " onto ".join(" × ".join(map(str, shape)) for shape in (self.shape, self.grid.shape))

    def noise(self) -> Float[np.ndarray, "*frame transmit element sample"]:
        """Channel data with the probe's spectrum, folded as band-pass sampling folds it."""
        probe, rate = self.acquisition.probe, self.acquisition.sampling_frequency
        folded = abs(probe.center_frequency - rate * round(probe.center_frequency / rate))
        bandwidth, rng = probe.bandwidth * probe.center_frequency / folded, np.random.default_rng(0)
        parts = [
            band_limited_noise(rng, self.shape[1:], folded, rate, bandwidth) for _ in range(self.shape[0])
        ]
        return np.stack(parts, dtype=np.float32)


def plane_waves(waves: int, shrink: int = 1) -> Job:
    """The first paper's probe, angles and grid, over a field of view that is `shrink` times smaller."""
    angles = np.radians(0.38) * (np.arange(waves) - waves // 2)
    acquisition = usjax.Acquisition(usjax.Probe.preset("9L-D"), usjax.PlaneWaves(angles), 250e6 / 12)
    step, (rows, columns) = acquisition.wavelength / 8, (side // shrink for side in IMAGE)
    grid = usjax.Grid(x=(np.arange(columns) - columns // 2) * step, z=1e-3 + np.arange(rows) * step)
    return Job(acquisition, grid, (waves, 192, 2133 // shrink))


def picmus() -> Job:
    """The probe and the 75 angles of the PICMUS challenge, onto twice the rows of its grid."""
    probe, waves = usjax.Probe.preset("L11-4v"), usjax.PlaneWaves(np.radians(np.linspace(-16, 16, 75)))
    grid = usjax.Grid(x=np.linspace(-0.019, 0.019, 387), z=np.linspace(0.005, 0.05, 1218))
    return Job(usjax.Acquisition(probe, waves, 4 * probe.center_frequency), grid, (75, 128, 1536))


def doppler_loop(shrink: int = 1) -> Job:
    """The geometry of PyMUST's rotating disc: one plane wave, band-pass sampled."""
    probe = usjax.Probe.linear(elements=128, pitch=298e-6, width=262e-6, center_frequency=5e6, bandwidth=0.15)
    acquisition = usjax.Acquisition(probe, usjax.PlaneWaves([0.0]), 20e6 / 3, 9.95e-6, 1480)
    x, z = np.linspace(-12.5e-3, 12.5e-3, 251 // shrink), np.linspace(10e-3, 35e-3, 251 // shrink)
    return Job(acquisition, usjax.Grid(x, z), (32 // shrink, 1, 128, 334))
