"""Pairs from a folder of your own multi-angle recordings."""

import dataclasses
import functools
import inspect
import math
import re
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds
from pydantic import BeforeValidator, PositiveInt

import usjax
from tfds_builders import archives, maps
from tfds_builders.base import BuilderConfig, digest
from tfds_builders.geometry import Geometry, Pixels
from tfds_builders.pairs import PairBuilder, Survey
from tfds_builders.workshop import Item
from usjax.enhancement.requirements import TOLERANCE, straightest_wave
from usjax.io.errors import FileError, concerning

SHARES = {"validation": 0.1, "test": 0.2}
"""Of the subjects, unless the settings name them."""
Words = Annotated[tuple[str, ...], BeforeValidator(lambda given: list(map(str, np.ravel(given))))]
_latest = threading.local()
"""The file that each thread has open, since opening a compressed one unpacks all its frames."""


class Recordings(Geometry, frozen=True):
    """By default the grid spans the aperture, down to the end of the shortest record."""

    rows: Pixels | None = None  # type: ignore[assignment]
    columns: Pixels | None = None  # type: ignore[assignment]
    subject: re.Pattern = re.compile("^([^/]+)/")
    validation: Words | None = None
    test: Words | None = None
    seed: int = 0
    frame_step: PositiveInt = 1
    suffixes: Words = (".h5", ".hdf5", ".uff", ".mat", ".npz", ".npy")
    load: dict[str, Any] = {}  # noqa: RUF012
    maps: str | None = None
    simulated_frames: PositiveInt = 8


@dataclasses.dataclass(frozen=True)
class _File:
    path: Path
    name: str
    stamp: str
    acquisition: usjax.Acquisition
    shape: tuple[int, ...]


class RecordedRf(PairBuilder):
    """Normalised RF images of your own recordings: the plane wave nearest 0°, and the sum of all waves."""

    VERSION = tfds.core.Version("1.0.0")
    NEEDS_SOURCE = True
    BUILDER_CONFIGS = (
        BuilderConfig(
            name="subject", description="Your recordings, split by subject.", settings=Recordings()
        ),
    )
    LABELS: ClassVar = {
        "name": tfds.features.Text(doc="The file's path within the source, `#`, and the frame's number."),
        "subject": tfds.features.Text(doc="Who or what was imaged."),
    }
    ABOUT: ClassVar = {"license": "That of the recordings that it was built from."}

    def _survey(self) -> Survey:
        settings = self.settings
        if len(self.source) > 1 or not Path(self.source[0]).is_dir():
            raise ValueError(f"--source must be one folder on this machine, not {', '.join(self.source)}")
        if not settings.maps:
            raise ValueError(f"give --maps FOLDER, with recordings of uniform speckle, or {maps.OPTIONS}")
        if unknown := set(settings.load) - {*inspect.signature(usjax.load).parameters} - {"path"}:
            raise ValueError(f"unknown setting 'load.{min(unknown)}': use the options of usjax.load")
        unreadable: list[FileError] = []
        apart = [Path(self.data_dir_root) / self.name, Path(settings.maps)]
        files = self._files(Path(self.source[0]), apart, unreadable)
        speckle = self._files(Path(settings.maps), [], unreadable) if Path(settings.maps).is_dir() else []
        for file in files + speckle:
            _check_alike(files[0], file)
        subjects = {file.name: _subject(file, settings.subject) for file in files}
        splits = _split(set(subjects.values()), settings)
        examples = [
            item
            for file in files
            for subject in [subjects[file.name]]
            for item in self._items(file, {"subject": subject}, {"subject": [splits[subject]]})
        ]
        grid, first = _grid(files, settings), files[0]
        if speckle:
            frames = [item for file in speckle for item in self._items(file, {}, {})]
            used = maps.Maps(f"{len(frames)} frames of recorded speckle", frames)
        else:
            count = settings.simulated_frames
            used = maps.chosen(settings.maps, count, examples, first.acquisition, grid, first.shape[-1])
        notes = [f"Found {len(examples)} frames in {len(files)} files"]
        notes += [
            f"Subjects for {split}: {', '.join(sorted(name for name in splits if splits[name] == split))}"
            for split in ("train", *SHARES)
            if split in splits.values()
        ]
        described = settings.load.get("describe")
        method = [settings.load, described and Path(described).read_text(encoding="utf-8")]
        return Survey(
            first.acquisition, grid, method, examples, used, [*notes, f"Maps: {used.origin}"], unreadable
        )

    def _files(self, folder: Path, apart: Sequence[Path], unreadable: list[FileError]) -> list[_File]:
        files, suffixes = [], self.settings.suffixes
        for member in archives.files(str(folder.resolve()), tuple(suffix.lower() for suffix in suffixes)):
            path = Path(member.path)
            if any(path.resolve().is_relative_to(other.resolve()) for other in apart):
                continue
            try:
                recording = usjax.load(path, **self.settings.load)
                with concerning(path):
                    straightest_wave(recording.acquisition)
                    if np.ptp(recording.acquisition.angles) == 0:
                        raise ValueError("has one angle, and a target needs several")
            except FileError as error:
                unreadable.append(error)
                continue
            name = path.relative_to(folder.resolve()).as_posix()
            files.append(_File(path, name, member.stamp, recording.acquisition, recording.channels.shape))
        if not files:
            why = unreadable[-1] if unreadable else f"outside the maps, no file ends in {', '.join(suffixes)}"
            raise ValueError(f"{folder} holds no recording that can be used: {why}")
        return files

    def _items(self, file: _File, labels: dict[str, str], splits: dict[str, list[str]]) -> list[Item]:
        read = functools.partial(_read, file.path, file.stamp, self.settings.load)
        return [
            Item(
                {"name": f"{file.name}#{frame}"} | labels, file.stamp, functools.partial(read, frame), splits
            )
            for frame in range(0, file.shape[0], self.settings.frame_step)
        ]


def _read(
    path: Path, stamp: str, options: dict[str, Any], frame: int
) -> tuple[np.ndarray, usjax.Acquisition]:
    if getattr(_latest, "key", None) != (path, stamp, options):
        _latest.recording, _latest.key = usjax.load(path, **options), (path, stamp, options)
    return _latest.recording.channels[frame], _latest.recording.acquisition


def _check_alike(first: _File, file: _File) -> None:
    """One pair of maps must hold for every file."""

    def traits(acquisition: Any) -> dict[str, tuple[Any, float]]:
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


def _subject(file: _File, pattern: re.Pattern) -> str:
    if not (match := pattern.search(file.name)):
        raise ValueError(
            f"{file.name} names no subject: give each subject a folder, or --set subject=PATTERN, a regular "
            "expression that finds the subject in a file's path, such as '^[^_]+'"
        )
    return match[match.lastindex or 0]


def _split(subjects: set[str], settings: Recordings) -> dict[str, str]:
    splits: dict[str, str] = {}
    for split in SHARES:
        for subject in getattr(settings, split) or ():
            if subject not in subjects or splits.setdefault(subject, split) != split:
                known = ", ".join(sorted(subjects))
                raise ValueError(f"{split} cannot have {subject!r}: name each at most once, from {known}")
    rest = sorted(subjects - set(splits), key=lambda subject: digest(settings.seed, subject))
    for split, share in SHARES.items():
        if getattr(settings, split) is None:
            for _ in range(min(max(round(share * len(subjects)), 1), len(rest) - 1)):
                splits[rest.pop()] = split
    return splits | dict.fromkeys(rest, "train")


def _grid(files: Sequence[_File], settings: Recordings) -> usjax.Grid:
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
    return usjax.Grid(grid.x + (across.min() + across.max()) / 2, grid.z)


def _depths(file: _File) -> np.ndarray:
    """The first and the last that all of a file's waves record."""
    acquisition, start = file.acquisition, np.asarray(file.acquisition.start_times)
    end = start.min() + (file.shape[-1] - 1) / acquisition.sampling_frequency
    return np.array([start.max(), end]) * float(acquisition.sound_speed) / 2
