"""Measuring contrast, resolution and speckle in a file of images."""

import dataclasses
import math
import statistics
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

import usjax
from usjax.io.channels.summary import Parameter, assumption_notes
from usjax.io.locations import PathLike
from usjax.workflows.options import ROIOptions, Selection
from usjax.workflows.recordings import stored_assumptions
from usjax.workflows.rois import read_rois

Rows: TypeAlias = dict[str, list[dict[str, float | None]]]


@dataclasses.dataclass(frozen=True)
class Measurements:
    """What `measure` found.

    Attributes:
        rows: For `lesions`, `points` and `speckle`, if there are any: a row for each ROI in each frame. It
            has `frame`, `x_mm` and `z_mm`, and then the measures by name. None is a width that the ROI or
            the image's edge cuts off, or that the pixels are too coarse for.
        assumed: What was estimated or left at a default when the images were formed, such as a sound speed.
        input: For the output of `enhance`, the same measurements before enhancing, row for row.
    """

    rows: Rows
    assumed: list[Parameter] = dataclasses.field(default_factory=list)
    input: "Measurements | None" = None

    @property
    def notes(self) -> list[str]:
        """The sentences that the command prints on what was assumed."""
        return assumption_notes(self.assumed)

    def means(self, kind: str, frame: int) -> dict[str, float | None]:
        """Each measure's mean over one frame's ROIs of a kind, leaving out those where it is None."""
        rows = [row for row in self.rows[kind] if row["frame"] == frame]
        names = [name for name in self.rows[kind][0] if name not in ("frame", "x_mm", "z_mm")]
        columns = {name: [value for row in rows if (value := row[name]) is not None] for name in names}
        return {name: statistics.fmean(column) if column else None for name, column in columns.items()}


def measure(file: PathLike, rois: ROIOptions, *, frames: Selection | None = None) -> Measurements:
    """Measure contrast, resolution and speckle in images.

    Args:
        file: The output of `beamform` or `enhance`, or a PICMUS image.
        rois: The regions of interest.
        frames: An index, a list of them or a slice. By default, all.
    """
    images, regions = usjax.io.load_images(file, frames=frames), read_rois(rois)

    def rows_of(envelope: Callable[[int], np.ndarray]) -> Rows:
        rows: Rows = {}
        for frame in images.frames:
            for kind, values in regions.measure(envelope(frame), images.grid):
                finite = {name: value if math.isfinite(value) else None for name, value in values.items()}
                rows.setdefault(kind, []).append({"frame": frame, **finite})
        return rows

    with usjax.io.concerning(file), np.errstate(all="ignore"):  # A blank ROI measures as None.
        before = Measurements(rows_of(images.input_envelope)) if images.input_envelope else None
        return Measurements(rows_of(images.envelope), stored_assumptions(images.settings), before)
