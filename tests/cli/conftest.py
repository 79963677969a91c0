import pytest

from usjax.io.locations import locate, remove


@pytest.fixture
def bucket(tmp_path_factory, monkeypatch):
    """A folder in a bucket in memory. The test runs in an empty local folder, and must leave it so."""
    monkeypatch.chdir(here := tmp_path_factory.mktemp("here"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    folder = locate(f"memory://commands/{here.name}")
    yield folder
    remove(folder)
    assert not list(here.iterdir())
