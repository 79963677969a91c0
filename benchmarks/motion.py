"""Does enhancing help tracking? Known motion, followed on one wave, on its enhancement and on 87 waves."""

import numpy as np

import usjax
from benchmarks.harness import report
from benchmarks.scenes import Scanner, key
from usjax.simulation import Pulse, random_physics, tissue_phantom

SCENES, FRAMES = 4, 6
ROWS = ("input", "enhanced", "target")


def moved(points: np.ndarray, frame: int, unit: float) -> np.ndarray:
    """A frame squeezes the depth by 0.5%, turns by 0.2°, and slides the deep half along by λ/3."""
    x, z = points[..., 0] / unit, points[..., 1] / unit - 40
    steps = [0.0025 * x + 0.0035 * z + (1 + np.tanh(z / 20)) / 6, -0.005 * z - 0.0035 * x]
    return points + frame * unit * np.stack(steps, axis=-1)


def errors(scene: int) -> dict[tuple[str, str], np.ndarray]:
    """For each kind of frame and each row, how far each node ends from the truth, in micrometres."""
    scanner = Scanner(usjax.Probe.preset("9L-D", elements=96), 76)
    grid, unit = scanner.grid(), scanner.wavelength
    phantom = tissue_phantom(key(1, scene), scanner.grid(margin=8), unit)
    physics = random_physics(key(2, scene), scanner.acquisition).replace(
        pulse=Pulse.of(scanner.probe, 1, 4), sound_speed=None
    )
    points, clip = phantom.grid.points()[0], []
    limits = scanner.grid(margin=8).points()[[0, -1], [0, -1]]
    for frame in range(FRAMES):
        there = usjax.Phantom(
            phantom.reflectivity, usjax.Points(np.clip(moved(points, frame, unit), *limits))
        )
        clip.append(scanner.images(scanner.scan(there, physics, key(3, FRAMES * scene + frame))))

    origin, step = np.array([grid.z[0], grid.x[0]]), unit / np.array([8, 4])
    nodes = (
        np.stack(np.meshgrid(np.arange(14, 68, 4.0), np.arange(-26, 27, 4.0)), axis=-1).reshape(-1, 2) * unit
    )
    truth, found = moved(nodes[:, ::-1], FRAMES - 1, unit)[:, ::-1], {}
    for row in ROWS:
        frames = np.stack([images[row] for images in clip])
        grey = usjax.bmode(frames, np.abs(frames).max(), 70) + 70
        for kind, given in {"RF": frames, "B-mode": np.asarray(grey)}.items():
            tracks = usjax.track(given, (nodes - origin) / step, mask=np.ones(grid.shape, bool))
            found[kind, row] = 1e6 * np.linalg.norm(
                origin + step * np.asarray(tracks.positions[-1]) - truth, axis=-1
            )
    return found


if __name__ == "__main__":
    scenes = [errors(scene) for scene in range(SCENES)]
    report(
        f"Tracking error in µm after {FRAMES - 1} steps, over {SCENES} simulated scenes",
        ["Tracked on", "", "One wave", "Enhanced", "87 waves"],
        [
            [kind, name, *(float(summary([each[kind, row] for each in scenes])) for row in ROWS)]
            for kind in ("RF", "B-mode")
            for name, summary in {"mean": np.mean, "median": np.median}.items()
        ],
    )
