"""Repeated frames in small, heavily compressed cines, and what a wrong one costs the velocity."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import usjax
from benchmarks.beats import simulated, small
from benchmarks.harness import report
from usjax.simulation.heart.cine import SimulatedHeart
from usjax.tracking import find_repeats, velocity
from usjax.tracking.beats import lattice
from usjax.training.lettering.copies import compressed

SEEDS = range(1512, 1524)
"""The constants were chosen on seeds below 1,512, and with the sample cines in view."""
FRAMES = 40


def examine(heart: SimulatedHeart, seed: int) -> Iterator[tuple[str, list[float]]]:
    """Repeats, missed and false ones; then the wall's error of velocity with none, those found, and all."""
    frames, sector = small(heart.frames[:FRAMES]), small(255 * heart.sector[None].astype(np.uint8))[0] > 127
    wall = (heart.positions(heart.contour)[:FRAMES] + 0.5) * np.divide(sector.shape, heart.sector.shape) - 0.5
    each, nodes = np.arange(len(frames)), np.r_[wall[0], lattice(sector)]
    padded = np.arange(4 * len(each) // 3) * 3 // 4
    uneven = np.sort(np.r_[each, np.random.default_rng(seed).permutation(each)[:4]])
    cases = {
        "None, not compressed": (each, None),
        "Every fourth frame, CRF 23": (padded, 23),
        "None, CRF 32": (each, 32),
        "Every fourth frame, CRF 32": (padded, 32),
        "Four at random, CRF 32": (uneven, 32),
    }
    for name, (shown, level) in cases.items():
        clip = frames if level is None else compressed(frames[shown], "libx264", level)
        tracks = np.asarray(usjax.track(clip, nodes, sector=sector, rf=False).positions)
        along, tissue = np.split(tracks, [wall.shape[1]], axis=1)
        true, found = np.diff(shown, prepend=-1) == 0, find_repeats(clip, sector, positions=tissue)
        truth = velocity(wall[shown], repeated=true)
        misses = [velocity(along, repeated=flags) - truth for flags in (None, found, true)]
        *errors, peak = np.sqrt(np.square([*misses, truth]).mean(axis=(2, 3))).max(axis=1)
        counts = np.sum([true, true & ~found, found & ~true], axis=1)
        yield name, [*counts, *(100 * np.array(errors) / peak)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, help="a folder of your own, to keep the simulated hearts in")
    cache = parser.parse_args().cache
    results = [dict(examine(simulated(seed, cache), seed)) for seed in SEEDS]
    tables = {name: np.array([each[name] for each in results]) for name in results[0]}
    rows = [[name, *table[:, :3].sum(0).astype(int), *table[:, 3:].mean(0)] for name, table in tables.items()]
    header = ["", "Repeats", "Missed", "False", "Ignoring repeats", "With those found", "With the true ones"]
    report("Repeats at 112 × 112, and the worst frame's error of velocity in % of the peak", header, rows)


if __name__ == "__main__":
    main()
