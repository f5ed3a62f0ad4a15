"""The shortest and the longest step of a time axis, which may be as large as the data."""

import numpy as np

from xdiff._jit import borrowing, frozen, kernel
from xdiff._threads import map_threads
from xdiff._types import Array

_TASK, _RUN = 1 << 19, 2048


def step_range(numbers: Array) -> tuple[float, float]:
    """Along the last axis. Both are NaN if a stamp is."""
    length = numbers.shape[-1]
    starts = range(0, length - 1, max(_TASK, length // 16))
    found = np.empty((len(starts), 2))

    def scan(k: int) -> None:
        part = frozen(numbers[..., starts[k] : starts[k] + starts.step + 1])
        _scan(part.reshape(-1, part.shape[-1]), found[k])

    map_threads(scan, range(len(starts)))
    return float(found[:, 0].min(initial=np.inf)), float(found[:, 1].max(initial=-np.inf))


@kernel
def _scan(rows: Array, out: Array) -> None:
    shortest, longest = np.inf, -np.inf
    for row in rows:
        for first in range(0, row.size - 1, _RUN):
            early, late = row[first:], row[first + 1 : first + 1 + _RUN]
            for i in range(0 if _all_between(early, late, shortest, longest) else late.size):
                step = late[i] - early[i]
                if step != step:
                    out[0] = out[1] = np.nan
                    return
                shortest, longest = min(shortest, step), max(longest, step)
    out[0], out[1] = shortest, longest


@borrowing
def _all_between(early: Array, late: Array, shortest: float, longest: float) -> bool:
    """Counting vectorises, and a minimum does not."""
    count = 0.0
    for i in range(late.size):
        step = late[i] - early[i]
        count += 1.0 if (step >= shortest) & (step <= longest) else 0.0
    return count == late.size
