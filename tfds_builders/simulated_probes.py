"""Pairs from many simulated probes, or from simulations of the probe in one recording."""

import json
import math
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tensorflow_datasets as tfds
from pydantic import NonNegativeInt, PositiveInt

import usjax
from tfds_builders import probe_pairs, runners
from tfds_builders.base import Builder, BuilderConfig, digest
from tfds_builders.probe_pairs import FAN, INPUTS, MOST_WAVES, PIXEL, TILE, Example, Rig
from tfds_builders.splits import INDEX, SPLITS
from usjax._core.settings import Seed, Settings
from usjax.enhancement.requirements import MANY_WAVES, plane_angles
from usjax.io.errors import concerning
from usjax.io.models import Setup, save_setup
from usjax.models.scope import Scope
from usjax.models.view import View

RANDOM_SCOPE = Scope((0.4, 2), (64, 256), (2, 25), tuple(np.rad2deg(FAN[[0, -1]]).tolist()), (1, MOST_WAVES))
LEAST_SPAN_DEG = 10
"""Of the angles of a recording, for their compound to serve as a target."""
FRAMES = 4
DEEPEST = 300
"""In wavelengths. A scene's cost grows as the cube of its depth."""


class Probes(Settings, frozen=True):
    """How many probes each split has, and how many scenes each of them sees."""

    train: PositiveInt = 40
    validation: NonNegativeInt = 6
    test: NonNegativeInt = 8
    scenes: PositiveInt = 5
    held_out_scenes: PositiveInt = 2
    seed: Seed = 0


class Like(Probes, frozen=True):
    """Every probe is that of `source`, with a pulse of its own. Up to `frames` real frames are pairs too."""

    source: str | None = None
    frames: NonNegativeInt = FRAMES


class SimulatedProbes(Builder):
    """RF tiles of one or a few plane waves, and of the compound of 87, from simulated probes."""

    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS = (
        BuilderConfig(
            name="random", description="Random linear probes: the shipped enhancer's data.", settings=Probes()
        ),
        BuilderConfig(
            name="like",
            description="The probe and transmits of your recording.",
            settings=Like(train=3, validation=1, test=1),
        ),
    )

    def _info(self) -> tfds.core.DatasetInfo:
        def tile(doc: str) -> Any:
            return tfds.features.Tensor(shape=TILE, dtype=np.float32, encoding="bytes", doc=doc)

        view = (len(View._fields),)
        features = {
            "input": tile("An RF image (z, x), on pixels of λ/8 by λ/3."),
            "target": tile("The compound of many waves, in the input's units."),
            "view": tfds.features.Tensor(shape=view, dtype=np.float32, doc="A usjax.models.View."),
            "name": tfds.features.Text(doc="The seed, split, probe, scene and tile."),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("input", "target"),
            disable_shuffling=True,
        )

    def sources(self) -> str:
        return recording_digest(recording) if (recording := self._recording()) else ""

    def fingerprint(self) -> str:
        """Of what the source holds, so that moving it changes nothing."""
        settings = self.settings.model_dump(exclude={"source"})
        return digest(self.name, str(self.version), settings, self.sources())

    def workload(self) -> tuple[int, int]:
        rigs = [(self._scenes(split), rig) for split in SPLITS for _, rig in self._rigs(split)]
        tiles = sum(scenes * sum(map(rig.tiles, range(INPUTS))) for scenes, rig in rigs)
        return sum(scenes for scenes, _ in rigs), 8 * tiles * math.prod(TILE)

    def _split_generators(self, dl_manager: Any) -> dict[str, Iterator[Any]]:
        return {split: self._generate_examples(split) for split in SPLITS if getattr(self.settings, split)}

    def _generate_examples(self, split: str) -> Iterator[Example]:
        for scene, tiles in self._tiles(split):
            yield from (tile | {"name": f"{scene}/{number}"} for number, tile in enumerate(tiles))

    def _tiles(self, split: str) -> Iterator[tuple[str, list[Example]]]:
        recording = self._recording()
        like = f"like-{recording_digest(recording)[:8]}/" if recording else ""
        family = f"{like}seed-{self.settings.seed}"
        count = self._scenes(split)
        for probes in runners.rounds(enumerate(self._rigs(split))):
            streams = [probe_pairs.simulated_tiles(key, rig, count) for _, (key, rig) in probes]
            for (probe, _), scenes in zip(
                probes, runners.side_by_side(streams, count, self.advance), strict=True
            ):
                for scene, tiles in enumerate(scenes):
                    yield f"{family}/{split}-probe-{probe}/scene-{scene}", tiles
            if not recording:
                jax.clear_caches()  # No other probe can use the compiled code of these.
        if recording and split == "train":
            rng = np.random.default_rng(self.settings.seed)
            for index, frame in enumerate(self._real_frames(recording)):
                tiles = probe_pairs.recorded_tiles(frame, recording.acquisition, _rig(recording), rng)
                yield f"{family}/recorded-{index}", tiles

    def _stage(self, staging: Path) -> list[Path]:
        (folder,), recording = super()._stage(staging), self._recording()
        sources = tfds.builder_from_directory(folder).as_data_source()
        index = {
            str(split): [{"name": each["name"].decode()} for each in source]
            for split, source in sources.items()
        }
        (folder / INDEX).write_text(json.dumps(index), encoding="utf-8")
        save_setup(folder, _setup(_rig(recording) if recording else None))
        if recording and (count := len(self._real_frames(recording))):
            self.job.on_note(f"{count} of the recording's own frames are among the training pairs")
        return [folder]

    def _scenes(self, split: str) -> int:
        return self.settings.scenes if split == "train" else self.settings.held_out_scenes

    def _rigs(self, split: str) -> Iterator[tuple[jax.Array, Rig]]:
        """Each probe of a split, after the key of its scenes."""
        recording = self._recording()
        number = SPLITS.index(split) + (len(SPLITS) if recording else 0)
        stream = jax.random.fold_in(jax.random.key(self.settings.seed), number)
        for index in range(getattr(self.settings, split)):
            probe_key, scene_key = jax.random.split(jax.random.fold_in(stream, index))
            yield scene_key, _rig(recording) if recording else probe_pairs.random_rig(probe_key)

    def _recording(self) -> usjax.Recording | None:
        if not isinstance(self.settings, Like):
            return None
        if self.settings.source is None:
            raise ValueError(f"{self.name}/like needs --source FILE, or `usjax train --like FILE`")
        recording = usjax.load(self.settings.source)
        with concerning(self.settings.source):
            plane_angles(recording.acquisition)
        return recording

    def _real_frames(self, recording: usjax.Recording) -> list[np.ndarray]:
        angles = plane_angles(recording.acquisition)
        if len(angles) < MANY_WAVES or np.rad2deg(np.ptp(angles)) < LEAST_SPAN_DEG:
            return []
        return list(spread_frames(recording, self.settings.frames))


def spread_frames(recording: usjax.Recording, most: int = FRAMES) -> np.ndarray:
    """Up to `most` frames, evenly from the first to the last."""
    count = len(recording.channels)
    return recording.channels[np.linspace(0, count - 1, min(count, most)).round().astype(int)]


def recording_digest(recording: usjax.Recording) -> str:
    """Of its geometry, its size and a few of its frames."""
    geometry = [np.asarray(leaf, float).tolist() for leaf in jax.tree.leaves(recording.acquisition)]
    constants = str(jax.tree.structure(recording.acquisition))
    samples = zlib.crc32(spread_frames(recording).tobytes())
    return digest(geometry, constants, recording.channels.shape, samples)


def _rig(recording: usjax.Recording) -> Rig:
    """Its probe, centred and evenly spaced, and as deep as it records."""
    acquisition, given = recording.acquisition, recording.acquisition.probe
    fields = ("elements", "pitch", "width", "center_frequency", "bandwidth")
    probe = usjax.Probe.linear(**{name: getattr(given, name) for name in fields})
    bottom = usjax.default_grid(acquisition, recording.channels.shape[-1]).points()[-1, 0, 1]
    depth = min(float(bottom / acquisition.wavelength), DEEPEST)
    return Rig(probe, depth, plane_angles(acquisition).tolist(), float(acquisition.sound_speed))


def _setup(rig: Rig | None) -> Setup:
    """With no one probe, the grid is in the wavelengths of a nominal one. There is nothing to normalise."""
    scope = RANDOM_SCOPE
    if rig:
        most = len(rig.choose(np.random.default_rng(0), INPUTS - 1))
        scope = Scope.of(rig.acquisition().select(slice(len(FAN), None)))._replace(waves=(1, most))
    rig = rig or Rig(usjax.Probe.preset("L7-4"), 0)
    z, x = (rig.wavelength * size * np.arange(count) for size, count in zip(PIXEL, TILE, strict=True))
    return Setup(rig.probe, rig.sound_speed, usjax.Grid(x, z), np.ones((1, 1)), np.ones((1, 1)), scope)
