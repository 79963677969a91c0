"""The shipped weights, on a simulated scene that they never saw and on a real one."""

import dataclasses
import json
import shlex

import h5py
import jax
import numpy as np
import pytest
from scipy import ndimage

import usjax
from tests.reference import error_db
from tests.rounding import rounded
from usjax import metrics, workflows
from usjax.cli import main
from usjax.enhancement import bands
from usjax.pairs.tiles import as_insonified_by
from usjax.simulation import Canvas, Physics, Pulse

PROBE = usjax.Probe.linear(elements=64, pitch=3e-4, center_frequency=5e6)
MANY = usjax.Acquisition(PROBE, usjax.PlaneWaves(np.deg2rad(np.linspace(-16, 16, 33))), 20e6)
ONE, UNIT = MANY.select(16), MANY.wavelength
GRID = usjax.Grid(np.arange(-30, 30, 1 / 3) * UNIT, np.arange(8, 70, 1 / 8) * UNIT)
CYST, LESION = metrics.Disc((-4e-3, 8e-3), 2.2e-3), metrics.Disc((4e-3, 8e-3), 1.5e-3)
WEAK, EVEN = (0, 12e-3), metrics.Rectangle((0, 17e-3), 14e-3, 7e-3)


@pytest.fixture(scope="module")
def scene():
    canvas = Canvas(jax.random.key(2**30), usjax.Grid([-11e-3, 11e-3], [1e-3, 23e-3]), UNIT)
    for disc, level in (CYST, -60), (LESION, -6):
        canvas.decibels[
            np.hypot(canvas.x * UNIT - disc.center[0], canvas.z * UNIT - disc.center[1]) < disc.radius
        ] = level
    canvas.add_points(*np.divide(WEAK, UNIT), 4)
    physics = Physics(pulse=Pulse.of(PROBE, 1, 4), attenuation=0.5, time_gain=0.5)
    channels = usjax.simulate(
        canvas.phantom(), MANY, 660, physics=physics, key=jax.random.key(0), noise_db=-40
    )
    before = np.asarray(usjax.beamform(channels[16:17], ONE, GRID, analytic=True))
    target = as_insonified_by(
        np.asarray(usjax.beamform(channels, MANY, GRID, analytic=True)), MANY, ONE, GRID
    )
    return np.stack([before, usjax.enhance(before, ONE, GRID), target])


def contrast(images, disc):
    ring = metrics.Ring(disc.center, 1.2 * disc.radius, 1.7 * disc.radius)
    return metrics.contrast(np.abs(images), GRID, metrics.Disc(disc.center, 0.75 * disc.radius), ring)


def test_a_cyst_clears_and_faint_things_stay(scene):
    before, after, _ = contrast(scene, CYST)
    assert after < before - 6
    assert -9 < contrast(scene, LESION)[1] < -4
    envelopes = np.abs(scene[:2])
    peaks = envelopes[:, metrics.Disc(WEAK, UNIT).mask(GRID)].max(axis=1)
    above = peaks / envelopes[:, metrics.Ring(WEAK, 3 * UNIT, 7 * UNIT).mask(GRID)].mean(axis=1)
    assert above[1] > 0.9 * above[0] > 3
    bright = envelopes[1] > np.quantile(envelopes[1], 0.99)
    assert (envelopes[1] < 1.12 * ndimage.maximum_filter(envelopes[0], (17, 7)))[bright].all()


def test_the_speckle_is_kept(scene):
    assert np.corrcoef(scene[:2, EVEN.mask(GRID)].real)[0, 1] > 0.9
    for _, after, target in (
        metrics.speckle_snr(np.abs(scene), GRID, EVEN),
        metrics.speckle_resolution(np.abs(scene), GRID, EVEN).lateral,
    ):
        assert after == pytest.approx(target, rel=0.1)


@pytest.mark.parametrize(("format", "limit_db"), [("tf32", 0.05), ("bfloat16", 0.5)])
def test_an_accelerators_rounding_cannot_be_seen(scene, format, limit_db):
    with rounded(format):
        found = np.asarray(usjax.enhance(scene[0], ONE, GRID))
    shown = np.abs(scene[1]) > 1e-3 * np.abs(scene[1]).max()
    assert 0 < np.quantile(np.abs(20 * np.log10(np.abs(found[shown] / scene[1][shown]))), 0.999) < limit_db
    assert contrast(found, CYST) == pytest.approx(float(contrast(scene[1], CYST)), abs=limit_db / 5)


def test_the_output_scales_with_the_input_and_nothing_recompiles(scene):
    compiled = bands._enhance_frames._cache_size()
    for gain in 1e3, 1e-25, 1e25:
        assert error_db(np.asarray(usjax.enhance(gain * scene[0], ONE, GRID), "D") / gain, scene[1]) < -80
    assert not usjax.enhance(0 * scene[0], ONE, usjax.Grid(GRID.x, GRID.z + 0.01)).any()
    assert bands._enhance_frames._cache_size() == compiled


def test_rf_on_a_fine_grid_and_iq_on_a_coarse_one_give_the_same_image(scene):
    coarse = usjax.enhance(scene[0, ::2], ONE, usjax.Grid(GRID.x, GRID.z[::2]))
    assert error_db(coarse[8:-8], scene[1, ::2][8:-8]) < -30
    first, blank = usjax.enhance(np.stack([scene[0].real, np.zeros(GRID.shape, "f")]), ONE, GRID)
    assert error_db(first[16:-16], scene[1, 16:-16].real) < -30
    assert not blank.any()


def test_the_pure_function_composes_with_beamform_under_jit_and_grad():
    apply, params = usjax.load_enhancer()
    grid = usjax.Grid(GRID.x[80:100], GRID.z[:48])
    channels = np.random.default_rng(0).standard_normal((1, 64, 200), "f")

    def energy(channels, params):
        return (apply(params, usjax.beamform(channels, ONE, grid, method="das"), ONE, grid) ** 2).sum()

    run = jax.jit(jax.value_and_grad(energy))
    value, gradient = run(channels, params)
    assert np.vdot(gradient, channels) == pytest.approx(2 * float(value), rel=1e-3)  # By Euler, at degree 2.
    assert np.isfinite(run(0 * channels, params)[1]).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"probe": usjax.Probe.linear(elements=64, pitch=8e-4, center_frequency=5e6)},
            "0.4 to 2 wavelengths, not 2.6",
        ),
        ({"probe": usjax.Probe.linear(elements=32, pitch=3e-4, center_frequency=5e6)}, "elements, not 32"),
        ({"transmits": usjax.PlaneWaves([0.4])}, "steering by -16.3 to 16.3°, not 22.9"),
        ({"transmits": MANY.transmits[:14]}, "waves at once, not 14. Choose fewer transmits, or train"),
        ({"transmits": MANY.transmits}, "waves at once, not 33. Choose fewer transmits:"),
        ({"transmits": usjax.DivergingWaves([[0, -0.01]])}, "plane waves"),
    ],
)
def test_what_it_was_not_trained_for_is_refused_with_the_command(changes, message):
    with pytest.raises(ValueError, match=f"{message}.*usjax train --like FILE"):
        usjax.enhance(np.zeros(GRID.shape), ONE.replace(**changes), GRID)


def level_error(image, target):
    return float(metrics.level_error(image, target, pixel=(1 / 8, 1 / 3), fit_gain=True))


def test_the_level_is_nearer_the_compounds_and_nothing_is_blacked_out(scene):
    before, after, target = scene
    assert level_error(after, target) < 0.6 * level_error(before, target)
    difference = metrics.level_difference(after, target, pixel=(1 / 8, 1 / 3), fit_gain=True)
    assert metrics.level_tails(difference).darkest > -4


def test_a_long_pulse_is_enhanced_and_not_dimmed(scene):
    burst = np.exp(-((np.arange(-48, 49) / 20) ** 2) + 0.5j * np.pi * np.arange(97))
    before, target = ndimage.convolve1d(scene[::2], burst, axis=1)
    narrow = ONE.replace(probe=dataclasses.replace(PROBE, bandwidth=0.15))
    after = np.asarray(usjax.enhance(before, narrow, GRID))
    assert level_error(after, target) < 0.9 * level_error(before, target)
    assert abs(20 * np.log10(after[EVEN.mask(GRID)].std() / target[EVEN.mask(GRID)].std())) < 2


@pytest.mark.parametrize("ratio", [0.75, 1.25])
def test_a_wrong_centre_frequency_hardly_moves_the_levels(scene, ratio):
    misstated = ONE.replace(probe=dataclasses.replace(PROBE, center_frequency=5e6 * ratio))
    moved = metrics.level_error(usjax.enhance(scene[0], misstated, GRID), scene[1], pixel=(1 / 8, 1 / 3))
    assert moved < 2


def test_a_tilted_needle_and_tissue_beside_a_bright_mass_stay():
    canvas = Canvas(jax.random.key(2**30 + 1), usjax.Grid([-11e-3, 11e-3], [1e-3, 23e-3]), UNIT)
    canvas.decibels[np.hypot(canvas.x + 8, canvas.z - 48) < 6] = 30
    along, tilt = np.array([-10, 10]), np.deg2rad(25)
    canvas.add_sheet(along * np.cos(tilt) - 10, 18 + along * np.sin(tilt), 26, roughness=0)
    channels = usjax.simulate(canvas.phantom(), MANY, 660, physics=Physics(pulse=Pulse.of(PROBE, 1, 4)))
    before = np.asarray(usjax.beamform(channels[16:17], ONE, GRID, analytic=True))
    compound = np.asarray(usjax.beamform(channels, MANY, GRID, analytic=True))
    images = np.stack([before, usjax.enhance(before, ONE, GRID), as_insonified_by(compound, MANY, ONE, GRID)])
    x, z = np.moveaxis(GRID.points() / UNIT, -1, 0)
    needle = (np.abs(z - 18 - (x + 10) * np.tan(tilt)) < 0.5) & (np.abs(x + 10) < 7)
    beside, below = (np.abs(x - 12) < 10) & (np.abs(z - 48) < 6), (np.abs(x + 8) < 6) & (np.abs(z - 62) < 5)
    for region in needle, beside, below:
        before, after, target = 20 * np.log10(images[:, region].std(axis=1))
        assert after > min(before, target) - 3
    assert images[2, needle].std() > 2 * images[2, below].std()


def test_a_lone_point_in_silence_keeps_its_peak_and_length_as_analytic_and_as_baseband(tmp_path):
    scanner = workflows.ScannerOptions(probe="L11-5v", waves=1, depth_mm=15)
    workflows.simulate(tmp_path / "point.h5", scanner=scanner, point_mm=[(0, 10)])
    recording = usjax.load(tmp_path / "point.h5")
    acquisition, unit = recording.acquisition, recording.acquisition.wavelength
    grid = usjax.Grid(np.arange(-3e-3, 3e-3, unit / 4), np.arange(7e-3, 13e-3, unit / 8))
    before = np.asarray(usjax.beamform(recording.channels[0], acquisition, grid, analytic=True))
    baseband = before * np.exp(-4j * np.pi * grid.z[:, None] / unit).astype("F")
    for after in np.abs(usjax.enhance(np.stack([before, baseband]), acquisition, grid)):
        assert abs(20 * np.log10(after.max() / np.abs(before).max())) < 3
        widths = metrics.point_fwhm(np.stack([np.abs(before), after]), grid, (0, 10e-3))
        assert (np.divide(*np.transpose(widths)[::-1]) < 1.15).all()


def test_real_wires_are_no_wider_and_their_background_is_darker(sample_data, tmp_path, capsys):
    main(["enhance", str(sample_data / "channels" / "RFdata1.mat"), "--out", str(tmp_path / "out.h5")])
    assert "Used transmit 3 of 7 (counted from 0), at 0°" in capsys.readouterr().out
    with h5py.File(tmp_path / "out.h5") as file:
        envelopes = np.asarray(usjax.envelope(np.stack([file["input"][0], file["image"][0]])))
        grid = usjax.Grid(file["x"][:], file["z"][:])
    peaks = (envelopes[0] == ndimage.maximum_filter(envelopes[0], (81, 41))) & (
        envelopes[0] > envelopes[0].max() / 4
    )
    peaks[:60] = False
    widths = np.nanmean(
        [metrics.point_fwhm(envelopes, grid, tuple(each)) for each in grid.points()[peaks]], axis=0
    )
    assert peaks.sum() >= 8 and (widths[:, 1] <= widths[:, 0]).all()
    assert np.median(envelopes[1]) < 0.8 * np.median(envelopes[0])
    rows = envelopes[1][
        np.abs(grid.z - 22e-3) < 2e-3
    ]  # Too low a centre frequency makes a false lesion here.
    beside_wire, *sides = (rows[:, np.abs(grid.x - x) < 2e-3].mean() for x in (-4e-3, -14e-3, 12e-3))
    assert beside_wire > 0.85 * np.mean(sides)


def test_the_command_writes_no_aliased_image(tmp_path, capsys):
    usjax.io.save(tmp_path / "scan.h5", usjax.Recording(np.ones((1, 1, 64, 200), "f"), ONE))
    with pytest.raises(SystemExit):
        main(["enhance", str(tmp_path / "scan.h5"), "--out", str(tmp_path / "out.h5"), "--pixel-mm", "0.1"])
    assert "(0.0513 mm) or finer: give a smaller --pixel-mm" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["scan.h5"]


def test_a_refused_file_trains_with_the_command_given_and_is_then_enhanced(tmp_path, monkeypatch, capsys):
    from tfds_builders import store
    from tfds_builders.simulated_probes import SimulatedProbes

    monkeypatch.chdir(tmp_path)
    config = SimulatedProbes.builder_configs["like"]
    few = {"train": 1, "test": 0, "scenes": 1, "held_out_scenes": 1}
    monkeypatch.setattr(config, "settings", config.settings.model_copy(update=few))
    narrow = usjax.Probe.linear(elements=16, pitch=3e-4, center_frequency=5e6)
    acquisition = usjax.Acquisition(narrow, usjax.PlaneWaves(np.deg2rad(np.arange(-7, 8))), 20e6)
    channels = np.random.default_rng(0).standard_normal((1, 15, 16, 720), "f")
    usjax.io.save("my scan.h5", usjax.Recording(channels, acquisition))
    enhance = ["enhance", "my scan.h5", "--out", "out.h5", "--sound-speed", "1500"]
    with pytest.raises(SystemExit):
        main(enhance)
    command = shlex.split(capsys.readouterr().err.partition("with: usjax ")[2])
    main(
        [
            *command,
            "--steps=2",
            "--set=batch=1",
            "--set=augmentation.crop=[48,18]",
            "--set=optimizer.name=adam",
        ]
    )
    assert "1 of the recording's own frames" in capsys.readouterr().out
    (folder,) = (tmp_path / "runs" / "mine").glob("data-*")
    assert any(
        "recorded-0" in name for name in store.load("simulated_probes/like", folder).split("train").names
    )

    main([*enhance, "--model", "runs/mine", "--transmits", "5:10:2", "--depth-mm", "4"])
    assert "Used transmits 5, 7, 9 of 15 (counted from 0), at -2°, 0°, 2°" in capsys.readouterr().out
    with h5py.File("out.h5") as file:
        assert json.loads(file.attrs["settings"])["used_transmits"] == [5, 7, 9]
    tuned, shipped = (jax.tree.leaves(usjax.load_enhancer(model)[1]) for model in ("runs/mine", None))
    assert 0 < max(np.abs(a - b).max() for a, b in zip(tuned, shipped, strict=True)) < 1e-3
    with pytest.raises(SystemExit):
        main([*command, "--sound-speed=1600"])
    assert "choose another workdir" in capsys.readouterr().err
