"""The decorator that compiles every Numba kernel of the package."""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial, wraps
from types import FunctionType
from typing import Any

import numba

_workqueue_lock = threading.Lock()
_is_forked_child = False


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile a function on first use, and cache it on disk if a cache directory is writable.

    Use it as ``@kernel`` or ``@kernel(parallel=True, fastmath=True)``. Any thread or process may call a parallel
    kernel, but another kernel may not.

    Parameters
    ----------
    function : callable, optional
        The function to compile.
    **options
        Options of `numba.njit`.

    Returns
    -------
    callable
        The kernel, or a decorator if `function` is omitted.
    """
    if function is None:
        return partial(kernel, **options)
    if not options.get("parallel"):
        return _compile_function(function, options)
    parallel = _compile_function(function, options)
    serial = cache(lambda: _compile_function(_copy_function(function, "serial"), options | {"parallel": False}))

    @wraps(function)
    def launch_kernel(*arguments: Any) -> Any:
        if _is_forked_child:  # GNU OpenMP terminates a forked child that enters a parallel region.
            return serial()(*arguments)
        with _get_launch_lock():
            return parallel(*arguments)

    return launch_kernel


def _compile_function(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    # Python's error model tests every divisor, which stops loops from being vectorised.
    options = {"nogil": True, "error_model": "numpy", **options}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:
        # Neither the package's directory nor the user's cache is writable.
        return numba.njit(**options)(function)


@cache
def _get_launch_lock() -> AbstractContextManager[Any]:
    """Return a lock for Numba's `workqueue` layer, the default on macOS, which aborts on concurrent launches."""
    torch = sys.modules.get("torch")
    torch_threads = torch.get_num_threads() if torch else 0
    numba.get_num_threads()  # Makes Numba choose its layer.
    if torch and torch.get_num_threads() != torch_threads:  # Numba resets the shared OpenMP thread count.
        torch.set_num_threads(torch_threads)
    return _workqueue_lock if numba.threading_layer() == "workqueue" else nullcontext()


def _copy_function(function: Callable[..., Any], suffix: str) -> Callable[..., Any]:
    """Copy `function` under a new name, because Numba's disk cache is keyed by name and ignores the options."""
    function_copy = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    function_copy.__qualname__ = f"{function.__qualname__}_{suffix}"
    return function_copy


def _mark_forked_child() -> None:
    global _is_forked_child
    _is_forked_child = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_mark_forked_child)
