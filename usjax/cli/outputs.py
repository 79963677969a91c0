"""Writing analytic images to each of the files that the user names."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from typer import BadParameter

import usjax

SUFFIXES = (".h5", ".hdf5", ".uff", ".png", ".mp4", ".gif")


def with_picture(outputs: list[Path]) -> list[Path]:
    """The outputs, and a PNG beside the first unless one is among them."""
    suffixes = [path.suffix.lower() for path in outputs]
    for path, suffix in zip(outputs, suffixes, strict=True):
        if suffix not in SUFFIXES:
            raise BadParameter(f"{path} must end in one of {', '.join(SUFFIXES)}", param_hint="--out")
    return outputs if ".png" in suffixes else [*outputs, outputs[0].with_suffix(".png")]


@contextlib.contextmanager
def writing(
    path: Path, grid: Any, times: Any, settings: dict[str, Any], dynamic_range: float
) -> Iterator[Callable[[Any], None]]:
    """Yield a function that takes runs of frames, for the format that the name of `path` asks for."""
    suffix, title = path.suffix.lower(), settings["file"]
    if suffix == ".png":
        first: list[Any] = []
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
        with usjax.io.writing_images(path, grid, times=times, settings=settings) as write_named:
            yield lambda images: write_named(image=images.real, envelope=abs(images))


def frame_rate(times: Any) -> float | None:
    """The mean rate, if there are several frames with times."""
    span = 0 if times is None else times.max() - times.min()
    return float((len(times) - 1) / span) if span else None


def playback_rate(times: Any) -> float:
    """Real time if that can be watched, and otherwise slow motion."""
    rate = frame_rate(times)
    return rate if rate and 1 <= rate <= 50 else 20.0
