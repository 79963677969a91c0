"""Building, opening and listing datasets by name."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import filelock
import tensorflow_datasets as tfds

from tfds_builders import tfrecords
from tfds_builders.base import LOCK, REPLACED, Builder, Job, kept, read_record, restore
from tfds_builders.echo_patches import EchoPatches
from tfds_builders.invivo_rf import InvivoRf
from tfds_builders.recorded_rf import RecordedRf
from tfds_builders.rf_pairs import RfPairs
from tfds_builders.simulated_probes import SimulatedProbes
from tfds_builders.simulated_rf import SimulatedRf
from tfds_builders.splits import INDEX, SPLITS, indexed
from usjax.training.interface import Dataset

BUILDERS = {
    builder.name: builder
    for builder in (SimulatedRf, SimulatedProbes, InvivoRf, RecordedRf, RfPairs, EchoPatches)
}
Folder = str | os.PathLike[str] | None


def data_root(data_dir: Folder = None) -> Path:
    """The absolute data folder. As in TFDS, the default is `$TFDS_DATA_DIR` or `~/tensorflow_datasets`."""
    return Path(data_dir or tfds.core.constants.get_default_data_dir()).expanduser().resolve()


def build(
    name: str,
    data_dir: Folder = None,
    settings: Mapping[str, Any] | None = None,
    *,
    source: Any = None,
    tfrecord: bool = False,
    **job: Any,
) -> Dataset:
    """Open the dataset `builder/config`, first building it if it is missing or stale.

    With neither `settings` nor `source`, whatever is stored is opened and never replaced.

    Args:
        name: Such as `simulated_rf/demo`. Without a config, the builder's first.
        data_dir: See `data_root`.
        settings: Changes to the config's settings. None keeps those of the stored dataset.
        source: The path or URL to build from, or several.
        tfrecord: Write TFRecord files as well, for `tfds.load`.
        job: The fields of `base.Job`: `skip_corrupt`, `beam`, `on_progress` and `on_note`.
    """
    if tfrecord:
        tfrecords.require_tensorflow()
    elif settings is None and not source and (stored := load(name, data_dir)):
        return stored
    kind, config = _lookup(name)
    if source and "source" in type(config.settings).model_fields:  # It keeps its path among its settings.
        folder, *more = source if isinstance(source, list | tuple) else [source]
        if more:
            raise ValueError(f"{name} is made from one path: give --source once")
        settings, source = {**(settings or {}), "source": str(folder)}, None
    builder = kind(
        data_dir=data_root(data_dir), config=config.name, changes=settings, source=source, job=Job(**job)
    )
    if settings is not None or source or not builder.folder.exists():
        builder.update()
    if tfrecord:
        builder.add_tfrecords()
    return _open(builder.folder, name, data_dir)


def load(name: str, data_dir: Folder = None, fingerprint: str | None = None) -> Dataset | None:
    """The stored version of a dataset that has `fingerprint`, or else the latest. None if there is none.

    The splits are `train`, `validation` and `test`, each a `splits.Split` for RF pairs. `invivo_rf/volunteer`
    adds `test_carotid`, `test_back` and `phantom`. `invivo_rf/carotid` and `invivo_rf/back` split the same
    images by region. Empty splits are left out.
    """
    folders = versions(name, data_dir)
    earlier = kept(folders[0].parent) if folders else []
    wanted = [folder for folder in [*earlier, *folders] if read_record(folder)["fingerprint"] == fingerprint]
    return _open((wanted or folders)[-1], name, data_dir) if folders else None


def versions(name: str, data_dir: Folder = None) -> list[Path]:
    """The folder of each stored version, the oldest first."""
    kind, config = _lookup(name)
    parent = data_root(data_dir) / kind.name / config.name
    if (parent / REPLACED).exists():
        home = parent.with_name(kind.BUILDER_CONFIGS[0].name) if kind.ONE_BUILD else parent
        with filelock.FileLock(home / LOCK):
            restore(parent)
    folders = [path for path in parent.glob("*") if tfds.core.Version.is_valid(path.name)]
    return sorted(filter(read_record, folders), key=lambda path: tfds.core.Version(path.name))


def catalog() -> dict[str, tuple[type[Builder], Any]]:
    """The builder and config of every full name."""
    return {
        f"{key}/{config.name}": (kind, config)
        for key, kind in BUILDERS.items()
        for config in kind.BUILDER_CONFIGS
    }


def _open(folder: Path, name: str, data_dir: Folder) -> Dataset:
    sources = tfds.builder_from_directory(folder).as_data_source()
    names = dict.fromkeys([*SPLITS, *sorted(map(str, sources))])
    splits = {name: sources[name] for name in names if name in sources}
    fingerprint = read_record(folder)["fingerprint"]
    named = indexed(folder, splits) if (folder / INDEX).exists() else splits
    return Dataset(named, fingerprint, folder, name, str(data_root(data_dir)))


def _lookup(name: str) -> tuple[type[Builder], Any]:
    for full_name, found in catalog().items():
        if name in (full_name, found[0].name):
            return found
    raise ValueError(f"unknown dataset {name!r}: choose from {', '.join(catalog())}")
