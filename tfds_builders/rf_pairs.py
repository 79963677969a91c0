"""Pairs of RF images that you formed yourself."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow_datasets as tfds

from tfds_builders.base import Builder, BuilderConfig
from usjax._core.records import Record
from usjax._core.settings import Settings
from usjax.io import archives
from usjax.io.datasets.pseudonyms import pair_name
from usjax.io.datasets.stored import SPLITS, Example
from usjax.io.errors import FileError, reading
from usjax.io.locations import Location
from usjax.io.pairs import IMAGES, pair_checksum, read_pair
from usjax.pairs.devices import HoldDevice
from usjax.pairs.digests import digest
from usjax.pairs.work import Made
from usjax.training.interface import TRAINING_SPLITS

LAYOUT = "folders train, validation and perhaps test, of .npz files that each hold an `input` and a `target`"


class RfPairs(Builder):
    """Your own pairs of RF images, in any units, with no probe and no maps."""

    VERSION = tfds.core.Version("1.0.0")
    MANUAL_DOWNLOAD_INSTRUCTIONS = f"Give `manual_dir` the {LAYOUT}."
    ON_BEAM = True
    BUILDER_CONFIGS = (
        BuilderConfig(name="folders", description="Your pairs, split by their folders.", settings=Settings()),
    )

    def _info(self) -> tfds.core.DatasetInfo:
        def image(doc: str) -> tfds.features.Tensor:
            return tfds.features.Tensor(shape=(None, None), dtype=np.float32, encoding="bytes", doc=doc)

        features = {
            "input": image("The RF image (z, x) to enhance."),
            "target": image("The RF image (z, x) to reach."),
            "name": tfds.features.Text(doc="The split, `/`, and a code for the file."),
        }
        return self._info_with(features, supervised_keys=IMAGES)

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Iterator]:
        return {split: self._generate_examples(split, files) for split, files in self._files.items() if files}

    def _generate_examples(self, split: str, files: list[archives.Member]) -> Iterator[tuple[int, Example]]:
        return self.generation.examples(split, _read, {self._key(file): file for file in files})

    def recipe(self) -> str:
        return digest([self._key(file) for files in self._files.values() for file in files])

    def workload(self) -> tuple[int, int]:
        sizes = [file.size for files in self._files.values() for file in files]
        return len(sizes), sum(sizes)

    def describe(self, folder: Location) -> Record:
        """A run knows its data by the images that it reads, so files may be copied and tests added."""
        for first, *others in filter(None, self.generation.rows.values()):
            if other := next((row for row in others if row["shape"] != first["shape"]), None):
                raise ValueError(
                    f"{other['file']} has the shape {tuple(other['shape'])}, and {first['file']} "
                    f"{tuple(first['shape'])}: crop the images of a split to one shape"
                )
        return {"fingerprint": self._digest_of(TRAINING_SPLITS), "contents": self._digest_of(SPLITS)}

    def _digest_of(self, splits: Sequence[str]) -> str:
        rows = [row for split in splits for row in self.generation.rows.get(split, ())]
        return digest(self.name, str(self.version), [(row["name"], row["alias"]) for row in rows])

    def _key(self, file: archives.Member) -> str:
        return digest(self.name, str(self.version), file.name, file.stamp)

    @functools.cached_property
    def _files(self) -> dict[str, list[archives.Member]]:
        found = archives.files(self.source[0], (".npz",))
        files = {split: [file for file in found if file.name.startswith(f"{split}/")] for split in SPLITS}
        if len(self.source) > 1 or not files["train"]:
            raise ValueError(f"`source` must be one folder with the {LAYOUT}, not {', '.join(self.source)}")
        if others := [file.name for file in found if file.name.partition("/")[0] not in SPLITS]:
            self.on_note(f"Left out {len(others)} files outside {', '.join(SPLITS)}, such as {others[0]}")
        return files


def _read(file: archives.Member, hold_device: HoldDevice) -> Made:
    try:
        content = file.read()
        with reading(str(file)):
            pair = read_pair(content)
    except FileError as error:
        return Made(corrupt=str(error))
    name = pair_name(file.name)
    row = {"name": name, "file": file.name, "alias": pair_checksum(pair), "shape": list(pair.shape[1:])}
    return Made([{"input": pair[0], "target": pair[1], "name": name}], [row])
