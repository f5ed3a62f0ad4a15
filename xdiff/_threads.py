"""The one pool of threads. ``NUMBA_NUM_THREADS`` sets its size."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from functools import cached_property
from typing import Any

from threadpoolctl import ThreadpoolController

from xdiff._progress import progress, progress_bar

_pool: ThreadPoolExecutor | None = None
#: In a thread of the pool, ``task`` is the one that it runs.
_running = threading.local()


class Task(Future[Any]):
    """A future that can be stopped while it runs, at its next `checkpoint`."""

    stop = False


def _forget_pool() -> None:
    global _pool
    _pool = None


if hasattr(os, "register_at_fork"):  # A child process has none of its parent's threads.
    os.register_at_fork(after_in_child=_forget_pool)


def submit(function: Callable[..., Any], *arguments: Any) -> Task:
    """Call a function on the pool. Arguments that are earlier tasks stand for their results."""
    global _pool
    import numba

    def run() -> None:
        _running.task = task
        try:
            checkpoint()
            task.set_result(function(*map(result_of, arguments)))
        except BaseException as error:
            task.set_exception(error)
        finally:
            _running.task = None

    task = Task()
    _pool = _pool or ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS, "xdiff")
    _pool.submit(run)
    return task


def result_of(value: Any) -> Any:
    return value.result() if isinstance(value, Task) else value


def checkpoint() -> None:
    """End this thread's task, if nobody waits for it any more. Long loops call this."""
    if (task := getattr(_running, "task", None)) and task.stop:
        raise CancelledError


def map_threads(work: Callable[[Any], None], items: Sequence[Any]) -> None:
    """Call ``work`` on each item: on the pool, unless this is already one of its threads."""
    inline = len(items) < 2 or threading.current_thread().name.startswith("xdiff")
    wait([] if inline else [submit(work, item) for item in items])
    for item in items if inline else ():
        work(item)


class _SerialAlgebra:
    """Holds BLAS to one thread while any caller is inside. Its own would fight those of the pool.

    The setting is the process', so the first to enter makes it and the last to leave undoes it.
    """

    def __init__(self) -> None:
        self.lock, self.callers = threading.Lock(), 0

    @cached_property
    def libraries(self) -> ThreadpoolController:
        return ThreadpoolController().select(user_api="blas")

    def __enter__(self) -> None:
        with self.lock:
            if not self.callers:
                self.limits = self.libraries.limit(limits=1)
            self.callers += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.callers -= 1
            if not self.callers:
                self.limits.restore_original_limits()


serial_algebra = _SerialAlgebra()


def wait(tasks: list[Task]) -> None:
    """Wait for each task and let go of it. After an error or Ctrl-C, the others are stopped."""
    count = len(tasks)
    tasks.reverse()
    try:
        with progress_bar(), serial_algebra:
            while tasks:
                tasks[-1].result()
                tasks.pop()
                if report := progress.get():
                    report(count - len(tasks), count)
    finally:
        for task in tasks:
            task.stop = True
