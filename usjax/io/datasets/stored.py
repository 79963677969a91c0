"""A stored dataset: a TFDS folder, on a disk or in a bucket, that is whole once it has our manifest."""

import dataclasses
import functools
import itertools
import json
from collections.abc import Sequence
from typing import SupportsIndex, TypeAlias

import numpy as np
import tensorflow_datasets as tfds

from usjax._core.records import Record
from usjax.io.datasets import pseudonyms
from usjax.io.datasets.shards import Shards
from usjax.io.errors import FileError, check_version, reading
from usjax.io.locations import Location, file_sizes

SPLITS = ("train", "validation", "test")
MANIFEST, FORMAT_VERSION = "usjax.json", 1
INFO, FEATURES, INDEX, SPLITTINGS = "dataset_info.json", "features.json", "examples.json", "splits.json"
LABELS = ("name", "volunteer", "region", "subject")
Example: TypeAlias = Record
Row: TypeAlias = Record
"""What `INDEX` says of an example."""


@dataclasses.dataclass(eq=False)
class Stored:
    """All the examples of a folder by index, one split after another.

    Attributes:
        manifest: Its `recipe` decides whether to rebuild, and its `fingerprint` is what a run records. It
            also has the `changes` to the settings, the size of each of the `files`, what was `skipped` as
            corrupt, and the `limit` that cut its splits short, if any. With `SPLITTINGS`, it has the
            `fingerprints` of every config that they serve. If its fingerprint leaves out the test split,
            it has a hash of all its `contents`.
    """

    folder: Location
    manifest: Record

    @classmethod
    def at(cls, folder: Location) -> "Stored | None":
        if not (folder / MANIFEST).exists():
            return None
        with reading(folder / MANIFEST):
            manifest = read_json(folder / MANIFEST)
            check_version(manifest["version"], FORMAT_VERSION)
            return cls(folder, manifest | {"fingerprint": str(manifest["fingerprint"])})

    @property
    def fingerprints(self) -> dict[str, str]:
        return self.manifest.get("fingerprints", {self.folder.parent.name: self.manifest["fingerprint"]})

    @property
    def contents(self) -> str:
        """A hash that changes with any example."""
        return self.manifest.get("contents") or self.manifest["fingerprint"]

    @property
    def is_cut_short(self) -> bool:
        return bool(self.manifest.get("limit"))

    @functools.cached_property
    def info(self) -> Record:
        return read_json(self.folder / INFO)

    @functools.cached_property
    def index(self) -> dict[str, list[Row]]:
        """The rows of each stored split. Patches have none."""
        index = read_json(self.folder / INDEX) if (self.folder / INDEX).exists() else {}
        return {split: pseudonyms.coded_rows(rows) for split, rows in index.items()}

    @functools.cached_property
    def rows(self) -> list[Row]:
        return [row for rows in self.index.values() for row in rows]

    def is_intact(self) -> bool:
        sizes, found = self.manifest.get("files", {}), file_sizes(self.folder)
        if not sizes and "parts.json" in found:  # Where release 0.1.0 lists them.
            sizes = {part["file"]: part["bytes"] for part in read_json(self.folder / "parts.json").values()}
        return INFO in found and sizes.items() <= found.items()

    def splits(self, config: str) -> dict[str, Sequence[int]]:
        """The indices of each split of `config`. They may overlap."""
        if "fingerprints" in self.manifest:
            splits = read_json(self.folder / SPLITTINGS)[config]
        else:
            ends = [0, *itertools.accumulate(map(sum, self.shard_lengths.values()))]
            splits = dict(zip(self.shard_lengths, map(range, ends, ends[1:]), strict=True))
        return {name: splits[name] for name in [*SPLITS, *sorted(splits)] if name in splits}

    @functools.cached_property
    def shard_lengths(self) -> dict[str, list[int]]:
        """How many examples each shard of each stored split holds. Splits copied for TFDS are left out."""
        listed = {split["name"]: list(map(int, split["shardLengths"])) for split in self.info["splits"]}
        return {split: listed[split] for split in self.index or listed}

    @functools.cached_property
    def records(self) -> Shards:
        lengths = {
            self.folder / shard_name(self.info["name"], split, "array_record", number, len(shards)): length
            for split, shards in self.shard_lengths.items()
            for number, length in enumerate(shards)
        }
        return Shards(
            lengths,
            functools.partial(_check_unchanged, self.folder, self.contents, self.manifest.get("files")),
        )

    @functools.cached_property
    def _features(self) -> tfds.features.FeaturesDict:
        return tfds.features.FeatureConnector.from_json(read_json(self.folder / FEATURES))

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: SupportsIndex) -> Example:
        return self._features.deserialize_example_np(self.records[range(len(self))[index]])


class Split:
    """RF pairs by index. Their text is `str`, where TFDS gives bytes. Images stored as float16 are widened.

    Attributes:
        rows: For each example, those of `LABELS` that it has, and its `echogenicity`. In vivo examples have
            a `volunteer` (a number, 0 for the phantom) and a `region`. A user's own have their `file`.
        names: Each example's `name`, which no other in the dataset has, under any splitting.
        aliases: What else each is known by. A user's own data is the same wherever its file is moved.
    """

    def __init__(self, source: Stored | Sequence[Example], rows: list[Row], indices: Sequence[int]) -> None:
        self._source, self._indices = source, indices
        self.rows = [rows[index] for index in indices]
        self.names = tuple(row["name"] for row in self.rows)
        self.aliases = tuple(
            row["checksum"] if "subject" in row else row.get("alias", row["name"]) for row in self.rows
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: SupportsIndex) -> Example:
        labels = {key: value for key, value in self.rows[index].items() if key in LABELS}
        example = self._source[self._indices[int(index)]]
        halves = (key for key, value in example.items() if getattr(value, "dtype", None) == np.float16)
        return example | {key: example[key].astype(np.float32) for key in halves} | labels


def shard_name(builder: str, split: str, file_format: str, number: int, count: int) -> str:
    return f"{builder}-{split}.{file_format}-{number:05}-of-{count:05}"


def read_json(file: Location) -> Record:
    with reading(file):
        return json.loads(file.read_bytes())


def _check_unchanged(folder: Location, contents: str, sizes: dict[str, int] | None) -> None:
    now = Stored.at(folder)
    if not now or (now.contents, now.manifest.get("files")) != (contents, sizes):
        raise FileError(folder, "was replaced while it was being read")
