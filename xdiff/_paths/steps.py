"""The shortest and the longest step of a time axis, which may be as large as the data."""

import numpy as np

from xdiff._threads import map_threads
from xdiff._types import Array

#: Stamps in the least task that pays for a thread, and in a run whose steps stay in the cache.
_TASK, _RUN = 1 << 20, 1 << 16


def step_range(numbers: Array) -> tuple[float, float]:
    """Along the last axis. Both are NaN if a stamp is."""
    rows = numbers.reshape(-1, numbers.shape[-1]) if numbers.size else np.empty((1, 0))
    count, length = rows.shape
    width = min(max(length - 1, 1), _RUN)
    height = _RUN // width
    runs = [(i, j) for i in range(0, count, height) for j in range(0, length - 1, width)]
    found = np.empty((len(runs), 2))
    tasks = range(0, len(runs), _TASK // _RUN)

    def scan(first: int) -> None:
        for k, (i, j) in enumerate(runs[first : first + tasks.step], first):
            steps = np.diff(rows[i : i + height, j : j + width + 1])
            found[k] = steps.min(), steps.max()

    map_threads(scan, tasks)
    return float(found[:, 0].min(initial=np.inf)), float(found[:, 1].max(initial=-np.inf))
