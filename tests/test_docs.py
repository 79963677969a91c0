"""The manual's examples run, and give what the text says."""

import re
from pathlib import Path

import numpy as np
import pytest

import usjax

DOCS = Path(__file__).parents[1] / "docs"


def run(page):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL):
        exec(block, names)
    return names


def test_beamforming():
    names = run("beamforming.md")
    brightest = np.unravel_index(names["decibels"].argmax(), names["grid"].shape)
    np.testing.assert_allclose(names["grid"].points()[brightest], [2e-3, 15e-3], atol=5e-5)
    assert names["focused"].sound_speed == pytest.approx(1540, abs=5)


def test_simulation():
    assert run("simulation.md")["channels"].shape == (1, 32, 500)


def test_readme(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    simulated = run("simulation.md")
    usjax.io.save(
        "scan.mat", usjax.Recording(np.asarray(simulated["channels"])[None], simulated["acquisition"])
    )
    names = run("../README.md")
    rf, loss = names["rf"], names["loss"]
    assert loss(rf, rf)[0] == 0 < loss(2 * rf, rf)[0]
