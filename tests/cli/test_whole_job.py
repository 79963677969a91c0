"""A tiny simulated dataset, and the commands from building it to enhancing a scanner's file."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import tensorflow_datasets as tfds

import usjax
from tfds_builders import store
from tfds_builders.simulated_rf import SimulatedRf
from usjax import workflows
from usjax.cli import main

NAME = "simulated_rf/demo"
TINY = {
    "train": 3,
    "validation": 1,
    "test": 2,
    "speckle_frames": 8,
    "elements": 16,
    "waves": 3,
    "rows": 96,
    "columns": 48,
}
SMALL = ["--set=model.width=2", "--set=model.depth=0", "--set=augmentation.crop=[48,24]"]


def command(*arguments):
    main([str(argument) for argument in arguments])


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    command(
        "dataset", "build", "simulated_rf", "--data-dir", folder, *(f"--set={k}={v}" for k, v in TINY.items())
    )
    return folder


@pytest.fixture
def copy(data_dir, tmp_path):
    return shutil.copytree(data_dir, tmp_path / "data")


@pytest.fixture(scope="module")
def run(data_dir, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("run")
    command("train", "--workdir", workdir, "--data-dir", data_dir, "--steps", 3, *SMALL)
    return workdir


def targets(dataset):
    return {example["name"]: example["target"] for source in dataset.splits.values() for example in source}


def test_tfds_reads_it_by_name_and_no_phantom_is_shared(data_dir):
    source = tfds.data_source("simulated_rf", split="test", data_dir=data_dir, download=False)
    assert (len(source), source[1]["input"].shape, source[1]["input"].dtype) == (2, (96, 48), np.float32)
    images = [image.ravel() for image in targets(store.load(NAME, data_dir)).values()]
    assert abs(np.corrcoef(np.sign(images)) - np.eye(6)).max() < 0.3


def test_the_paper_config_has_the_papers_geometry():
    settings = SimulatedRf.builder_configs["paper"].settings
    grid, acquisition = settings.grid(), settings.acquisition()
    assert (grid.shape, acquisition.probe.elements) == ((1483, 1189), 192)
    np.testing.assert_allclose([*grid.z[[0, -1]], np.diff(grid.x).mean()], [1e-3, 55.77e-3, 36.96e-6], 2e-4)
    np.testing.assert_allclose(np.rad2deg(acquisition.transmits.angles), 0.38 * np.arange(-43, 44))


def test_it_is_rebuilt_only_when_settings_change(copy):
    old = store.build(NAME, copy, TINY, on_progress=pytest.fail)
    before = targets(old)
    new = store.build(NAME, copy, TINY | {"train": 2, "test": 0})
    assert new.fingerprint != old.fingerprint
    assert list(targets(new)) == ["seed-0/train-0", "seed-0/train-1", "seed-0/validation-0"]
    np.testing.assert_array_equal(targets(new)["seed-0/train-1"], before["seed-0/train-1"])
    assert store.build(NAME, copy, on_progress=pytest.fail).fingerprint == new.fingerprint


def test_evaluation_writes_its_table_and_picture(run, capsys):
    command("evaluate", "--workdir", run)
    scores = json.loads((run / "evaluation" / "metrics.json").read_text())
    assert list(scores) == ["input", "gain_matched", "F/1.5", "model"]
    assert f"{scores['model']['psnr']['mean']:.2f} ± " in capsys.readouterr().out
    assert (run / "evaluation" / "comparison.png").read_bytes().startswith(b"\x89PNG")


def test_a_run_is_resumed_and_scored_by_url_from_python(run, bucket, capfd):
    recipe = workflows.Recipe(config_file=(run / "config.toml").as_uri())
    trained = workflows.train(run.as_uri(), recipe)
    assert (trained.model, len(trained.log), trained.stopped_early) == (run / "model.h5", 3, False)
    scored = workflows.evaluate(run.as_uri(), out=f"{bucket}/report")
    assert scored.report == bucket / "report" / "report.html" and scored.report.is_file()
    stored = json.loads((bucket / "report" / "metrics.json").read_text())
    assert stored["model"]["psnr"] == scored.sections[0].scores.summary()["model"]["psnr"]
    assert capfd.readouterr().out == ""


def test_the_saved_config_is_the_same_run(run, monkeypatch, capsys):
    monkeypatch.chdir(run.parent)
    command("train", "--workdir", run.name, "--config", run / "config.toml")
    assert "Trained to step 3" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "transmit", "frames"), [("RFdata1.mat", 3, "0"), ("PWI_disk.mat", 0, "0:2")]
)
def test_enhancing_a_scanners_file(run, sample_data, tmp_path, capsys, name, transmit, frames):
    file, out = sample_data / "channels" / name, tmp_path / "out.h5"
    command(
        "enhance", file, "--model", run, "--out", out, "--frames", frames, "--z-mm", 15, 20, "--x-mm", -4, 4
    )
    assert f"Used transmit {transmit} of" in capsys.readouterr().out
    with h5py.File(out) as stored:
        before, after, x, z = (stored[name][:] for name in ("input", "image", "x", "z"))
    recording = usjax.load(file, frames=slice(len(before)))
    acquisition = recording.acquisition.select(transmit)
    np.testing.assert_allclose(acquisition.wavelength / np.diff(z), 8, rtol=0.01)
    expected = usjax.beamform(
        recording.channels[0][[transmit]], acquisition, usjax.Grid(x, z), analytic=True
    ).real
    np.testing.assert_allclose(before[0], expected, atol=1e-3 * abs(expected).max())
    assert after.shape == before.shape and not np.array_equal(after, before)
    assert np.corrcoef(before.ravel(), after.ravel())[0, 1] > 0.9  # Three steps from the identity.
    assert out.with_suffix(".png").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --workdir {run} --seed 1", "different run"),
        ("train --config missing.toml", "missing.toml"),
        ("train --dataset nothing", "unknown dataset 'nothing'"),
        ("train --workdir new --start-from nowhere", "nowhere holds no run"),
        ("train --workdir new --start-from shipped", "use --preset enhancer"),
        ("demo --workdir {run}/config.toml/new", "config.toml is a file"),
        ("simulate --out out.h5 --noise-db nan --depth-mm 3", "noise_db must lie between"),
        ("evaluate --workdir nowhere", "nowhere holds no run"),
        ("dataset build simulated_rf --data-dir data --set waves=4", "must be odd"),
        ("enhance missing.mat --model {run} --out out.h5", "missing.mat"),
    ],
)
def test_bad_input_gets_one_line_and_no_files(run, tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="1"):
        command(*(part.format(run=run) for part in arguments.split()))
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(Path().iterdir())
