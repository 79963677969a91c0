"""Images as UFF `beamformed_data`, laid out as USTB writes it."""

import contextlib
from collections.abc import Callable, Iterator

import h5py
import numpy as np
from numpy.typing import ArrayLike

from usjax.geometry import Grid, PolarGrid
from usjax.io.errors import PathLike
from usjax.io.outputs.hdf5 import append, creating


@contextlib.contextmanager
def writing_uff(
    path: PathLike, grid: Grid | PolarGrid, *, frame_rate: float | None = None
) -> Iterator[Callable[[ArrayLike], None]]:
    """Yield a function that appends `(frame, z, x)` analytic images.

    MATLAB sees the data as (pixel, 1, 1, frame), with depth running fastest among the pixels.
    """

    def write(images: ArrayLike) -> None:
        pixels = np.swapaxes(images, 1, 2).reshape(np.shape(images)[0], 1, 1, -1)
        for name, part in {"real": pixels.real, "imag": pixels.imag}.items():
            append(data, name, part.astype(np.float32))
            _label(data[name], "single", name="data", imaginary=[int(name == "imag")])

    with creating(path) as file:
        file.attrs["version"] = ["v1.2.0"]
        root = _object(file, "beamformed_data", "uff.beamformed_data")
        x, z = np.asarray(grid.points()).T.reshape(2, -1)
        if isinstance(grid, Grid):
            scan = _object(root, "scan", "uff.linear_scan", x_axis=grid.x, z_axis=grid.z)
        else:
            scan = _object(root, "scan", "uff.sector_scan", azimuth_axis=grid.angles, depth_axis=grid.radii)
            behind = np.pi if grid.apex < 0 else 0.0
            _object(
                scan, "origin", "uff.point", distance=abs(float(grid.apex)), azimuth=behind, elevation=0.0
            )
        _numbers(scan, x=x, y=np.zeros_like(x), z=z)
        _numbers(root, modulation_frequency=0.0, **({"frame_rate": frame_rate} if frame_rate else {}))
        data = root.create_group("data")
        _label(data, "single", name="data", complex=[1], imaginary=[0])
        yield write


def _object(parent: h5py.Group, name: str, kind: str, **numbers: ArrayLike) -> h5py.Group:
    group = parent.create_group(name)
    _label(group, kind, name=name, array=[0], size=[1, 1])
    _numbers(group, **numbers)
    return group


def _numbers(group: h5py.Group, **numbers: ArrayLike) -> None:
    """Each as a MATLAB column."""
    for name, values in numbers.items():
        group[name] = np.reshape(values, (1, -1)).astype(np.float64)
        _label(group[name], "double", name=name, complex=[0], imaginary=[0])


def _label(node: h5py.HLObject, kind: str, **attributes: object) -> None:
    node.attrs.update({"class": kind} | attributes)
