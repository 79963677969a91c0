"""Where a config's datasets lie, and how a new one takes the place of the old.

A dataset is whole in `NEW` before the old one is touched, and is read from there until it is in place. So a
kill at any point leaves one whole dataset, even in a bucket, where a folder cannot be renamed.
"""

import contextlib
import hashlib
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import tensorflow_datasets as tfds

from usjax.io.datasets.shards import writing_file
from usjax.io.datasets.stored import INFO, MANIFEST, Stored
from usjax.io.locations import Location, PathLike, file_sizes, locate, remove

# None of these names is a version, so TFDS never takes them for datasets.
BUILDING, NEW, WORK, KEPT = ".building", ".new", ".work", "kept-"


def data_root(data_dir: PathLike | None = None) -> Location:
    """The absolute data folder. As in TFDS, the default is `$TFDS_DATA_DIR` or `~/tensorflow_datasets`."""
    return locate(data_dir or tfds.core.constants.get_default_data_dir()).expanduser().resolve()


def stored_in(*configs: Location) -> list[Stored]:
    """The datasets in these configs' folders: first those kept only for old runs, then by version."""
    folders: list[Location] = []
    for config in dict.fromkeys(configs):
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            folders += config.iterdir()
    ours = [
        each for each in folders if each.name.startswith((NEW, KEPT)) or tfds.core.Version.is_valid(each.name)
    ]
    found = filter(None, map(Stored.at, ours))
    return sorted(found, key=lambda each: (not is_kept(each), version_of(each), each.folder.name == NEW))


def is_kept(stored: Stored) -> bool:
    return stored.folder.name.startswith(KEPT)


def version_of(stored: Stored) -> tfds.core.Version:
    name = stored.folder.name
    return tfds.core.Version(name if tfds.core.Version.is_valid(name) else stored.info["version"])


def put_in_place(new: Stored, configs: Sequence[Location], note: Callable[[str], object]) -> None:
    """Replace that version of all the `configs` by `new`, which goes in the first. It can be run again.

    The old dataset is moved aside, unless the new one serves all its runs and has all its examples.
    """
    version = str(version_of(new))
    for folder in (config / version for config in reversed(configs)):
        old = Stored.at(folder)
        if old and not old.is_cut_short and not _supersedes(new, old):
            if not Stored.at(kept := _kept_folder(old)):
                discard(kept)
                move(folder, kept)
            note(
                f"The rebuilt dataset differs from the stored one, which is moved to {kept} for the runs "
                "that trained on it. Delete that folder when you no longer need them"
            )
        discard(folder)
    move(new.folder, configs[0] / version)


def _supersedes(new: Stored, old: Stored) -> bool:
    new_names, old_names = ({row["name"] for row in each.rows} for each in (new, old))
    return old.fingerprints.items() <= new.fingerprints.items() and old_names <= new_names


def _kept_folder(stored: Stored) -> Location:
    """Named for its examples and all its splittings, so that no two datasets share one."""
    identity = repr([stored.contents, sorted(stored.fingerprints.items())])
    return stored.folder.with_name(KEPT + hashlib.sha256(identity.encode()).hexdigest()[:8])


def move(folder: Location, to: Location) -> None:
    """Rename a dataset's folder. To or from a bucket, copy its files, with the manifest last."""
    if isinstance(folder, Path) and isinstance(to, Path):
        folder.rename(to)
        return
    for name in sorted(file_sizes(folder), key=lambda name: (name == MANIFEST, name == INFO)):
        with writing_file(to / name) as copy:
            file = folder / name
            shutil.move(file, copy) if isinstance(file, Path) else file.download(copy)
    discard(folder)


def discard(folder: Location) -> None:
    """Delete a dataset, so that no part of it ever passes for whole."""
    for place in (folder / MANIFEST, folder / INFO, folder):
        remove(place)


def require_space(folder: Location, size: int) -> None:
    if isinstance(folder, Path) and size > (free := shutil.disk_usage(folder).free):
        raise OSError(
            f"{folder} has {free / 1e9:.3g} GB free and needs {size / 1e9:.3g}: choose another `data_dir`"
        )
