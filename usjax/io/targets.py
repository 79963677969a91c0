"""The regions of interest (ROIs) to measure in an image, from a PICMUS phantom file."""

import dataclasses

import numpy as np

from usjax.io.channels.readers.picmus import GROUP
from usjax.io.containers.opening import open_tree
from usjax.io.errors import PathLike, reading
from usjax.metrics import Disc, Rectangle


@dataclasses.dataclass(frozen=True)
class Targets:
    """What a phantom holds, in metres. `resolution` is the margin that PICMUS leaves round a lesion."""

    lesions: tuple[Disc, ...] = ()
    points: tuple[tuple[float, float], ...] = ()
    speckle: tuple[Rectangle, ...] = ()
    resolution: float | None = None


def load_targets(path: PathLike) -> Targets:
    """Read the lesions, points and speckle regions of a PICMUS phantom file.

    PICMUS fills unused fields with dummies, which are left out: sizes of zero, or one point beside lesions.
    """
    with reading(path):
        tree = open_tree(path)
        if f"{GROUP}/phantom_xPts" not in tree:
            raise ValueError("is not a PICMUS phantom")

        def rows(*names: str) -> list[list[float]]:
            columns = [tree.optional(f"{GROUP}/phantom_{name}") for name in names]
            found = [column.ravel() for column in columns if column is not None]
            return np.transpose(found).tolist() if len(found) == len(names) else []

        lateral, axial = (
            tree.number(f"{GROUP}/phantom_{axis}Resolution", 0.0) for axis in ("lateral", "axial")
        )
        lesions = [
            Disc((x, z), diameter / 2)
            for x, z, diameter in rows("occlusionCenterX", "occlusionCenterZ", "occlusionDiameter")
            if diameter
        ]
        speckle = [
            Rectangle((x, z), 2 * across * lateral, 2 * down * axial)
            for x, z, across, down in rows("RoiCenterX", "RoiCenterZ", "RoiPsfTimeX", "RoiPsfTimeZ")
            if across * lateral and down * axial
        ]
        points = [(x, z) for x, z in rows("xPts", "zPts") if z]
        points = [] if lesions and len(points) == 1 else points
        return Targets(tuple(lesions), tuple(points), tuple(speckle), lateral or None)
