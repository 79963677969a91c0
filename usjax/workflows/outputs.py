"""Writing analytic images in the format that a file's name asks for."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

import usjax
from usjax.geometry import Grid, PolarGrid
from usjax.io.channels.summary import frame_rate
from usjax.io.locations import Location, PathLike, locate
from usjax.io.outputs import PICTURE_SUFFIXES
from usjax.workflows.declaring import OptionError

HDF5_SUFFIXES = (".h5", ".hdf5")
SUFFIXES = (*HDF5_SUFFIXES, ".uff", *PICTURE_SUFFIXES, ".mp4", ".gif")


def with_picture(out: PathLike | Sequence[PathLike], suffixes: Sequence[str] = SUFFIXES) -> list[Location]:
    """The files that `out` names, and a PNG beside the first unless a picture is among them."""
    outputs = [locate(each) for each in ([out] if isinstance(out, PathLike) else out)]
    if not outputs:
        raise OptionError("name at least one file", "out")
    check_suffixes(outputs, suffixes)
    return outputs if any(map(is_picture, outputs)) else [*outputs, outputs[0].with_suffix(".png")]


def is_picture(path: Location) -> bool:
    return path.suffix.lower() in PICTURE_SUFFIXES


def check_suffixes(outputs: Iterable[Location], suffixes: Sequence[str]) -> None:
    for path in outputs:
        if path.suffix.lower() not in suffixes:
            raise OptionError(f"{path} must end in one of {', '.join(suffixes)}", "out")


def results_folder(out: PathLike, inputs: Iterable[PathLike | None]) -> Location:
    """`out`, once it is known not to be one of the inputs, some of which may be folders of pictures."""

    def real(place: Location) -> str:
        return os.path.realpath(place) if isinstance(place, Path) else str(place)

    if real(folder := locate(out)) in [real(locate(each)) for each in inputs if each]:
        raise OptionError(f"{out} is an input: name another folder", "out")
    return folder


@contextlib.contextmanager
def writing(
    path: Path,
    grid: Grid | PolarGrid,
    times: np.ndarray | None,
    settings: Mapping[str, object],
    dynamic_range: float,
    margin: np.ndarray | None = None,
) -> Iterator[Callable[[np.ndarray], object]]:
    """Yield a function that takes consecutive blocks of `(frame, z, x)` images."""
    suffix, title = path.suffix.lower(), str(settings["file"])
    if suffix in PICTURE_SUFFIXES:
        first: list[np.ndarray] = []
        yield lambda images: None if first else first.append(images[0])
        usjax.plots.save_bmode(path, {title: first[0]}, grid, dynamic_range=dynamic_range)
    elif suffix == ".uff":
        with usjax.io.writing_uff(path, grid, frame_rate=frame_rate(times)) as write:
            yield write
    elif suffix in (".mp4", ".gif"):
        with usjax.plots.writing_movie(
            path, grid, title=title, dynamic_range=dynamic_range, fps=playback_rate(times)
        ) as write:
            yield write
    else:
        with usjax.io.writing_images(
            path, grid, times=times, settings=settings, margin=margin
        ) as write_named:
            yield lambda images: write_named(image=images.real, envelope=abs(images))


def playback_rate(times: np.ndarray | None) -> float:
    """Real time if that can be watched, and otherwise slow motion."""
    rate = frame_rate(times)
    return rate if rate and 1 <= rate <= 50 else 20.0
