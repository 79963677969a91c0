"""Pairs from a folder of your own multi-angle recordings."""

import functools
import inspect
import re
from typing import Annotated, ClassVar

import numpy as np
import tensorflow_datasets as tfds
from pydantic import BeforeValidator, PositiveInt

import usjax
from tfds_builders.base import BuilderConfig
from tfds_builders.pairs import PairBuilder, Survey
from usjax.beamforming.processing import PLAIN, Processing
from usjax.io.archives import is_remote
from usjax.io.datasets.pseudonyms import example_name, subject_codes
from usjax.io.locations import locate
from usjax.pairs import maps
from usjax.pairs.geometry import Geometry, Pixels
from usjax.pairs.maps import Item
from usjax.pairs.recordings import (
    RecordingFile,
    assumed_in,
    check_alike,
    find_recordings,
    read_frame,
    shared_grid,
)
from usjax.pairs.subjects import SHARES, split_subjects, subject_of

Words = Annotated[tuple[str, ...], BeforeValidator(lambda given: list(map(str, np.ravel(given))))]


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
    load: dict[str, object] = {}  # noqa: RUF012
    processing: Processing = PLAIN
    maps: str | None = None
    simulated_frames: PositiveInt = 8


class RecordedRf(PairBuilder):
    """Normalised RF images of your own recordings: the plane wave nearest 0°, and the sum of all waves."""

    VERSION = tfds.core.Version("2.0.0")
    MANUAL_DOWNLOAD_INSTRUCTIONS = "Put your recordings in `manual_dir`, with a folder for each subject."
    BUILDER_CONFIGS = (
        BuilderConfig(
            name="subject", description="Your recordings, split by subject.", settings=Recordings()
        ),
    )
    LABELS: ClassVar = {
        "name": tfds.features.Text(doc="A code for the file, `#`, and the frame's number."),
        "subject": tfds.features.Text(doc="A code for who or what was imaged."),
    }
    ABOUT: ClassVar = {"license": "That of the recordings that it was built from."}

    def _survey(self) -> Survey:
        settings, (source, *others) = self.settings, self.source
        if others or not _is_folder(source):
            raise ValueError(f"`source` must be one folder of recordings, not {', '.join(self.source)}")
        if not settings.maps:
            raise ValueError(f"give `maps` a folder of recordings of uniform speckle, or {maps.OPTIONS}")
        if unknown := set(settings.load) - {*inspect.signature(usjax.load).parameters} - {"path"}:
            raise ValueError(f"unknown setting 'load.{min(unknown)}': use the options of usjax.load")
        reading = settings.suffixes, settings.load
        files, unreadable = find_recordings(source, *reading, [str(self.root / self.name), settings.maps])
        speckle: list[RecordingFile] = []
        if _is_folder(settings.maps):
            speckle, more = find_recordings(settings.maps, *reading, [])
            unreadable += more
        for file in files + speckle:
            check_alike(files[0], file)
        subjects = {file.member.name: subject_of(file.member.name, settings.subject) for file in files}
        named = {split: getattr(settings, split) for split in SHARES}
        splits = split_subjects(set(subjects.values()), named, settings.seed)
        codes, config = subject_codes(subjects.items()), self.builder_config.name
        examples = [
            item
            for file in files
            for subject in [subjects[file.member.name]]
            for item in self._items(file, {"subject": codes[subject]}, {config: [splits[subject]]})
        ]
        grid, first = shared_grid(files, settings), files[0]
        if speckle:
            frames = [item for file in speckle for item in self._items(file, {}, {})]
            used = maps.Maps(f"{len(frames)} frames of recorded speckle", frames)
        else:
            count = settings.simulated_frames
            used = maps.chosen(settings.maps, count, examples, first.acquisition, grid, first.shape[-1])
        notes = [f"Found {len(examples)} frames in {len(files)} files", *assumed_in(files + speckle)]
        notes += [
            f"Subjects for {split}: {', '.join(sorted(name for name in splits if splits[name] == split))}"
            for split in ("train", *SHARES)
            if split in splits.values()
        ]
        described = settings.load.get("describe")
        method = [settings.load, described and locate(described).read_text(encoding="utf-8")]
        return Survey(
            first.acquisition,
            grid,
            method,
            examples,
            used,
            [*notes, f"Maps: {used.origin}"],
            unreadable,
            settings.processing,
        )

    def _items(self, file: RecordingFile, labels: dict[str, str], splits: dict[str, list[str]]) -> list[Item]:
        read = functools.partial(read_frame, file.member, file.stamp, self.settings.load)
        return [
            Item(
                {"name": example_name(file.member.name, frame), "file": file.member.name} | labels,
                file.stamp,
                functools.partial(read, frame),
                splits,
            )
            for frame in range(0, file.shape[0], self.settings.frame_step)
        ]


def _is_folder(place: str) -> bool:
    """A web server does not say, so a URL goes by its name."""
    return not place.lower().endswith(Recordings().suffixes) if is_remote(place) else locate(place).is_dir()
