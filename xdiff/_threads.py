"""The one pool of threads. ``NUMBA_NUM_THREADS`` sets its size."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

#: Called with (tasks done, tasks in all) while a fit runs. The command draws its bar with it.
progress: ContextVar[Callable[[int, int], None] | None] = ContextVar("progress", default=None)

_pool: ThreadPoolExecutor | None = None


def _forget_pool() -> None:
    global _pool
    _pool = None


if hasattr(os, "register_at_fork"):  # A child process has none of its parent's threads.
    os.register_at_fork(after_in_child=_forget_pool)


def submit(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
    global _pool
    import numba

    _pool = _pool or ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS, "xdiff")
    return _pool.submit(function, *arguments)


def map_threads(work: Callable[[Any], None], items: Sequence[Any]) -> None:
    """Call ``work`` on each item: on the pool, unless this is already one of its threads."""
    inline = len(items) < 2 or threading.current_thread().name.startswith("xdiff")
    wait([] if inline else [submit(work, item) for item in items])
    for item in items if inline else ():
        work(item)


def wait(futures: list[Future[Any]]) -> None:
    """Wait for each task and let go of it. After an error or Ctrl-C, no further one starts."""
    report, count = progress.get(), len(futures)
    futures.reverse()
    try:
        while futures:
            futures[-1].result()
            futures.pop()
            if report:
                report(count - len(futures), count)
    finally:
        for future in futures:
            future.cancel()
