import gc
import os
from pathlib import Path

import jax
import pytest

from tests.buckets import bucket, cache, gcs_server, memory, relay, s3_server  # noqa: F401
from tests.compiling import capfd, compilation_cache_of_the_session, pytest_runtest_setup  # noqa: F401

jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")
gc.set_threshold(50_000)  # Imports and tracing make millions of objects that stay.


def pytest_collection_modifyitems(items):
    """Short files go last, so that the workers finish together."""
    items.sort(key=lambda item: item.nodeid.startswith(("tests/io/", "tests/geometry/", "usjax/")))


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session")
def sample_data():
    """The folder of real files made by others, which the project does not ship."""
    folder = Path(os.environ.get("USJAX_SAMPLE_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"no sample data in {folder}: set USJAX_SAMPLE_DATA")
    return folder
