import numpy as np
import pytest

import usjax
from usjax.geometry.fitting import fit_transmits

TICK = 4e-9  # A scanner rounds delays to its clock.


@pytest.mark.parametrize("name", ["L11-5v", "P4-2v", "C5-2v"])
def test_waves_are_found_from_rounded_delays_of_part_of_the_array(name):
    probe, rng = usjax.Probe.preset(name), np.random.default_rng(0)
    for _ in range(5):
        silent = np.where(np.arange(probe.elements) < rng.integers(probe.elements // 2), np.nan, 0)
        angle, x, z = rng.uniform([-0.5, -0.01, 0.015], [0.5, 0.01, 0.06])
        source, focus = np.array([x, -z - 0.01]), np.array([x, z])
        for field, truth, paths in [
            ("angles", angle, probe.positions @ [np.sin(angle), np.cos(angle)]),
            ("sources", source, np.linalg.norm(probe.positions - source, axis=1) - np.linalg.norm(source)),
            ("foci", focus, np.linalg.norm(focus) - np.linalg.norm(probe.positions - focus, axis=1)),
        ]:
            first = np.nanmin(paths + silent) / 1540
            waves, start = fit_transmits(probe, [TICK * np.round((paths / 1540 - first + silent) / TICK)])
            np.testing.assert_allclose(getattr(waves, field)[0], truth, atol=5e-4)
            assert start[0] == pytest.approx(first, abs=2 * TICK)


def test_delays_of_no_wave_or_of_two_kinds_are_refused():
    probe = usjax.Probe.preset("L7-4")
    with pytest.raises(ValueError, match="from any plane, diverging or focused wave"):
        fit_transmits(probe, [np.abs(probe.positions[:, 0]) * 0.3 / 1540])
    with pytest.raises(ValueError, match="mixes PlaneWaves and SingleElements"):
        fit_transmits(probe, [np.zeros(128), np.where(np.arange(128) == 3, 0, np.nan)])
