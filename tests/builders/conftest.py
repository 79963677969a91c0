import itertools
import shutil

import jax
import pytest

from tests.builders import epfl
from tfds_builders import store
from usjax.pairs import images


@pytest.fixture(scope="module", autouse=True)
def all_devices():
    """Builds use one device, since each compiles for itself. This gives them all to the test that asks."""
    devices = jax.local_devices()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax, "local_devices", lambda: devices[:1])
        yield devices


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """Volunteers 1 and 2 train, 4 validates, and 5 and 8 test. Every frame is different noise."""
    folder, frames = tmp_path_factory.mktemp("epfl"), map(epfl.noise, itertools.count())
    regions = {
        1: ["legs", "back"],
        2: ["carotid", "abdomen"],
        4: ["carotid"],
        5: ["carotid", "back"],
        8: ["breast"],
    }
    for number, names in regions.items():
        epfl.write_volunteer(folder, number, {name: [next(frames), next(frames)] for name in names})
    epfl.write_phantom(folder, [next(frames), next(frames)], [next(frames)])
    epfl.write_settings(folder)
    return folder


@pytest.fixture(scope="module")
def built(published, all_devices, tmp_path_factory):
    """A data folder that holds invivo_rf."""
    folder = tmp_path_factory.mktemp("data")
    store.build("invivo_rf", folder, epfl.SMALL, source=published)
    return folder


@pytest.fixture
def source(published, tmp_path):
    return shutil.copytree(published, tmp_path / "source")


@pytest.fixture
def data(built, tmp_path):
    return shutil.copytree(built, tmp_path / "data")


@pytest.fixture
def beamformed(monkeypatch):
    """Grows by one for each acquisition that is beamformed."""
    calls, form_pair = [], images.form_pair
    monkeypatch.setattr(images, "form_pair", lambda *arguments: calls.append(1) or form_pair(*arguments))
    return calls
