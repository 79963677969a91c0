"""Points and tracks that a user gives, in CSV tables."""

import numpy as np
from jaxtyping import Float

from usjax.io.errors import PathLike, reading
from usjax.io.tables import read_table


def load_points(path: PathLike) -> Float[np.ndarray, "point 2"]:
    """`(row, column)` pixels from a CSV whose header names `row` and `column`, or `y` and `x`."""
    rows = read_table(path, {"x": "column", "y": "row"}, row=float, column=float)
    return np.array([[row["row"], row["column"]] for row in rows])


def load_true_tracks(path: PathLike) -> Float[np.ndarray, "frame node 2"]:
    """Positions in pixels, from a CSV file with the columns `frame`, `node`, `row` and `column`."""
    rows = read_table(path, frame=int, node=str, row=float, column=float)
    nodes = dict.fromkeys(row["node"] for row in rows)
    known = {(row["frame"], row["node"]): (row["row"], row["column"]) for row in rows}
    wanted = [(frame, node) for frame in range(len(rows) // len(nodes)) for node in nodes]
    with reading(path):
        if len(rows) != len(known) or known.keys() != set(wanted):
            raise ValueError("must give every node once in every frame, counting frames from 0")
    return np.array([known[key] for key in wanted]).reshape(-1, len(nodes), 2)
