"""Most of the tests' time would go in compiling programs that run once, on small arrays.

So XLA is told to do as little as it can, in a quarter of the time, here and in the processes that a test
starts. A test marked `optimized`, such as one of accuracy or of full-size data, gets code compiled as users
have it.
"""

import os

import jax
import pytest
from jax._src import compiler
from jax.experimental.compilation_cache import compilation_cache

QUICK = {
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_parallel_codegen_split_count": 1,
}
if jax.__version_info__ < (0, 11):  # XLA has since dropped its older, quicker code generator.
    QUICK["xla_cpu_use_fusion_emitters"] = False
_QUICK_FLAGS = " ".join(f"--{name}={value}".lower() for name, value in QUICK.items())
_usual_options, _usual_flags = compiler.get_compile_options, os.environ.get("XLA_FLAGS", "")
_usual_options(1, 1)  # XLA reads `XLA_FLAGS` once, so from here on only new processes see it change.


def _quick_options(*arguments, env_options_overrides=None, **options):
    return _usual_options(*arguments, env_options_overrides=QUICK | (env_options_overrides or {}), **options)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    is_quick = not item.get_closest_marker("optimized")
    if is_quick != (compiler.get_compile_options is _quick_options):
        compiler.get_compile_options = _quick_options if is_quick else _usual_options
        os.environ["XLA_FLAGS"] = f"{_QUICK_FLAGS} {_usual_flags}" if is_quick else _usual_flags
        jax.clear_caches()


@pytest.fixture(scope="session", autouse=True)
def compilation_cache_of_the_session(tmp_path_factory):
    """Each worker has its own, since JAX would let one read an entry that the other is still writing."""
    jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.mktemp("compiled")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    compilation_cache.reset_cache()


@pytest.fixture
def capfd(capfd):
    """Tests of what is printed run without that cache, as users' programs do. JAX 0.10 logs its reads."""
    jax.config.update("jax_enable_compilation_cache", False)
    compilation_cache.reset_cache()
    yield capfd
    jax.config.update("jax_enable_compilation_cache", True)
    compilation_cache.reset_cache()
