"""Small tools for arrays whose first axis runs over fits."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

import numpy as np

from xdiff._types import Array

T = TypeVar("T")


#: The metadata of a dataclass field that all fits share.
SHARED = {"shared": True}
#: The golden ratio's fractional part, whose multiples spread evenly without a pattern.
GOLDEN = 0.6180339887498949


def map_arrays(function: Callable[..., Array], first: Any, *others: Any) -> Any:
    """Apply a function to the arrays of *batches*: arrays, or dataclasses or sequences of them."""
    if isinstance(first, np.ndarray):
        return function(first, *others)
    if isinstance(first, list | tuple):
        mapped = [map_arrays(function, *each) for each in zip(first, *others, strict=True)]
        return mapped if isinstance(first, list) else tuple(mapped)
    if is_dataclass(first) and not isinstance(first, type):
        own = [f.name for f in fields(first) if f.init and not f.metadata.get("shared")]
        parts = {name: [getattr(batch, name) for batch in (first, *others)] for name in own}
        return replace(first, **{name: map_arrays(function, *parts[name]) for name in own})
    return first


def take(batch: T, which: Any) -> T:
    """Some fits of a batch."""
    return map_arrays(lambda array: array[which], batch)


def choose(mask: Array, chosen: T, other: T) -> T:
    """The fits of one batch where the mask holds, and of the other elsewhere."""
    return map_arrays(lambda a, b: np.where(mask, a.T, b.T).T, chosen, other)


def put(mask: Array, some: T, whole: T) -> T:
    """The whole batch, with the fits where the mask holds replaced by ``some``."""
    return choose(mask, take(some, np.cumsum(mask) - 1), whole)


def in_parts(
    mask: Array, batches: tuple[Any, ...], chosen: Callable[..., T], other: Callable[..., T]
) -> T:
    """Apply one function to the fits where the mask holds, and the other to the rest."""
    if mask.all() or not mask.any():
        return (chosen if mask.all() else other)(*batches)
    parts = chosen(*take(batches, mask)), other(*take(batches, ~mask))
    places = np.argsort(np.argsort(~mask, kind="stable"))
    return map_arrays(lambda *each: np.concatenate(each)[places], *parts)


def ramp(value: Any, start: Any, end: Any) -> Array:
    """A smooth step from 0 at ``start`` to 1 at ``end``."""
    t = np.clip((value - start) / (end - start), 0, 1)
    return t * t * (3 - 2 * t)


def ratio(above: Any, below: Any, otherwise: float = 0.0) -> Array:
    """above / below, and ``otherwise`` where below is zero."""
    zero = np.equal(below, 0)
    return np.where(zero, otherwise, above / (below + zero))


def sum_by(index: Array, values: Array, size: int) -> Array:
    """For each fit, the sums of values (fit, item) by their index in range(size)."""
    places = index + size * np.arange(len(values))[:, None] if len(values) > 1 else index
    places = broadcast(places, values.shape)
    return np.bincount(places.ravel(), values.ravel(), len(values) * size).reshape(-1, size)


def broadcast(array: Array, shape: tuple[int, ...]) -> Array:
    """``np.broadcast_to``, which is slow even where it has nothing to do."""
    return array if array.shape == shape else np.broadcast_to(array, shape)


def locate(nodes: Array, x: Array) -> tuple[Array, Array]:
    """The interval of rising nodes (fit, node) that holds each x (fit, point), and how far along.

    Points beyond the nodes count as on the nearest end.
    """
    count = nodes.shape[1]
    place = interpolate(x, nodes, np.arange(count, dtype=float))
    left = np.minimum(np.fmax(place, 0).astype(np.intp), count - 2)
    return left, place - left


def interpolate(x: Array, nodes: Array, values: Array) -> Array:
    """``np.interp`` along the last axis, with each row on its own nodes."""
    shape = np.broadcast_shapes(x.shape[:-1], nodes.shape[:-1], values.shape[:-1])
    x, nodes, values = (
        broadcast(a, (*shape, a.shape[-1])).reshape(-1, a.shape[-1]) for a in (x, nodes, values)
    )
    return np.array(list(map(np.interp, x, nodes, values)), float).reshape(*shape, x.shape[-1])


def to_correlation(covariance: Array) -> Array:
    """Matrices (..., variable, variable) over their deviations. A constant's row is zero."""
    deviations = np.sqrt(diagonal(covariance) + 1e-300)[..., None]
    return covariance / deviations / deviations.mT


def diagonal(matrices: Array) -> Array:
    """A view of the diagonals of the last two axes, which may be written to."""
    return np.einsum("...ii->...i", matrices)
