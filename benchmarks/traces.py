"""An ECG about as bright as the speckle: are nodes chosen on it, and do trusted tracks follow it?

python -m benchmarks.traces [--seeds 7100 7124]
"""

import argparse

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

import usjax
from benchmarks.harness import report
from usjax.simulation.heart.cine import SimulatedHeart
from usjax.training.lettering.copies import compressed

FRAMES, TRUSTED, LOST = 24, 0.75, 2e-3
WAVES = [(0.12, 0.15, 0.04), (1, 0.3, 0.015), (-0.2, 0.34, 0.015), (0.25, 0.6, 0.06)]
CODECS = [None, ("jpeg", 75), ("libx264", 23), ("mpeg4", 4)]


def with_ecg(heart: SimulatedHeart, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The frames without and with a trace that stands or scrolls within the sector, and its first pixels."""
    rows = len(heart.sector)
    row, height = int(rng.uniform(0.5, 0.8) * rows), rng.uniform(0.03, 0.07) * rows
    columns = np.flatnonzero(ndimage.minimum_filter(heart.sector, 15)[row])
    level = int(np.percentile(heart.frames[0, row - 8 : row + 8, columns], rng.uniform(50, 95)))
    beat, speed = len(columns) / rng.uniform(2, 4), rng.choice([0, 0, 2, 5])
    pages = []
    for index in range(len(heart.frames)):
        phase = (columns + speed * index) / beat % 1
        line = row - height * sum(size * np.exp(-(((phase - at) / width) ** 2)) for size, at, width in WAVES)
        pages.append(Image.new("1", heart.sector.shape[::-1]))
        ImageDraw.Draw(pages[-1]).line(np.c_[columns, line].ravel().tolist(), 1, width=1 + rows // 400)
    ink, codec = np.array(pages), CODECS[rng.integers(len(CODECS))]
    clips = heart.frames, np.where(ink, level, heart.frames).astype(np.uint8)
    plain, marked = (compressed(each, *codec) if codec else each for each in clips)
    return plain, marked, ink[0]


def scores(heart: SimulatedHeart, frames: np.ndarray, ink: np.ndarray) -> list[float]:
    """Along the trace: the share kept, the nodes chosen and lost, and the positions wrongly trusted."""
    trackable, distance = usjax.tracking.find_trackable(frames), ndimage.distance_transform_edt(~ink)
    chosen, along = usjax.select_nodes(frames, sector=trackable), np.argwhere(ink)[::5]
    chosen = chosen[distance[*chosen.astype(int).T] <= 4]
    nodes = np.concatenate([chosen, along])
    positions, confidence = map(np.asarray, usjax.track(frames, nodes, sector=trackable))
    lost = np.linalg.norm(positions - heart.positions(nodes), axis=-1) * heart.spacing[0] > LOST
    fooled = (lost & (confidence > TRUSTED))[1:]
    return [
        100 * trackable[ink].mean(),
        len(chosen),
        lost[:, : len(chosen)].any(axis=0).sum(),
        100 * fooled[:, len(chosen) :].mean(),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(7100, 7124))
    found = []
    for seed in range(*parser.parse_args().seeds):
        heart = usjax.simulation.random_heart(seed, frames=FRAMES, difficulty=seed % 3 / 2)
        *clips, ink = with_ecg(heart, np.random.default_rng([seed, 4]))
        found.append([scores(heart, frames, ink) for frames in clips])
    header = ["", "Trackable (%)", "Chosen nodes", "Of those, lost", "Trusted but lost (%)"]
    rows = [
        [f"{label}, {name}", *summary(np.array(found)[:, index], axis=0)]
        for name, summary in [("mean", np.mean), ("most", np.max)]
        for index, label in enumerate(["Without the trace", "With it"])
    ]
    report(f"Where the trace lies, in {len(found)} simulated hearts", header, rows)


if __name__ == "__main__":
    main()
