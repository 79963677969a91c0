"""How evenly focused beams image points about their focus, with echoes from PyMUST's SIMUS."""

import numpy as np
import pymust

import usjax
from benchmarks.harness import report
from usjax.geometry import PRESETS, fit_transmits

DEPTHS = np.array([0.5, 0.75, 0.9, 1, 1.1, 1.25, 1.5])
"""Of the points, over that of the focus."""


def walking(probe: usjax.Probe, elements: int, depth: float, step: int) -> np.ndarray:
    """The delays of beams from so many `elements`, `step` elements apart."""
    centres = probe.elements // 2 + np.arange(-24, 25, step)
    foci = probe.positions[centres] + depth * probe.normals[centres]
    fires = np.abs(np.arange(probe.elements) - centres[:, None]) <= elements // 2
    return np.where(fires, -np.linalg.norm(probe.positions - foci[:, None], axis=-1) / 1540, np.nan)


def sector(probe: usjax.Probe, beams: int, depth: float) -> np.ndarray:
    angles = np.linspace(-0.7, 0.7, beams)
    foci = depth * np.stack([np.sin(angles), np.cos(angles)], axis=-1)
    return -np.linalg.norm(probe.positions - foci[:, None], axis=-1) / 1540


def levels(name: str, delays: np.ndarray, depth: float) -> list[float]:
    """Each point's peak, in decibels about that at the focus."""
    probe, param = usjax.Probe.preset(name), pymust.utils.Param()
    param.fc, param.fs, param.c = probe.center_frequency, 4 * probe.center_frequency, 1540.0
    param.Nelements, param.pitch, param.width = probe.elements, probe.pitch, probe.width
    param.bandwidth, param.radius = 100 * probe.bandwidth, PRESETS[name].get("radius", np.inf)
    delays = delays - np.nanmin(delays, axis=1, keepdims=True)
    points = np.stack([np.full(len(DEPTHS), 1e-4), depth * DEPTHS], axis=-1)
    x, z = (points - [0, probe.positions[0, 1]]).T[:, None]  # SIMUS's z starts at a convex array's ends.
    channels = np.zeros((*delays.shape, round(3.6 * depth / 1540 * param.fs)), np.float32)
    for record, row in zip(channels, delays, strict=True):
        param.TXapodization = np.isfinite(row)[None].astype(float)
        rf, _ = pymust.simus(x, z, np.ones_like(x), np.nan_to_num(row)[None], param.copy())
        record[:, : len(rf)] = rf[: record.shape[1]].T

    waves, starts = fit_transmits(probe, delays)
    acquisition = usjax.Acquisition(probe, waves, param.fs, starts)
    around = 0.15 * acquisition.wavelength * (np.indices((9, 9)).reshape(2, -1).T - 4)
    grid = usjax.Points((points[:, None] + around).reshape(-1, 2))
    image = usjax.beamform(channels, acquisition, grid, analytic=True)
    peaks = np.abs(image).reshape(len(points), -1).max(axis=1)
    return (20 * np.log10(peaks / peaks[DEPTHS == 1])).round(1).tolist()


def main() -> None:
    rows = []
    for name, elements, depth, step in [
        ("L7-4", 33, 0.02, 1),
        ("L7-4", 33, 0.02, 3),
        ("9L-D", 65, 0.018, 1),
        ("L11-5v", 23, 0.02, 2),
        ("C5-2v", 41, 0.05, 1),
        ("C5-2v", 41, 0.05, 2),
    ]:
        delays = walking(usjax.Probe.preset(name), elements, depth, step)
        rows.append(
            [f"{name}, {elements} elements in steps of {step}", 1e3 * depth, *levels(name, delays, depth)]
        )
    for beams, depth in (64, 0.05), (48, 0.08):
        delays = sector(usjax.Probe.preset("P4-2v"), beams, depth)
        rows.append([f"P4-2v, {beams} beams over 80°", 1e3 * depth, *levels("P4-2v", delays, depth)])
    report("Points about a focus (dB)", ["", "Focus (mm)", *(f"× {each:g}" for each in DEPTHS)], rows)


if __name__ == "__main__":
    main()
