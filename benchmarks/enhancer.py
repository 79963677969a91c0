"""The shipped enhancer: its speed, what it clears, and what it must leave alone."""

import os
import sys
from typing import Any

import jax
import numpy as np
from scipy import ndimage

import usjax
from benchmarks.harness import SAMPLE_DATA, measure, report
from benchmarks.scenes import CAROTID_PROBE, Scanner, key
from usjax import metrics
from usjax.simulation import Physics, Pulse, random_physics

SEED = int(os.environ.get("SEED", "0"))
ROWS = ("input", "enhanced", "target")


def speed() -> None:
    import torch

    from benchmarks.unet import DEVICE, to_torch, torch_unet

    acquisition = usjax.Acquisition(usjax.Probe.preset("9L-D"), usjax.PlaneWaves([0.0]), 250e6 / 12)
    step = acquisition.wavelength / 8
    grid = usjax.Grid(step * (np.arange(1189) - 594), 1e-3 + step * np.arange(1483))
    image = np.random.default_rng(0).standard_normal(grid.shape, np.float32)
    layers = to_torch(jax.jit(usjax.models.UNet().init)(jax.random.key(0), np.zeros((1, 16, 16)))["params"])
    padded = torch.from_numpy(np.pad(image, [(0, 5), (0, 11)])[None]).to(DEVICE)
    ours = measure(lambda: usjax.enhance(image, acquisition, grid))
    with torch.no_grad():
        peer = measure(lambda: torch_unet(layers, padded).cpu())
    louder = usjax.enhance(1000 * image, acquisition, grid)
    error = 20 * np.log10(float(np.linalg.norm(louder / 1000 - ours.result) / np.linalg.norm(ours.result)))
    report(
        "One 1483 × 1189 image",
        [
            "First (s)",
            "usjax.enhance (s)",
            "The paper's U-Net in PyTorch (s)",
            "Speed-up",
            "× 1000 errs by (dB)",
        ],
        [[ours.first, ours.warm, peer.warm, peer.warm / ours.warm, error]],
    )


def speckle() -> None:
    """Even speckle, with a −6 dB lesion of 3 mm and a point 12 dB above it."""
    kept, seen = [], []
    probes = {"9L-D": usjax.Probe.preset("9L-D"), "L7-4": usjax.Probe.preset("L7-4"), "0.63 λ": CAROTID_PROBE}
    for index, (name, probe) in enumerate(probes.items()):
        scanner = Scanner(probe, 110)
        canvas, grid, unit = scanner.canvas(key(SEED, index)), scanner.grid(), scanner.wavelength
        lesion, point = metrics.Disc((-10 * unit, 40 * unit), 1.5e-3), np.array([14, 40])
        canvas.decibels[np.hypot(canvas.x + 10, canvas.z - 40) < lesion.radius / unit] = -6
        canvas.add_points(*point, 10 ** (12 / 20))
        physics = Physics(pulse=Pulse.of(probe, 1, 4), attenuation=0.5, time_gain=0.45)
        images = scanner.images(scanner.scan(canvas.phantom(), physics, key(SEED, 10 + index)))
        envelopes = np.abs([images[row] for row in ROWS])

        even = metrics.Rectangle((0, 75 * unit), 50 * unit, 40 * unit)
        snr = metrics.speckle_snr(envelopes, grid, even)
        width = metrics.speckle_resolution(envelopes, grid, even).lateral
        correlation = np.corrcoef([images[row].real[even.mask(grid)] for row in ROWS[:2]])[0, 1]
        kept.append(
            [name, correlation, _three(snr), snr[1] / snr[2], _three(1e6 * width, 0), width[1] / width[2]]
        )

        ring = metrics.Ring(lesion.center, 1.3 * lesion.radius, 2 * lesion.radius)
        contrast = metrics.contrast(envelopes, grid, metrics.Disc(lesion.center, 0.8 * lesion.radius), ring)
        near = metrics.Disc(tuple(point * unit), unit)
        about = metrics.Ring(near.center, 4 * unit, 9 * unit)
        peak = envelopes[:, near.mask(grid)].max(axis=1) / envelopes[:, about.mask(grid)].mean(axis=1)
        seen.append([name, _three(contrast, 1), _three(20 * np.log10(peak), 1), _excess_db(*envelopes[:2])])
    header = [
        "Probe",
        "RF correlation",
        "SNR",
        "Over the target's",
        "Lateral width (µm)",
        "Over the target's",
    ]
    report("Simulated speckle, as input / enhanced / 87 waves", header, kept)
    report("What is in it, in dB", ["Probe", "Lesion", "Weak point", "The most that a peak rises"], seen)


def carotid() -> None:
    """An artery along the array, under muscle, in six random patients."""
    scanner, rows = Scanner(CAROTID_PROBE, 100, np.zeros(1)), []
    for patient in range(6):
        canvas = scanner.canvas(key(SEED, 20 + patient))
        rng, x = canvas.rng, canvas.x[0]
        depth, tilt, radius = rng.uniform(45, 65), rng.normal(0, 0.08), 3e-3 / scanner.wavelength
        canvas.decibels += 3 * canvas.noise(canvas.decibels.shape, 20, 20) - 6 * (np.abs(canvas.z - 24) < 12)
        away = np.abs(canvas.z - depth - tilt * canvas.x)
        canvas.decibels[away < radius + 3], canvas.decibels[away < radius] = 8, -35
        for top, level in [(12, 8), (36, 10), (depth - radius - 1, 12), (depth + radius + 1, 14)]:
            canvas.add_sheet(x, top + tilt * x, level, 0.6)
        physics = random_physics(key(SEED, 30 + patient), scanner.acquisition).replace(
            pulse=Pulse.of(scanner.probe, 1, 4)
        )
        images = scanner.images(scanner.scan(canvas.phantom(), physics, key(SEED, 40 + patient)))
        across, down = np.moveaxis(scanner.grid().points() / scanner.wavelength, -1, 0)
        below = np.where(np.abs(across) < 30, down - depth - tilt * across, np.inf)
        lumen, tissue = np.abs(below) < 0.7 * radius, np.abs(below - radius - 12) < 7
        before, after = (
            20 * np.log10(each[tissue].mean() / each[lumen].mean()) for each in np.abs([*images.values()])
        )
        rows.append([patient, *map(float, (before, after, after - before))])
    report("Simulated carotids: the lumen's contrast in dB", ["Patient", "Input", "Enhanced", "Gain"], rows)


def wires() -> None:
    """The 0° wave of RFdata1.mat, a real scan of wires."""
    path = SAMPLE_DATA / "channels" / "RFdata1.mat"
    if not path.exists():
        print("\nNo RFdata1.mat: set USJAX_SAMPLE_DATA")
        return
    recording = usjax.load(path, transmits=3)
    grid: Any = usjax.default_grid(recording.acquisition, recording.channels.shape[-1])
    before = usjax.beamform(recording.channels[0], recording.acquisition, grid, analytic=True)
    envelopes = np.abs([before, usjax.enhance(before, recording.acquisition, grid)])
    first = envelopes[0]
    peaks = (first == ndimage.maximum_filter(first, (81, 41))) & (first > first.max() / 4)
    peaks[:60] = False
    places = grid.points()[peaks]
    axial, lateral = 1e6 * np.transpose(
        [metrics.point_fwhm(envelopes, grid, tuple(each)) for each in places], (1, 2, 0)
    )
    background = envelopes[:, ~ndimage.maximum_filter(peaks, (81, 41))].mean(axis=1)
    measures = {"Lateral width (µm)": lateral, "Axial width (µm)": axial, "Peak": envelopes[:, peaks]}
    rows = [
        [name, *np.nanmean(each, axis=1), np.nanmax(each[1] / each[0])] for name, each in measures.items()
    ]
    rows.append(["Background", *background, background[1] / background[0]])
    report(
        f"{len(places)} real wires",
        ["", "Input", "Enhanced", "The greatest ratio"],
        [[row[0], *map(float, row[1:])] for row in rows],
    )


def _excess_db(before: np.ndarray, after: np.ndarray) -> float:
    """How far any of the output's brightest thousandth of pixels lies above the input within λ of it."""
    bright = after > np.quantile(after, 0.999)
    return float(20 * np.log10((after / ndimage.maximum_filter(before, (17, 9)))[bright].max()))


def _three(values: Any, digits: int = 2) -> str:
    return " / ".join(f"{value:.{digits}f}" for value in values)


if __name__ == "__main__":
    for part in speed, speckle, carotid, wires:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
