"""Pairs from many simulated probes, or from simulations of the probe in one recording."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import cached_property, partial

import jax
import numpy as np
import tensorflow_datasets as tfds
from pydantic import NonNegativeInt, PositiveInt

import usjax
from tfds_builders.base import Builder, BuilderConfig
from usjax._core.records import Record
from usjax._core.settings import Seed, Settings
from usjax.beamforming.processing import PLAIN, Processing
from usjax.enhancement.requirements import plane_angles
from usjax.io.channels.summary import assumption_notes, assumptions
from usjax.io.datasets.stored import SPLITS, Example
from usjax.io.errors import concerning
from usjax.io.locations import Location
from usjax.io.models import save_setup
from usjax.io.pairs import IMAGES
from usjax.models.view import View
from usjax.pairs import random_tiles, tiles, workers
from usjax.pairs.devices import HoldDevice, on_devices
from usjax.pairs.digests import digest
from usjax.pairs.like import FRAMES, compounded_frames, recording_digest, rig_of, setup_of
from usjax.pairs.work import Made

Scenes = dict[str, list[Example]]
"""The tiles of each scene, by its name."""


class Counts(Settings, frozen=True):
    """How many probes each split has, and how many scenes each of them sees."""

    train: PositiveInt = 520
    validation: NonNegativeInt = 14
    test: NonNegativeInt = 16
    scenes: PositiveInt = 1
    held_out_scenes: PositiveInt = 1
    seed: Seed = 0


class Probes(Counts, frozen=True):
    """`workers` are processes, and do not change the data. By default a GPU gets up to 12, and a CPU none."""

    workers: NonNegativeInt | None = None


class Like(Counts, frozen=True):
    """Every probe is that of `source`, with a pulse of its own. Up to `frames` real frames are pairs too."""

    source: str | None = None
    frames: NonNegativeInt = FRAMES
    processing: Processing = PLAIN


class SimulatedProbes(Builder):
    """RF tiles of one or a few plane waves, and of the compound of 87, from simulated probes."""

    VERSION = tfds.core.Version("2.0.0")
    BUILDER_CONFIGS = (
        BuilderConfig(
            name="random", description="Random linear probes: the shipped enhancer's data.", settings=Probes()
        ),
        BuilderConfig(
            name="like",
            description="The probe and transmits of your recording.",
            settings=Like(train=3, validation=1, test=1, scenes=5, held_out_scenes=2),
        ),
    )

    def _info(self) -> tfds.core.DatasetInfo:
        def tile(doc: str) -> tfds.features.Tensor:
            return tfds.features.Tensor(shape=self._tile, dtype=np.float16, encoding="bytes", doc=doc)

        view = (len(View._fields),)
        features = {
            "input": tile("An RF image (z, x), on pixels of λ/8 by λ/3."),
            "target": tile("The compound of many waves, in the input's units."),
            "view": tfds.features.Tensor(shape=view, dtype=np.float32, doc="A usjax.models.View."),
            "name": tfds.features.Text(doc="The seed, split, probe, scene and tile."),
        }
        return self._info_with(features, supervised_keys=IMAGES)

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Iterator]:
        return {split: self._generate_examples(split) for split in SPLITS if getattr(self.settings, split)}

    def _generate_splits(
        self, dl_manager: tfds.download.DownloadManager, download_config: tfds.download.DownloadConfig
    ) -> Sequence[tfds.core.SplitInfo]:
        count = 0 if self._recording else self.settings.workers
        count = workers.suitable_count() if count is None else count
        pool = workers.in_processes(count, self.generation.work, _named) if count else nullcontext(on_devices)
        with pool as self._runner:
            return super()._generate_splits(dl_manager, download_config)

    def _generate_examples(self, split: str) -> Iterator[tuple[int, Example]]:
        """A task is one probe with all its scenes, or else all the recording's own frames."""
        simulated = self._like_scenes if self._recording else partial(_random_scenes, self.settings.seed)
        makers: dict[int | str, Callable[[], Scenes]] = {
            n: partial(simulated, split, n, self._scenes(split)) for n in range(getattr(self.settings, split))
        }
        makers |= {"recorded": self._recorded} if split == "train" and self._frames else {}
        family = (f"like-{self._like[:8]}/" if self._like else "") + f"v2/seed-{self.settings.seed}"
        # A probe does not depend on how many others there are, so a dataset can grow without starting again.
        recipe = self._digest(without=SPLITS)
        tasks = {digest(recipe, split, name): (family, make) for name, make in makers.items()}
        return self.generation.examples(split, _named, tasks, self._runner)

    def recipe(self) -> str:
        """A hash of the settings and of what the recording holds. Moving its file does not change it."""
        return self._digest(without=())

    def _digest(self, without: Sequence[str]) -> str:
        unset = {"source", "workers", *without} | ({"processing"} if self._processing == PLAIN else set())
        return digest(self.name, str(self.version), self.settings.model_dump(exclude=unset), self._like)

    def workload(self) -> tuple[int, int]:
        probes = {split: getattr(self.settings, split) for split in SPLITS}
        scenes = sum(count * self._scenes(split) for split, count in probes.items())
        rig = rig_of(self._recording) if self._recording else None
        each = sum(map(rig.tiles, range(tiles.INPUTS))) if rig else len(random_tiles.INPUTS)
        return sum(probes.values()) + bool(self._frames), 4 * scenes * each * math.prod(self._tile)

    def describe(self, folder: Location) -> Record:
        setup = setup_of(rig_of(self._recording) if self._recording else None)
        save_setup(folder, dataclasses.replace(setup, processing=self._processing))
        if self._frames:
            self.on_note(f"{len(self._frames)} of the recording's own frames are among the training pairs")
        return {}

    @property
    def _tile(self) -> tuple[int, int]:
        return tiles.TILE if isinstance(self.settings, Like) else random_tiles.TILE

    def _like_scenes(self, split: str, probe: int, count: int) -> Scenes:
        assert self._recording
        key = jax.random.key(self.settings.seed)
        key = jax.random.fold_in(jax.random.fold_in(key, SPLITS.index(split)), probe)
        return _numbered(
            split, probe, tiles.simulated_tiles(key, rig_of(self._recording), count, self._processing)
        )

    def _recorded(self) -> Scenes:
        assert self._recording
        acquisition, rig = self._recording.acquisition, rig_of(self._recording)
        rng = np.random.default_rng(self.settings.seed)
        return {
            f"recorded-{number}": tiles.recorded_tiles(frame, acquisition, rig, rng, self._processing)
            for number, frame in enumerate(self._frames)
        }

    def _scenes(self, split: str) -> int:
        return self.settings.scenes if split == "train" else self.settings.held_out_scenes

    @cached_property
    def _recording(self) -> usjax.Recording | None:
        if not isinstance(self.settings, Like):
            return None
        if self.settings.source is None:
            raise ValueError(
                f"{self.name}/like needs a recording as its `source`, or `usjax train --like FILE`"
            )
        recording = usjax.load(self.settings.source)
        with concerning(self.settings.source):
            plane_angles(recording.acquisition)
        for note in assumption_notes(assumptions(recording)):
            self.on_note(note)
        return recording

    @property
    def _processing(self) -> Processing:
        return self.settings.processing if isinstance(self.settings, Like) else PLAIN

    @cached_property
    def _like(self) -> str:
        return recording_digest(self._recording) if self._recording else ""

    @cached_property
    def _frames(self) -> list[np.ndarray]:
        return compounded_frames(self._recording, self.settings.frames) if self._recording else []


def _random_scenes(seed: int, split: str, probe: int, count: int) -> Scenes:
    rng = np.random.default_rng([seed, SPLITS.index(split), probe])
    array = random_tiles.random_array(rng)
    return _numbered(split, probe, (random_tiles.scene_tiles(rng, array) for _ in range(count)))


def _numbered(split: str, probe: int, scenes: Iterable[list[Example]]) -> Scenes:
    return {f"{split}-probe-{probe}/scene-{number}": made for number, made in enumerate(scenes)}


def _named(task: tuple[str, Callable[[], Scenes]], hold_device: HoldDevice) -> Made:
    family, make = task
    with hold_device():
        examples = [
            tile | {"name": f"{family}/{scene}/{number}"}
            for scene, made in make().items()
            for number, tile in enumerate(made)
        ]
    return Made(examples, [{"name": example["name"]} for example in examples])
