"""Simulated pairs of one plane wave's RF image and the compound of many."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import tensorflow_datasets as tfds
from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

import usjax
from tfds_builders.base import Builder, BuilderConfig, source_digest
from usjax.io.models import Setup, save_setup
from usjax.simulation import random_phantom, uniform_phantom
from usjax.training.config import Settings

SPLITS = ("train", "validation", "test")
STREAMS = (*SPLITS, "maps")
"""Each draws phantoms from its own random stream, so none are shared and one's size leaves the rest alone."""


def _odd(waves: int) -> int:
    if waves % 2 == 0:
        raise ValueError("it must be odd, so that one wave is at 0°")
    return waves


class Simulation(Settings, frozen=True):
    """The defaults are the geometry of Viñals and Thiran. Pixels are in wavelengths."""

    train: PositiveInt = 256
    validation: NonNegativeInt = 32
    test: NonNegativeInt = 32
    speckle_frames: PositiveInt = 16
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    elements: Annotated[int, Field(ge=8)] = 192
    waves: Annotated[int, Field(ge=3), AfterValidator(_odd)] = 87
    angle_step_deg: PositiveFloat = 0.38
    rows: Annotated[int, Field(ge=32)] = 1483
    columns: Annotated[int, Field(ge=32)] = 1189
    pixel_z: Annotated[float, Field(gt=0, le=1 / 6)] = 1 / 8
    pixel_x: Annotated[float, Field(gt=0, le=1 / 3)] = 1 / 8
    top_mm: PositiveFloat = 1.0
    noise_db: float = -40.0

    def acquisition(self) -> usjax.Acquisition:
        angles = np.deg2rad(self.angle_step_deg) * (np.arange(self.waves) - self.waves // 2)
        probe = usjax.Probe.preset("9L-D", elements=self.elements)
        return usjax.Acquisition(probe, usjax.PlaneWaves(angles), sampling_frequency=250e6 / 12)

    def grid(self) -> usjax.Grid:
        wavelength = self.acquisition().wavelength
        return usjax.Grid(
            x=self.pixel_x * wavelength * (np.arange(self.columns) - (self.columns - 1) / 2),
            z=self.pixel_z * wavelength * np.arange(self.rows) + self.top_mm * 1e-3,
        )

    def samples(self) -> int:
        """Enough to hear the deepest pixel from 45° off the axis."""
        acquisition = self.acquisition()
        path = (1 + np.sqrt(2)) * self.grid().z[-1]
        return int(path / acquisition.sound_speed * acquisition.sampling_frequency)


class SimulatedRf(Builder):
    """Normalised RF images of random phantoms: the 0° plane wave, and the sum of all waves."""

    VERSION = tfds.core.Version("1.0.0")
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

    def _info(self) -> tfds.core.DatasetInfo:
        image = functools.partial(
            tfds.features.Tensor, shape=self.settings.grid().shape, dtype=np.float32, encoding="bytes"
        )
        features = {
            "input": image(doc="The RF image (z, x) of the 0° wave, over the input map."),
            "target": image(doc="The sum of every wave's RF image, over the target map."),
            "phantom": tfds.features.Text(doc="The phantom's split and number."),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("input", "target"),
            license="Apache-2.0",
            disable_shuffling=True,  # The phantoms are in random order already.
        )

    def sources(self) -> str:
        return source_digest(
            __name__, "usjax.simulation", "usjax.beamforming", "usjax.geometry", "usjax.normalization"
        )

    def workload(self) -> tuple[int, int]:
        examples = sum(getattr(self.settings, split) for split in SPLITS)
        return (
            examples + self.settings.speckle_frames,
            examples * 8 * self.settings.rows * self.settings.columns,
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Iterator[Any]]:
        settings = self.settings
        grid, acquisition = settings.grid(), settings.acquisition()
        speckle = list(self._pairs("maps", settings.speckle_frames))
        maps = [
            np.asarray(usjax.normalization_map(iter(frames), grid)) for frames in zip(*speckle, strict=True)
        ]
        setup = Setup(acquisition.probe, float(acquisition.sound_speed), grid, *maps)
        save_setup(Path(self.data_dir), setup)
        return {split: self._generate_examples(split, setup) for split in SPLITS if getattr(settings, split)}

    def _generate_examples(self, split: str, setup: Setup) -> Iterator[tuple[int, dict[str, Any]]]:
        for index, (one, many) in enumerate(self._pairs(split, getattr(self.settings, split))):
            images = {"input": one / setup.input_map, "target": many / setup.target_map}
            yield index, images | {"phantom": f"{split}-{index}"}

    def _pairs(self, stream: str, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        settings = self.settings
        grid, acquisition, middle = settings.grid(), settings.acquisition(), [settings.waves // 2]
        draw = uniform_phantom if stream == "maps" else random_phantom
        stream_key = jax.random.fold_in(jax.random.key(settings.seed), STREAMS.index(stream))
        for index in range(count):
            phantom_key, echo_key = jax.random.split(jax.random.fold_in(stream_key, index))
            channels = usjax.simulate(
                draw(phantom_key, grid),
                acquisition,
                settings.samples(),
                key=echo_key,
                noise_db=settings.noise_db,
            )
            one = usjax.beamform(channels[np.array(middle)], acquisition.select(middle), grid)
            yield np.asarray(one), np.asarray(usjax.beamform(channels, acquisition, grid))
            self.advance()
