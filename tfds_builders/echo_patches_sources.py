"""The three sources of patches. Each is the settings of one kind of dataset, and makes its examples."""

import collections
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from tfds_builders import echo_patches_labels as labels
from tfds_builders.echo_patches_labels import Example
from tfds_builders.splits import SPLITS
from usjax._core.settings import Seed, Settings
from usjax.io import FileError, concerning, load_cine
from usjax.io.cines.pictures import PICTURES
from usjax.io.patches import load_patches
from usjax.io.tables import read_table
from usjax.simulation import random_heart
from usjax.tracking.radiofrequency import is_radiofrequency
from usjax.tracking.sector import check_moving
from usjax.tracking.trackability import cut_windows, eight_bit

NOTES = {".csv", ".txt", ".md", ".json"}
Count = Annotated[int, Field(ge=2)]


class Simulated(Settings, frozen=True):
    """Numbers of subjects, and the most patches from each."""

    train: PositiveInt = 300
    validation: NonNegativeInt = 24
    test: NonNegativeInt = 48
    patches: Count = 250
    seed: Seed = 0

    def provenance(self) -> dict[str, Any]:
        return {"simulated": True, "rule": True, "labelled_by": labels.TRUE_ERROR}

    def files(self) -> list[Path]:
        return []

    def subjects(self) -> dict[str, list[Any]]:
        # Each split has its own range of seeds, clear of the small ones that experiments use.
        return {
            split: [(3 * self.seed + number + 1) * 2**32 + index for index in range(getattr(self, split))]
            for number, split in enumerate(SPLITS)
        }

    def examples(self, subject: int) -> Iterator[Example]:
        rng = np.random.default_rng([subject, 2])
        heart = random_heart(
            subject, frames=labels.STEPS + 1, start=rng.random(), difficulty=rng.random() ** 0.5
        )
        return labels.by_true_error(heart, rng, self.patches)


class Stored(Settings, frozen=True):
    source: str | None = None

    def folder(self, holding: str) -> Path:
        if self.source is None:
            raise ValueError(
                f"this dataset is made from your files: give --source, a folder of {holding}, "
                "to `usjax dataset build`"
            )
        if not (folder := Path(self.source).expanduser()).is_dir():
            raise FileError(folder, f"is not a folder of {holding}")
        return folder


class Pickles(Stored, frozen=True):
    """The authors' files. Their test script scores class 0, so that is taken to mean trackable."""

    trackable: Literal[0, 1] = 0

    def provenance(self) -> dict[str, Any]:
        by = f"the makers of the pickles, whose class {self.trackable} is taken as trackable"
        return {"simulated": False, "rule": False, "labelled_by": by, "trackable_class": self.trackable}

    def files(self) -> list[Path]:
        folder = self.folder("train.pickle, validation.pickle and test.pickle")
        folder = nested if (nested := folder / "speckle_detection_dataset").is_dir() else folder
        if not (folder / "train.pickle").is_file():
            raise FileError(folder, "holds no train.pickle")
        return [path for split in SPLITS if (path := folder / f"{split}.pickle").is_file()]

    def subjects(self) -> dict[str, list[Any]]:
        """The files name no subjects, so each counts as one, and the authors' splits stand."""
        return {path.stem: [path] for path in self.files()}

    def examples(self, subject: Path) -> Iterator[Example]:
        for target, complementary, label in zip(*load_patches(subject), strict=True):
            yield {"target": target, "complementary": complementary, "label": int(label == self.trackable)}


class Cines(Stored, frozen=True):
    """A folder with a cine, or a folder of cines, for each subject. `labels` is a CSV file in it."""

    labels: str = "labels.csv"
    validation: Annotated[float, Field(gt=0, lt=0.5)] = 0.15
    test: Annotated[float, Field(ge=0, lt=0.5)] = 0.2
    patches: Count = 400
    seed: Seed = 0

    def provenance(self) -> dict[str, Any]:
        rule = self._table() is None
        by = labels.CONSISTENCY if rule else "the table given with the cines"
        return {"simulated": False, "rule": rule, "labelled_by": by}

    def files(self) -> list[Path]:
        cines = [cine for subject in self._cines().values() for cine in subject]
        files = [file for cine in cines for file in (_entries(cine) if cine.is_dir() else [cine])]
        return files + ([table] if (table := self._table()) else [])

    def subjects(self) -> dict[str, list[Any]]:
        everyone = list(self._cines().values())
        order = np.random.default_rng(self.seed).permutation(len(everyone))
        held = np.ceil(np.array([self.validation, self.test]) * len(everyone)).astype(int).cumsum()
        if held[-1] >= len(everyone):
            raise FileError(
                self.folder("cines"),
                f"has too few subjects ({len(everyone)}) to keep some apart for each split",
            )
        validation, test, train = ([everyone[i] for i in part] for part in np.split(order, held))
        return {"train": train, "validation": validation, "test": test}

    def examples(self, subject: dict[Path, list[dict[str, Any]]]) -> Iterator[Example]:
        for path, rows in subject.items():
            cine = load_cine(path)
            with concerning(path):
                if is_radiofrequency(cine.frames):
                    raise ValueError("holds RF images, and patches are cut from B-mode cines")
                check_moving(cine.frames[:, *cine.region])
                # Names are burned in around the sector and over it, and a window may reach them.
                frames, sector = eight_bit(cine.frames) * cine.sector, cine.sector
                if not rows:
                    rng = np.random.default_rng(self.seed)
                    yield from labels.by_consistency(frames, sector, rng, self.patches)
                yield from (_labelled(frames, sector, row) for row in rows)

    def _table(self) -> Path | None:
        path = self.folder("cines") / self.labels
        return path if path.exists() or self.labels != "labels.csv" else None

    def _cines(self) -> dict[str, dict[Path, list[dict[str, Any]]]]:
        """By subject, each cine with the rows that label it."""
        folder, found = self.folder("cines"), collections.defaultdict[str, Any](dict)
        if table := self._table():
            owners: dict[Path, str] = {}
            for row in read_table(table, cine=Path, frame=int, row=float, column=float, size=int, label=int):
                steps, cine = Path(os.path.relpath(folder / row["cine"], folder)).parts, folder / row["cine"]
                if not steps or steps[0] == ".." or not cine.exists():
                    raise FileError(table, f"names the cine '{row['cine']}', which is not in {folder}")
                subject, cine = row.get("subject") or steps[0], cine.resolve()
                if owners.setdefault(cine, subject) != subject:
                    raise FileError(table, f"gives {row['cine']} to two subjects")
                found[subject].setdefault(cine, []).append(row)
        else:
            for entry in _entries(folder):
                inside = _entries(entry) if entry.is_dir() else [entry]
                pictures = all(path.suffix.lower() in PICTURES for path in inside)
                found[entry.name] = {cine: [] for cine in ([entry] if pictures else inside)}
        return dict(sorted(found.items()))


def _entries(folder: Path) -> list[Path]:
    return sorted(
        path for path in folder.iterdir() if path.name[0] != "." and path.suffix.lower() not in NOTES
    )


def _labelled(frames: np.ndarray, sector: np.ndarray, row: dict[str, Any]) -> Example:
    count, rows, columns = frames.shape
    limits = {
        "frame": (0, count - 2),
        "row": (0, rows - 1),
        "column": (0, columns - 1),
        "size": (12, 48),
        "label": (0, 1),
    }
    for name, (low, high) in limits.items():
        if not low <= row[name] <= high:
            raise ValueError(f"is labelled with a {name} of {row[name]}, which must be from {low} to {high}")
    centre = np.array([row["row"], row["column"]])
    if not cut_windows(sector, centre[None], row["size"]).any():
        raise ValueError(
            f"is labelled at row {centre[0]:g}, column {centre[1]:g}, which is outside the sector or on "
            "writing: correct or remove that label"
        )
    return labels.pair(frames[row["frame"] :], centre, row["size"], row["label"])
