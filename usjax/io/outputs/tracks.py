"""Tracks and strain, as HDF5 and as CSV tables."""

from collections.abc import Mapping

import numpy as np

from usjax.io.errors import PathLike
from usjax.io.outputs.atomic import replacing
from usjax.io.outputs.hdf5 import creating_ours
from usjax.tracking.motion import Motion

FORMAT = "usjax tracks"


def save_motion(path: PathLike, motion: Motion, *, settings: Mapping[str, object] | None = None) -> None:
    names = motion.segment_names and np.array(motion.segment_names, bytes)
    with creating_ours(path, FORMAT, vars(motion) | {"segment_names": names}, settings) as file:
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


def save_beats_table(path: PathLike, motion: Motion) -> None:
    """A line for each whole beat, and then their mean and standard deviation."""
    columns, summary = motion.beats(), motion.over_beats()
    rows = {str(beat): values for beat, values in enumerate(np.transpose([*columns.values()]), 1)}
    if summary:
        rows["mean"], rows["sd"] = np.transpose([summary.get(name, (np.nan, np.nan)) for name in columns])
    lines = [["beat", *columns]]
    lines += [[name, *("" if np.isnan(x) else f"{x:.7g}" for x in values)] for name, values in rows.items()]
    with replacing(path) as (draft,):
        np.savetxt(draft, lines, "%s", ",")


def _clock(motion: Motion) -> dict[str, np.ndarray]:
    return {"frame": motion.frames[:, None]} | (
        {} if motion.times is None else {"time_s": motion.times[:, None]}
    )


def _write(path: PathLike, columns: dict[str, np.ndarray]) -> None:
    table = np.stack(np.broadcast_arrays(*columns.values()), axis=-1).reshape(-1, len(columns))
    with replacing(path) as (draft,):
        np.savetxt(draft, table, "%.7g", ",", header=",".join(columns), comments="")
