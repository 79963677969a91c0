"""Simulated pairs of one plane wave's RF image and the compound of many."""

import functools
from typing import Annotated, ClassVar

import numpy as np
import tensorflow_datasets as tfds
from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

import usjax
from tfds_builders.base import BuilderConfig
from tfds_builders.geometry import Geometry
from tfds_builders.maps import Maps, simulated
from tfds_builders.pairs import PairBuilder, Survey
from tfds_builders.workshop import Item
from usjax.simulation import random_phantom, uniform_phantom

SPLITS = ("train", "validation", "test")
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
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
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


class SimulatedRf(PairBuilder):
    """Normalised RF images of random phantoms: the 0° plane wave, and the sum of all waves."""

    VERSION = tfds.core.Version("1.0.0")
    LABELS: ClassVar = {"name": tfds.features.Text(doc="The phantom's seed, split and number.")}
    ABOUT: ClassVar = {"license": "Apache-2.0"}
    BUILDER_CONFIGS = (
        BuilderConfig(
            name="demo",
            description="Part of the paper's probe and a shallow, coarser grid, for a CPU.",
            settings=Simulation(
                train=16,
                validation=2,
                test=6,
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
        scene = acquisition, grid, settings.samples(), settings.noise_db, settings.seed

        def items(stream: str, count: int) -> list[Item]:
            draw = uniform_phantom if stream == "maps" else random_phantom
            return [
                Item(
                    {"name": f"seed-{settings.seed}/{stream}-{index}"},
                    None,
                    functools.partial(simulated, draw, *scene, STREAMS.index(stream), index),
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
