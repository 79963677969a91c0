"""Tracking against OpenCV: known warps of real frames, real beats, simulated hearts, and speed.

Needs opencv-python-headless, and the sample cines in `USJAX_SAMPLE_DATA`.
"""

import argparse
import itertools
import resource
from collections.abc import Callable, Iterator
from typing import Any

import cv2
import numpy as np
from scipy import ndimage

import usjax
from benchmarks.harness import SAMPLE_DATA, measure, report

CINES = SAMPLE_DATA / "cines"
# End-diastole, end-systole and the next end-diastole, read off the frames by a model, and a box on the heart.
BEATS = {
    "color3d_jpeg_baseline.dcm": ([(21, 31, 48), (48, 58, 74), (74, 84, 102)], np.s_[130:320, 270:420]),
    "apical_long_axis.mp4": ([(0, 11, 23), (23, 35, 46)], np.s_[130:480, 170:520]),
}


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
    """Random points in the brighter 40% of a box."""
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
        grain = ndimage.gaussian_filter(rng.standard_normal(frame.shape, np.float32), 1.2)
        frames.append(np.clip(picture + noise * grain / grain.std(), 0, 255).round().astype(np.uint8))
        truth.append(nodes @ forward.T + offset)
    return np.array(frames), np.array(truth)


def error(positions: np.ndarray, truth: np.ndarray) -> float:
    return float(np.linalg.norm(positions - truth, axis=-1).mean())


def likeness(frames: np.ndarray, positions: np.ndarray, frame: int) -> float:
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
        cine, scores = usjax.load_cine(CINES / name).frames, []
        for start, systole, end in cycles:
            frames, nodes = cine[start : end + 1], on_tissue(cine[start], box)
            tracks = [follow(frames, nodes) for follow in TRACKERS.values()]
            scores.append(
                [(likeness(frames, each, systole - start), error(each[-1], nodes)) for each in tracks]
            )
        for label, row in zip(
            ("correlation at end-systole", "closure (px)"), np.mean(scores, 0).T, strict=True
        ):
            yield [f"{name}, {label}", *row.tolist()]


def hearts() -> Iterator[list]:
    errors = []
    for seed in range(900, 910):  # The tracker was tuned on seeds below 12.
        heart = usjax.simulation.random_heart(seed)
        truth, row = heart.positions(heart.contour), []
        for follow in TRACKERS.values():
            found = follow(heart.frames, heart.contour)
            curves = [usjax.tracking.longitudinal_strain(x, heart.spacing).overall for x in (found, truth)]
            row.append((error(found, truth), 100 * abs(curves[0].min() - curves[1].min())))
        errors.append(row)
    yield ["Position (px)", *np.mean(errors, 0)[:, 0].tolist()]
    yield ["Peak global strain, mean (points)", *np.mean(errors, 0)[:, 1].tolist()]
    yield ["Peak global strain, worst (points)", *np.max(errors, 0)[:, 1].tolist()]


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
    "hearts": ("Errors on ten simulated hearts", hearts),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(TABLES)}; by default all")
    for table in parser.parse_args().tables or TABLES:
        title, rows = TABLES[table]
        report(title, ["", *TRACKERS], rows())
