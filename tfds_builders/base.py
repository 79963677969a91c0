"""What our builders add to TFDS's, which reuse whatever has the right name and delete before they rebuild.

Here a dataset is reused only if it was made from the same settings and source, and is replaced only by one
that is whole. Code is no part of that test: a change that alters the data raises the builder's `VERSION`, and
each version has a folder of its own.
"""

import dataclasses
import functools
import hashlib
import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
import tensorflow_datasets as tfds
from flax import traverse_util

from tfds_builders import tfrecords
from tfds_builders.shards import shard_name, writing
from usjax._core.settings import checked
from usjax.io.errors import check_version, reading

RECORD, VERSION = "usjax.json", 1
# None of these names is a version, so TFDS never takes them for datasets.
LOCK, STAGING, WORK, REPLACED, KEPT = ".lock", ".building", ".work", ".replaced", "kept-"


@dataclasses.dataclass(eq=False)
class BuilderConfig(tfds.core.BuilderConfig):
    settings: Any = None


@dataclasses.dataclass(frozen=True)
class Job:
    """How a build runs.

    Attributes:
        skip_corrupt: Leave out files that cannot be read, instead of failing.
        beam: Options of an Apache Beam pipeline to run on, such as `["--runner=FlinkRunner"]`. With none in
            the list, it is Beam's local runner. With None, this process does the work.
        on_progress: Called with the work done and the work in all, only if there is any.
        on_note: Called with each line that the user should read.
    """

    skip_corrupt: bool = False
    beam: Sequence[str] | None = None
    on_progress: Callable[[int, int], Any] = lambda done, total: None
    on_note: Callable[[str], Any] = lambda line: None


class Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Writes `array_record`, which needs no TensorFlow.

    Args:
        changes: To the config's settings. By default, those of the stored dataset.
        source: The path or URL that the data is made from, or several.
        file_format: With "tfrecord", `download_and_prepare` writes that as well.

    Attributes:
        advance: Called after each unit of the `workload`.
    """

    NEEDS_SOURCE = ON_BEAM = False
    ONE_BUILD = False
    """Whether the configs are splittings of the same examples, so that one build makes them all."""

    def __init__(
        self,
        *,
        changes: Mapping[str, Any] | None = None,
        source: Any = None,
        job: Job | None = None,
        file_format: Any = None,
        **options: Any,
    ) -> None:
        self._changes, self.job, self._stored_info = changes, job or Job(), None
        several = isinstance(source, list | tuple)
        self.source = [str(each) for each in (source if several else [source]) if each]
        self.advance: Callable[[], Any] = lambda: None
        self._tfrecord = tfds.core.FileFormat.from_value(file_format or "array_record").value == "tfrecord"
        super().__init__(**options)
        if read_record(self.folder):
            self._read_info()
        else:
            self.info.set_file_format("array_record", override=True)

    @property
    def folder(self) -> Path:
        return Path(self.data_dir)

    @property
    def changes(self) -> dict[str, Any]:
        return dict(read_record(self.folder).get("changes", {}) if self._changes is None else self._changes)

    @functools.cached_property
    def settings(self) -> Any:
        defaults = self.builder_config.settings
        return checked(
            type(defaults), defaults.model_dump() | traverse_util.unflatten_dict(self.changes, ".")
        )

    def sources(self) -> str:
        """Text that changes with whatever the data is made from, besides the settings."""
        return ""

    def workload(self) -> tuple[int, int]:
        """How many units of work the build has, and about how many bytes it writes."""
        return 0, 0

    def fingerprint(self) -> str:
        return digest(self.name, str(self.version), self.settings.model_dump(mode="json"), self.sources())

    def download_and_prepare(self, **options: Any) -> None:
        """As in TFDS, but without looking online for a copy, and without passing off stale data."""
        if not self.folder.exists():
            self.update()
        elif (self._changes is not None or self.source) and not self._is_current():
            raise ValueError(f"{self.folder} is stale: replace it with `usjax dataset build`")
        if self._tfrecord or options.get("file_format") in ("tfrecord", tfds.core.FileFormat.TFRECORD):
            self.add_tfrecords()
        self._read_info()

    @property
    def info(self) -> Any:
        return self._stored_info or super().info

    def _read_info(self) -> None:
        """TFDS would keep the code's shapes and formats over those that are stored."""
        self._stored_info = tfds.builder_from_directory(self.folder).info

    def update(self) -> None:
        """Build the dataset if it is missing or stale."""
        if self.job.beam is not None and not self.ON_BEAM:
            raise ValueError(f"{self.name} cannot be built on Beam: leave out --beam")
        if bool(self.source) != self.NEEDS_SOURCE:
            verb = "needs" if self.NEEDS_SOURCE else "takes no"
            raise ValueError(f"`usjax dataset build {self.name}` {verb} --source PATH")
        self.fingerprint()  # Refuse bad settings and sources before making any folder.
        folders = self.family()
        staging = folders[0].with_name(STAGING)
        with filelock.FileLock(folders[0].with_name(LOCK)):  # A second build waits, and finds its work done.
            for folder in folders:
                restore(folder.parent)
            remove(staging, *(folder.with_name(REPLACED) for folder in folders))
            if not self._is_current():
                try:
                    dropped = self._dropped()
                    for staged, folder in zip(self._stage(staging), folders, strict=True):
                        if spared := _replace(folder, staged, keep=dropped > 0):
                            self.job.on_note(
                                f"The source lacks {dropped} stored examples: {spared} keeps them"
                            )
                finally:
                    remove(staging)
                remove(folders[0].with_name(WORK))  # Not before: a mistyped command must not cost days of it.
            # Where TFDS looks up the default config of a builder that it has no code for.
            if not (default := folders[0].parents[1] / ".config" / "metadata.json").exists():
                default.parent.mkdir(exist_ok=True)
                default.write_text(json.dumps({"default_config_name": self.BUILDER_CONFIGS[0].name}))

    def add_tfrecords(self) -> None:
        with filelock.FileLock(self.family()[0].with_name(LOCK)):
            tfrecords.add(self.family())

    def family(self) -> list[Path]:
        """The folders that one build writes."""
        configs = self.BUILDER_CONFIGS if self.ONE_BUILD else [self.builder_config]
        return [self.folder.parents[1] / config.name / self.folder.name for config in configs]

    def _is_current(self) -> bool:
        return all(read_record(folder).get("recipe") == self.fingerprint() for folder in self.family())

    def _dropped(self) -> int:
        """How many stored examples the source no longer has."""
        return 0

    def _stage(self, staging: Path) -> list[Path]:
        """Write a whole dataset under `staging` for each of the `family`."""
        staged = type(self)(
            data_dir=staging, config=self.builder_config.name, changes=self.changes, source=self.source
        )
        self._begin(*self.workload())
        staged.advance, info, splits = self.advance, staged.info, []
        staged.folder.mkdir(parents=True)
        for split, examples in staged._split_generators(None).items():
            path = staged.folder / shard_name(self.name, split, 0, 1)
            with writing(path) as write:
                count = len([write(info.features.serialize_example(example)) for example in examples])
            splits.append(tfds.core.SplitInfo(split, [count], path.stat().st_size))
        info.set_splits(tfds.core.SplitDict(splits))
        info.write_to_directory(staged.folder)
        self._write_record(staged.folder)
        return [staged.folder]

    def _begin(self, units: int, size: int) -> None:
        tfrecords.require_space(self.family()[0].parent, size)
        done = iter(range(units + 1))
        if units:
            self.advance = lambda: self.job.on_progress(next(done), units)
            self.advance()

    def _write_record(self, folder: Path, **more: Any) -> None:
        """The `recipe` decides whether to rebuild. The `fingerprint` is what a run records of its data."""
        recipe = self.fingerprint()
        record = {"version": VERSION, "recipe": recipe, "fingerprint": recipe, "changes": self.changes}
        (folder / RECORD).write_text(json.dumps(record | more, indent=2, default=str), encoding="utf-8")


def read_record(folder: Path) -> dict[str, Any]:
    """The fingerprint and changes of the dataset in `folder`. Empty if there is none."""
    if not (folder / RECORD).exists():
        return {}
    with reading(folder / RECORD):
        record = json.loads((folder / RECORD).read_bytes())
        check_version(record["version"], VERSION)
        record["fingerprint"] = str(record["fingerprint"])
    return record


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()


def remove(*folders: Path) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


def restore(config: Path) -> None:
    """Put back the version of a config that a kill in the middle of `_replace` left aside."""
    old = config / REPLACED
    if read_record(old):
        folder = config / json.loads((old / "dataset_info.json").read_bytes())["version"]
        if not folder.exists():
            old.rename(folder)


def kept(config: Path) -> list[Path]:
    """Earlier builds of a config that hold examples which a later source lacked."""
    return sorted(config.glob(f"{KEPT}*"))


def _replace(folder: Path, new: Path, keep: bool) -> Path | None:
    """Put `new` in place. If the old data is to be kept, return where it is."""
    old, before = folder.with_name(REPLACED), read_record(folder)
    spared = folder.with_name(KEPT + before["fingerprint"][:8]) if keep and before else None
    folder.parent.mkdir(exist_ok=True)
    if folder.exists():
        folder.rename(old)
    new.rename(folder)
    if spared and not spared.exists():
        old.rename(spared)
    (old / RECORD).unlink(missing_ok=True)  # First, so that `restore` never meets half of it.
    remove(old)
    return spared
