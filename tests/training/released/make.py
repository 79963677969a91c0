"""Write `runs.zip`: tiny runs as usjax 0.1.0 stores them, with what 0.1.0 itself goes on to make of them.

`study.zip` is a study of one trial, without the trial's run, and the values that 0.1.0 has after two.

Run this file with a checkout of release 0.1.0 first on `PYTHONPATH`. The tests import its data.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np

import usjax
from usjax import evaluation, training
from usjax.io import models

ARCHIVE, STUDY = (Path(__file__).with_name(name) for name in ("runs.zip", "study.zip"))
STORED_STEPS, STEPS = 2, 4
SHARED = {"batch": 1, "validate_every": 2, "optimizer.warmup": 0, "optimizer.learning_rate": 0.01}
ENHANCER = {"model.width": 2, "model.depth": 0, "augmentation.crop": [24, 16]}
RUNS = {
    "bands": ("demo", ENHANCER),
    # Release 0.1.0 gave its reference to the loss alone, and such a run must go on as it began.
    "unet": ("unet", ENHANCER | {"loss.reference": 3.0, "augmentation.noise_db": -6, "loss.kl_weight": 0}),
    "specklednet": (
        "speckle-paper",
        {"model.main": "three", "model.width": 1, "model.size": 10, "model.complementary_layers": 0},
    ),
}
ACQUISITION = usjax.Acquisition(usjax.Probe.preset("9L-D"), usjax.PlaneWaves([0.0]), 20e6)
GRID = usjax.Grid(*(ACQUISITION.wavelength * axis for axis in (np.arange(-8, 8) / 4, 10 + np.arange(24) / 8)))


def problem(name, steps):
    """The task, the dataset and the settings of a run."""
    (preset, changes), rng = RUNS[name], np.random.default_rng(0)
    config = training.load_config(overrides=SHARED | changes | {"steps": steps}, preset=preset)
    if name == "specklednet":
        if "model.initialization" in config.flat():  # Release 0.1.0 had this one alone, and no such setting.
            config = config.changed({"model.initialization": "he"})
        patches = rng.integers(256, size=(8, 2, 12, 12), dtype=np.uint8)
        examples = [{"target": a, "complementary": b, "label": n % 2} for n, (a, b) in enumerate(patches)]
        dataset = training.Dataset({"train": examples[:4], "validation": examples[4:]}, "patches")
        return training.SpeckleTask(config), dataset, config
    examples = [
        {"input": a + b, "target": a} for a, b in rng.standard_normal((4, 2, *GRID.shape), np.float32)
    ]
    fading = np.linspace(4, 1, np.prod(GRID.shape), dtype=np.float32).reshape(GRID.shape)
    setup = models.Setup(ACQUISITION.probe, 1540.0, GRID, fading, 87 * fading)
    dataset = training.Dataset({"train": examples[:3], "validation": examples[3:]}, "pairs")
    return training.EnhancerTask(config, examples[:3], setup), dataset, config


def uses(name, workdir):
    """What the stored model gives: its scores, and for an enhancer an image."""
    task, dataset, _ = problem(name, STEPS)
    if name == "specklednet":
        params = models.load_classifier(workdir).params
        results = evaluation.evaluate_classifier(task, params, dataset, "validation", baselines=False)
        return {"scores": results["model"][0]}
    examples = dataset.split("validation")
    return {
        "scores": evaluation.evaluate(models.load_enhancer(workdir), examples).summary(),
        "image": np.asarray(usjax.enhance(examples[0]["input"], ACQUISITION, GRID, workdir)).tolist(),
    }


def trained(name, steps, workdir):
    """The log, without its timings."""
    rows = training.train(*problem(name, steps), workdir)
    return [{key: row[key] for key in row if key not in ("seconds", "data_wait")} for row in rows]


def tuned(trials, workdir):
    """The values of a study's trials. They differ only in what does not have to be compiled again."""
    task, dataset, config = problem("unet", STORED_STEPS)

    def make_task(config, dataset):
        return training.EnhancerTask(config, dataset.split("train"), task.setup)

    space = {"augmentation.noise_db": "-20:0"}
    study = training.tune(dataset, config, workdir, trials=trials, space=space, make_task=make_task)
    return [trial.value for trial in study.trials]


def write_study():
    with tempfile.TemporaryDirectory() as kept, tempfile.TemporaryDirectory() as scratch:
        tuned(1, workdir := Path(kept, "study"))
        shutil.rmtree(workdir / "trial-000")
        values = tuned(2, shutil.copytree(workdir, Path(scratch, "study")))
        Path(kept, "values.json").write_text(json.dumps(values))
        shutil.make_archive(str(STUDY.with_suffix("")), "zip", kept)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as kept, tempfile.TemporaryDirectory() as scratch:
        for name in RUNS:
            trained(name, STORED_STEPS, workdir := Path(kept, name))
            shutil.rmtree(workdir / "tensorboard")
            log = trained(name, STEPS, shutil.copytree(workdir, Path(scratch, name)))
            Path(kept, f"{name}.json").write_text(json.dumps({"uses": uses(name, workdir), "log": log}))
        assert json.loads((workdir / "run.json").read_text())["version"] == 1, "this is not release 0.1.0"
        shutil.make_archive(str(ARCHIVE.with_suffix("")), "zip", kept)
    write_study()
