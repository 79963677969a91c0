"""The paper's Table 1 for any dataset of pairs: how many images there are, and how echogenic."""

from collections.abc import Sequence
from typing import TypeAlias, cast

import numpy as np

from usjax.io.datasets.stored import Split
from usjax.io.pairs import IMAGES
from usjax.pairs.images import echogenicity
from usjax.training.interface import Dataset

Levels: TypeAlias = tuple[str, int, float, float, float, float]
"""A group's name and size, then the mean and standard deviation in dB of its inputs and of its targets."""

PUBLISHED = {
    "Dataset": (20_000, 4.65, 9.93, -3.83, 12.28),
    "Abdomen": (6599, 5.43, 9.38, -3.08, 11.45),
    "Carotids": (3294, 2.99, 10.25, -5.77, 13.35),
    "Breast": (3291, 4.28, 10.50, -4.64, 12.96),
    "Lower limbs": (2616, 6.34, 9.57, -0.87, 11.40),
    "Upper limbs": (2110, 3.99, 10.78, -3.93, 13.03),
    "Back": (2090, 3.93, 9.08, -5.43, 11.27),
}
"""Table 1 of Viñals and Thiran (2023), in the form that `table` gives."""


def groups(dataset: Dataset) -> dict[str, list[tuple[Split, int]]]:
    """The source and index of each example, once, by its region, or else its subject, or else its split."""
    found: dict[str, dict[str, tuple[Split, int]]] = {}
    for split, source in cast(dict[str, Split], dataset.splits).items():
        for index, row in enumerate(source.rows):
            group = str(row.get("region", row.get("subject", split)))
            found.setdefault(group, {})[row["name"]] = source, index
    return {group: list(examples.values()) for group, examples in found.items()}


def table(dataset: Dataset, reference: float = 1.0) -> list[Levels]:
    """The levels of the whole dataset, and then of each of its `groups`.

    Args:
        reference: The amplitude that reads 0 dB, in pairs that no maps have normalised.
    """
    moments = {
        group: [_moments(*each, reference) for each in examples]
        for group, examples in groups(dataset).items()
    }
    in_vitro = "phantom" if "phantom" in dataset.splits else None
    whole = [each for group, values in moments.items() if group != in_vitro for each in values]
    rows = [("Dataset", whole), *sorted(moments.items(), key=lambda group: (-len(group[1]), group[0]))]
    return [(name, len(values), *_pooled(values)) for name, values in rows if values]


def _moments(source: Split, index: int, reference: float) -> list[list[float]]:
    levels = source.rows[index].get("echogenicity")  # Only beamformed pairs are stored with it.
    levels = levels or echogenicity(np.stack([source[index][image] for image in IMAGES]) / reference)
    return [levels[image] for image in IMAGES]


def _pooled(moments: Sequence[list[list[float]]]) -> tuple[float, float, float, float]:
    means, variances = np.moveaxis(np.array(moments), -1, 0)
    return tuple(np.column_stack([means.mean(0), np.sqrt(variances.mean(0) + means.var(0))]).ravel().tolist())
