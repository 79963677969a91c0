"""Our own HDF5 files: one kind for channel data, one for images, and one for Doppler maps."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping

import h5py
import jax
import numpy as np

from usjax.geometry import AnyGrid
from usjax.io.containers.opening import open_tree
from usjax.io.containers.tree import Tree
from usjax.io.errors import FileError, PathLike, check_version, reading
from usjax.io.locations import local_file
from usjax.io.outputs.atomic import replacing

CHANNELS, IMAGES, DOPPLER = "usjax channels", "usjax images", "usjax doppler"
VERSION = 1
CHANNELS_VERSION = 2
"""Of channel data with receive apertures or element delays, which a reader of version 1 would misread."""


@contextlib.contextmanager
def writing_images(
    path: PathLike,
    grid: AnyGrid,
    *,
    times: np.ndarray | None = None,
    settings: Mapping[str, object] | None = None,
    margin: np.ndarray | None = None,
) -> Iterator[Callable[..., None]]:
    """Yield a function that appends `(frame, z, x)` arrays by name, as in `write(image=..., envelope=...)`.

    Args:
        path: The file, which appears when the block ends.
        grid: Stored as `x` and `z`, or as `angles`, `radii` and `apex`.
        times: When each frame was taken.
        settings: How the images were made, kept as JSON in the attribute `settings`.
        margin: How far each pixel lies within the region that the waves insonify and the record covers, in
            metres. `usjax doppler` fades the images out as that falls to zero.
    """

    def write(**blocks: np.ndarray | jax.Array) -> None:
        for name, images in blocks.items():
            if images.shape[1:] != grid.shape:
                raise ValueError(f"{name} must be frames of shape {grid.shape}, but has shape {images.shape}")
            append(file, name, np.asarray(images))

    fields = dataclasses.asdict(grid) | {"times": times, "margin": margin}
    with creating_ours(path, IMAGES, fields, settings) as file:
        yield write


@contextlib.contextmanager
def creating(path: PathLike) -> Iterator[h5py.File]:
    """A new HDF5 file that appears when the block ends."""
    # Without buffers, a full disk fails the write that meets it. With them, it crashes a later clean-up.
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_sieve_buf_size(0)
    access.set_cache(0, 0, 0, 0.0)
    with replacing(path) as (draft,):
        file = h5py.File(h5py.h5f.create(bytes(draft), fapl=access))
        try:
            yield file
        except BaseException:
            with contextlib.suppress(OSError, RuntimeError):  # On a full disk, closing fails as well.
                file.close()
            raise
        try:
            file.close()
        except RuntimeError as error:
            raise OSError(str(error)) from error


def append(group: h5py.Group, name: str, frames: np.ndarray) -> None:
    """Add to the end of a dataset, which the first call creates."""
    if name not in group:
        shape = frames.shape[1:]
        group.create_dataset(name, (0, *shape), frames.dtype, maxshape=(None, *shape), chunks=(1, *shape))
    dataset = group[name]
    dataset.resize(len(dataset) + len(frames), axis=0)
    dataset[len(dataset) - len(frames) :] = frames


def format_of(path: PathLike) -> str | None:
    """The format that an HDF5 file declares. None if it declares none, or cannot be opened."""
    with contextlib.suppress(FileError), reading(path):
        if h5py.is_hdf5(local_file(path)):
            return open_tree(path).text("format")
    return None


def check_format(tree: Tree, wanted: str, version: int = VERSION) -> None:
    if (found := tree.text("format")) != wanted:
        raise ValueError(f"holds {found or 'other data'}, where {wanted} are needed")
    check_version(tree.number("version"), version)


@contextlib.contextmanager
def creating_ours(
    path: PathLike,
    kind: str,
    fields: Mapping[str, object],
    settings: Mapping[str, object] | None = None,
    version: int = VERSION,
) -> Iterator[h5py.File]:
    """A new file in one of our formats, which starts with those `fields` that are not None."""
    with creating(path) as file:
        text = json.dumps(dict(settings or {}), default=_plain)
        file.attrs.update(format=np.bytes_(kind), version=version, settings=text)
        file.update({name: np.asarray(value) for name, value in fields.items() if value is not None})
        yield file


def _plain(value: object) -> object:
    return value.tolist() if hasattr(value, "tolist") else str(value)
