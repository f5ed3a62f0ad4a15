"""A fitted model on a grid of states, ready for simulation and for integrals."""

from typing import NamedTuple

import numpy as np

from xdiff._methods.design import spaced
from xdiff._methods.records import BINS, interpolate
from xdiff._results.curves import below
from xdiff._results.estimates import curve_of
from xdiff._results.model import Model
from xdiff._types import Array

_INNER, _OUTER = 12 * BINS, 48


class Domain(NamedTuple):
    #: States, as (fit, point): close over the data, then ever wider apart beyond them.
    x: Array
    #: Whether σ² vanishes at the lower and at the upper end of the data, so that it is a wall.
    walls: Array


def domain(model: Model, records: Array) -> Domain:
    edges = records["bin_edges"]
    width = edges[:, [3, -1]] - edges[:, [0, -4]]
    beyond = np.expm1(np.linspace(0, np.log(21), _OUTER + 1)[1:])
    x = np.c_[
        edges[:, :1] - width[:, :1] * beyond[::-1],
        spaced(edges, _INNER),
        edges[:, -1:] + width[:, 1:] * beyond,
    ]
    walls = np.zeros((len(records), 2), bool)
    if "sigma2" in model.method.curves:
        # At a wall, σ² would reach zero within a small part of the bulk's distance from it.
        running = below(records)
        middle = np.take_along_axis(
            edges, np.argmax(running >= running[:, -1:] / 2, axis=1)[:, None], 1
        )
        values = curve_of(model, "sigma2").evaluate(records, np.c_[edges[:, [0, -1]], middle])[0]
        walls = values[:, :2] < 0.12 * values[:, 2:]
    return Domain(x, walls)


def coefficients(model: Model, records: Array, x: Array) -> tuple[Array, Array]:
    """σ², kept just above zero, and b. A method's missing σ² comes from the bins; its b is 0."""
    curves = model.method.curves
    if "sigma2" in curves:
        s = curve_of(model, "sigma2").evaluate(records, x)[0]
    else:
        counts, squares = (
            records["bin_count"],
            np.nan_to_num(records["bin_sigma2"] * records["bin_count"]),
        )
        smooth = (squares + 10 * squares.sum(1, keepdims=True) / counts.sum(1, keepdims=True)) / (
            counts + 10
        )
        s = interpolate(x, (records["bin_edges"][:, 1:] + records["bin_edges"][:, :-1]) / 2, smooth)
    b = curve_of(model, "drift").evaluate(records, x)[0] if "drift" in curves else np.zeros(x.shape)
    return np.maximum(s, 1e-9 * s.max(1, keepdims=True)), b
