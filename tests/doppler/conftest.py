"""What the tests of the Doppler command share."""

import numpy as np
import pytest

import usjax
from tests.doppler.recordings import FRAMES, RATE, write_point


@pytest.fixture(scope="module")
def point(tmp_path_factory):
    return write_point(tmp_path_factory.mktemp("point") / "point.h5", np.arange(FRAMES) / RATE)


@pytest.fixture
def no_picture(monkeypatch):
    monkeypatch.setattr(usjax.plots, "save_flow", lambda *_, **__: None)
    monkeypatch.setattr(usjax.plots, "save_bmode", lambda *_, **__: None)
