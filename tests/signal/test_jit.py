import os
import subprocess
import sys

import numba.core.caching
import pytest

from bearing.signal.jit import kernel


def double_value(value):
    return 2 * value


def test_kernel_enables_cache_and_forwards_options():
    assert kernel(double_value).stats.cache_path is not None
    compiled = kernel(fastmath=True)(double_value)
    assert compiled.targetoptions["fastmath"]
    assert compiled.stats.cache_path is not None


def test_kernel_compiles_without_writable_cache_directory(monkeypatch):
    # Permissions would not stop root, so raise where Numba tests each directory.
    def raise_permission_error(locator):
        raise PermissionError("read-only")

    monkeypatch.setattr(numba.core.caching._CacheLocator, "ensure_cache_path", raise_permission_error)
    compiled = kernel(double_value)
    assert compiled.stats.cache_path is None
    assert compiled(21) == 42


def test_signal_modules_import_no_heavy_library():
    program = (
        "import sys; from bearing.signal import embedding, lags, recurrence, spectrum, thresholds; "
        "print(sorted({'torch', 'scipy.signal', 'scipy.fft', 'matplotlib'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


PROGRAM_PREFIX = """
import multiprocessing, numpy as np
from concurrent.futures import ThreadPoolExecutor
from bearing.signal.recurrence import recurrence_plot
windows = np.random.default_rng(0).standard_normal((8, 500))
def count_recurrences(_):
    return int(recurrence_plot(windows, threshold=0.5).sum())
expected = int((abs(windows[:, None] - windows[..., None]) <= 0.5).sum())
"""


def run_with_two_threads(program, layer):
    settings = {"NUMBA_THREADING_LAYER": layer, "NUMBA_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", PROGRAM_PREFIX + program], env=os.environ | settings, check=True, timeout=120)


def test_parallel_kernel_is_thread_safe_under_workqueue_layer():
    program = "assert set(ThreadPoolExecutor(4).map(count_recurrences, range(200))) == {expected}"
    run_with_two_threads(program, "workqueue")


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks by default")
def test_parallel_kernel_runs_in_forked_worker():
    program = """
assert count_recurrences(0) == expected
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(count_recurrences, [0]).get(60) == expected
"""
    run_with_two_threads(program, "default")
