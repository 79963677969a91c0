"""Block matching there and back through real half beats: how far do nodes end from where they began?

The cines are in `$USJAX_SAMPLE_DATA/cines`. Simulated hearts then show how many nodes stationary clutter
holds. For true errors on clearer hearts, run `usjax speckle nodes`.
"""

import numpy as np
from scipy import ndimage

import usjax
from benchmarks.harness import SAMPLE_DATA, measure, report
from usjax.tracking.shortlist import mean_length
from usjax.tracking.trackability import corner_strength, spread

CINES = SAMPLE_DATA / "cines"
CLIPS = {"color3d_jpeg_baseline.dcm": (0, 29, 58, 87), "apical_long_axis.mp4": (0, 23, 46)}
STEPS, COUNT = 21, 30
HAZY_SEEDS = range(9100, 9124)


def tissue(frames: np.ndarray) -> np.ndarray:
    """The brightest third of the sector, below the chest wall, which hardly moves."""
    sector = ndimage.minimum_filter(usjax.tracking.find_sector(frames), 25)
    rows = np.flatnonzero(sector.any(axis=1))
    sector[: rows[len(rows) // 6]] = False
    brightness = ndimage.gaussian_filter(frames[0].astype(float), 4)
    return sector & (brightness > np.percentile(brightness[sector], 65))


def returns(frames: np.ndarray) -> list[float]:
    """The mean miss in pixels of selected nodes, Shi–Tomasi corners and random nodes."""
    mask = tissue(frames)
    points = np.argwhere(mask)
    scores = corner_strength(frames[0])[mask], np.random.default_rng(0).random(len(points))
    others = [points[spread(points, score, COUNT, 8)] for score in scores]
    nodes = np.concatenate([usjax.select_nodes(frames, COUNT, mask), *others])
    there_and_back = np.concatenate([frames, frames[-2::-1]])
    misses = []
    # The selection checks itself with the first of these matchers, so the second is the independent test.
    for window, search in (25, 12), (33, 16):
        ends = usjax.track(there_and_back, nodes, method="block_matching", window=window, search=search)
        misses += np.linalg.norm(ends.positions[-1] - nodes, axis=-1).reshape(3, -1).mean(axis=1).tolist()
    return misses


def under_clutter(seed: int) -> list[list[float]]:
    """For selected and for random nodes: the share held by clutter, and the error and true motion in mm."""
    heart = usjax.simulation.hazy_heart(seed)
    points = np.argwhere(heart.myocardium)
    drawn = points[spread(points, np.random.default_rng(seed).random(len(points)), COUNT, 8)]
    rows = []
    for nodes in usjax.select_nodes(heart.frames, COUNT, heart.myocardium), drawn:
        true = heart.positions(nodes)
        found = np.asarray(usjax.track(heart.frames, nodes, method="block_matching").positions)
        error, motion, seen = (
            mean_length(1e3 * np.array(heart.spacing) * each[1:])
            for each in (found - true, true - nodes, found - nodes)
        )
        rows.append([np.mean((motion > 1) & (seen < motion / 3)), error.mean(), motion.mean()])
    return rows


def clutter() -> None:
    hearts = np.array([under_clutter(seed) for seed in HAZY_SEEDS])
    rows = [
        [name, each[:, 0].max(), *each.mean(axis=0)]
        for name, each in zip(("Selected", "Random"), hearts.swapaxes(0, 1), strict=True)
    ]
    header = ["Nodes", "Held, in the worst heart", "Held", "Error (mm)", "True motion (mm)"]
    report(f"{COUNT} nodes in each of {len(hearts)} hazy hearts", header, rows)


def main() -> None:
    cines = {name: usjax.load_cine(CINES / name).frames for name in CLIPS}
    clips = {
        f"{name}, from frame {start}": cines[name][start : start + STEPS + 1]
        for name in CLIPS
        for start in CLIPS[name]
    }
    misses = {name: returns(frames) for name, frames in clips.items()}
    header = [
        f"{method}, {window} px" for window in (25, 33) for method in ("Selected", "Shi–Tomasi", "Random")
    ]
    misses["Mean"] = np.mean(list(misses.values()), axis=0).tolist()
    report(
        f"Pixels from the start, {COUNT} nodes",
        ["Clip", *header],
        [[name, *row] for name, row in misses.items()],
    )
    timing = measure(lambda: usjax.select_nodes(cines["color3d_jpeg_baseline.dcm"]), repeats=1)
    report("Selecting 100 nodes in 120 frames of 480 × 640", ["First call (s)", "Warm (s)"], [timing[:2]])
    clutter()


if __name__ == "__main__":
    main()
