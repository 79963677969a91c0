"""Pairs from many simulated probes, or from simulations of the probe in one recording."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property, partial

import jax
import numpy as np
import tensorflow_datasets as tfds
from pydantic import NonNegativeInt, PositiveInt

import usjax
from tfds_builders.base import Builder, BuilderConfig
from tfds_builders.work import Made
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
from usjax.pairs import tiles
from usjax.pairs.devices import HoldDevice, on_devices_in_rounds
from usjax.pairs.digests import digest
from usjax.pairs.like import FRAMES, compounded_frames, recording_digest, rig_of, setup_of
from usjax.pairs.tiles import INPUTS, TILE, Rig

Scenes = dict[str, list[Example]]
"""The tiles of each scene, by its name."""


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
    processing: Processing = PLAIN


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
        def tile(doc: str) -> tfds.features.Tensor:
            return tfds.features.Tensor(shape=TILE, dtype=np.float32, encoding="bytes", doc=doc)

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

    def _generate_examples(self, split: str) -> Iterator[tuple[int, Example]]:
        """A task is one probe with all its scenes, or else all the recording's own frames."""
        scenes = [partial(self._simulated, split, probe) for probe in range(getattr(self.settings, split))]
        scenes += [partial(self._recorded)] if split == "train" and self._frames else []
        tasks = {digest(self.recipe(), split, number): make for number, make in enumerate(scenes)}
        # Random probes differ in size, so none can use the compiled code of another.
        options = {} if self._recording else {"runner": on_devices_in_rounds}
        return self.generation.examples(split, self._named, tasks, **options)

    def recipe(self) -> str:
        """A hash of the settings and of what the recording holds. Moving its file does not change it."""
        unset = {"source", "processing"} if self._processing == PLAIN else {"source"}
        return digest(self.name, str(self.version), self.settings.model_dump(exclude=unset), self._like)

    def workload(self) -> tuple[int, int]:
        probes = [(split, probe) for split in SPLITS for probe in range(getattr(self.settings, split))]
        rigs = [(self._scenes(split), self._rig(split, probe)[1]) for split, probe in probes]
        count = sum(scenes * sum(map(rig.tiles, range(INPUTS))) for scenes, rig in rigs)
        return len(probes) + bool(self._frames), 8 * count * math.prod(TILE)

    def describe(self, folder: Location) -> Record:
        save_setup(folder, setup_of(rig_of(self._recording) if self._recording else None))
        if self._frames:
            self.on_note(f"{len(self._frames)} of the recording's own frames are among the training pairs")
        return {}

    def _named(self, make: Callable[[], Scenes], hold_device: HoldDevice) -> Made:
        family = (f"like-{self._like[:8]}/" if self._like else "") + f"seed-{self.settings.seed}"
        with hold_device():
            examples = [
                tile | {"name": f"{family}/{scene}/{number}"}
                for scene, made in make().items()
                for number, tile in enumerate(made)
            ]
        return Made(examples, [{"name": example["name"]} for example in examples])

    def _simulated(self, split: str, probe: int) -> Scenes:
        scenes = tiles.simulated_tiles(*self._rig(split, probe), self._scenes(split), self._processing)
        return {f"{split}-probe-{probe}/scene-{number}": made for number, made in enumerate(scenes)}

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

    def _rig(self, split: str, probe: int) -> tuple[jax.Array, Rig]:
        """The random key of a probe's scenes, and its rig."""
        number = SPLITS.index(split) + (len(SPLITS) if self._recording else 0)
        stream = jax.random.fold_in(jax.random.key(self.settings.seed), number)
        probe_key, scene_key = jax.random.split(jax.random.fold_in(stream, probe))
        return scene_key, rig_of(self._recording) if self._recording else tiles.random_rig(probe_key)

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
