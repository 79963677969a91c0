"""What to measure in an image."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated

from usjax.workflows.declaring import Help, Options
from usjax.workflows.options.values import PathLike, Rows


@dataclasses.dataclass(frozen=True)
class ROIOptions(Options):
    """The regions of interest (ROIs) to measure in an image.

    Attributes:
        phantom: A PICMUS phantom file, for all its targets.
        lesion_mm: An `(x, z, radius)` for each lesion. Its inner 80% is compared with a ring of equal area.
        background_mm: The `(x, z, radius)` of a disc to compare lesions with, in place of the ring.
        point_mm: An `(x, z)` for each point whose FWHM is wanted.
        speckle_mm: An `(x, z, width, height)` for each rectangle of uniform speckle.
        resolution_mm: The lateral resolution, which PICMUS's contrast needs.
    """

    phantom: Annotated[
        PathLike | None, Help("A PICMUS phantom file. All its targets are measured.", form="location")
    ] = None
    lesion_mm: Annotated[
        Rows | None, Help("A circular ROI for contrast, CNR and gCNR. May be repeated.", "X,Z,RADIUS", "rows")
    ] = None
    background_mm: Annotated[
        Sequence[float] | None,
        Help("A disc to compare lesions with, in place of a ring.", "X,Z,RADIUS", "numbers"),
    ] = None
    point_mm: Annotated[
        Rows | None, Help("A point target, for its FWHM. May be repeated.", "X,Z", "rows")
    ] = None
    speckle_mm: Annotated[
        Rows | None,
        Help("An ROI of uniform speckle, for its SNR and size. May be repeated.", "X,Z,WIDTH,HEIGHT", "rows"),
    ] = None
    resolution_mm: Annotated[float | None, Help("The lateral resolution, which PICMUS's contrast needs.")] = (
        None
    )
