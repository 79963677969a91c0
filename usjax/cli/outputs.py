"""Writing analytic images to each of the files that the user names."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from typer import BadParameter

import usjax

SUFFIXES = (".h5", ".hdf5", ".uff", ".png", ".mp4", ".gif")
PLAYBACK_FPS = (1.0, 50.0)
"""Recordings at these rates play in real time. Faster ones play in slow motion."""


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
    suffix, title, rate = path.suffix.lower(), settings["file"], frame_rate(times)
    if suffix == ".png":
        first: list[Any] = []
        yield lambda images: None if first else first.append(images[0])
        usjax.plots.save_bmode(path, {title: first[0]}, grid, dynamic_range=dynamic_range)
    elif suffix == ".uff":
        with usjax.io.writing_uff(path, grid, frame_rate=rate) as write:
            yield write
    elif suffix in (".mp4", ".gif"):
        fps = rate if rate and PLAYBACK_FPS[0] <= rate <= PLAYBACK_FPS[1] else 20.0
        with usjax.plots.writing_movie(
            path, grid, title=title, dynamic_range=dynamic_range, fps=fps
        ) as write:
            yield write
    else:
        with usjax.io.writing_images(path, grid, times=times, settings=settings) as write_named:
            yield lambda images: write_named(image=images.real, envelope=abs(images))


def frame_rate(times: Any) -> float | None:
    """The mean rate, if there are several frames with times."""
    span = 0 if times is None else times.max() - times.min()
    return float((len(times) - 1) / span) if span else None
