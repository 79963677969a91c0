"""Simulated pairs of one plane wave's RF image and the compound of many."""

import functools
from typing import Annotated, ClassVar

import jax
import numpy as np
import tensorflow_datasets as tfds
from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

import usjax
from tfds_builders.base import BuilderConfig
from tfds_builders.pairs import PairBuilder, Survey
from usjax._core.settings import Seed
from usjax.io.datasets.stored import SPLITS
from usjax.pairs.geometry import Geometry
from usjax.pairs.maps import Item, Maps
from usjax.simulation import Canvas, Physics, Pulse, random_physics, tissue_phantom

STREAMS = (*SPLITS, "maps")
"""Each draws phantoms from its own random stream, so none are shared and one's size leaves the rest alone."""


def _odd(waves: int) -> int:
    if waves % 2 == 0:
        raise ValueError("it must be odd, so that one wave is at 0°")
    return waves


class Simulation(Geometry, frozen=True):
    """The defaults are the probe and waves of Viñals and Thiran."""

    train: PositiveInt = 256
    validation: NonNegativeInt = 32
    test: NonNegativeInt = 32
    speckle_frames: PositiveInt = 16
    seed: Seed = 0
    elements: Annotated[int, Field(ge=8)] = 192
    waves: Annotated[int, Field(ge=3), AfterValidator(_odd)] = 87
    angle_step_deg: PositiveFloat = 0.38
    noise_db: float = -40.0

    def acquisition(self) -> usjax.Acquisition:
        angles = np.deg2rad(self.angle_step_deg) * (np.arange(self.waves) - self.waves // 2)
        probe = usjax.Probe.preset("9L-D", elements=self.elements)
        return usjax.Acquisition(probe, usjax.PlaneWaves(angles), sampling_frequency=250e6 / 12)

    def grid(self) -> usjax.Grid:
        return self.grid_for(self.acquisition().wavelength)

    def samples(self) -> int:
        """Enough to hear the deepest pixel from 45° off the axis."""
        acquisition = self.acquisition()
        path = (1 + np.sqrt(2)) * self.grid().z[-1]
        return int(path / acquisition.sound_speed * acquisition.sampling_frequency)


def simulated(settings: Simulation, stream: str, index: int) -> tuple[np.ndarray, usjax.Acquisition]:
    """Random tissue under random conditions, or for the maps, even speckle under average ones."""
    acquisition, grid = settings.acquisition(), settings.grid()
    key = functools.reduce(jax.random.fold_in, (STREAMS.index(stream), index), jax.random.key(settings.seed))
    phantom_key, physics_key, noise_key = jax.random.split(key, 3)
    wavelength = acquisition.wavelength
    margin = np.array([-8, 8]) * wavelength  # What lies outside the image casts artefacts into it.
    region = usjax.Grid(grid.x[[0, -1]] + margin, np.maximum(grid.z[[0, -1]] + margin, wavelength))
    if stream == "maps":
        phantom = Canvas(phantom_key, region, wavelength).phantom()
        physics = Physics(attenuation=0.4, time_gain=0.34)
    else:
        phantom = tissue_phantom(phantom_key, region, wavelength)
        physics = random_physics(physics_key, acquisition)
    physics = physics.replace(pulse=Pulse.of(acquisition.probe, cycles=1, order=4))
    channels = usjax.simulate(
        phantom,
        acquisition,
        settings.samples(),
        physics=physics,
        method="quick",
        key=noise_key,
        noise_db=settings.noise_db,
    )
    return np.asarray(channels), acquisition


class SimulatedRf(PairBuilder):
    """Normalised RF images of simulated tissue: the 0° plane wave, and the sum of all waves."""

    VERSION = tfds.core.Version("2.0.0")
    LABELS: ClassVar = {"name": tfds.features.Text(doc="The phantom's seed, split and number.")}
    ABOUT: ClassVar = {"license": "Apache-2.0"}
    BUILDER_CONFIGS = (
        BuilderConfig(
            name="demo",
            description="Part of the paper's probe and a shallow, coarser grid, for a CPU.",
            settings=Simulation(
                train=48,
                validation=4,
                test=12,
                speckle_frames=2,
                elements=96,
                rows=576,
                columns=288,
                pixel_x=1 / 4,
            ),
        ),
        BuilderConfig(name="paper", description="The paper's probe, waves and grid.", settings=Simulation()),
    )

    def _survey(self) -> Survey:
        settings = self.settings
        acquisition, grid = settings.acquisition(), settings.grid()

        def items(stream: str, count: int) -> list[Item]:
            return [
                Item(
                    {"name": f"seed-{settings.seed}/{stream}-{index}"},
                    None,
                    functools.partial(simulated, settings, stream, index),
                    {self.builder_config.name: [stream]},
                )
                for index in range(count)
            ]

        examples = [item for split in SPLITS for item in items(split, getattr(settings, split))]
        frames = settings.speckle_frames
        maps = Maps(f"{frames} frames of simulated speckle", items("maps", frames))
        return Survey(
            acquisition, grid, settings.model_dump(exclude={*SPLITS, "speckle_frames"}), examples, maps
        )
