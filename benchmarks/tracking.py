"""Tracking against OpenCV: known warps of real frames, real beats, simulated hearts, and speed.

Needs opencv-python-headless, and the sample cines in `USJAX_SAMPLE_DATA`.
"""

import argparse
import functools
import itertools
import resource
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np
from scipy import ndimage, spatial, stats

import usjax
from benchmarks.beats import small
from benchmarks.harness import SAMPLE_DATA, measure, report
from tests.tracking.scenes import endocardium
from usjax.tracking import longitudinal_strain, resample_contour
from usjax.tracking.verdicts import TRACKED, confidence_at_peak

CINES = SAMPLE_DATA / "cines"
# End-diastole, end-systole and the next end-diastole, read off the frames by a model, and a box on the heart.
BEATS = {
    "color3d_jpeg_baseline.dcm": ([(21, 31, 48), (48, 58, 74), (74, 84, 102)], np.s_[130:320, 270:420]),
    "apical_long_axis.mp4": ([(0, 11, 23), (23, 35, 46)], np.s_[130:480, 170:520]),
}
MENUS = np.array([[468, 70], [468, 195], [468, 570], [38, 20], [142, 622], [185, 622]], np.float32)
HEARTS = range(1200, 1224)
"""The tracker was trained on seeds from 2000, and its constants were chosen on seeds below 1000."""


def stepwise(step: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    def follow(frames: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        points = [np.ascontiguousarray(nodes[:, ::-1], np.float32)]
        for before, after in itertools.pairwise(frames):
            points.append(step(before, after, points[-1]).astype(np.float32))
        return np.array(points)[..., ::-1]

    return follow


def lucas_kanade(before: np.ndarray, after: np.ndarray, points: np.ndarray) -> np.ndarray:
    return cv2.calcOpticalFlowPyrLK(before, after, points, None, winSize=(31, 31), maxLevel=3)[0]


def dis(before: np.ndarray, after: np.ndarray, points: np.ndarray) -> np.ndarray:
    flow = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM).calc(before, after, None)
    return points + cv2.remap(flow, points[None], None, cv2.INTER_LINEAR)[0]


def template(before: np.ndarray, after: np.ndarray, points: np.ndarray) -> np.ndarray:
    def shift(point: np.ndarray) -> np.ndarray:
        centre = tuple(np.clip(point, 0, np.array(before.shape[::-1]) - 1).tolist())
        region = cv2.getRectSubPix(after, (49, 49), centre)
        block = cv2.getRectSubPix(before, (25, 25), centre)
        scores = np.pad(cv2.matchTemplate(region, block, cv2.TM_CCOEFF_NORMED), 1, "reflect")
        row, column = np.add(np.unravel_index(scores[1:-1, 1:-1].argmax(), (25, 25)), 1)
        low, peak, high = np.transpose(
            [scores[row, column - 1 : column + 2], scores[row - 1 : row + 2, column]]
        )
        return np.array([column, row]) - 13 + (high - low) / (4 * peak - 2 * (low + high) + 1e-9)

    return points + np.array([shift(point) for point in points])


TRACKERS: dict[str, Callable[..., Any]] = {
    "usjax": lambda frames, nodes: np.asarray(usjax.track(frames, nodes).positions),
    "Lucas–Kanade": stepwise(lucas_kanade),
    "DIS": stepwise(dis),
    "matchTemplate": stepwise(template),
    "Never moving": lambda frames, nodes: np.repeat(nodes[None], len(frames), axis=0),
}


def on_tissue(frame: np.ndarray, box: Any, count: int = 300) -> np.ndarray:
    """Random points in the brighter 40% of a box or a mask."""
    level, inside = ndimage.gaussian_filter(frame.astype(float), 4), np.zeros(frame.shape, bool)
    inside[box] = level[box] > np.percentile(level[box], 60)
    return np.random.default_rng(0).permutation(np.argwhere(inside))[:count].astype(np.float32)


def warped(frame: np.ndarray, nodes: np.ndarray, noise: float) -> tuple[np.ndarray, np.ndarray]:
    """30 frames that reach 18% shortening, 6° and 13 px, then go partway back, and the true tracks."""
    rng, centre, frames, truth = np.random.default_rng(1), nodes.mean(axis=0), [], []
    for amount in np.sin(np.linspace(0, 0.75 * np.pi, 30)) ** 2:
        cos, sin = np.cos(0.105 * amount), np.sin(0.105 * amount)
        forward = np.array([[cos, -sin], [sin, cos]]) @ np.diag([1 - 0.18 * amount, 1 + 0.06 * amount])
        offset = centre + amount * np.array([10, -8]) - forward @ centre
        matrix = np.c_[forward[::-1, ::-1], offset[::-1]]
        picture = cv2.warpAffine(frame.astype(np.float32), matrix, frame.shape[::-1], flags=cv2.INTER_CUBIC)
        speckle = ndimage.gaussian_filter(rng.standard_normal(frame.shape, np.float32), 1.2)
        frames.append(np.clip(picture + noise * speckle / speckle.std(), 0, 255).round().astype(np.uint8))
        truth.append(nodes @ forward.T + offset)
    return np.array(frames), np.array(truth)


def error(positions: np.ndarray, truth: np.ndarray) -> float:
    return float(np.linalg.norm(positions - truth, axis=-1).mean())


def correlation(frames: np.ndarray, positions: np.ndarray, frame: int) -> float:
    """The mean correlation of each node's 25 px patch in `frame` with its patch in the first."""
    offsets = np.mgrid[-12:13, -12:13].reshape(2, 1, -1)
    first, second = (
        ndimage.map_coordinates(frames[t], positions[t].T[..., None] + offsets, float, order=1)
        for t in (0, frame)
    )
    first, second = (patches - patches.mean(axis=1, keepdims=True) for patches in (first, second))
    return float(np.mean((first * second).sum(1) / np.sqrt((first**2).sum(1) * (second**2).sum(1) + 1e-9)))


def warps() -> Iterator[list]:
    for name, (_, box) in BEATS.items():
        frame = usjax.load_cine(CINES / name).frames[0]
        for noise in (4, 10):
            frames, truth = warped(frame, nodes := on_tissue(frame, box), noise)
            yield [f"{name}, noise {noise}", *(error(t(frames, nodes), truth) for t in TRACKERS.values())]


def beats() -> Iterator[list]:
    for name, (cycles, box) in BEATS.items():
        cine, scores = usjax.load_cine(CINES / name), []
        from_edge, top = ndimage.distance_transform_edt(cine.sector), np.flatnonzero(cine.sector.any(axis=1))
        near_apex = cine.sector & (np.arange(len(from_edge)) < np.quantile(top, 0.25))[:, None]
        near_edge = (from_edge > 3) & (from_edge < len(top) / 20)
        scale = 112 / np.array(cine.frames.shape[1:])
        for start, systole, end in cycles:
            frames = cine.frames[start : end + 1]
            groups = [on_tissue(frames[0], where) for where in (box, near_apex, near_edge)]
            nodes, borders = np.concatenate(groups), np.cumsum([len(group) for group in groups[:-1]])
            scores.append([])
            for follow in TRACKERS.values():
                parts = np.split(follow(frames, nodes), borders, axis=1)
                parts.append((follow(small(frames), (groups[0] + 0.5) * scale - 0.5) + 0.5) / scale - 0.5)
                scores[-1].append(
                    [(correlation(frames, x, systole - start), error(x[-1], x[0])) for x in parts]
                )
        labels = itertools.product(
            ("heart", "apex", "sector's edge", "heart at 112 × 112"),
            ("correlation at end-systole", "closure (px)"),
        )
        for label, row in zip(labels, np.mean(scores, 0).reshape(len(TRACKERS), -1).T, strict=True):
            yield [", ".join([name, *label]), *row.tolist()]


class Trial(NamedTuple):
    """A simulated wall, as each tracker follows it. Positions are in millimetres."""

    truth: np.ndarray
    found: list[np.ndarray]
    in_view: np.ndarray
    confidence: np.ndarray
    wall_confidence: np.ndarray
    """Without drift, as a wall's strain is judged."""
    border: list[float]
    """How far each tracker leaves the endocardium from the true one at end-systole."""


@functools.cache
def trials() -> dict[str, list[Trial]]:
    groups: dict[str, list[Trial]] = {}
    for seed in HEARTS:
        kind = ("Difficulty 0", "Difficulty 0.5", "Difficulty 1", "Hazy")[seed % 4]
        simulation = usjax.simulation
        heart = (
            simulation.hazy_heart(seed)
            if kind == "Hazy"
            else simulation.random_heart(seed, difficulty=seed % 4 / 2)
        )
        truth, wall = heart.positions(np.vstack([heart.contour, endocardium(heart)])), len(heart.contour)
        in_view = ndimage.map_coordinates(heart.sector, truth.T, order=0).all(axis=1)
        for size, frames in ("full size", heart.frames), ("112 × 112", small(heart.frames)):
            scale = np.divide(frames.shape[1:], heart.frames.shape[1:])
            nodes = np.clip((truth[0] + 0.5) * scale - 0.5, 0, np.array(frames.shape[1:]) - 1)
            twice = np.vstack([nodes, nodes[:wall]])
            ours = usjax.track(frames, twice, count_drift=np.arange(len(twice)) < len(nodes))
            found = [
                np.asarray(ours.positions)[:, : len(nodes)],
                *(follow(frames, nodes) for follow in list(TRACKERS.values())[1:]),
            ]
            millimetres = 1e3 * heart.spacing[0]
            found = [millimetres * ((each + 0.5) / scale - 0.5) for each in found]
            outline = spatial.KDTree(
                resample_contour(millimetres * truth[heart.end_systole, wall:], count=999)
            )
            border = [outline.query(x[heart.end_systole, wall:][in_view[wall:]])[0].mean() for x in found]
            found, trust = [each[:, :wall] for each in found], np.asarray(ours.confidence)
            trusts = trust[:, :wall], trust[:, -wall:]
            trial = Trial(millimetres * truth[:, :wall], found, in_view[:wall], *trusts, border)
            groups.setdefault(f"{kind}, {size}", []).append(trial)
    return groups


def segment_confidence(trial: Trial) -> np.ndarray:
    return confidence_at_peak([usjax.Tracks(trial.found[0], trial.wall_confidence)], np.linspace(0, 48, 7))[1]


def hearts() -> Iterator[list]:
    for name, group in trials().items():
        errors = [[error(each[:, t.in_view], t.truth[:, t.in_view]) for each in t.found] for t in group]
        yield [f"{name} (mm)", *np.mean(errors, axis=0).tolist()]
    for size in "full size", "112 × 112":
        borders = [t.border for name, group in trials().items() if name.endswith(size) for t in group]
        yield [f"Endocardium at end-systole, {size} (mm)", *np.mean(borders, axis=0).tolist()]
    every = itertools.chain(*trials().values())
    peaks = np.array([[longitudinal_strain(x).overall.min() for x in (t.truth, *t.found)] for t in every])
    misses = 100 * abs(peaks[:, 1:] - peaks[:, :1])
    yield ["Peak global strain, mean (points)", *misses.mean(axis=0).tolist()]
    yield ["Peak global strain, worst (points)", *misses.max(axis=0).tolist()]
    whole = [segment_confidence(t).min() >= TRACKED for t in itertools.chain(*trials().values())]
    yield [f"The same, in the {sum(whole)} clips with no segment lost", *misses[whole].max(axis=0).tolist()]


def retraced(name: str) -> tuple[float, float]:
    """In a cine's beats: the mean confidence, and the share of positions that retracing puts within 1%."""
    cine, confidences, errors = usjax.load_cine(CINES / name), [], []
    for start, _, end in BEATS[name][0]:
        frames = cine.frames[start : end + 1]
        forwards, trust = map(np.asarray, usjax.track(frames, on_tissue(frames[0], cine.trackable)))
        ends = forwards[-1].clip(0, np.array(frames.shape[1:]) - 1)
        backwards = np.asarray(usjax.track(frames[::-1], ends).positions)[::-1]
        # Each direction has half the squared error of their difference.
        errors += [np.linalg.norm(forwards - forwards[0] - backwards + backwards[0], axis=-1)[1:] / 2**0.5]
        confidences += [trust[1:]]
    tolerance = 0.01 * np.ptp(np.argwhere(cine.trackable), axis=0).max()
    return float(np.concatenate(confidences).mean()), float((np.concatenate(errors) < tolerance).mean())


def confidence() -> Iterator[list]:
    for name in BEATS:
        mean, share = retraced(name)
        yield [f"{name}: mean confidence", mean]
        yield [f"{name}: share that retraces its track", share]
    every = list(itertools.chain(*trials().values()))
    lost = np.concatenate([np.linalg.norm(t.found[0] - t.truth, axis=-1)[1:] > 2 for t in every])
    scores = np.concatenate([t.confidence[1:] for t in every])
    yield ["Wall nodes more than 2 mm off (share)", float(lost.mean())]
    yield ["AUROC for them", stats.mannwhitneyu(scores[~lost], scores[lost])[0] / lost.sum() / (~lost).sum()]
    segments = []
    for trial in every:
        found, true = (longitudinal_strain(each) for each in (trial.found[0], trial.truth))
        misses = 100 * abs(found.segments - true.segments)[true.overall.argmin()]
        segments.append([segment_confidence(trial), misses])
    trust, misses = np.concatenate(segments, axis=1)
    for low, high in itertools.pairwise([0, 0.5, 0.75, 0.9, 1]):
        among = misses[(trust > low) & (trust <= high)]
        yield [
            f"Strain error of {len(among)} segments at {low} to {high} (points)",
            among.sum() / max(len(among), 1),
        ]
    air = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(30, 240, 300)), (1.5, 1, 2))
    nodes = np.random.default_rng(1).uniform(40, 200, (100, 2))
    yield [
        "Median in noise that lasts a few frames",
        float(np.median(usjax.track(air, nodes, rf=False).confidence[1:])),
    ]
    frames = usjax.load_cine(CINES / next(iter(BEATS))).frames[:30]
    yield ["Highest on a real cine's menus", float(usjax.track(frames, MENUS).confidence[1:].max())]


def speed() -> Iterator[list]:
    name, (_, box) = next(iter(BEATS.items()))
    frames = usjax.load_cine(CINES / name).frames
    nodes = on_tissue(frames[0], box)
    timings = [measure(lambda follow=follow: follow(frames, nodes), 2) for follow in TRACKERS.values()]
    yield ["First call (s)", *(timing.first for timing in timings)]
    yield ["Warm (s)", *(timing.warm for timing in timings)]
    yield ["Peak memory of the process (GB)", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6]


TABLES = {
    "speed": ("300 nodes through 120 frames of 480 × 640", speed),
    "warps": ("Real frames under a known warp: mean error in pixels", warps),
    "beats": ("Real beats", beats),
    "hearts": (f"Errors along the wall of {len(HEARTS)} simulated hearts", hearts),
    "confidence": ("Confidence, on the same hearts and elsewhere", confidence),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(TABLES)}; by default all")
    for table in parser.parse_args().tables or TABLES:
        title, rows = TABLES[table]
        report(title, ["", *(["usjax"] if table == "confidence" else TRACKERS)], rows())
