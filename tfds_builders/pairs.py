"""What the builders of beamformed pairs share. Each gives a `Survey` of its acquisitions."""

import abc
import contextlib
import dataclasses
import functools
import hashlib
import json
import math
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np
import tensorflow_datasets as tfds

import usjax
from tfds_builders.base import Builder
from tfds_builders.generating import refusal_of
from usjax._core.records import Record
from usjax.beamforming.processing import PLAIN, Processing
from usjax.io.channels.levelling import level
from usjax.io.datasets.stored import LABELS, SPLITTINGS, Example
from usjax.io.errors import FileError
from usjax.io.locations import Location
from usjax.io.models import Setup, load_setup, save_setup
from usjax.io.outputs.atomic import write_text
from usjax.io.pairs import IMAGES
from usjax.pairs import images
from usjax.pairs.devices import HoldDevice
from usjax.pairs.digests import digest
from usjax.pairs.maps import Item, Maps
from usjax.pairs.work import Made, Work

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
        processing: The filters and the receive apodization.
    """

    acquisition: usjax.Acquisition
    grid: usjax.Grid
    method: object
    examples: Sequence[Item]
    maps: Maps
    notes: Sequence[str] = ()
    unreadable: Sequence[FileError] = ()
    processing: Processing = PLAIN

    @functools.cached_property
    def in_order(self) -> list[Item]:
        """The examples as they are stored: those that are in the same splits lie together."""
        groups: dict[str, list[Item]] = {}
        for item in self.examples:
            groups.setdefault(json.dumps(item.splits), []).append(item)
        return [item for group in groups.values() for item in group]


class PairBuilder(Builder, skip_registration=True):  # type: ignore[call-arg]
    """Each acquisition is beamformed and stored once. Splits that overlap are lists of indices."""

    LABELS: ClassVar[dict[str, tfds.features.FeatureConnector]]
    """The features besides the images."""
    ABOUT: ClassVar[dict[str, str]]
    """More for the `DatasetInfo`."""
    ON_BEAM = True

    @abc.abstractmethod
    def _survey(self) -> Survey: ...

    @functools.cached_property
    def survey(self) -> Survey:
        survey = self._survey()
        if survey.unreadable and not self.skip_corrupt:
            raise refusal_of(survey.unreadable[0])
        for note in survey.notes:
            self.on_note(note)
        return survey

    def _info(self) -> tfds.core.DatasetInfo:
        shape = self.survey.grid.shape if self.source else (self.settings.rows, self.settings.columns)
        image = functools.partial(tfds.features.Tensor, shape=shape, dtype=np.float32, encoding="bytes")
        features = {
            "input": image(doc="The RF image (z, x) of the 0° wave, over the input map."),
            "target": image(doc="The sum of every wave's RF image, over the target map."),
        }
        return self._info_with(
            features | self.LABELS, supervised_keys=IMAGES, citation=CITATION, **self.ABOUT
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Iterator]:
        self.generation.skipped += map(str, self.survey.unreadable)
        self._maps, self._speckle_checksums = self._make_maps()
        splits: dict[str, list[Item]] = {}
        for item in self.survey.in_order:
            splits.setdefault(item.splits[self.configs[0].name][0], []).append(item)
        return {split: self._generate_examples(split, items) for split, items in splits.items()}

    def _generate_examples(self, split: str, items: Sequence[Item]) -> Iterator[tuple[int, Example]]:
        make = functools.partial(
            _normalized, self.generation.work, self.survey.grid, self.survey.processing, self._maps
        )
        tasks = {self._key([item], self._maps_key): (self._key([item]), item) for item in items}
        return self.generation.examples(split, make, tasks)

    def recipe(self) -> str:
        """A hash of the examples, splits and maps that will be made. Moving the source does not change it."""
        splits = [item.splits for item in self.survey.examples]
        unreadable = [error.path.name for error in self.survey.unreadable]
        return self._key(self.survey.examples, splits, self._maps_key, unreadable)

    def workload(self) -> tuple[int, int]:
        maps = self.survey.maps
        tasks = len(self.survey.examples) + len(maps.speckle) + len(maps.tissue)
        return tasks, tasks * 8 * math.prod(self.survey.grid.shape)

    def describe(self, folder: Location) -> Record:
        survey, acquisition = self.survey, self.survey.acquisition
        (input_map, target_map), speed = self._maps, float(acquisition.sound_speed)
        setup = Setup(acquisition.probe, speed, survey.grid, input_map, target_map)
        waves = len(acquisition.transmits)
        save_setup(folder, dataclasses.replace(setup, waves=waves, processing=survey.processing))
        rows = [row for split in self.generation.rows.values() for row in split]
        indices = {row["name"]: index for index, row in enumerate(rows)}
        splittings: dict[str, dict[str, list[int]]] = {config.name: {} for config in self.configs}
        for item in (item for item in survey.in_order if item.labels["name"] in indices):
            for config, splits in splittings.items():
                for split in item.splits[config]:
                    splits.setdefault(split, []).append(indices[item.labels["name"]])
        write_text(folder / SPLITTINGS, json.dumps(splittings))

        def fingerprint(splits: dict[str, list[int]]) -> str:
            """A hash of the channel data itself, so that a run goes on with copies of the files."""
            held = {
                name: [(rows[at]["name"], rows[at]["checksum"]) for at in splits[name]] for name in splits
            }
            maps = survey.maps.stamp(), len(survey.maps.speckle), self._speckle_checksums
            return digest(self._method, held, maps) if self.source else self.recipe()

        fingerprints = {config: fingerprint(splits) for config, splits in splittings.items()}
        return {
            "fingerprint": fingerprints[self.configs[0].name],
            "fingerprints": fingerprints,
            "maps": survey.maps.origin,
            "maps_key": self._maps_key,
            "speckle_checksums": self._speckle_checksums,
        }

    @functools.cached_property
    def _method(self) -> str:
        """A hash of how any acquisition is beamformed."""
        grid = self.survey.grid
        axes = [(len(axis), f"{axis[0]:.9f}", f"{axis[-1]:.9f}") for axis in (grid.z, grid.x)]
        processing = [] if self.survey.processing == PLAIN else [vars(self.survey.processing)]
        return digest(self.name, str(self.version), self.survey.method, axes, *processing)

    @functools.cached_property
    def _maps_key(self) -> str:
        maps = self.survey.maps
        return self._key([*maps.speckle, *maps.tissue], maps.stamp())

    def _key(self, items: Sequence[Item], *more: object) -> str:
        return digest(self._method, [(item.labels, item.stamp) for item in items], *more)

    def _make_maps(self) -> tuple[np.ndarray, list[str]]:
        """The two maps, and the checksums of the recorded speckle that they are the mean of."""
        maps, grid, work = self.survey.maps, self.survey.grid, self.generation.work
        if maps.given:
            return np.stack(maps.given), []
        for stored in {stored for stored, _ in work.earlier.values()}:
            if stored.manifest["maps_key"] == self._maps_key and not stored.manifest["skipped"]:
                with contextlib.suppress(FileError):  # Damaged maps are made again.
                    setup = load_setup(stored.folder)
                    for _ in [*maps.speckle, *maps.tissue]:
                        self.generation.advance()
                    return np.stack([setup.input_map, setup.target_map]), stored.manifest["speckle_checksums"]

        def checksums(items: Sequence[Item], processing: Processing) -> dict[str, str]:
            """Beamform the items. The pairs wait among the finished tasks, under these keys."""
            tasks = [(self._key([item]), item) for item in items]
            results = zip(
                tasks,
                self.generation.run(functools.partial(_beamformed, grid, processing), tasks),
                strict=True,
            )
            return {key: made.rows[0]["checksum"] for (key, _), made in results if made.rows}

        def pairs(keys: dict[str, str]) -> Iterator[np.ndarray]:
            return (made.examples[0]["pair"] for made in filter(None, map(work.find, keys)))

        processing = self.survey.processing  # Only simulated speckle comes with tissue to set its level.
        speckle = checksums(maps.speckle, processing.for_simulations() if maps.tissue else processing)
        tissue = checksums(maps.tissue, processing)
        if not speckle or (maps.tissue and not tissue):
            raise ValueError("every frame that the maps need is corrupt: replace them, or give `maps` a file")
        made = images.mean_maps(lambda: pairs(speckle), pairs(tissue), grid)
        # The settings say all there is to say about simulated speckle.
        return made, [] if maps.tissue else list(speckle.values())


def _beamformed(grid: usjax.Grid, processing: Processing, item: Item, hold_device: HoldDevice) -> Made:
    """Beamform one item. Its checksum is of the channel data, since images vary between machines."""
    try:
        channels, acquisition = item.read()
    except FileError as error:
        return Made(corrupt=str(error))
    checksum = hashlib.sha256(np.ascontiguousarray(channels).data).hexdigest()[:16]
    if item.has_offsets:
        channels = np.require(channels, np.float32, ["C", "W"])
        level(channels[None], acquisition)
    with hold_device():
        pair = images.form_pair(channels, acquisition, grid, processing)
    return Made([{"pair": pair}], [{"checksum": checksum}])


def _normalized(
    work: Work,
    grid: usjax.Grid,
    processing: Processing,
    maps: np.ndarray,
    task: tuple[str, Item],
    hold_device: HoldDevice,
) -> Made:
    key, item = task
    # It may have been formed already, to set the level of the maps.
    made = work.find(key) or _beamformed(grid, processing, item, hold_device)
    if made.corrupt:
        return made
    pair = made.examples[0]["pair"] / maps
    row = {**item.labels, "echogenicity": images.echogenicity(pair), **made.rows[0]}
    labels = {key: value for key, value in item.labels.items() if key in LABELS}
    return Made([labels | dict(zip(IMAGES, pair, strict=True))], [row])
