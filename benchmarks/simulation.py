"""The simulator against PyMUST's SIMUS: the same speckle phantom, side by side."""

import time

import numpy as np

import usjax
from benchmarks import simus
from benchmarks.harness import measure, report
from benchmarks.scenes import Scanner
from usjax.simulation import Physics, point_phantom

ATTENUATION = 0.5


def compare(name: str, depth: float, density: float, degrees: float) -> list:
    scanner, rng = Scanner(usjax.Probe.preset(name), depth, np.deg2rad([degrees])), np.random.default_rng(0)
    acquisition, grid = simus.as_timed(scanner.acquisition), scanner.grid()
    corners = grid.points()[[0, -1], [0, -1]]
    count = int(density * np.prod(np.diff(corners, axis=0)) / scanner.wavelength**2)
    points, amplitudes = rng.uniform(*corners, (count, 2)), rng.standard_normal(count)
    physics = Physics(pulse=simus.pulse(acquisition), attenuation=ATTENUATION)
    ours = measure(
        lambda: usjax.simulate(
            point_phantom(points, amplitudes), acquisition, scanner.samples, physics=physics
        ),
        3,
    )
    start = time.perf_counter()
    theirs = simus.echoes(points, amplitudes, acquisition, scanner.samples, ATTENUATION)
    seconds = time.perf_counter() - start
    pair = np.stack([ours.result, theirs])
    errors = [_difference_db(*pair), _difference_db(*np.asarray(usjax.beamform(pair, acquisition, grid)))]
    return [f"{name}, {degrees:g}°", count, ours.first, ours.warm, seconds, seconds / ours.warm, *errors]


def _difference_db(ours: np.ndarray, theirs: np.ndarray) -> float:
    """After one gain, since SIMUS's units are its own."""
    gain = np.vdot(ours, theirs) / np.vdot(ours, ours)
    return float(20 * np.log10(np.linalg.norm(gain * ours - theirs) / np.linalg.norm(theirs)))


if __name__ == "__main__":
    report(
        "One plane wave through speckle, against SIMUS",
        [
            "",
            "Scatterers",
            "First (s)",
            "usjax (s)",
            "SIMUS (s)",
            "Speed-up",
            "Channels differ by (dB)",
            "Images",
        ],
        [compare("L7-4", 70, 10, 0), compare("P4-2v", 60, 10, 10)],
    )
