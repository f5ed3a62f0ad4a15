"""A bar for long work, where a person is watching: at a terminal or in a notebook."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

#: Called with (tasks done, tasks in all) while work runs, or None if nobody is watching.
progress: ContextVar[Callable[[int, int], None] | None] = ContextVar("progress", default=None)

#: Seconds of work before the bar appears, and between its drawings.
PATIENCE, _REFRESH = 1.0, 0.1
_WIDTH = 40


def is_watched() -> bool:
    """Whether standard error goes to a terminal or to a notebook's cell."""
    stream = sys.stderr
    return stream is not None and (
        type(stream).__module__.startswith("ipykernel") or stream.isatty()
    )


@contextmanager
def progress_bar() -> Iterator[None]:
    """Show how far the work within has got, and clear the bar afterwards."""
    if progress.get() is not None or not is_watched():
        yield
        return
    started, drawn, line = time.monotonic(), 0.0, ""

    def draw(done: int, count: int) -> None:
        nonlocal drawn, line
        if (now := time.monotonic()) > max(started + PATIENCE, drawn + _REFRESH):
            bar = "#" * (_WIDTH * done // count)
            drawn, line = now, f"[{bar:{_WIDTH}}] {done / count:4.0%} {now - started:5.0f} s"
            print(f"\r{line}", end="", file=sys.stderr, flush=True)

    token = progress.set(draw)
    try:
        yield
    finally:
        progress.reset(token)
        if line:
            print(f"\r{' ' * len(line)}\r", end="", file=sys.stderr, flush=True)
