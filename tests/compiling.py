"""Most of the tests' time would go in compiling programs that run once, on small arrays.

So XLA is told to do as little as it can, in a quarter of the time. A test marked `optimized` gets code
compiled as users have it: one of accuracy or memory, one that runs for long, or one that compares its results
bit for bit with those of another process.
"""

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
_usual_options = compiler.get_compile_options


def _quick_options(*arguments, env_options_overrides=None, **options):
    return _usual_options(*arguments, env_options_overrides=QUICK | (env_options_overrides or {}), **options)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """`XLA_FLAGS` is read only once, so the options go where JAX makes its own."""
    wanted = _usual_options if item.get_closest_marker("optimized") else _quick_options
    if compiler.get_compile_options is not wanted:
        compiler.get_compile_options = wanted
        jax.clear_caches()


@pytest.fixture(scope="session", autouse=True)
def compilation_cache_of_the_session(tmp_path_factory):
    """Each worker has its own, since JAX would let one read an entry that the other is still writing."""
    jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.mktemp("compiled")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    compilation_cache.reset_cache()
