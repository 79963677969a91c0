"""What the readers of points share."""

import dataclasses

import numpy as np
from jaxtyping import Float


@dataclasses.dataclass(frozen=True, eq=False)
class Drawing:
    """Points, with what their file says of them.

    Attributes:
        points: `(row, column)` pixels, in the file's order.
        frame: The frame that they were drawn on, counted from 0, if the file says.
        shapes: How many separate lines, or groups of points, they make.
        closed: Whether they were drawn as a polygon.
    """

    points: Float[np.ndarray, "point 2"]
    frame: int | None = None
    shapes: int = 1
    closed: bool = False


def one_position(name: str, positions: list[float]) -> int | None:
    """The slice or frame that all the points lie on. `name` is the file's word for it."""
    distinct = sorted({round(position) for position in positions})
    if len(distinct) > 1:
        listed = ", ".join(map(str, distinct[:5])) + ", ..." * (len(distinct) > 5)
        raise ValueError(f"has points from several slices or frames ({name} {listed}): draw them all on one")
    return distinct[0] if distinct else None
