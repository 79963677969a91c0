"""What our builders add to TFDS's: checked settings, and a fingerprint of all that decides the data."""

import dataclasses
import functools
import hashlib
import importlib
import inspect
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds

from usjax.training.config import checked

RECORD, VERSION = "usjax.json", 1


@dataclasses.dataclass(eq=False)
class BuilderConfig(tfds.core.BuilderConfig):
    settings: Any = None


class Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Writes `array_record` unless told otherwise, which needs no TensorFlow.

    `changes` are made to the config's settings. By default they are those of the stored dataset.

    Attributes:
        advance: Called after each unit of the `workload`.
    """

    def __init__(
        self, *, changes: Mapping[str, Any] | None = None, file_format: Any = "array_record", **options: Any
    ) -> None:
        self._changes = changes
        self.advance: Callable[[], Any] = lambda: None
        super().__init__(file_format=file_format, **options)

    @property
    def changes(self) -> dict[str, Any]:
        stored = read_record(Path(self.data_dir)).get("changes", {})
        return dict(stored if self._changes is None else self._changes)

    @functools.cached_property
    def settings(self) -> Any:
        defaults = self.builder_config.settings
        return checked(type(defaults), defaults.model_dump() | self.changes)

    def download_and_prepare(self, **options: Any) -> None:
        """As in TFDS, but without looking online for a copy, and without passing off stale data."""
        if (
            self.data_path.exists()
            and read_record(Path(self.data_dir)).get("fingerprint") != self.fingerprint()
        ):
            raise ValueError(f"{self.data_dir} is stale: replace it with `usjax dataset build`")
        offline = tfds.download.DownloadConfig(try_download_gcs=False)
        super().download_and_prepare(**{"download_config": offline} | options)

    def _download_and_prepare(self, *arguments: Any, **options: Any) -> None:
        super()._download_and_prepare(*arguments, **options)
        record = {"version": VERSION, "fingerprint": self.fingerprint(), "changes": self.changes}
        (Path(self.data_dir) / RECORD).write_text(json.dumps(record, indent=2), encoding="utf-8")

    def sources(self) -> str:
        """Text that changes with whatever the data is made from, besides the settings."""
        return ""

    def workload(self) -> tuple[int, int]:
        """How many units of work the build has, and about how many bytes it writes."""
        return 0, 0

    def fingerprint(self) -> str:
        parts = [self.name, str(self.version), self.settings.model_dump(mode="json"), self.sources()]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def read_record(folder: Path) -> dict[str, Any]:
    """The fingerprint and changes of the dataset in `folder`. Empty if there is none."""
    record = json.loads((folder / RECORD).read_bytes()) if (folder / RECORD).exists() else {}
    if (version := record.get("version", VERSION)) > VERSION:
        raise ValueError(
            f"{folder} has version {version} of the format, and we read {VERSION}: upgrade usjax"
        )
    return record


def source_digest(*modules: str) -> str:
    """A hash of the code of modules and packages: it is the source of simulated data."""
    digest = hashlib.sha256()
    for name in modules:
        file = Path(inspect.getfile(importlib.import_module(name)))
        for path in sorted(file.parent.rglob("*.py")) if file.stem == "__init__" else [file]:
            digest.update(path.read_text(encoding="utf-8").encode())
    return digest.hexdigest()
