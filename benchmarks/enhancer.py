"""An enhancer's speed, and what it clears from carotids that our own simulator makes."""

import argparse
import os

import jax
import numpy as np

import usjax
from benchmarks.harness import measure, report
from benchmarks.scenes import CAROTID_PROBE, Scanner, key
from usjax.simulation import Pulse, random_physics

SEED = int(os.environ.get("SEED", "0"))


def speed(model: str | None) -> None:
    import torch

    from benchmarks.unet import DEVICE, to_torch, torch_unet

    acquisition = usjax.Acquisition(usjax.Probe.preset("9L-D"), usjax.PlaneWaves([0.0]), 250e6 / 12)
    step = acquisition.wavelength / 8
    grid = usjax.Grid(step * (np.arange(1189) - 594), 1e-3 + step * np.arange(1483))
    image = np.random.default_rng(0).standard_normal(grid.shape, np.float32)
    layers = to_torch(jax.jit(usjax.models.UNet().init)(jax.random.key(0), np.zeros((1, 16, 16)))["params"])
    padded = torch.from_numpy(np.pad(image, [(0, 5), (0, 11)])[None]).to(DEVICE)
    ours = measure(lambda: usjax.enhance(image, acquisition, grid, model))
    with torch.no_grad():
        peer = measure(lambda: torch_unet(layers, padded).cpu())
    louder = usjax.enhance(1000 * image, acquisition, grid, model)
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


def carotid(model: str | None) -> None:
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
        images = scanner.images(scanner.scan(canvas.phantom(), physics, key(SEED, 40 + patient)), model)
        across, down = np.moveaxis(scanner.grid().points() / scanner.wavelength, -1, 0)
        below = np.where(np.abs(across) < 30, down - depth - tilt * across, np.inf)
        lumen, tissue = np.abs(below) < 0.7 * radius, np.abs(below - radius - 12) < 7
        before, after = (
            20 * np.log10(each[tissue].mean() / each[lumen].mean()) for each in np.abs([*images.values()])
        )
        rows.append([patient, *map(float, (before, after, after - before))])
    report("Simulated carotids: the lumen's contrast in dB", ["Patient", "Input", "Enhanced", "Gain"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["speed", "carotid"], help="By default, both.")
    parser.add_argument("--model", help="A run's folder or its model.h5. By default, the shipped weights.")
    options = parser.parse_args()
    for part in speed, carotid:
        if options.part in (None, part.__name__):
            part(options.model)
