"""What every test shares: quick compilation, and a watch for fits that fall back."""

import gc
import importlib.util
import logging
import logging.handlers
import os
import shutil

import jax
import pytest

FALLBACKS = logging.handlers.BufferingHandler(capacity=10**6)
MOST_CACHED_BYTES = 10**9


def pytest_configure(config):
    config.addinivalue_line("markers", "falls_back: a fit may need NumPyro's plain density")
    logger = logging.getLogger("vibook.fitting.fallbacks")
    logger.setLevel(logging.INFO)
    logger.addHandler(FALLBACKS)
    logger.propagate = False
    # The library's own level, for eager operations, peers and a test's own `jax.jit`.
    if importlib.util.find_spec("jax_plugins") is None:  # a GPU's kernels would be slower
        flags = os.environ.get("XLA_FLAGS", "")
        if "xla_backend_optimization_level" not in flags:
            os.environ["XLA_FLAGS"] = f"--xla_backend_optimization_level=1 {flags}".strip()
    if hasattr(config, "cache"):
        keep_compilations(config.cache.mkdir("jax"), may_clear=not hasattr(config, "workerinput"))


def keep_compilations(folder, may_clear):
    """For the next run. A hit still counts as a compilation, in JAX's log and for its listeners.

    This is not set in the environment: processes of one cluster can hang if they share a cache.
    """
    if may_clear and sum(path.stat().st_size for path in folder.iterdir()) > MOST_CACHED_BYTES:
        shutil.rmtree(folder)
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def pytest_collection_finish():
    """Modules and JAX's caches are millions of live objects, which need not be swept so often."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)


@pytest.fixture(autouse=True)
def no_unexpected_fallback(request):
    """A fit that falls back to NumPyro's plain density is still right, which could hide a bug.

    It counts the fits of wider fixtures too, against the first test that asks for them.
    """
    yield
    causes = [FALLBACKS.format(each) for each in FALLBACKS.buffer if each.args == ("plain",)]
    FALLBACKS.flush()
    if causes and not request.node.get_closest_marker("falls_back"):
        advice = "Mend the cause, or mark the test with `falls_back` if it is meant."
        pytest.fail("\n".join([*causes, advice]), pytrace=False)
