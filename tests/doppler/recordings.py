"""Small recordings with known flow, and shorthands for mapping them."""

import numpy as np

import usjax
from tests.doppler import scenes
from usjax import cli, workflows
from usjax.workflows import DopplerOptions, RecordingOptions

RATE, SPEED, FRAMES = 4e3, 0.1, 24
PROBE = usjax.Probe.linear(elements=16, pitch=3e-4, center_frequency=scenes.FREQUENCY)
GRID = usjax.Grid(np.linspace(-1e-3, 1e-3, 9), np.linspace(3e-3, 7e-3, 81))


def run(*words):
    cli.main([str(word) for word in words])


def write_point(path, times=None, frames=FRAMES, speed=SPEED, noise=0.0):
    """One scatterer that approaches the probe."""
    rf = [
        scenes.echoes(
            np.array([[0, 5.3e-3 - speed * frame / RATE]]),
            np.ones(1),
            PROBE.positions[:, 0],
            0,
            np.arange(220) / 20e6,
        )
        for frame in range(frames)
    ]
    rf += noise * np.random.default_rng(0).normal(size=np.shape(rf))
    acquisition = usjax.Acquisition(PROBE, usjax.PlaneWaves([0.0]), 20e6)
    usjax.io.save(path, usjax.Recording(np.real(rf)[:, None].astype(np.float32), acquisition, times))
    return path


def stored_images(file, grid, folder=None):
    out = (folder or file.parent) / "images.h5"
    workflows.beamform(file, out, grid=grid, processing=workflows.BeamformerOptions(f_number=1.5))
    return out


def maps(file, out, reading=None, grid=GRID, **options):
    options = DopplerOptions(**{"clutter": "none"} | options)
    workflows.doppler(file, out, flow=options, reading=reading or RecordingOptions(), grid=grid)
    return usjax.io.load_flow(out)


def brightest(flow):
    return np.array(
        [each.flat[power.argmax()] for each, power in zip(flow.velocity, flow.power, strict=True)]
    )


def write_noise(path, waves, probe=PROBE, samples=220):
    rf = np.random.default_rng(0).normal(size=(8, len(waves), probe.elements, samples)).astype(np.float32)
    usjax.io.save(path, usjax.Recording(rf, usjax.Acquisition(probe, waves, 20e6), np.arange(8) / RATE))
    return path
