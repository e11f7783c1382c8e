"""An ordered parallel map over threads or forked processes."""

import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import starmap
from typing import Any

from bearing.utils.memory import raise_mmap_threshold

MAX_WORKERS = 4
MAX_BATCH_SIZE = 16

_worker_functions: list[Callable[..., Any]] = []
"""The mapped function, in a forked worker. It is never pickled, so it may be a closure over a loaded model."""


def map_parallel[Result](
    function: Callable[..., Result], jobs: Sequence[tuple[Any, ...]], *, may_fork: bool = False
) -> Iterator[Result]:
    """Yield ``function(*job)`` for each job, in order, with a bounded number of pending results.

    Parameters
    ----------
    function : callable
    jobs : sequence of tuples
    may_fork : bool, default False
        Whether `function` is safe in a forked process. On Linux, many short jobs then run in processes, because
        threads would contend for the GIL between NumPy calls.
    """
    raise_mmap_threshold()
    core_count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    worker_count = min(MAX_WORKERS, core_count, len(jobs))
    if worker_count < 2:
        yield from starmap(function, jobs)
        return
    import multiprocessing
    from concurrent import futures

    pool: futures.Executor
    run_batch: Callable[..., list[Result]]
    if (
        may_fork
        and sys.platform == "linux"
        and len(jobs) >= MAX_BATCH_SIZE
        and not multiprocessing.current_process().daemon
    ):
        pool = futures.ProcessPoolExecutor(
            worker_count, multiprocessing.get_context("fork"), _initialize_worker, (function,)
        )
        run_batch = _run_worker_batch
    else:
        pool, run_batch = futures.ThreadPoolExecutor(worker_count), partial(_run_batch, function)
    batch_size = max(1, min(MAX_BATCH_SIZE, len(jobs) // (4 * worker_count)))
    pending: deque[futures.Future[list[Result]]] = deque()
    try:
        for start in range(0, len(jobs), batch_size):
            pending.append(pool.submit(run_batch, jobs[start : start + batch_size]))
            if len(pending) > 4 * worker_count:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _initialize_worker(function: Callable[..., Any]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process, and the parent handles it.
    _worker_functions.append(function)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """Exit when the parent does. If it is killed, its workers would otherwise block on their queue forever."""
    import multiprocessing

    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_worker_batch(jobs: Sequence[tuple[Any, ...]]) -> list[Any]:
    return _run_batch(_worker_functions[-1], jobs)


def _run_batch[Result](function: Callable[..., Result], jobs: Sequence[tuple[Any, ...]]) -> list[Result]:
    return list(starmap(function, jobs))
