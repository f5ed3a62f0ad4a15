"""Priors of smooth changes over the record, on the functions of time.

A dip or a step is spread over many orders in fixed proportions, which a spectrum cannot say. A
Gaussian kernel can. It is expanded once, on the axis of evenly spaced times.
"""

from functools import cache

import numpy as np

from xdiff._methods.likelihood.axes import axis_of
from xdiff._methods.records import NODES
from xdiff._types import Array

#: The lengths of the kernels, as shares of the record.
_LENGTHS = (0.15, 0.3, 0.6)


@cache
def smooth_in_time(count: int) -> tuple[Array, ...]:
    """For each length, features (order, rank) on the orders from 1 to ``count``."""
    times = np.linspace(0, 1, 16 * NODES)[None]
    axis = axis_of(times, np.ones(times.shape), times[:, [0, -1]], NODES, count + 1, degree=3)
    apart, projector = axis.nodes - axis.nodes.T, axis.projector[0, 1:]
    kernels = np.exp(-((apart / np.reshape(_LENGTHS, (-1, 1, 1))) ** 2) / 2)
    values, vectors = np.linalg.eigh(projector @ kernels @ projector.T)
    return tuple(vectors * np.sqrt(values.clip(0))[:, None])
