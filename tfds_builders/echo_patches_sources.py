"""The three sources of patches. Each is the settings of one kind of dataset, and makes its examples."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from usjax._core.settings import Seed, Settings
from usjax.io import FileError, concerning, load_cine
from usjax.io.archives import is_remote, local_folder
from usjax.io.cines.subjects import Row, cines_by_subject, entries
from usjax.io.datasets.stored import SPLITS
from usjax.io.patches import load_patches
from usjax.pairs import patches
from usjax.pairs.patches import Example
from usjax.simulation import random_heart

Count = Annotated[int, Field(ge=2)]


class Simulated(Settings, frozen=True):
    """Numbers of subjects, and the most patches from each."""

    train: PositiveInt = 300
    validation: NonNegativeInt = 24
    test: NonNegativeInt = 48
    patches: Count = 250
    seed: Seed = 0

    def provenance(self) -> dict[str, object]:
        return {"simulated": True, "rule": True, "labelled_by": patches.TRUE_ERROR}

    def stamps(self) -> list:
        return []

    def subjects(self) -> dict[str, list[int]]:
        # Each split has its own range of seeds, clear of the small ones that experiments use.
        return {
            split: [(3 * self.seed + number + 1) * 2**32 + index for index in range(getattr(self, split))]
            for number, split in enumerate(SPLITS)
        }

    def examples(self, subject: int) -> Iterator[Example]:
        rng = np.random.default_rng([subject, 2])
        heart = random_heart(
            subject, frames=patches.STEPS + 1, start=rng.random(), difficulty=rng.random() ** 0.5
        )
        return patches.by_true_error(heart, rng, self.patches)


class FromFiles(Settings, frozen=True):
    source: str | None = None

    def folder(self, holding: str) -> Path:
        if self.source is None:
            raise ValueError(
                f"this dataset is made from your files: give `source`, a folder of {holding}, "
                "to `usjax dataset build`"
            )
        if not (folder := local_folder(self.source)).is_dir():
            raise FileError(folder, f"is not a folder of {holding}")
        return folder

    def files(self) -> list[Path]:
        raise NotImplementedError

    def stamps(self) -> list:
        """JSON that changes with the files. For a URL it is the same on every machine."""
        files = self.files()
        if is_remote(self.source or ""):
            return [self.folder("files").parent.name]
        return [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files]


class Pickles(FromFiles, frozen=True):
    """The authors' files. Their test script scores class 0, so that is taken to mean trackable."""

    trackable: Literal[0, 1] = 0

    def provenance(self) -> dict[str, object]:
        by = f"the makers of the pickles, whose class {self.trackable} is taken as trackable"
        return {"simulated": False, "rule": False, "labelled_by": by, "trackable_class": self.trackable}

    def files(self) -> list[Path]:
        folder = self.folder("train.pickle, validation.pickle and test.pickle")
        folder = nested if (nested := folder / "speckle_detection_dataset").is_dir() else folder
        if not (folder / "train.pickle").is_file():
            raise FileError(folder, "holds no train.pickle")
        return [path for split in SPLITS if (path := folder / f"{split}.pickle").is_file()]

    def subjects(self) -> dict[str, list[Path]]:
        """The files name no subjects, so each counts as one, and the authors' splits stand."""
        return {path.stem: [path] for path in self.files()}

    def examples(self, subject: Path) -> Iterator[Example]:
        for target, complementary, label in zip(*load_patches(subject), strict=True):
            yield {"target": target, "complementary": complementary, "label": int(label == self.trackable)}


class Cines(FromFiles, frozen=True):
    """A folder with a cine, or a folder of cines, for each subject. `labels` is a CSV file in it."""

    labels: str = "labels.csv"
    validation: Annotated[float, Field(gt=0, lt=0.5)] = 0.15
    test: Annotated[float, Field(ge=0, lt=0.5)] = 0.2
    patches: Count = 400
    seed: Seed = 0

    def provenance(self) -> dict[str, object]:
        rule = self._table() is None
        by = patches.CONSISTENCY if rule else "the table given with the cines"
        return {"simulated": False, "rule": rule, "labelled_by": by}

    def files(self) -> list[Path]:
        cines = [
            cine for subject in cines_by_subject(self.folder("cines"), self._table()) for cine in subject
        ]
        files = [file for cine in cines for file in (entries(cine) if cine.is_dir() else [cine])]
        return files + ([table] if (table := self._table()) else [])

    def stamps(self) -> list:
        """With the rules' wording, so that patches which earlier rules blanked or labelled are cut again."""
        return [*super().stamps(), patches.BLANKING] + ([] if self._table() else [patches.CONSISTENCY])

    def subjects(self) -> dict[str, list[dict[Path, list[Row]]]]:
        everyone = cines_by_subject(self.folder("cines"), self._table())
        order = np.random.default_rng(self.seed).permutation(len(everyone))
        held = np.ceil(np.array([self.validation, self.test]) * len(everyone)).astype(int).cumsum()
        if held[-1] >= len(everyone):
            raise FileError(
                self.folder("cines"),
                f"has too few subjects ({len(everyone)}) to keep some apart for each split",
            )
        validation, test, train = ([everyone[i] for i in part] for part in np.split(order, held))
        return {"train": train, "validation": validation, "test": test}

    def examples(self, subject: dict[Path, list[Row]]) -> Iterator[Example]:
        for path, rows in subject.items():
            cine = load_cine(path)
            with concerning(path):
                yield from patches.from_cine(cine, rows, np.random.default_rng(self.seed), self.patches)

    def _table(self) -> Path | None:
        path = self.folder("cines") / self.labels
        return path if path.exists() or self.labels != "labels.csv" else None
