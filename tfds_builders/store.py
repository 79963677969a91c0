"""Building and opening datasets.

TFDS reuses whatever has the right name, and deletes a dataset before it rebuilds it. Here a dataset is reused
only if its fingerprint matches, and is replaced only by one that is whole.
"""

import contextlib
import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import filelock
import tensorflow_datasets as tfds

from tfds_builders.base import Builder, read_record
from tfds_builders.simulated_rf import SimulatedRf
from tfds_builders.splits import indexed
from usjax.training.task import Dataset

BUILDERS = {builder.name: builder for builder in (SimulatedRf,)}
Folder = str | os.PathLike[str] | None


def data_root(data_dir: Folder = None) -> Path:
    """The absolute data folder. As in TFDS, the default is `$TFDS_DATA_DIR` or `~/tensorflow_datasets`."""
    return Path(data_dir or tfds.core.constants.get_default_data_dir()).expanduser().resolve()


def build(
    name: str,
    data_dir: Folder = None,
    settings: Mapping[str, Any] | None = None,
    *,
    on_progress: Callable[[int, int], Any] = lambda done, total: None,
) -> Dataset:
    """Open the dataset `builder/config`, first building it if it is missing or stale.

    Args:
        name: Such as `simulated_rf/demo`. Without a config, the builder's first.
        data_dir: See `data_root`.
        settings: Changes to the config's settings. With None, a stored dataset is never replaced.
        on_progress: Called with the work done and the work in all, only if there is any.
    """
    if settings is None and (stored := load(name, data_dir)):
        return stored
    folder = _folder(name, data_dir)
    # Neither name is a version, so TFDS never takes these folders for datasets.
    staging, old = folder.with_name(".building"), folder.with_name(".replaced")
    _builder(name, staging, settings or {}).fingerprint()  # Refuse bad settings before making any folder.
    with filelock.FileLock(folder.with_name(".lock")):  # A second build waits, and finds its work done.
        if old.exists() and not folder.exists():  # Killed between the two renames below.
            old.rename(folder)
        _remove(staging, old)
        record = read_record(folder)
        changes = record.get("changes", {}) if settings is None else settings
        builder = _builder(name, staging, changes)
        if record.get("fingerprint") != builder.fingerprint():
            try:
                _generate(builder, on_progress)
                if folder.exists():
                    folder.rename(old)
                Path(builder.data_dir).rename(folder)
                _remove(old)
            finally:
                _remove(staging)
        return _open(folder)


def load(name: str, data_dir: Folder = None, fingerprint: str | None = None) -> Dataset | None:
    """The stored version of a dataset that has `fingerprint`, or else the latest. None if there is none.

    The splits are `train`, `validation` and `test`, each a `splits.Split`. Those of `invivo_rf/volunteer`
    also include `test_carotid`, `test_back` and `phantom`. `invivo_rf/carotid` and `invivo_rf/back` split the
    same images by region. Empty splits are left out.
    """
    folders = [path for path in _folder(name, data_dir).parent.glob("[0-9]*.*.*") if read_record(path)]
    folders.sort(
        key=lambda path: (read_record(path)["fingerprint"] == fingerprint, tfds.core.Version(path.name))
    )
    return _open(folders[-1]) if folders else None


def _generate(builder: Builder, on_progress: Callable[[int, int], Any]) -> None:
    units, size = builder.workload()
    root = Path(builder.data_dir_root).parent
    if size > (free := shutil.disk_usage(root).free):
        raise OSError(
            f"{root} has {free / 1e9:.1f} GB free and needs {size / 1e9:.1f}: choose another --data-dir"
        )
    done = iter(range(units + 1))
    builder.advance = lambda: on_progress(next(done), units)
    builder.advance()
    tfds.disable_progress_bar()
    with contextlib.redirect_stdout(None):  # TFDS announces a download.
        builder.download_and_prepare()
    # Where TFDS looks up the default config of a builder that it has no code for.
    shutil.copytree(
        Path(builder.data_dir).parents[1] / ".config", root.parent / ".config", dirs_exist_ok=True
    )


def _open(folder: Path) -> Dataset:
    splits = tfds.builder_from_directory(folder).as_data_source()
    return Dataset(indexed(folder, splits), read_record(folder)["fingerprint"], folder)


def _lookup(name: str) -> tuple[type[Builder], Any]:
    known = {
        f"{key}/{config.name}": (kind, config)
        for key, kind in BUILDERS.items()
        for config in kind.BUILDER_CONFIGS
    }
    for full_name, found in known.items():
        if name in (full_name, found[0].name):
            return found
    raise ValueError(f"unknown dataset {name!r}: choose from {', '.join(known)}")


def _folder(name: str, data_dir: Folder) -> Path:
    kind, config = _lookup(name)
    return data_root(data_dir) / kind.name / config.name / str(kind.VERSION)


def _builder(name: str, root: Path, changes: Mapping[str, Any]) -> Builder:
    kind, config = _lookup(name)
    return kind(data_dir=root, config=config.name, changes=changes)


def _remove(*folders: Path) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
