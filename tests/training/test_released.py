"""Runs and models that release 0.1.0 stored, beside what that release itself makes of them."""

import json
import shutil

import chex
import pytest

from tests.training.released import make
from usjax.training import runs


@pytest.mark.parametrize("name", make.RUNS)
def test_a_stored_run_opens_evaluates_and_resumes(name, tmp_path, monkeypatch, quick_compiler):
    monkeypatch.setattr("jax.local_device_count", lambda: 1)
    shutil.unpack_archive(make.ARCHIVE, tmp_path)
    workdir, expected = tmp_path / name, json.loads((tmp_path / f"{name}.json").read_text())
    assert runs.saved_config(workdir).model.name == name
    chex.assert_trees_all_close(make.uses(name, workdir), expected["uses"], rtol=1e-3, atol=1e-4)
    chex.assert_trees_all_close(
        make.trained(name, make.STEPS, workdir), expected["log"], rtol=1e-3, atol=1e-5
    )
