"""Variables that move nearly as one, such as the yields of neighbouring maturities.

The slope of such a variable's drift in itself says nothing alone, and the drift turns on the small
differences between them. So what is worked out variable by variable must treat them together.
"""

import numpy as np

from xdiff._arrays import diagonal, to_correlation
from xdiff._types import Array

#: A variable is tied if the others' moves explain over this share of the variance of its own. The
#: moves of a mean and of a snapshot of one process share 0.75.
_TIED = 0.8


def tied(covariance: Array, share: float = _TIED) -> Array:
    """Which variables are nearly collinear with others, from the covariance of their moves."""
    correlation = np.nan_to_num(to_correlation(covariance))
    precision = np.linalg.inv(correlation + 1e-9 * np.eye(covariance.shape[-1]))
    return diagonal(precision) > 1 / (1 - share)


def pooled(values: Array, ties: Array) -> Array:
    """Values (..., variable), with their mean in place of those of the tied variables."""
    mean = (values * ties).sum(-1, keepdims=True) / np.maximum(ties.sum(-1, keepdims=True), 1)
    return np.where(ties, mean, values)
