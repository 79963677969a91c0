"""The decorrelation benchmark's shortcut for motion, against the simulator's own."""

import numpy as np

import usjax
from benchmarks.decorrelation.scenes import moved


def test_moved_echoes_are_those_of_deeper_scatterers():
    probe = usjax.Probe.preset("9L-D", elements=32)
    acquisition = usjax.Acquisition(probe, usjax.PlaneWaves([-0.28, 0.0, 0.28]), 250e6 / 12)
    points = np.random.default_rng(0).uniform([-2e-3, 7e-3], [2e-3, 10e-3], (20, 2))

    def echoes(depth):
        phantom = usjax.Phantom(np.ones((1, 20)), usjax.Points(points + np.array([0, depth])))
        return np.asarray(usjax.simulate(phantom, acquisition, 400, method="das"))

    depths, still = np.array([-8e-5, 0, 1e-4]), echoes(0)
    truth = np.stack([echoes(depth)[wave] for wave, depth in enumerate(depths)])
    error = np.linalg.norm(moved(still, acquisition, depths) - truth)
    assert error < 0.03 * np.linalg.norm(truth) < 0.03 * np.linalg.norm(still - truth)
