"""The exact range, mean and spread, which the papers' methods need before they can place knots."""

import numpy as np

from xdiff._jit import kernel
from xdiff._moments import layout as L
from xdiff._types import Array

_RUN = 1024


@kernel
def describe(values: Array, ticks: Array, out: Array) -> None:
    """Per series of a block: count, mean, sum of squared deviations, least and greatest value."""
    for s in range(values.shape[0]):
        count = total = squares = 0.0
        shift, low, high = np.nan, np.inf, -np.inf
        for p in range(values.shape[1]):
            times = ticks[s % ticks.shape[0], p % ticks.shape[1]]
            for start in range(0, values.shape[2], _RUN):
                row, when = values[s, p, start : start + _RUN], times[start : start + _RUN]
                timed = when.size > 0
                when = when if timed else row
                for i in range(row.size):
                    if shift == shift:
                        break
                    shift = row[i] if row[i] != L.FILL else np.nan
                outside = 0
                for i in range(row.size):
                    valid = (row[i] == row[i]) & (row[i] != L.FILL) & (when[i] == when[i])
                    offset = row[i] - shift if valid else 0.0
                    count += 1.0 if valid else 0.0
                    total += offset
                    squares += offset * offset
                    outside += valid & ((row[i] < low) | (row[i] > high))
                for i in range(row.size if outside else 0):
                    if row[i] == row[i] and row[i] != L.FILL and when[i] == when[i]:
                        low, high = min(low, row[i]), max(high, row[i])
        mean = total / max(count, 1.0)
        out[0, s], out[1, s] = count, shift + mean if count else 0.0
        out[2, s], out[3, s], out[4, s] = squares - total * mean, low, high
