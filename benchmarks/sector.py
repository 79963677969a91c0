"""How much of the heart the sector keeps, and how much of its surround: at three sizes, and on hard screens.

    python -m benchmarks.sector [--seeds 7000 7004]

The sample cines, and simulated hearts with seeds below 7000, were in view while the method was written.
"""

import argparse
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

import usjax
from benchmarks.harness import report
from benchmarks.screens import OUTLINES, Clip, sample_clip, simulated_clip
from usjax.training.lettering.copies import compressed, degraded, noisy, resized

FRAMES = 12
GAIN, NOISE = 2.5, 4
Generator = np.random.Generator


def thinned(clip: Clip) -> Clip:
    return clip._replace(frames=clip.frames[:: -(-len(clip.frames) // FRAMES)])


def scores(clip: Clip, shape: tuple[int, int], rng: Generator) -> tuple[float, float]:
    """The least share of the heart kept and the most of the surround: as it is, with gain and with noise."""
    frames = resized(clip.frames, shape)
    raised = np.clip(GAIN * np.arange(256), 0, 255).astype(np.uint8)[frames]
    sectors = [usjax.tracking.find_sector(each) for each in (frames, raised, noisy(frames, NOISE, rng))]
    heart, surround = resized(clip.heart, shape), ~resized(clip.scan, shape)
    return min(each[heart].mean() for each in sectors), max(each[surround].mean() for each in sectors)


def short(clip: Clip, rng: Generator) -> Clip:
    """Two to four frames in a row."""
    return clip._replace(frames=clip.frames[rng.integers(len(clip.frames) - 4) :][: rng.integers(2, 5)])


def short_and_lossy(clip: Clip, rng: Generator) -> Clip:
    """The same after capture noise or a codec."""
    even = np.s_[..., : len(clip.scan) // 2 * 2, : clip.scan.shape[1] // 2 * 2]
    frames, heart, scan = (each[even] for each in short(clip, rng))
    return Clip(degraded(frames, rng)[0], heart, scan)


def several_views(clip: Clip, rng: Generator) -> Clip:
    """Two views side by side, apart or cropped where they meet, or four in a square."""
    frames, heart, scan = thinned(clip)
    (box,) = ndimage.find_objects(scan.astype(int))
    gap, crop = (rng.integers(4, 30), 0) if rng.random() < 0.6 else (0, scan[box].shape[1] // 8)
    tiers = rng.choice([1, 1, 2])

    def laid_out(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        left, right = first[:, *box][..., : -crop or None], second[:, *box][..., crop:]
        pair = np.concatenate([np.pad(left, [(0, 0), (0, 0), (0, gap)]), right], axis=2)
        return np.pad(
            np.tile(np.pad(pair, [(0, 0), (8, 8), (0, 0)]), (1, tiers, 1)), [(0, 0), (24, 24), (24, 24)]
        )

    masks = (laid_out(mask[None], mask[None])[0] for mask in (heart & scan, scan))
    return Clip(laid_out(frames * scan, np.roll(frames, 4, 0) * scan), *masks)


def round_view(clip: Clip, rng: Generator) -> Clip:
    """The middle of the scan bent into a disc, as from a rotating probe."""
    frames, _, scan = thinned(clip)
    inner = ndimage.distance_transform_edt(np.pad(scan, 1))
    centre, reach = np.array(np.unravel_index(inner.argmax(), inner.shape)) - 1, inner.max() - 3
    rows, columns = np.mgrid[-200:200, -250:250] / rng.uniform(150, 195)
    radius, angle = np.hypot(rows, columns), np.abs(np.arctan2(rows, columns)) / np.pi
    sources = [centre[0] + 1.4 * reach * (radius - 0.5), centre[1] + 1.4 * reach * (angle - 0.5)]
    disc = radius < 1
    bent = np.stack([ndimage.map_coordinates(each, sources, order=1) for each in frames])
    return Clip(bent * (disc & (radius > 0.08)), disc & (radius > 0.1), disc)


def dark_corners(clip: Clip, rng: Generator) -> Clip:
    """The scan fades to black towards one or both of its far corners. They count as heart."""
    frames, heart, scan = thinned(clip)
    points, gain = np.argwhere(scan), np.ones(scan.shape)
    reach = rng.uniform(0.12, 0.22) * np.ptp(points[:, 1])
    for end in rng.permutation([np.argmin, np.argmax])[: rng.integers(1, 3)]:
        offsets = np.indices(scan.shape) - points[end(points[:, 1])][:, None, None]
        gain *= np.clip(2 * (np.hypot(*offsets) / reach - 1), 0, 1)
    heart = heart | (ndimage.minimum_filter(scan, 9) & (gain < 1))
    return Clip((frames * np.where(scan, gain, 1)).astype(np.uint8), heart, scan)


def grey_ecg(clip: Clip, rng: Generator) -> Clip:
    """A grey ECG that scrolls or sweeps wholly within a lossy scan. Only its own pixels count as surround."""
    frames, heart, scan = thinned(clip)
    (top, _), (bottom, _) = (end(np.argwhere(scan), axis=0) for end in (np.min, np.max))
    row, height = int(top + rng.uniform(0.6, 0.8) * (bottom - top)), rng.uniform(0.03, 0.07) * len(scan)
    columns = np.flatnonzero(ndimage.minimum_filter(scan, 15)[row])
    level, beat, speed = int(rng.integers(130, 230)), len(columns) / rng.uniform(2, 4), rng.choice([0, 3, 7])
    marked, trace = [], np.zeros_like(scan)
    for index, frame in enumerate(frames):
        phase = (columns + speed * index) / beat % 1
        waves = [(0.12, 0.15, 0.04), (1, 0.3, 0.015), (-0.2, 0.34, 0.015), (0.25, 0.6, 0.06)]
        rows = row - height * sum(size * np.exp(-(((phase - at) / width) ** 2)) for size, at, width in waves)
        ImageDraw.Draw(page := Image.new("1", scan.shape[::-1])).line(
            np.c_[columns, rows].ravel().tolist(), 1, width=1 + len(scan) // 400
        )
        marked.append(np.where(page, level, frame).astype(np.uint8))
        trace |= np.asarray(page)
    even = np.s_[: len(scan) // 2 * 2, : scan.shape[1] // 2 * 2]
    codec = [("jpeg", 75), ("libx264", 23), ("mpeg4", 4)][rng.integers(3)]
    heart = heart & ~ndimage.maximum_filter(trace.any(axis=1), 1 + len(scan) // 15)[:, None]
    return Clip(compressed(np.stack(marked)[:, *even], *codec), heart[even], ~trace[even])


SCREENS: dict[str, Callable[[Clip, Generator], Clip]] = {
    "Two to four frames": short,
    "Two or four views": several_views,
    "A round view": round_view,
    "Dark corners": dark_corners,
    "A grey ECG within a lossy sector": grey_ecg,
    "Two to four frames, noisy or lossy": short_and_lossy,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(7000, 7004))
    seeds = parser.parse_args().seeds
    clips = {name: sample_clip(name) for name in OUTLINES}
    clips |= {f"Simulated heart {seed}": simulated_clip(seed) for seed in range(*seeds)}
    rng, table = np.random.default_rng(seeds[0]), []
    for name, clip in clips.items():
        rows, columns = clip.heart.shape
        shapes = (112, 112), (rows, columns), (2160, 2160 * columns // rows)
        table.append([name, *("{:.1%}, {:.1%}".format(*scores(thinned(clip), each, rng)) for each in shapes)])
    report("Heart kept, surround kept", ["Cine", "112 × 112", "Its own size", "2160 rows"], table)
    table = []
    for name, change in SCREENS.items():
        shares = []
        for frames, heart, scan in (change(clip, rng) for clip in 2 * list(clips.values())):
            sector = usjax.tracking.find_sector(frames)
            shares.append((sector[heart].mean(), sector[~scan].mean()))
        kept, surround = np.transpose(shares)
        summary = np.median(kept), kept.min(), np.median(surround), surround.max()
        table.append([name, len(kept), *(f"{each:.1%}" for each in summary)])
    report("Hard screens", ["Screen", "Clips", "Heart kept", "At worst", "Surround kept", "At worst"], table)


if __name__ == "__main__":
    main()
