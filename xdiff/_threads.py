"""The one pool of threads. ``NUMBA_NUM_THREADS`` sets its size."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from xdiff._progress import progress, progress_bar

_pool: ThreadPoolExecutor | None = None
#: In a thread of the pool, ``task`` is the one that it runs.
_running = threading.local()
#: Held by the thread that has limited BLAS.
_limiting = threading.Lock()


class Task(Future[Any]):
    """A call for `run_all` to make. Arguments that are earlier tasks stand for their results.

    It can be stopped while it runs, at its next `checkpoint`.
    """

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        super().__init__()
        self.call, self.stop = [function, *arguments], False

    def run(self) -> None:
        _running.task = self
        try:
            checkpoint()
            self.set_result(self.call[0](*map(result_of, self.call[1:])))
        except BaseException as error:
            self.set_exception(error)
        finally:
            self.call.clear()  # Its arguments may be large.
            _running.task = None


def _forget_threads() -> None:
    global _pool, _limiting
    _pool, _limiting = None, threading.Lock()


if hasattr(os, "register_at_fork"):  # A child process has none of its parent's threads.
    os.register_at_fork(after_in_child=_forget_threads)


def result_of(value: Any) -> Any:
    return value.result() if isinstance(value, Task) else value


def checkpoint() -> None:
    """End this thread's task, if nobody waits for it any more. Long loops call this."""
    if (task := getattr(_running, "task", None)) and task.stop:
        raise CancelledError


def map_threads(work: Callable[[Any], None], items: Sequence[Any]) -> None:
    """Call ``work`` on each item: on the pool, unless this is already one of its threads."""
    if len(items) < 2 or threading.current_thread().name.startswith("xdiff"):
        for item in items:
            work(item)
    else:
        run_all([Task(work, item) for item in items])


@cache
def _algebra() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def serial_algebra() -> Iterator[None]:
    """Hold BLAS to one thread, because its own would fight those of the pool.

    The setting is the process', and only the thread that made it may undo it. So a caller that
    finds it made leaves it alone.
    """
    if not _limiting.acquire(blocking=False):
        yield
        return
    try:
        with _algebra().limit(limits=1):
            yield
    finally:
        _limiting.release()


def run_all(tasks: list[Task]) -> None:
    """Run tasks on the pool in their order, and take each off the list when it is done.

    After an error or Ctrl-C, the others are stopped. None starts before BLAS is limited, because
    the rounding of a product depends on how many threads share it.
    """
    global _pool
    import numba

    if not (count := len(tasks)):
        return
    _pool = _pool or ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS, "xdiff")
    tasks.reverse()
    try:
        with progress_bar(), serial_algebra():
            for task in reversed(tasks):
                _pool.submit(task.run)
            while tasks:
                tasks[-1].result()
                tasks.pop()
                if report := progress.get():
                    report(count - len(tasks), count)
    finally:
        for task in tasks:
            task.stop = True
