"""What our builders add to TFDS's, which reuse whatever has the right name and delete before they rebuild.

Here a killed build resumes, a dataset is reused only if it was made from the same settings and source, and
it is replaced only by one that is whole. Code is no part of that test: a change that alters the data raises
the builder's `VERSION`, and each version has a folder of its own.
"""

import contextlib
import dataclasses
import functools
import json
import logging
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds
from flax import traverse_util

from tfds_builders import copies
from tfds_builders.generating import Generation
from usjax._core.records import Record
from usjax._core.settings import Settings, checked
from usjax.io.datasets import folders
from usjax.io.datasets.folders import BUILDING, NEW, WORK
from usjax.io.datasets.stored import FORMAT_VERSION, INDEX, INFO, MANIFEST, Stored
from usjax.io.locations import (
    Lease,
    Location,
    PathLike,
    Url,
    check_writable,
    file_sizes,
    lease,
    locate,
    remove,
)
from usjax.io.outputs.atomic import write_text
from usjax.pairs.digests import digest
from usjax.pairs.work import Work

_LOG = logging.getLogger(__name__)
Source = PathLike | Sequence[PathLike] | None


@dataclasses.dataclass(eq=False)
class BuilderConfig(tfds.core.BuilderConfig):
    """`settings` are the builder's own class of them, or changes to those of its first config."""

    settings: Settings | Mapping[str, object] = dataclasses.field(default_factory=dict)


class Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """A builder whose `_generate_examples` gives its tasks to `self.generation`.

    Args:
        changes: To the config's settings. By default, those of the stored dataset.
        source: The path or URL that the data is made from, or several. TFDS's `manual_dir` does the same.
        file_format: One to copy the examples to, besides `array_record`.
        skip_corrupt: Leave out files that cannot be read, in place of failing.
        on_progress: Called with the tasks done and the tasks in all. By default, TFDS's progress bar shows.
        on_note: Called with each line that the user should read.
    """

    ON_BEAM = False
    """Whether it can be built there, which takes tasks of one example each."""
    ONE_COPY = False
    """Whether the configs are splittings of the same examples, which the first one's folder holds."""
    generation: Generation

    def __init__(
        self,
        *,
        data_dir: PathLike | None = None,
        changes: Mapping[str, object] | None = None,
        source: Source = None,
        file_format: str | tfds.core.FileFormat | None = None,
        skip_corrupt: bool = False,
        on_progress: Callable[[int, int], object] | None = None,
        on_note: Callable[[str], object] = _LOG.info,
        **options: object,
    ) -> None:
        self.root, self._changes = folders.data_root(data_dir), changes
        self.skip_corrupt, self.on_progress, self.on_note = skip_corrupt, on_progress, on_note
        self._format = copies.format_name(file_format or copies.OURS)
        self.source: list[str] = []
        # TFDS is shown an empty folder, so that it opens no bucket with a client of its own.
        with tempfile.TemporaryDirectory() as empty:
            super().__init__(data_dir=empty, **options)
        self._data_dir_root, self._data_dir = str(self.root), str(self.folder)
        self._original_state.update(data_dir=self.root, changes=changes, source=source)  # TFDS pickles these.
        self._original_state.update(file_format=file_format, skip_corrupt=skip_corrupt)
        self._take_source(source)

    @property
    def folder(self) -> Location:
        return self.root / self.name / self.builder_config.name / str(self.version)

    @classmethod
    def config_folders(cls, root: Location, config: str) -> list[Location]:
        """The folders of the configs that share their examples with `config`. The first stores them."""
        is_shared = cls.ONE_COPY and config in cls.builder_configs
        return [root / cls.name / name for name in (cls.builder_configs if is_shared else [config])]

    @property
    def configs(self) -> list[Location]:
        return self.config_folders(self.root, self.builder_config.name)

    @property
    def changes(self) -> Record:
        stored = self._changes is None and self.stored()
        return dict(stored.manifest["changes"] if stored else self._changes or {})

    @functools.cached_property
    def settings(self) -> Any:
        defaults, changes = self.builder_config.settings, self.changes
        if not isinstance(defaults, Settings):
            defaults, changes = self.BUILDER_CONFIGS[0].settings, {**defaults, **changes}
        return checked(type(defaults), defaults.model_dump() | traverse_util.unflatten_dict(changes, "."))

    def _info_with(
        self, features: dict[str, tfds.features.FeatureConnector], **about: object
    ) -> tfds.core.DatasetInfo:
        """The class's docstring describes the dataset, and its examples keep the order they were made in."""
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict(features),
            disable_shuffling=True,
            **about,
        )

    def recipe(self) -> str:
        """A hash of the settings and of the source. The dataset is built again whenever it changes."""
        raise NotImplementedError

    def workload(self) -> tuple[int, int]:
        """How many tasks the build has, and about how many bytes they store."""
        raise NotImplementedError

    def describe(self, folder: Location) -> Record:
        """Write what is kept beside the new examples in `folder`, and return more for the manifest."""
        return {}

    def stored(self) -> Stored | None:
        return Stored.at(self.folder) or Stored.at(self.configs[0] / self.folder.name)

    @functools.cached_property
    def info(self) -> tfds.core.DatasetInfo:
        if (locate(self.data_dir) / INFO).exists():
            return tfds.builder_from_directory(self.data_dir).info
        (info := self._info()).set_file_format(self._format)
        return info

    def is_prepared(self) -> bool:
        """Whether the stored dataset is whole and up to date. False with no source to compare it with."""
        return not self._lacks_source() and self._is_current(limit=None)

    def download_and_prepare(
        self,
        *,
        download_dir: PathLike | None = None,
        download_config: tfds.download.DownloadConfig | None = None,
        file_format: str | tfds.core.FileFormat | None = None,
        **options: object,
    ) -> None:
        """As in TFDS, but a dataset that is stale or was cut short is built again."""
        config, stored = download_config or tfds.download.DownloadConfig(), self.stored()
        self._format = copies.format_name(file_format or self._format)
        self._forget()  # The source may have changed since an earlier call.
        if config.manual_dir and (self.MANUAL_DOWNLOAD_INSTRUCTIONS or self._source_is_a_setting()):
            self._take_source(config.manual_dir)
        elif self._lacks_source():
            # TFDS's default is shared by all datasets, so it counts only if this one may be made from it.
            usual = locate(download_dir or self.root / "downloads") / "manual"
            if (not stored or stored.manifest.get("source") == digest([str(usual)])) and usual.exists():
                self._take_source(usual)
        is_requested = self._changes is not None or config.download_mode.overwrite_dataset
        if is_requested or not self._lacks_source() or not stored or stored.is_cut_short:
            self.update(config)
        if config.max_examples_per_split != 0:
            self.copy_for_tfds(None if self.source else (), self._format)

    def as_data_source(self, split: object = None, **options: object) -> Sequence | Mapping:
        self.copy_for_tfds(split, options.get("file_format") or copies.OURS)
        return tfds.builder_from_directory(self.data_dir).as_data_source(split, **options)

    def as_dataset(self, split: object = None, **options: object) -> Iterable:
        asked = copies.format_name(getattr(options.get("read_config"), "file_format", None) or self._format)
        self.copy_for_tfds(split, "tfrecord" if asked == copies.OURS else asked)
        return tfds.builder_from_directory(self.data_dir).as_dataset(split, **options)

    def copy_for_tfds(self, split: object, file_format: str | tfds.core.FileFormat) -> None:
        """Copy the splits that `split` names, or with None all, unless TFDS has them in this format."""
        if not (stored := self.stored()):
            raise ValueError(f"{self.folder} holds no dataset: call `download_and_prepare` first")
        names, file_format = list(stored.splits(self.builder_config.name)), copies.format_name(file_format)
        if split is not None and (self.folder / INFO).exists():
            names = [name for name in names if name in re.findall(r"\w+", str(split))]
        if copies.are_missing(self.folder, names, file_format):
            with self._lease():
                copies.add(self.stored() or stored, self.builder_config, self.folder, names, file_format)
        self.__dict__.pop("info", None)

    def update(self, config: tfds.download.DownloadConfig) -> None:
        """Build the dataset if it is missing or stale. A second build waits, and finds its work done."""
        if self.MANUAL_DOWNLOAD_INSTRUCTIONS and not self.source:
            stored = self.stored()
            why = f", as {stored.folder} was cut short" if stored and stored.is_cut_short else ""
            raise ValueError(
                f"{self.name} needs a `source`, or TFDS's manual_dir{why}: see `usjax dataset build`"
            )
        if not self.ON_BEAM and (config.beam_options is not None or config.beam_runner is not None):
            raise ValueError(f"{self.name} cannot be built on Beam: leave out `beam`")
        self.recipe()  # Refuse bad settings and sources before making any folder.
        home, limit = self.configs[0], config.max_examples_per_split
        afresh = config.download_mode.overwrite_dataset
        if limit != 0 and (afresh or Stored.at(home / NEW) or not self._is_current(limit)):
            with self._lease() as held:
                self._put_new_in_place(held)
                if afresh:
                    remove(home / WORK)
                elif not self._is_current(limit):
                    self._bring_back_kept(held)
                if afresh or not self._is_current(limit):
                    self._start(config, [] if afresh else folders.stored_in(home), held)
                    self._build()
                    self._put_new_in_place(held)
        for line in stored.manifest.get("skipped", ()) if (stored := self.stored()) else ():
            self.on_note(f"Skipped {line}")

    def _source_is_a_setting(self) -> bool:
        return "source" in type(self.settings).model_fields

    def _lacks_source(self) -> bool:
        if self._source_is_a_setting():
            return "source" not in (self._changes or {})
        return bool(self.MANUAL_DOWNLOAD_INSTRUCTIONS) and not self.source

    def _take_source(self, source: Source) -> None:
        given = [str(each) for each in (source if isinstance(source, list | tuple) else [source]) if each]
        if given and self._source_is_a_setting():
            if len(given) > 1:
                raise ValueError(f"{self.name} is made from one path: give one `source`")
            self._changes = self.changes | {"source": given[0]}
        elif given and not self.MANUAL_DOWNLOAD_INSTRUCTIONS:
            raise ValueError(f"{self.name} takes no `source`")
        else:
            self.source = given
        self._forget()

    def _forget(self) -> None:
        """Drop whatever was worked out from the settings, the source or the stored dataset."""
        for name in list(self.__dict__):
            if isinstance(getattr(type(self), name, None), functools.cached_property):
                delattr(self, name)

    def _is_current(self, limit: int | None) -> bool:
        return self._is_as_asked(self.stored(), limit)

    def _is_as_asked(self, stored: Stored | None, limit: int | None) -> bool:
        return bool(
            stored
            and self.builder_config.name in stored.fingerprints
            and stored.manifest.get("recipe") in (self.recipe(), digest(self.recipe(), limit))
            and (self.skip_corrupt or not stored.manifest.get("skipped"))
            and stored.is_intact()
        )

    def _lease(self) -> contextlib.AbstractContextManager[Lease]:
        check_writable(self.configs[0])
        return lease(self.configs[0], wait=True, on_note=self.on_note)

    def _put_new_in_place(self, held: Lease) -> None:
        if new := Stored.at(self.configs[0] / NEW):
            held.check()
            folders.put_in_place(new, self.configs, self.on_note)

    def _bring_back_kept(self, held: Lease) -> None:
        """Put in place a dataset that an earlier build moved aside, if it is the one now asked for."""
        for kept in filter(folders.is_kept, folders.stored_in(self.configs[0])):
            if self._is_as_asked(kept, None) and all(each.name in kept.fingerprints for each in self.configs):
                folders.move(kept.folder, self.configs[0] / NEW)
                self._put_new_in_place(held)
                return

    def _start(self, config: tfds.download.DownloadConfig, earlier: list[Stored], held: Lease) -> None:
        work, (tasks, size) = Work.reusing(self.configs[0] / WORK, earlier), self.workload()
        if finished := work.finished():
            self.on_note(f"Resuming after the {len(finished)} tasks that an earlier build finished")
        if not config.max_examples_per_split:  # Until the end, an example is in a task's file and in a shard.
            folders.require_space(work.folder, size + max(size - sum(finished.values()), 0))
        self.generation = Generation(work, config, (tasks, size), self.skip_corrupt, self.on_progress, held)

    def _build(self) -> None:
        """Have TFDS build in a folder of its own, and move the result to `_new`, with its manifest last."""
        home, config = self.configs[0], self.generation.config
        limit = config.max_examples_per_split
        # With nothing to replace, a bucket takes the files where they are to stay, which spares moving them.
        self._new = home / (str(self.version) if isinstance(home, Url) and not self.stored() else NEW)
        for leftover in (self._new, home / BUILDING):
            folders.discard(leftover)
        with tempfile.TemporaryDirectory() as local:
            scratch = home / BUILDING if isinstance(home, Path) else Path(local)
            built = scratch / self.name / home.name / str(self.version)
            try:
                self._data_dir_root, self._data_dir = str(scratch), str(built)
                self.info = self._new_info(limit)
                super().download_and_prepare(download_dir=local, download_config=config)
                self._write_manifest(built, limit)
                self.generation.lease.check()
                folders.move(built, self._new)
            finally:
                self.__dict__.pop("info", None)
                self._data_dir_root, self._data_dir = str(self.root), str(self.folder)
                remove(home / BUILDING)
        if not limit:
            remove(home / WORK)  # Not before: a mistyped command must not cost days of it.

    def _new_info(self, limit: int | None) -> tfds.core.DatasetInfo:
        info, home = self._info(), self.builder_configs.get(self.configs[0].name, self.builder_config)
        info.set_file_format(copies.OURS)
        info.as_proto.config_name, info.as_proto.config_description = home.name, home.description or ""
        if limit:
            info.as_proto.description += f"\n\nThis copy is cut short, to {limit} examples a split."
        return info

    def _write_manifest(self, folder: Location, limit: int | None) -> None:
        if index := {split: rows for split, rows in self.generation.rows.items() if rows}:
            write_text(folder / INDEX, json.dumps(index))
        described = self.describe(folder)
        recipe = digest(self.recipe(), limit) if limit else self.recipe()
        sizes = file_sizes(self._new) | file_sizes(folder)
        manifest = {
            "version": FORMAT_VERSION,
            "recipe": recipe,
            "fingerprint": recipe,
            "changes": self.changes,
            "source": digest(self.source),
            "limit": limit,
            "skipped": self.generation.skipped,
            "files": {name: size for name, size in sizes.items() if name != INFO},  # Copies add to that one.
        }
        write_text(folder / MANIFEST, json.dumps(manifest | described, indent=2, default=str))
        # Where TFDS looks up the default config of a builder that it has no code for.
        default = {"default_config_name": self.BUILDER_CONFIGS[0].name}
        write_text(self.root / self.name / ".config" / "metadata.json", json.dumps(default))

    def _generate_splits(
        self, dl_manager: tfds.download.DownloadManager, download_config: tfds.download.DownloadConfig
    ) -> Sequence[tfds.core.SplitInfo]:
        if self.generation.is_on_beam:
            splits = super()._generate_splits(dl_manager, download_config)
            self.generation.hear_from_workers()
            return splits
        folder, generators = self._shard_folder(), self._split_generators(dl_manager).items()
        splits = [self.generation.write(split, examples, self.info, folder) for split, examples in generators]
        if not any(split.num_examples for split in splits):
            raise ValueError("every file is corrupt or gave no example, so there is nothing to store")
        return [split for split in splits if split.num_examples]

    def _shard_folder(self) -> Location:
        """Shards go straight to a bucket, since they may not fit on this machine."""
        return self._new if isinstance(self._new, Url) else Path(self.data_dir)

    def _get_filename_template(self, split_name: str) -> tfds.core.ShardedFileTemplate:
        return super()._get_filename_template(split_name).replace(data_dir=str(self._shard_folder()))

    def _example_writer(self) -> copies.ShardWriter:
        return copies.ShardWriter(self.info.file_format)

    def _log_download_bytes(self) -> None:
        """TFDS would print the name of a folder that is about to go."""

    _log_download_done = _log_download_bytes
