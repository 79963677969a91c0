"""Runs scored on one split of a stored dataset: a section of a report."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from usjax._core.records import Record
from usjax.evaluation.scores import Models, Networks, Scores, evaluate, rf_images
from usjax.geometry import Grid
from usjax.io.locations import PathLike, locate
from usjax.io.models import References, Setup, load_enhancer, stored_setup
from usjax.metrics.regions import Region
from usjax.training.interface import Dataset, Source, Subset, marks_of, names_of
from usjax.training.runs import data_fingerprint, trained_on
from usjax.training.tasks.survey import Survey


@dataclasses.dataclass(frozen=True)
class Closeup:
    """Measurements in one image.

    Attributes:
        index: The image's position in its section.
        outlines: The regions to draw. The first of each group is zoomed, and the rest are its background.
        measurements: By kind of region, records that each begin with their `row`, `x_mm` and `z_mm`.
    """

    index: int
    outlines: Sequence[Sequence[Region]]
    measurements: Mapping[str, list[Record]]


@dataclasses.dataclass(frozen=True)
class Section:
    """One split's part of a report: the scores, with the models and the examples that they came from.

    Attributes:
        regions: Each example's body region, or nothing if the dataset has none.
        shown: The examples to picture. By default, the first ones.
        setup, network, references: As `evaluate` takes them.
    """

    title: str
    models: Models
    examples: Source
    setup: Setup | None
    scores: Scores
    regions: Sequence[str] = ()
    shown: Sequence[int] = (0, 1)
    closeups: Sequence[Closeup] = ()
    network: Networks = None
    references: References | None = None

    @property
    def grid(self) -> Grid | None:
        """The images' grid, or None for pairs that have no probe."""
        return self.setup.grid if self.setup else None

    def rf_images(self, index: int) -> dict[str, np.ndarray]:
        """One example's normalised RF image in each row of the scores."""
        return rf_images(self.models, self.examples[index], self.setup, self.network, self.references)

    @property
    def names(self) -> list[str]:
        return names_of(self.examples) or [str(index) for index in range(len(self.examples))]

    def groups(self) -> Iterator[tuple[str, Scores]]:
        """The scores of all images, and then of each body region if there are several."""
        yield "all", self.scores
        if len(regions := sorted(set(self.regions))) > 1:
            yield from ((region, self.scores.take(np.array(self.regions) == region)) for region in regions)


def score_split(
    runs: Mapping[str, PathLike],
    dataset: Dataset,
    split: str,
    title: str,
    *,
    unseen_only: bool = False,
    network: Networks = None,
) -> Section:
    """Score the best model of each of `runs`, a dict from a row's name to a workdir.

    Images that any of the runs trained on are refused, or with `unseen_only` left out for all of them.
    `network` is as for `evaluate`.
    """
    source = dataset.split(split)
    names, seen = names_of(source), {folder: trained_on(locate(folder)) for folder in runs.values()}
    if not names:
        raise ValueError(
            "this needs examples with names, as a stored dataset and `Dataset.from_pairs` have: "
            "otherwise use `evaluate`"
        )
    marks = marks_of(source)
    kept = [index for index, own in enumerate(marks) if not any(own & each for each in seen.values())]
    if len(kept) < len(names):
        culprits = " or ".join(
            str(folder) for folder, each in seen.items() if any(own & each for own in marks)
        )
        problem = f"{culprits} trained on {len(names) - len(kept)} of the {len(names)} images of {title}"
        if not (kept and unseen_only):
            fix = ", or leave those out with `unseen_only`" if kept else ""
            raise ValueError(f"{problem}: choose another split{fix}")
        title += f", without the {len(names) - len(kept)} images trained on"
    models, examples = {row: load_enhancer(folder) for row, folder in runs.items()}, Subset(source, kept)
    labels = getattr(source, "rows", None)
    regions = [labels[index].get("region", "") for index in kept] if labels else []
    setup, references = stored_setup(dataset.folder), None
    if setup is None and dataset.fingerprint != data_fingerprint(locate(next(iter(runs.values())))):
        references = Survey(dataset.splits.get("train") or source).references()  # They have their own units.
    scores = evaluate(models, examples, setup, network=network, references=references)
    return Section(title, models, examples, setup, scores, regions, network=network, references=references)
