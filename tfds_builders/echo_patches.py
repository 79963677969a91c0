"""Pairs of B-mode patches, labelled by whether their speckle can be tracked."""

import json
from collections.abc import Iterator

import numpy as np
import tensorflow_datasets as tfds

from tfds_builders.base import Builder, BuilderConfig
from tfds_builders.echo_patches_sources import Cines, Pickles, Simulated
from usjax._core.records import Record
from usjax.io.datasets.stored import Example
from usjax.io.locations import Location
from usjax.pairs.devices import HoldDevice
from usjax.pairs.digests import digest
from usjax.pairs.work import Made


class EchoPatches(Builder):
    """A window in one frame, the window twice its size in the next, and whether its speckle is trackable.

    No subject is in two splits. The metadata says where the labels came from, and whether a rule made them.
    """

    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS = (
        BuilderConfig(
            name="simulated",
            description="Simulated hearts, labelled by true tracking error.",
            settings=Simulated(),
        ),
        BuilderConfig(name="pickles", description="The patches of Shiri et al.", settings=Pickles()),
        BuilderConfig(
            name="cines",
            description="Your cines, labelled by your table or by consistency.",
            settings=Cines(),
        ),
    )

    def _info(self) -> tfds.core.DatasetInfo:
        def patch(doc: str) -> tfds.features.Tensor:
            return tfds.features.Tensor(shape=(None, None), dtype=np.uint8, encoding="bytes", doc=doc)

        features = {
            "target": patch("The window in one frame, at its own size, so that any input size can be tried."),
            "complementary": patch("The window twice that size, about the same centre in the next frame."),
            "label": tfds.features.ClassLabel(names=["untrackable", "trackable"]),
            "subject": tfds.features.Text(doc="Its split and number. A file's name may be a patient's."),
        }
        return self._info_with(features, metadata=tfds.core.MetadataDict())

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Iterator]:
        self.info.metadata.update(self.settings.provenance())
        splits = self.settings.subjects()
        return {
            split: self._generate_examples(split, subjects) for split, subjects in splits.items() if subjects
        }

    def _generate_examples(self, split: str, subjects: list) -> Iterator[tuple[int, Example]]:
        def cut(number: int, hold_device: HoldDevice) -> Made:
            with hold_device():
                patches = self.settings.examples(subjects[number])
                return Made([example | {"subject": f"{split}-{number}"} for example in patches])

        recipe = self.recipe()
        return self.generation.examples(
            split, cut, {digest(recipe, split, n): n for n in range(len(subjects))}
        )

    def recipe(self) -> str:
        stamps = json.dumps(self.settings.stamps())
        return digest(self.name, str(self.version), self.settings.model_dump(mode="json"), stamps)

    def workload(self) -> tuple[int, int]:
        subjects = sum(map(len, self.settings.subjects().values()))
        return subjects, subjects * getattr(self.settings, "patches", 15_000) * 5000

    def describe(self, folder: Location) -> Record:
        if empty := [split for split in self.generation.tasks if split not in self.info.splits]:
            raise ValueError(f"the {empty[0]} subjects gave no patches of both classes: add more subjects")
        return {}
