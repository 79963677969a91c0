import os
from pathlib import Path

import jax
import pytest
from jax.experimental.compilation_cache import compilation_cache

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


@pytest.fixture(scope="module")
def compiled_once(tmp_path_factory, quick_compiler):
    """For tests that train one network several times: each run would compile its step anew."""
    settings = {
        "jax_compilation_cache_dir": str(tmp_path_factory.mktemp("compiled")),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    before = {name: getattr(jax.config, name) for name in settings}

    def use(values):
        for name, value in values.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()

    use(settings)
    yield
    use(before)
