"""A folder of multi-angle recordings that one dataset of pairs can be formed from."""

import collections
import contextlib
import dataclasses
import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Float, Num

from usjax.acquisition import Acquisition
from usjax.enhancement.requirements import TOLERANCE, straightest_wave
from usjax.geometry import Grid
from usjax.io import archives
from usjax.io.channels.descriptor import files_beside
from usjax.io.channels.loading import load
from usjax.io.channels.summary import Parameter, assumption_notes, assumptions
from usjax.io.errors import FileError, concerning
from usjax.io.locations import Location, locate
from usjax.pairs.geometry import Geometry

LoadOptions: TypeAlias = Mapping[str, Any]
"""Keyword arguments of `usjax.load`, each of its own type."""

_latest = threading.local()
"""The file that each thread has open, since opening a compressed one unpacks all its frames."""


@dataclasses.dataclass(frozen=True)
class RecordingFile:
    """A file of plane waves.

    Attributes:
        shape: Of its channel data: `(frame, transmit, element, sample)`.
        stamp: Changes when the file does, or one that its descriptor reads beside it.
        assumed: The parameters that were estimated or left at a default.
    """

    member: archives.Member
    acquisition: Acquisition
    shape: tuple[int, ...]
    stamp: str
    assumed: list[Parameter]


def find_recordings(
    source: str, suffixes: Sequence[str], options: LoadOptions, apart: Sequence[str]
) -> tuple[list[RecordingFile], list[FileError]]:
    """The recordings in or under a folder or a URL, and an error for each file that cannot be used.

    Args:
        options: Those of `usjax.load`.
        apart: Folders whose files are passed over.
    """
    files, unreadable = [], []
    members = list(archives.files(source, tuple(suffix.lower() for suffix in suffixes)))
    beside = {member.url: _beside(member, options) for member in members}
    settings_files = {str(file) for each in beside.values() for file in each}
    for member in members:
        if any(map(member.is_within, apart)) or member.url in settings_files:
            continue
        try:
            with _readable(member, options) as path, concerning(path):
                recording = load(path, **options)
                straightest_wave(recording.acquisition)
                if np.ptp(recording.acquisition.angles) == 0:
                    raise ValueError("has one angle, and a target needs several")
        except FileError as error:
            unreadable.append(error)
            continue
        stamp = member.stamp + "".join(map(_stamp, beside[member.url]))
        files.append(
            RecordingFile(
                member, recording.acquisition, recording.channels.shape, stamp, assumptions(recording)
            )
        )
    if not files:
        why = unreadable[-1] if unreadable else f"outside the maps, no file ends in {', '.join(suffixes)}"
        raise ValueError(f"{source} holds no recording that can be used: {why}")
    return files, unreadable


def read_frame(
    member: archives.Member, stamp: str, options: LoadOptions, frame: int
) -> tuple[Num[np.ndarray, "transmit element sample"], Acquisition]:
    with _readable(member, options) as path:
        if getattr(_latest, "key", None) != (key := (path, stamp, options)):
            _latest.recording, _latest.key = load(path, **options), key
        return _latest.recording.channels[frame], _latest.recording.acquisition


def assumed_in(files: Sequence[RecordingFile]) -> list[str]:
    """A sentence on what was assumed. Where a value differs between files, it gives the first's."""
    counts = collections.Counter(each.name for file in files for each in file.assumed)
    first = {each.name: each for file in reversed(files) for each in file.assumed}
    return assumption_notes(
        Parameter(name, first[name].value, f"{first[name].source}; {count} of {len(files)} files")
        for name, count in counts.items()
    )


def _beside(member: archives.Member, options: LoadOptions) -> list[Location]:
    return files_beside(member.url, options.get("describe"))


@contextlib.contextmanager
def _readable(member: archives.Member, options: LoadOptions) -> Iterator[Location]:
    """A local copy, unless the descriptor needs the recording's own folder."""
    if _beside(member, options):
        yield locate(member.url)
    else:
        with member.on_disk() as path:
            yield path


def _stamp(file: Location) -> str:
    return (
        f" {file.stat().st_size} {file.stat().st_mtime_ns}"
        if isinstance(file, Path)
        else f" {file.listed().version}"
    )


def check_alike(first: RecordingFile, file: RecordingFile) -> None:
    """Refuse a file whose probe, frequency or angles differ from the first's: all share one pair of maps."""

    def traits(acquisition: Acquisition) -> dict[str, tuple[np.ndarray, float]]:
        """Each with the most by which two files may differ in it."""
        probe = acquisition.probe
        return {
            "probe": (np.asarray(probe.positions), 1e-5),
            "centre frequency": (np.log([probe.center_frequency]), 5 * TOLERANCE),  # It may be an estimate.
            "set of angles": (np.sort(acquisition.angles), 1e-3),
        }

    theirs = traits(file.acquisition)
    for name, (values, slack) in traits(first.acquisition).items():
        if values.shape != theirs[name][0].shape or np.abs(values - theirs[name][0]).max() > slack:
            raise ValueError(
                f"{file.member.url} has another {name} than {first.member.url}: build a dataset for each"
            )


def shared_grid(files: Sequence[RecordingFile], settings: Geometry) -> Grid:
    """The grid of `settings`. A size that they leave out spans the aperture, or the shared depths."""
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


def _depths(file: RecordingFile) -> Float[np.ndarray, " 2"]:
    """The least and the greatest depth that all of a file's waves record."""
    acquisition, start = file.acquisition, np.asarray(file.acquisition.start_times)
    end = start.min() + (file.shape[-1] - 1) / acquisition.sampling_frequency
    return np.array([start.max(), end]) * float(acquisition.sound_speed) / 2
