import numpy as np
import pytest

import usjax
from usjax.geometry.fitting import fit_transmits

TICK = 4e-9  # A scanner rounds delays to its clock.


@pytest.mark.parametrize("name", ["L11-5v", "P4-2v", "C5-2v"])
def test_waves_are_found_from_rounded_delays(name):
    probe, rng = usjax.Probe.preset(name), np.random.default_rng(0)
    for _ in range(5):
        part = np.where(np.arange(probe.elements) < rng.integers(probe.elements // 2), np.nan, 0)
        angle, x, z = rng.uniform([-0.5, -0.01, 0.015], [0.5, 0.01, 0.06])
        source, focus = np.array([x, -z - 0.01]), np.array([x, z])
        for field, truth, paths in [
            ("angles", angle, probe.positions @ [np.sin(angle), np.cos(angle)]),
            ("sources", source, np.linalg.norm(probe.positions - source, axis=1) - np.linalg.norm(source)),
            ("foci", focus, np.linalg.norm(focus) - np.linalg.norm(probe.positions - focus, axis=1)),
        ]:
            silent = part if field == "foci" else 0
            first = np.nanmin(paths + silent) / 1540
            waves, start = fit_transmits(probe, [TICK * np.round((paths / 1540 - first + silent) / TICK)])
            np.testing.assert_allclose(getattr(waves, field)[0], truth, atol=5e-4)
            assert start[0] == pytest.approx(first, abs=2 * TICK)


def test_delays_of_no_wave_are_refused():
    probe = usjax.Probe.preset("L7-4")
    x = probe.positions[:, 0]
    steered = x * 0.2 / 1540
    for delays, message in [
        (np.abs(x) * 0.3 / 1540, "from any plane, diverging or focused wave"),
        (np.random.default_rng(0).permutation(steered), "element order"),
        (np.roll(steered, 64), "element order"),
        (1e3 * steered, "more slowly than sound.*unit"),
        (1e6 * steered, "microseconds"),
        (np.where(np.abs(x) > 0.01, np.abs(x) * 0.3 / 1540, np.nan), "separate parts"),
        (np.nan * x, "no element fires"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit_transmits(probe, [delays])


def test_delays_are_kept_where_no_ideal_wave_fits():
    linear, phased, convex = map(usjax.Probe.preset, ["L7-4", "P4-2v", "C5-2v"])
    index = np.arange(128)
    wide_beams = [-np.hypot(*(phased.positions - [x, z]).T) for x, z in [(0, 0.3), (0.7, 0.7)]]
    for probe, paths in [
        (convex, np.outer([-0.2, 0, 0.2], index * convex.pitch)),
        (phased, wide_beams),
        (linear, [np.zeros(128), np.where(index == 3, 0, np.nan)]),
        (linear, [np.where(index < 96, 0.1 * linear.positions[:, 0], np.nan)]),
        (linear, [np.where(index > 40, np.hypot(linear.positions[:, 0], 0.01), np.nan)]),
    ]:
        delays = TICK * np.round(np.array(paths) / 1540 / TICK)
        waves, start = fit_transmits(probe, delays)
        assert isinstance(waves, usjax.DelayedWaves)
        np.testing.assert_array_equal(waves.firing, ~np.isnan(delays))
        errors = waves.arrival(probe.positions) / 1540 - start[:, None] - delays
        assert np.nanmax(np.abs(errors)) < 2 * TICK


def test_a_taper_or_a_dead_element_leaves_a_plane_wave_plane():
    silent = np.isin(np.arange(128), [0, 1, 50, 126, 127])
    waves, _ = fit_transmits(usjax.Probe.preset("L7-4"), [np.where(silent, np.nan, 0)])
    assert isinstance(waves, usjax.PlaneWaves)


def test_a_tapered_beam_in_a_file_has_the_aperture_of_its_area(tmp_path):
    x = usjax.Probe.preset("L7-4").positions[:, 0]
    paths = -np.hypot(x, 0.03)
    taper = np.pad(np.hanning(66)[1:-1], 32)
    np.savez(tmp_path / "a.npz", rf=np.ones((1, 128, 50)), delays=(paths - paths.min()) / 1540, taper=taper)
    (tmp_path / "a.toml").write_text(
        'data = "rf"\naxes = ["transmit", "element", "sample"]\nprobe = "L7-4"\nsampling_frequency = 20e6\n'
        'delays = "delays"\napodizations = "taper"\n'
    )
    waves = usjax.load(tmp_path / "a.npz", describe=tmp_path / "a.toml").acquisition.transmits
    assert waves.apertures[0] == pytest.approx(32 * 298e-6, rel=0.03)


def test_a_coarse_clock_leaves_plane_waves_plane():
    probe, angles, tick = usjax.Probe.preset("L11-5v"), np.radians(np.linspace(-16, 16, 9)), 25e-9
    delays = np.sin(angles)[:, None] * probe.positions[:, 0] / 1540
    waves, _ = fit_transmits(probe, tick * np.round(delays / tick))  # Up to a tenth of a period off.
    np.testing.assert_allclose(waves.angles, angles, atol=3e-4)
