"""The options of `track`. `usjax --help` reads this module, so it imports neither NumPy nor JAX."""

import dataclasses
import math
from typing import Annotated, Literal

from usjax.workflows.declaring import Help, OptionError, Options
from usjax.workflows.options import PathLike, Rows, Selection, Span

TrackingMethod = Annotated[
    Literal["flow", "block-matching"], Help("How to track: dense optical flow, or block matching.")
]


@dataclasses.dataclass(frozen=True)
class CineOptions(Options):
    """How to read a cine.

    Attributes:
        frames: Which to use, in rising order. Strain is measured from the first.
        pixel_mm: The `(height, width)` of a pixel, in place of the file's spacing.
        frame_rate: In place of the file's times.
        rf: The NIfTI file holds RF images, not grey levels.
    """

    frames: Annotated[
        Selection | None,
        Help("The frames to use, counted from 0. Points refer to the first of them.", "FROM:TO", "selection"),
    ] = None
    pixel_mm: Annotated[Span | None, Help("A pixel's size, in place of the file's.", "HEIGHT WIDTH")] = None
    frame_rate: Annotated[float | None, Help("The frame rate, in place of the file's times.", "HZ")] = None
    rf: Annotated[bool, Help("The NIfTI file holds RF images, not grey levels.")] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        given = [value for value in (*(self.pixel_mm or ()), self.frame_rate) if value is not None]
        if not all(1e-9 < value < math.inf for value in given):
            raise OptionError("`pixel_mm` and `frame_rate` must be positive")


@dataclasses.dataclass(frozen=True)
class NodeOptions(Options):
    """Which points of a cine to track.

    Attributes:
        count: The most nodes to choose.
        mask: A picture or NIfTI file: nodes are chosen where it is set.
        nodes: A CSV file of `row,column`: these nodes are tracked instead.
        contour: For longitudinal strain: a CSV file of `row,column` along the wall, or the wall's mask.
        label: The value to take from masks that have several.
        segments: How many parts of equal length the contour has.
        landmarks: In place of a contour: the two ends of the mitral valve and the apex, as `(row, column)`.
        draw: Click those landmarks in a window.
        view: Which apical view this is. The segments are then the standard ones, by name.
        mirrored: The view's left and right are swapped, as with the left ventricle on the left in `a4c`.
    """

    count: Annotated[int, Help("The most nodes to choose.", min=1, max=10_000)] = 100
    mask: Annotated[
        PathLike | None,
        Help("A picture or NIfTI mask. Nodes are chosen where it is not zero.", form="location"),
    ] = None
    nodes: Annotated[
        PathLike | None, Help("A CSV of row,column: track these nodes instead.", form="location")
    ] = None
    contour: Annotated[
        PathLike | None,
        Help("For longitudinal strain: a CSV of row,column along the wall, or its mask.", form="location"),
    ] = None
    label: Annotated[int | None, Help("The value to take from masks that have several.")] = None
    segments: Annotated[int, Help("How many equal lengths the wall is cut into.", min=1, max=24)] = 6
    landmarks: Annotated[
        Rows | None,
        Help(
            "Fit the wall to the two ends of the mitral valve and the apex, in the first frame.",
            "ROW,COLUMN ROW,COLUMN ROW,COLUMN",
            "landmarks",
        ),
    ] = None
    draw: Annotated[bool, Help("Click the three landmarks in a window.")] = False
    view: Annotated[
        Literal["a4c", "a2c", "a3c"] | None,
        Help("Name the segments for the apical four-chamber, two-chamber or long-axis view."),
    ] = None
    mirrored: Annotated[bool, Help("With --view: left and right are swapped from the usual display.")] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mask and self.nodes:
            raise OptionError("give `mask` or `nodes`, not both")
        walls = self.given().keys() & {"contour", "landmarks", "draw"}
        if len(walls) > 1:
            raise OptionError("give only one of `contour`, `landmarks` and `draw`")
        if self.view and not walls:
            raise OptionError("`view` needs a wall: give `landmarks`, `draw` or `contour`")
        if self.view and self.segments != 6:
            raise OptionError("a standard `view` has six segments: leave out `segments`")
        if self.mirrored and not self.view:
            raise OptionError("`mirrored` needs a `view`")
