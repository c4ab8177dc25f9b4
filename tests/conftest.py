"""What every test shares: quick compilation, and a watch for fits that fall back."""

import gc
import importlib.util
import logging
import logging.handlers
import os
import shutil

import pytest

FALLBACKS = logging.handlers.BufferingHandler(capacity=10**6)
MOST_CACHED_BYTES = 10**9


def pytest_configure(config):
    config.addinivalue_line("markers", "falls_back: a fit may need NumPyro's plain density")
    logger = logging.getLogger("vibook.fitting.fallbacks")
    logger.setLevel(logging.INFO)
    logger.addHandler(FALLBACKS)
    logger.propagate = False
    if not hasattr(config, "workerinput"):  # workers and subprocesses inherit the environment
        compile_quickly(getattr(config, "cache", None))


def compile_quickly(cache):
    """Compiling is the tests' largest cost. JAX reads these settings when it is first imported."""
    if importlib.util.find_spec("jax_plugins") is None:  # a GPU's kernels would be slower
        # The library's own level, for eager operations, peers and a test's own `jax.jit`.
        flags = os.environ.get("XLA_FLAGS", "")
        os.environ["XLA_FLAGS"] = f"--xla_backend_optimization_level=1 {flags}".strip()
    if cache is not None:
        folder = cache.mkdir("jax")
        if sum(path.stat().st_size for path in folder.iterdir()) > MOST_CACHED_BYTES:
            shutil.rmtree(folder)
        # A hit still counts as a compilation, in JAX's log and for its listeners.
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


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
