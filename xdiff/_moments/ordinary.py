"""The ordinary part of a sample.

A sample meets a rare event, such as a crisis or a far well, only by the luck of where it lies, and
then gives it far too much weight. So such stretches are left out of the survey. The pass meets them
wherever they are, and `Survey.corrected` makes room for them.
"""

from collections.abc import Sequence

import numpy as np

from xdiff._arrays import ratio
from xdiff._types import Array

#: A stretch is odd beyond this many interquartile ranges from the quartiles of all stretches,
#: which is 5.4 deviations for a normal law.
_FENCE = 3.5
#: Quartiles need this many stretches, and a stretch's mean square needs this many moves.
_FEWEST_STRETCHES, _FEWEST_MOVES = 12, 64


def odd_stretches(states: Sequence[Array]) -> Array:
    """Which (series, stretch) stand out in their level or in the size of their moves."""
    odd = np.zeros(states[0].shape[:2], bool)
    for values in states:
        squares = np.diff(values) ** 2
        known = np.isfinite(squares)
        count = known.sum(-1)
        full = count >= _FEWEST_MOVES
        level = ratio(values[..., 1:].sum(-1, where=known), count)
        activity = np.log(ratio(squares.sum(-1, where=known), count) + np.finfo(float).tiny)
        odd |= _beyond_fences(level, full) | _beyond_fences(activity, full)
    return odd


def _beyond_fences(feature: Array, full: Array) -> Array:
    count = full.sum(1, keepdims=True)
    ordered = np.sort(np.where(full, feature, np.nan))
    low, high = (np.take_along_axis(ordered, count * k // 4, 1) for k in (1, 3))
    outside = np.maximum(low - feature, feature - high) > _FENCE * (high - low)
    return outside & full & (high > low) & (count >= _FEWEST_STRETCHES)
