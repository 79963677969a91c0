"""A whole job in buckets, on machines that come and go."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from tests.buckets import new_bucket
from tests.training.workers import log
from usjax.cli import main
from usjax.io.locations import local_copy, locate
from usjax.training import checkpoints

NETWORK = "--network=tests.training.nets:Net"
TRAIN = f"train {NETWORK} --dataset=rf_pairs --set=batch=1 --set=augmentation.crop=[12,8]"
TRAIN += " --checkpoint-every=10 --set=validate_every=10"


def on_a_new_machine(folder, line, compiled):
    """Start a command with an empty home, cache, temporary folder and working directory."""
    folder.mkdir()
    environment = os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME", "TMPDIR"], str(folder))
    environment |= {"PYTHONPATH": str(Path(__file__).parents[2]), "USJAX_LEASE_SECONDS": "6"}
    environment |= {"JAX_COMPILATION_CACHE_DIR": str(compiled)}  # Only to save time.
    return subprocess.Popen([sys.executable, "-m", "usjax.cli", *line.split()], cwd=folder, env=environment)


@pytest.mark.parametrize(("data", "run"), [("gs", "s3"), pytest.param("s3", "gs", marks=pytest.mark.slow)])
@pytest.mark.filterwarnings("ignore:a batch of 1")
def test_build_train_kill_resume_and_evaluate(data, run, s3_server, gcs_server, cache, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for name in "train/a", "train/b", "train/c", "validation/d", "test/e":
        target, clutter = rng.normal(size=(2, 48, 32)).astype("f")
        Path("pairs", name).parent.mkdir(parents=True, exist_ok=True)
        np.savez(f"pairs/{name}.npz", input=target + clutter, target=target)
    data_dir, workdir = f"{new_bucket(data)}/data", locate(new_bucket(run)) / "run"
    main(f"dataset build rf_pairs --source=pairs --data-dir={data_dir}".split())

    line = f"{TRAIN} --data-dir={data_dir} --workdir={workdir}"
    with on_a_new_machine(tmp_path / "first", f"{line} --steps=1000000", tmp_path / "compiled") as first:
        try:
            while not checkpoints.newest(workdir):
                assert first.poll() is None
                time.sleep(0.3)
        finally:
            first.kill()
    assert first.returncode == -signal.SIGKILL and (workdir / ".lock-leases").files()
    saved = checkpoints.newest(workdir)
    kept = (workdir / "metrics.jsonl").read_text().splitlines()[:saved]
    steps = f"--steps={saved + 15}"
    assert on_a_new_machine(tmp_path / "second", f"{line} {steps}", tmp_path / "compiled").wait() == 0
    assert (workdir / "metrics.jsonl").read_text().splitlines()[
        :saved
    ] == kept  # Timings too: not taken again.

    main(f"{TRAIN} --data-dir={data_dir} --workdir=whole {steps}".split())
    assert log(local_copy(workdir)) == log(tmp_path / "whole")
    main(f"evaluate {NETWORK} --workdir={workdir}".split())
    scores = json.loads((workdir / "evaluation/metrics.json").read_text())
    assert np.isfinite(scores["model"]["psnr"]["mean"])
    assert not list(tmp_path.rglob("*:"))


@pytest.mark.parametrize("command", ["train", "demo", "tune", "speckle search", "reproduce --simulated"])
def test_an_unwritable_workdir_is_refused_before_a_dataset_is_built(command, monkeypatch, capsys):
    monkeypatch.setattr("usjax.workflows.runs.open_dataset", pytest.fail)
    with pytest.raises(SystemExit):
        main([*command.split(), "--workdir=unknown://bucket/run"])
    assert capsys.readouterr().err.startswith("usjax: unknown://bucket/run: ")
