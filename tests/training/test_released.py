"""Runs and models that release 0.1.0 stored, beside what that release itself makes of them."""

import json
import shutil

import chex
import pytest

from tests.training.released import make
from usjax.training import runs


@pytest.mark.parametrize("name", make.RUNS)
def test_a_stored_run_opens_evaluates_and_resumes(name, tmp_path, monkeypatch):
    monkeypatch.setattr("jax.local_device_count", lambda: 1)
    shutil.unpack_archive(make.ARCHIVE, tmp_path)
    workdir, expected = tmp_path / name, json.loads((tmp_path / f"{name}.json").read_text())
    assert runs.saved_config(workdir).model.name == name
    uses = as_released(make.uses(name, workdir), expected["uses"])
    chex.assert_trees_all_close(uses, expected["uses"], rtol=1e-3, atol=1e-4)
    log = make.trained(name, make.STEPS, workdir)
    chex.assert_trees_all_close(as_released(log, expected["log"]), expected["log"], rtol=1e-3, atol=1e-5)


def as_released(ours, theirs):
    """`ours`, without the metrics that 0.1.0 did not have."""
    if isinstance(theirs, dict):
        return {key: as_released(ours[key], each) for key, each in theirs.items()}
    if isinstance(theirs, list):
        return [as_released(*pair) for pair in zip(ours, theirs, strict=True)]
    return ours


def test_a_stored_study_goes_on_by_psnr(tmp_path, monkeypatch):
    monkeypatch.setattr("jax.local_device_count", lambda: 1)
    shutil.unpack_archive(make.STUDY, tmp_path)
    expected = json.loads((tmp_path / "values.json").read_text())
    assert make.tuned(2, tmp_path / "study") == pytest.approx(expected, rel=1e-4)
    assert runs.task_record(tmp_path / "study/trial-001")["score"] == "psnr"
