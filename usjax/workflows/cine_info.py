"""Describing a cine. A `Cine` keeps no text from its file, so nothing here can identify a patient."""

import numpy as np

import usjax
from usjax.io.channels.summary import Parameter, frame_rate
from usjax.io.cines.cine import Cine
from usjax.io.cines.videos import UnknownCineError
from usjax.io.errors import FileError, PathLike


def describe_cine(file: PathLike, otherwise: FileError) -> list[Parameter]:
    """The parameters of a cine. A file that is no kind of cine raises `otherwise`."""
    try:
        cine = usjax.load_cine(file)
    except FileError as error:
        if isinstance(error.__cause__, UnknownCineError):
            raise otherwise from None
        raise
    frames, rows, columns = cine.frames.shape
    colour = "grey" if cine.colours is None else "colour, tracked as grey"
    values = {
        "format": "a cine, for `usjax track`",
        "frames": str(frames),
        "size": f"{rows} rows of {columns} pixels",
        "values": f"{colour}, {cine.frames.dtype}",
        **_geometry(cine),
        **_timing(cine),
    }
    return [Parameter(name, value, "file") for name, value in values.items()]


def _geometry(cine: Cine) -> dict[str, str]:
    if cine.spacing:
        values = {"pixel": "{:.4g} mm tall by {:.4g} mm wide".format(*1e3 * np.array(cine.spacing))}
    else:
        shape = "" if np.isclose(cine.aspect, 1, 1e-3) else f", but {cine.aspect:.4g} times as tall as wide"
        values = {"pixel": f"no size that can be used{shape}"}
    rows, columns = cine.region
    if rows.stop is not None:
        values["region"] = f"rows {rows.start}:{rows.stop}, columns {columns.start}:{columns.stop}"
    return values


def _timing(cine: Cine) -> dict[str, str]:
    if cine.times is None or not (rate := frame_rate(cine.times)):
        return {"frame rate": "not given"}
    steps = 1e3 * np.diff(cine.times)
    uneven = f", in steps of {steps.min():.4g} to {steps.max():.4g} ms" * bool(
        np.ptp(steps) > 0.05 * steps.mean()
    )
    return {"frame rate": f"{rate:.5g} Hz{uneven}", "duration": f"{cine.times[-1]:.4g} s"}
