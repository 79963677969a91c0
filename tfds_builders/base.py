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


@dataclasses.dataclass(eq=False)
class BuilderConfig(tfds.core.BuilderConfig):
    settings: Any = None


class Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):
    """Writes `array_record` unless told otherwise, which needs no TensorFlow.

    Attributes:
        changes: To the config's settings.
        advance: Called after each unit of the `workload`.
    """

    def __init__(
        self, *, changes: Mapping[str, Any] | None = None, file_format: Any = "array_record", **options: Any
    ) -> None:
        self.changes = dict(changes or {})
        self.advance: Callable[[], Any] = lambda: None
        super().__init__(file_format=file_format, **options)

    @functools.cached_property
    def settings(self) -> Any:
        defaults = self.builder_config.settings
        return checked(type(defaults), defaults.model_dump() | self.changes)

    def download_and_prepare(self, **options: Any) -> None:
        """As in TFDS, but without looking online for a copy."""
        offline = tfds.download.DownloadConfig(try_download_gcs=False)
        super().download_and_prepare(**{"download_config": offline} | options)

    def sources(self) -> str:
        """Text that changes with whatever the data is made from, besides the settings."""
        return ""

    def workload(self) -> tuple[int, int]:
        """How many units of work the build has, and about how many bytes it writes."""
        return 0, 0

    def fingerprint(self) -> str:
        parts = [self.name, str(self.version), self.settings.model_dump(mode="json"), self.sources()]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def source_digest(*modules: str) -> str:
    """A hash of the code of modules and packages: it is the source of simulated data."""
    digest = hashlib.sha256()
    for name in modules:
        file = Path(inspect.getfile(importlib.import_module(name)))
        for path in sorted(file.parent.rglob("*.py")) if file.stem == "__init__" else [file]:
            digest.update(path.read_text(encoding="utf-8").encode())
    return digest.hexdigest()
