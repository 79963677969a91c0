"""What the enhancer's benchmarks share: their options, their cache and their pictures."""

import argparse
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure

import usjax
from usjax.io import replacing
from usjax.plots.saving import save_figure


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--model", help="A run's folder or its model.h5. By default, the shipped weights.")
    options.add_argument("--pictures", type=Path, default="runs/benchmarks/pictures", help="Where they go.")
    options.add_argument(
        "--cache", type=Path, default="runs/benchmarks", help="For images and compiled code."
    )
    return options


def keep_compiled(cache: Path) -> None:
    """Compiling takes longer than the rest of a run whose images are cached."""
    jax.config.update("jax_compilation_cache_dir", str(cache / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def cached(path: Path, make: Callable[[], Iterable[tuple[str, np.ndarray]]]) -> dict[str, np.ndarray]:
    """The named analytic images that `make` gives, kept in an `.npz` file."""
    if not path.exists():
        images = {name: np.asarray(image, np.complex64) for name, image in make()}
        with replacing(path) as (draft,), draft.open("wb") as file:
            np.savez(file, allow_pickle=False, **images)
    with np.load(path) as stored:
        return dict(stored)


def level(image: np.ndarray, where: np.ndarray) -> float:
    """The mean power of some pixels, in dB."""
    return float(10 * np.log10(np.mean(np.abs(image[where]).astype(float) ** 2)))


def picture(
    path: Path, scenes: Mapping[str, Mapping[str, np.ndarray]], grid: usjax.Grid, white: float
) -> None:
    """A row of B-modes for each scene, over the 60 dB below the amplitude `white`."""
    extent = tuple(1e3 * each for each in (grid.x[0], grid.x[-1], grid.z[-1], grid.z[0]))
    columns, height = max(map(len, scenes.values())), 5 * np.ptp(grid.z) / np.ptp(grid.x) + 0.4
    figure = Figure((5 * columns, height * len(scenes)), layout="constrained")
    rows = figure.subplots(len(scenes), columns, squeeze=False)
    for (scene, images), row in zip(scenes.items(), rows, strict=True):
        for (name, image), axes in zip(images.items(), row, strict=True):
            axes.imshow(usjax.bmode(image, white), "gray", vmin=-60, vmax=0, extent=extent)
            axes.set_title(f"{scene}: {name}")
    save_figure(path, figure)
