import os
from pathlib import Path

import jax
import pytest

from tests.buckets import bucket, cache, gcs_server, memory, relay, s3_server  # noqa: F401

jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(scope="session")
def sample_data():
    """The folder of real files made by others, which the project does not ship."""
    folder = Path(os.environ.get("USJAX_SAMPLE_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"no sample data in {folder}: set USJAX_SAMPLE_DATA")
    return folder


@pytest.fixture(scope="module")
def quick_compiler():
    """For tests whose time goes mostly in compiling."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
    jax.clear_caches()  # Later tests get code compiled as users have it.
