"""From acquisitions to shards, in steps that each leave a whole file, so that a killed build loses little.

An acquisition is beamformed to a *piece*. Pieces are averaged into the maps, or normalised and packed into a
shard, and then deleted. Every file is named by a hash of all that decides it, so none can be stale.
"""

import contextlib
import dataclasses
import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import usjax
from tfds_builders.base import digest
from tfds_builders.shards import writing
from usjax.enhancement import mean_level, straightest_wave
from usjax.io.errors import FileError
from usjax.io.models import SETUP_FILE, Setup, load_setup, save_setup
from usjax.io.outputs.atomic import replacing, write_text
from usjax.metrics.similarity import RANGE_DB

IMAGES = ("input", "target")


@dataclasses.dataclass(frozen=True)
class Item:
    """One acquisition.

    Attributes:
        labels: Its `name`, and its other features besides the images.
        stamp: JSON that changes with its channel data.
        read: Gives `(transmit, element, sample)` data and its `Acquisition`, or raises `FileError` if the
            file is corrupt. Beam must be able to pickle it.
        splits: For each config, the splits that it is in.
    """

    labels: dict[str, Any]
    stamp: Any
    read: Callable[[], tuple[Any, usjax.Acquisition]]
    splits: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)


Pieces = Iterable[Path | FileError]


@dataclasses.dataclass(frozen=True)
class Workshop:
    """The steps, which run alike in a thread and on a Beam worker.

    Attributes:
        folder: Where they write.
        recipe: A hash of how any acquisition is beamformed.
        features: Of a stored example.
    """

    folder: Path
    recipe: str
    grid: usjax.Grid
    features: Any
    skip_corrupt: bool

    def key(self, items: Sequence[Item], *more: Any) -> str:
        return digest(self.recipe, [(item.labels, item.stamp) for item in items], *more)

    def piece_path(self, item: Item) -> Path:
        return self.folder / f"{self.key([item])}.npy"

    def beamform(self, item: Item, device: Callable[[], Any] = contextlib.nullcontext) -> Path | FileError:
        """The piece of `item`, or why it is skipped. `device` is held only while beamforming."""
        if (path := self.piece_path(item)).exists():
            return path
        try:
            channels, acquisition = item.read()
        except FileError as error:
            if not self.skip_corrupt:
                raise FileError(error.path, f"{error.cause}. Replace it, or pass --skip-corrupt") from error
            return error
        with device():
            pair = form_pair(channels, acquisition, self.grid)
        write_text(
            path.with_suffix(".sum"), hashlib.sha256(np.ascontiguousarray(channels).data).hexdigest()[:16]
        )
        with replacing(path) as (draft,):
            np.save(draft, pair)
        return path

    def mean_maps(self, speckle: Sequence[Path], gauge: Sequence[Path] = ()) -> list[np.ndarray]:
        """The two maps of `speckle`, times the one gain that brings the median `gauge` input to 0 dB."""
        maps = [
            np.asarray(usjax.normalization_map((np.load(path, "r")[side] for path in speckle), self.grid))
            for side in range(2)
        ]
        levels = [float(mean_level(np.load(path)[0] / maps[0])) for path in gauge]
        return [np.float32(10 ** (np.median(levels or 0) / 20)) * each for each in maps]

    def save_maps(self, key: str, setup: Setup, skipped: list[str], checksums: list[str]) -> None:
        save_setup(self.folder / key, setup)
        self.finish(key, {"skipped": skipped, "checksums": checksums})

    def pack(self, key: str, items: Sequence[Item], pieces: Pieces, maps_key: str) -> None:
        """Write the shard `key` from the piece of each item."""
        setup, rows, skipped = load_setup(self.folder / maps_key), [], []
        maps = np.stack([setup.input_map, setup.target_map])
        with replacing(self.folder / key) as (draft,), writing(draft) as write:
            for item, piece in zip(items, pieces, strict=True):
                if isinstance(piece, FileError):
                    skipped.append(str(piece))
                    continue
                pair = np.load(piece) / maps
                write(self.features.serialize_example(item.labels | dict(zip(IMAGES, pair, strict=True))))
                rows.append(item.labels | {"echogenicity": echogenicity(pair), "checksum": checksum(piece)})
        self.finish(key, {"rows": rows, "skipped": skipped})
        self.discard(items)

    def discard(self, items: Iterable[Item]) -> None:
        for item in items:
            for suffix in (".npy", ".sum"):
                self.piece_path(item).with_suffix(suffix).unlink(missing_ok=True)

    def finish(self, key: str, receipt: dict[str, Any]) -> None:
        write_text(self.folder / f"{key}.json", json.dumps(receipt))

    def receipt(self, key: str) -> dict[str, Any] | None:
        """What a finished shard or pair of maps holds and lacks. None if it is still to be made."""
        path = self.folder / f"{key}.json"
        receipt = json.loads(path.read_bytes()) if path.exists() else None
        return None if receipt and receipt["skipped"] and not self.skip_corrupt else receipt

    def product(self, key: str, receipt: Mapping[str, Any]) -> Path:
        return self.folder / key if "rows" in receipt else self.folder / key / SETUP_FILE


def checksum(piece: Path) -> str:
    """Of the channel data behind a piece. The images' last digits vary between runs and machines."""
    return piece.with_suffix(".sum").read_text()


def form_pair(channels: Any, acquisition: usjax.Acquisition, grid: usjax.Grid) -> np.ndarray:
    """The RF image of the wave nearest 0°, and that of all the waves."""
    wave = straightest_wave(acquisition)
    one = usjax.beamform(channels[wave : wave + 1], acquisition.select(wave), grid)
    return np.stack([np.asarray(image).real for image in (one, usjax.beamform(channels, acquisition, grid))])


def echogenicity(pair: np.ndarray) -> dict[str, list[float]]:
    """The mean and variance of each image's B-mode, over the range that evaluation uses."""
    return dict(zip(IMAGES, np.round(np.asarray(_moments(pair), float), 4).tolist(), strict=True))


@jax.jit
def _moments(images: Any) -> jax.Array:
    levels = jnp.clip(usjax.bmode(images, reference=1.0), *RANGE_DB)
    return jnp.stack([levels.mean((1, 2)), levels.var((1, 2))], axis=1)
