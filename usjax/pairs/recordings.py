"""A folder of multi-angle recordings that one dataset of pairs can be formed from."""

import dataclasses
import math
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from usjax.acquisition import Acquisition
from usjax.enhancement.requirements import TOLERANCE, straightest_wave
from usjax.geometry import Grid
from usjax.io import archives
from usjax.io.channels.loading import load
from usjax.io.errors import FileError, concerning
from usjax.pairs.geometry import Geometry

_latest = threading.local()
"""The file that each thread has open, since opening a compressed one unpacks all its frames."""


@dataclasses.dataclass(frozen=True)
class RecordingFile:
    """A file of plane waves. `name` is its path within the source, and `stamp` changes when it does."""

    path: Path
    name: str
    stamp: str
    acquisition: Acquisition
    shape: tuple[int, ...]


def find_recordings(
    folder: Path, suffixes: Sequence[str], options: Mapping[str, Any], apart: Sequence[Path]
) -> tuple[list[RecordingFile], list[FileError]]:
    """The recordings that `usjax.load` reads with `options`, outside `apart`, and the unusable files."""
    files, unreadable = [], []
    for member in archives.files(str(folder.resolve()), tuple(suffix.lower() for suffix in suffixes)):
        path = Path(member.path)
        if any(path.resolve().is_relative_to(other.resolve()) for other in apart):
            continue
        try:
            recording = load(path, **options)
            with concerning(path):
                straightest_wave(recording.acquisition)
                if np.ptp(recording.acquisition.angles) == 0:
                    raise ValueError("has one angle, and a target needs several")
        except FileError as error:
            unreadable.append(error)
            continue
        name = path.relative_to(folder.resolve()).as_posix()
        files.append(RecordingFile(path, name, member.stamp, recording.acquisition, recording.channels.shape))
    if not files:
        why = unreadable[-1] if unreadable else f"outside the maps, no file ends in {', '.join(suffixes)}"
        raise ValueError(f"{folder} holds no recording that can be used: {why}")
    return files, unreadable


def read_frame(path: Path, stamp: str, options: dict[str, Any], frame: int) -> tuple[np.ndarray, Acquisition]:
    if getattr(_latest, "key", None) != (path, stamp, options):
        _latest.recording, _latest.key = load(path, **options), (path, stamp, options)
    return _latest.recording.channels[frame], _latest.recording.acquisition


def check_alike(first: RecordingFile, file: RecordingFile) -> None:
    """One pair of maps must hold for every file."""

    def traits(acquisition: Acquisition) -> dict[str, tuple[Any, float]]:
        probe = acquisition.probe
        return {
            "probe": (probe.positions, 1e-5),
            "centre frequency": (np.log([probe.center_frequency]), 5 * TOLERANCE),  # It may be an estimate.
            "set of angles": (np.sort(acquisition.angles), 1e-3),
        }

    theirs = traits(file.acquisition)
    for name, (values, slack) in traits(first.acquisition).items():
        if values.shape != theirs[name][0].shape or np.abs(values - theirs[name][0]).max() > slack:
            raise ValueError(f"{file.path} has another {name} than {first.path}: build a dataset for each")


def shared_grid(files: Sequence[RecordingFile], settings: Geometry) -> Grid:
    """Where `settings` give no size, it spans the aperture and the depths that every record holds."""
    acquisition = files[0].acquisition
    wavelength, across = float(acquisition.wavelength), np.asarray(acquisition.probe.positions)[:, 0]
    depths = np.array([_depths(file) for file in files])
    top = settings.top_mm * 1e-3
    if "top_mm" not in settings.model_dump(exclude_defaults=True):
        top = max(top, depths[:, 0].max())
    sizes = {
        "top_mm": 1e3 * top,
        "rows": settings.rows or math.floor((depths[:, 1].min() - top) / (settings.pixel_z * wavelength)) + 1,
        "columns": settings.columns or round(np.ptp(across) / (settings.pixel_x * wavelength)) + 1,
    }
    if sizes["rows"] < 32:
        raise ValueError(
            f"the records share no depths below {1e3 * top:.3g} mm: check top_mm and start times"
        )
    grid = settings.model_copy(update=sizes).grid_for(wavelength)
    return Grid(grid.x + (across.min() + across.max()) / 2, grid.z)


def _depths(file: RecordingFile) -> np.ndarray:
    """The first and the last that all of a file's waves record."""
    acquisition, start = file.acquisition, np.asarray(file.acquisition.start_times)
    end = start.min() + (file.shape[-1] - 1) / acquisition.sampling_frequency
    return np.array([start.max(), end]) * float(acquisition.sound_speed) / 2
