"""Pairs of RF images that you formed yourself."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from tfds_builders import archives
from tfds_builders.base import Builder, BuilderConfig, digest
from tfds_builders.splits import INDEX, SPLITS
from usjax._core.settings import Settings
from usjax.io.errors import reading
from usjax.io.pairs import read_pair


class RfPairs(Builder):
    """Your own pairs of RF images, in any units, with no probe and no maps."""

    VERSION = tfds.core.Version("1.0.0")
    NEEDS_SOURCE = True
    BUILDER_CONFIGS = (
        BuilderConfig(name="folders", description="Your pairs, split by their folders.", settings=Settings()),
    )

    def _info(self) -> tfds.core.DatasetInfo:
        def image(doc: str) -> tfds.features.Tensor:
            return tfds.features.Tensor(shape=(None, None), dtype=np.float32, encoding="bytes", doc=doc)

        features = {
            "input": image("The RF image (z, x) to enhance."),
            "target": image("The RF image (z, x) to reach."),
            "name": tfds.features.Text(doc="The file's path within the source."),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("input", "target"),
        )

    def _files(self) -> dict[str, archives.Member]:
        files = {}
        for file in archives.files(self.source[0], (".npz",)):
            name = "/".join(file.path.split("/")[-2:])
            if name.split("/")[0] in SPLITS:
                files[name] = file
        if not any(name.startswith("train/") for name in files):
            raise ValueError(f"{self.source[0]} holds no train/*.npz")
        return files

    def sources(self) -> str:
        return json.dumps({name: file.stamp for name, file in self._files().items()})

    def _split_generators(self, dl_manager: Any) -> dict[str, Iterator[Any]]:
        held = {name.split("/")[0] for name in self._files()}
        return {split: self._generate_examples(split) for split in SPLITS if split in held}

    def _generate_examples(self, split: str) -> Iterator[dict[str, Any]]:
        for name, file in self._files().items():
            if name.startswith(f"{split}/"):
                with reading(str(file)):
                    pair = read_pair(file.read())
                yield {"input": pair[0], "target": pair[1], "name": name}

    def _stage(self, staging: Path) -> list[Path]:
        (folder,) = super()._stage(staging)
        index = {
            str(split): [
                {"name": each["name"].decode(), "checksum": hashlib.sha256(each["input"]).hexdigest()[:16]}
                for each in source
            ]
            for split, source in tfds.builder_from_directory(folder).as_data_source().items()
        }
        (folder / INDEX).write_text(json.dumps(index), encoding="utf-8")
        self._write_record(folder, fingerprint=digest(self.name, index))
        return [folder]
