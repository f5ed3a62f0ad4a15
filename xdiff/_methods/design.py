"""A basis placed on the state axis of each fit."""

import numpy as np

from xdiff._bases import Basis, Knotted
from xdiff._methods.records import BINS
from xdiff._types import Array


def spaced(edges: Array, intervals: int) -> Array:
    """The ends of that many intervals, each of which holds equally many of the bins."""
    place = np.arange(intervals + 1) * BINS / intervals
    left = np.minimum(place.astype(int), BINS - 1)
    return edges[..., left] + (place - left) * (edges[..., left + 1] - edges[..., left])


def design(
    basis: Basis, K: int, x: Array, origin: Array, scale: Array, edges: Array | None = None
) -> Array:
    """The functions of size K at states (fit, point), which must lie in the basis' domain.

    With the ``edges`` of each fit's bins, knots follow them instead of being even.
    """
    origin, scale = origin[:, None], scale[:, None]
    t = np.clip((x - origin) / scale, *basis.domain)
    if edges is not None and isinstance(basis, Knotted):
        values = basis.on_knots(t, spaced((edges - origin) / scale, K))
    else:
        values = np.asarray(basis.evaluate(t, K), float)
    if values.shape != (*t.shape, basis.dimension(K)):
        raise ValueError(
            f"{type(basis).__name__}.evaluate gave shape {values.shape} for points of shape "
            f"{t.shape} and K={K}. It must add a last axis of length dimension(K)."
        )
    return values / np.sqrt(scale)[..., None] if basis.orthonormal else values
