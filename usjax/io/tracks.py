"""Points that a user gives, and the tables of what became of them."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from usjax import tracking
from usjax.io.atomic import replacing
from usjax.io.cines import Cine
from usjax.io.errors import PathLike, reading
from usjax.io.hdf5 import creating_ours
from usjax.io.tables import read_table

FORMAT = "usjax tracks"


@dataclasses.dataclass(frozen=True)
class Motion:
    """What is measured from a cine, as `tracks.h5` holds it. Lengths are in pixels if there is no spacing,
    and velocities per frame if there are no times."""

    frames: np.ndarray
    times: np.ndarray | None
    spacing: tuple[float, float] | None
    aspect: float
    positions: np.ndarray
    confidence: np.ndarray
    displacement: np.ndarray
    velocity: np.ndarray
    strain_tensor: np.ndarray
    principal_strains: np.ndarray
    contour: np.ndarray | None = None
    contour_confidence: np.ndarray | None = None
    global_strain: np.ndarray | None = None
    segment_strain: np.ndarray | None = None

    @classmethod
    def of(
        cls, cine: Cine, frames: np.ndarray, tracks: tracking.Tracks, nodes: int, segments: int
    ) -> "Motion":
        """From tracks of `nodes` scattered points and then any contour, through the file's `frames`."""
        positions, contour = np.split(np.asarray(tracks.positions), [nodes], axis=1)
        confidence, contour_confidence = np.split(np.asarray(tracks.confidence), [nodes], axis=1)
        tensor = tracking.strain_tensor(positions, (cine.aspect, 1), confidence=confidence)
        along = []
        if contour.size:
            strain = tracking.longitudinal_strain(contour, (cine.aspect, 1), segments=segments)
            along = [contour, contour_confidence, *strain]
        moved = tracking.displacement(positions, cine.spacing)
        speed = tracking.velocity(positions, cine.times, cine.spacing)
        measured = moved, speed, tensor, tracking.principal_strains(tensor)
        return cls(frames, cine.times, cine.spacing, cine.aspect, positions, confidence, *measured, *along)

    @property
    def units(self) -> tuple[str, str]:
        return "m" if self.spacing else "px", "frame" if self.times is None else "s"

    def strains(self) -> dict[str, np.ndarray]:
        """Each strain curve by name. Over the nodes, it is the median of those that have a tensor."""
        medians = np.ma.median(np.ma.masked_invalid(self.principal_strains), axis=1).filled(np.nan)
        curves = dict(zip(("least_principal", "greatest_principal"), medians.T, strict=True))
        if self.global_strain is None or self.segment_strain is None:
            return curves
        segments = {f"segment_{index}": curve for index, curve in enumerate(self.segment_strain.T, 1)}
        return {"global_longitudinal": self.global_strain} | segments | curves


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


def save_motion(path: PathLike, motion: Motion, *, settings: Mapping[str, Any] | None = None) -> None:
    with creating_ours(path, FORMAT, vars(motion), settings) as file:
        length, time = motion.units
        file["displacement"].attrs["unit"], file["velocity"].attrs["unit"] = length, f"{length}/{time}"


def save_tracks_table(path: PathLike, motion: Motion) -> None:
    """A line for each frame and node."""
    length, time = motion.units
    columns = _clock(motion) | {"node": np.arange(motion.positions.shape[1])[None]}
    for name, values in [
        ("{}", motion.positions),
        (f"displacement_{{}}_{length}", motion.displacement),
        (f"velocity_{{}}_{length}_per_{time}", motion.velocity),
        ("strain_{}", np.diagonal(motion.strain_tensor, axis1=2, axis2=3)),
    ]:
        columns |= {name.format("row"): values[..., 0], name.format("column"): values[..., 1]}
    _write(path, columns | {"strain_shear": motion.strain_tensor[..., 0, 1], "confidence": motion.confidence})


def save_strain_table(path: PathLike, motion: Motion) -> None:
    """A line for each frame."""
    _write(path, _clock(motion) | {name: curve[:, None] for name, curve in motion.strains().items()})


def _clock(motion: Motion) -> dict[str, np.ndarray]:
    return {"frame": motion.frames[:, None]} | (
        {} if motion.times is None else {"time_s": motion.times[:, None]}
    )


def _write(path: PathLike, columns: dict[str, np.ndarray]) -> None:
    table = np.stack(np.broadcast_arrays(*columns.values()), axis=-1).reshape(-1, len(columns))
    with replacing(path) as (draft,):
        np.savetxt(draft, table, "%.7g", ",", header=",".join(columns), comments="")
