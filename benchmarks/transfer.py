"""The shipped enhancer on another simulator, PyMUST's SIMUS, and on kinds of phantom that it never saw."""

import functools
import logging
from collections.abc import Callable
from typing import Any

import numpy as np

import usjax
from benchmarks import simus
from benchmarks.harness import report
from benchmarks.scenes import CAROTID_PROBE, Scanner
from usjax import metrics

ANGLES = np.deg2rad(np.linspace(-16, 16, 33))
DENSITY = 5
"""Scatterers in a square wavelength."""
QUICK = {"dBThresh": -40, "FrequencyStep": 1.8}
"""SIMUS's own options for speed. Its frequencies are twice as close as they need be."""
PROBES = {
    "128 elements, 0.63 λ": CAROTID_PROBE,
    "64 elements, 1.48 λ": usjax.Probe.preset("L11-5v", elements=64),
}


def patchwork(x: np.ndarray, z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Polygons of −40 to +15 dB."""
    centres, levels = rng.uniform([x.min(), z.min()], [x.max(), z.max()], (22, 2)), np.linspace(-40, 15, 22)
    return levels[np.hypot(x[:, None] - centres[:, 0], z[:, None] - centres[:, 1]).argmin(axis=1)]


def chequers(x: np.ndarray, z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Empty squares and speckled ones, turned by 30°, under a bright cross."""
    u, v = 0.866 * x + 0.5 * z, 0.866 * z - 0.5 * x
    cross = (np.abs(u - 20) < 1.5) | (np.abs(v - 35) < 1.5)
    return np.where(cross, 12, np.where((u // 18 + v // 18) % 2, -np.inf, 0))


def channels(probe: str, draw: Callable) -> np.ndarray:
    scanner, rng = Scanner(PROBES[probe], 70, ANGLES), np.random.default_rng(8)
    corners = scanner.grid().points()[[0, -1], [0, -1]] / scanner.wavelength
    points = rng.uniform(*corners, (int(DENSITY * np.prod(np.diff(corners, axis=0))), 2))
    amplitudes = 10 ** (draw(*points.T, rng) / 20) * rng.standard_normal(len(points))
    heard = amplitudes != 0
    return simus.echoes(
        points[heard] * scanner.wavelength, amplitudes[heard], scanner.acquisition, scanner.samples, **QUICK
    )


def compare(probe: str, draw: Callable) -> list:
    scanner = Scanner(PROBES[probe], 70, ANGLES)
    images = scanner.images(channels(probe, draw), simus.as_timed(scanner.acquisition))
    levels = {
        row: np.asarray(usjax.bmode(image, np.quantile(np.abs(images["target"]), 0.75)))
        for row, image in images.items()
    }
    target = levels.pop("target")
    fitted = [
        image + _smooth(np.clip(target, -40, 40) - np.clip(image, -40, 40)) for image in levels.values()
    ]
    psnr, ssim = (
        [float(metric(image, target)) for image in fitted] for metric in (metrics.psnr, metrics.ssim)
    )
    return [probe, draw.__name__, *psnr, psnr[1] - psnr[0], *ssim]


def _smooth(decibels: np.ndarray) -> Any:
    """The nearest surface that is quadratic in each of z and x."""
    z, x = (np.linalg.qr(np.vander(np.linspace(-1, 1, count), 3))[0] for count in decibels.shape)
    return functools.reduce(np.matmul, [z, z.T, decibels, x, x.T])


if __name__ == "__main__":
    logging.disable()  # SIMUS warns of the frequency step at every wave.
    report(
        f"SIMUS: one wave against {len(ANGLES)}, each with a smooth gain fitted away",
        ["Probe", "Phantom", "Input's PSNR (dB)", "Enhanced", "Gain", "Input's SSIM", "Enhanced"],
        [compare(probe, draw) for probe in PROBES for draw in (patchwork, chequers)],
    )
