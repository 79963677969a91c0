"""What the builders of RF pairs share. Each gives a `Survey` of its acquisitions, and the rest is here."""

import abc
import contextlib
import dataclasses
import functools
import itertools
import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds

import usjax
from tfds_builders import runners
from tfds_builders.base import WORK, Builder, digest, kept, read_record
from tfds_builders.maps import Maps
from tfds_builders.shards import shard_name
from tfds_builders.splits import INDEX
from tfds_builders.workshop import Item, Workshop, checksum
from usjax.io.errors import FileError
from usjax.io.models import SETUP_FILE, Setup

SHARD_BYTES = 2**30
"""Readers keep every shard open, so the paper's corpus must not have thousands."""
PARTS = "parts.json"
CITATION = """@article{vinals2023kl,
  author = {Vi{\\~n}als, Roser and Thiran, Jean-Philippe},
  title = {A {KL} Divergence-Based Loss for In Vivo Ultrafast Ultrasound Image Enhancement
           with Deep Learning},
  journal = {Journal of Imaging},
  volume = {9},
  pages = {256},
  year = {2023},
  doi = {10.3390/jimaging9120256}
}"""


@dataclasses.dataclass(frozen=True)
class Survey:
    """What a build will be made of, found without beamforming.

    Attributes:
        acquisition: Gives the probe and the sound speed that are stored with the maps.
        method: JSON of whatever decides an item's images, besides its stamp and the grid.
        notes: What was found, for the user.
        unreadable: Files that could not even be listed.
    """

    acquisition: usjax.Acquisition
    grid: usjax.Grid
    method: Any
    examples: Sequence[Item]
    maps: Maps
    notes: Sequence[str] = ()
    unreadable: Sequence[FileError] = ()


class PairBuilder(Builder, skip_registration=True):  # type: ignore[call-arg]
    """Each example is stored once. A split is a set of shards, and splits that overlap share hard links."""

    LABELS: ClassVar[dict[str, Any]]
    """The features besides the images."""
    ABOUT: ClassVar[dict[str, str]]
    """More for the `DatasetInfo`."""

    ON_BEAM = True
    _split_generators = _generate_examples = None  # `_stage` writes in steps that can resume.

    @abc.abstractmethod
    def _survey(self) -> Survey: ...

    @functools.cached_property
    def survey(self) -> Survey:
        survey = self._survey()
        if survey.unreadable and not self.job.skip_corrupt:
            raise ValueError(f"{survey.unreadable[0]}. Replace it, or pass --skip-corrupt")
        for note in survey.notes:
            self.job.on_note(note)
        return survey

    def update(self) -> None:
        if self.job.beam is not None:
            runners.require_beam()
        super().update()
        for line in read_record(self.folder)["skipped"]:
            self.job.on_note(f"Skipped {line}")

    def fingerprint(self) -> str:
        """Of what the settings and the source come to, so that moving the source changes nothing."""
        splits = [item.splits for item in self.survey.examples]
        unreadable = [error.path.name for error in self.survey.unreadable]
        return self._workshop.key(self.survey.examples, splits, self._maps_key, unreadable)

    def _info(self) -> tfds.core.DatasetInfo:
        return self._describe(self, (self.settings.rows, self.settings.columns))

    def _describe(self, identity: Any, shape: Any) -> tfds.core.DatasetInfo:
        image = functools.partial(tfds.features.Tensor, shape=shape, dtype=np.float32, encoding="bytes")
        features = tfds.features.FeaturesDict(
            {
                "input": image(doc="The RF image (z, x) of the 0° wave, over the input map."),
                "target": image(doc="The sum of every wave's RF image, over the target map."),
            }
            | self.LABELS
        )
        return tfds.core.DatasetInfo(
            builder=identity,
            description=self.__doc__,
            features=features,
            supervised_keys=("input", "target"),
            citation=CITATION,
            **self.ABOUT,
        )

    @functools.cached_property
    def _workshop(self) -> Workshop:
        grid = self.survey.grid
        axes = [(len(axis), f"{axis[0]:.9f}", f"{axis[-1]:.9f}") for axis in (grid.z, grid.x)]
        recipe = digest(self.name, str(self.version), self.survey.method, axes)
        features = self._describe(self, grid.shape).features
        return Workshop(self.family()[0].with_name(WORK), recipe, grid, features, self.job.skip_corrupt)

    @functools.cached_property
    def _maps_key(self) -> str:
        maps = self.survey.maps
        return self._workshop.key([*maps.speckle, *maps.gauge], maps.stamp())

    def _is_current(self) -> bool:
        """It must also lack no file, nor any acquisition unless the user allows that."""
        return super()._is_current() and all(
            (self.job.skip_corrupt or not read_record(folder)["skipped"])
            and all(_is_whole(folder, part) for part in _parts(folder).values())
            for folder in self.family()
        )

    def _dropped(self) -> int:
        stored = {row["name"] for part in _parts(self.family()[0]).values() for row in part.get("rows", ())}
        return len(stored - {item.labels["name"] for item in self.survey.examples}) if self.source else 0

    def _stage(self, staging: Path) -> list[Path]:
        work, maps = self._workshop, self.survey.maps
        pair_bytes = 8 * math.prod(work.grid.shape)
        shards = self._shards(max(1, SHARD_BYTES // pair_bytes))
        self._gather(shards)
        pending = {key: items for key, items in shards.items() if not work.receipt(key)}
        examples = [item for items in pending.values() for item in items]
        calibration = [] if work.receipt(self._maps_key) else [*maps.speckle, *maps.gauge]
        pieces = sum(work.piece_path(item).exists() for item in [*examples, *calibration])
        if done := len(self.survey.examples) - len(examples) + pieces:
            self.job.on_note(f"Going on from {done} acquisitions that are already beamformed")
        unpacked = min(len(examples), max(map(len, shards.values())) + runners.threads())
        room = max(len(calibration), len(examples) + unpacked) + 1 - pieces
        self._begin(len(calibration) + len(examples), room * pair_bytes)

        if not work.receipt(self._maps_key):
            self._make_maps()
        if self.job.beam is not None and pending:
            pack = functools.partial(_make_shard, work, self._maps_key)
            runners.on_beam(pack, list(pending.items()), self.job.beam)
            pending = {key: items for key, items in pending.items() if not work.receipt(key)}
        with contextlib.closing(self._pieces([item for items in pending.values() for item in items])) as made:
            for key, items in pending.items():
                work.pack(key, items, itertools.islice(made, len(items)), self._maps_key)
        return [self._publish(staging / folder.parent.name, shards) for folder in self.family()]

    def _shards(self, most: int) -> dict[str, list[Item]]:
        """Runs of examples that are in the same splits under every config, by key."""
        groups: dict[str, list[Item]] = {}
        for item in self.survey.examples:
            groups.setdefault(json.dumps(item.splits), []).append(item)
        runs = (group[at : at + most] for group in groups.values() for at in range(0, len(group), most))
        return {self._workshop.key(items, self._maps_key): items for items in runs}

    def _gather(self, shards: dict[str, list[Item]]) -> None:
        """Add what is still right in the stored dataset to whatever killed builds have made."""
        work, home = self._workshop, self.family()[0]
        work.folder.mkdir(exist_ok=True)
        for draft in work.folder.glob(".*"):
            draft.unlink()
        (work.folder / ".probe").touch()
        try:
            (work.folder / ".link").hardlink_to(work.folder / ".probe")
        except OSError as error:
            raise OSError(f"{home.parent} cannot hold hard links: choose another --data-dir") from error
        wanted = {*shards, self._maps_key}
        for folder in [home, *kept(home.parent)]:
            for key, part in _parts(folder).items():
                product = work.product(key, part)
                if key in wanted and not product.exists() and _is_whole(folder, part):
                    product.parent.mkdir(exist_ok=True)
                    product.hardlink_to(folder / part["file"])
                    work.finish(key, part)

    def _pieces(self, items: Sequence[Item]) -> Any:
        with contextlib.closing(runners.on_devices(self._workshop.beamform, items)) as pieces:
            for piece in pieces:
                self.advance()
                yield piece

    def _make_maps(self) -> None:
        work, maps, acquisition = self._workshop, self.survey.maps, self.survey.acquisition
        if self.job.beam is not None and maps.speckle:
            runners.on_beam(work.beamform, [*maps.speckle, *maps.gauge], self.job.beam)
        made = [list(self._pieces(items)) for items in (maps.speckle, maps.gauge)]
        speckle, gauge = ([piece for piece in pieces if isinstance(piece, Path)] for pieces in made)
        if (maps.speckle and not speckle) or (maps.gauge and not gauge):
            raise ValueError("every frame that the maps need is corrupt: replace them, or give --maps FILE")
        input_map, target_map = maps.given or work.mean_maps(speckle, gauge)
        setup = Setup(acquisition.probe, float(acquisition.sound_speed), work.grid, input_map, target_map)
        skipped = [str(each) for each in made[0] if isinstance(each, FileError)]
        # Only simulated speckle has a gauge, and its settings say all about it.
        work.save_maps(self._maps_key, setup, skipped, [] if maps.gauge else [*map(checksum, speckle)])
        work.discard(maps.speckle)

    def _publish(self, folder: Path, shards: dict[str, list[Item]]) -> Path:
        """The TFDS dataset of the config that `folder` is named for."""
        work, config = self._workshop, self.builder_configs[folder.name]
        receipts: dict[str, Any] = {key: work.receipt(key) for key in [self._maps_key, *shards]}
        splits: dict[str, list[str]] = {}
        for key, items in shards.items():
            for split in items[0].splits[config.name] if receipts[key]["rows"] else ():
                splits.setdefault(split, []).append(key)
        if not splits:
            raise ValueError("every acquisition is corrupt, so there is nothing to store")
        folder.mkdir(parents=True)
        parts = {}

        def link(key: str, name: str) -> int:
            (folder / name).hardlink_to(work.product(key, receipts[key]))
            parts[key] = receipts[key] | {"file": name, "bytes": (folder / name).stat().st_size}
            return parts[key]["bytes"]

        def split_infos() -> Iterator[tfds.core.SplitInfo]:
            for split, keys in splits.items():
                size = sum(
                    link(key, shard_name(self.name, split, n, len(keys))) for n, key in enumerate(keys)
                )
                yield tfds.core.SplitInfo(split, [len(receipts[key]["rows"]) for key in keys], size)

        identity = tfds.core.DatasetIdentity(
            self.name, self.version, str(folder), self.__module__, config.name, config.description
        )
        info = self._describe(identity, work.grid.shape)
        info.set_file_format("array_record")
        info.set_splits(tfds.core.SplitDict(list(split_infos())))
        info.write_to_directory(folder)
        link(self._maps_key, SETUP_FILE)
        index = {
            split: [row for key in keys for row in receipts[key]["rows"]] for split, keys in splits.items()
        }
        (folder / INDEX).write_text(json.dumps(index), encoding="utf-8")
        (folder / PARTS).write_text(json.dumps(parts), encoding="utf-8")
        skipped = [
            *map(str, self.survey.unreadable),
            *(x for each in receipts.values() for x in each["skipped"]),
        ]
        # Files get new dates when they are copied. That costs a rebuild, but must not strand a run.
        contents = {split: [(row["name"], row["checksum"]) for row in rows] for split, rows in index.items()}
        maps = self.survey.maps.stamp(), len(self.survey.maps.speckle), receipts[self._maps_key]["checksums"]
        fingerprint = digest(work.recipe, contents, maps) if self.NEEDS_SOURCE else self.fingerprint()
        self._write_record(folder, fingerprint=fingerprint, skipped=skipped, maps=self.survey.maps.origin)
        return folder


def _make_shard(work: Workshop, maps_key: str, shard: tuple[str, list[Item]]) -> None:
    key, items = shard
    if not work.receipt(key):  # Beam may run a job again.
        work.pack(key, items, map(work.beamform, items), maps_key)


def _parts(folder: Path) -> dict[str, Any]:
    """The receipt, file and size of the maps and of each shard of a stored dataset, by key."""
    return json.loads((folder / PARTS).read_bytes()) if (folder / PARTS).exists() else {}


def _is_whole(folder: Path, part: dict[str, Any]) -> bool:
    return (folder / part["file"]).is_file() and (folder / part["file"]).stat().st_size == part["bytes"]
