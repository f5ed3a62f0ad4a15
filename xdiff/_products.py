"""Sums of products of functions: the form of the pilot, and of every fitted curve."""

import numpy as np

from xdiff._jit import frozen, loop
from xdiff._types import Array

#: Points that are taken at a time, so that their functions stay in the fastest cache.
_STRIP = 256
#: For more curves than this, it pays to write out the design and multiply matrices.
_MANY_CURVES = 8


def products(functions: Array, factors: Array) -> Array:
    """The design matrix (..., point, column), from functions (..., point, function).

    Column j is the product of the three functions ``factors[j]``. Function 0 is the constant 1.
    """
    design = functions[..., factors[:, 0]]
    for factor in factors.T[1:]:
        if factor.any():
            design *= functions[..., factor]
    return design


def sums_of_products(functions: Array, factors: Array, coefficients: Array, owner: Array) -> Array:
    """``products(functions, factors)[i] @ coefficients[owner[i]]`` at each point i.

    Shapes: functions (point, function), coefficients (owner, column, curve); result (curve, point).
    """
    out = np.empty((coefficients.shape[2], len(functions)))
    _accumulate(
        frozen(functions), frozen(factors, np.uint32), frozen(coefficients.mT),
        frozen(owner, np.int32), np.empty(len(factors)), out,
    )  # fmt: skip
    return out


@loop
def _accumulate(
    functions: Array, factors: Array, coefficients: Array, owner: Array, row: Array, out: Array
) -> None:
    for i in range(len(functions)):
        for j in range(len(factors)):
            row[j] = functions[i, factors[j, 0]] * functions[i, factors[j, 1]]
            row[j] *= functions[i, factors[j, 2]]
        for curve in range(len(out)):
            total = 0.0
            for j in range(len(factors)):
                total += row[j] * coefficients[owner[i], curve, j]
            out[curve, i] = total


def sums_in_spells(functions: Array, factors: Array, coefficients: Array, spells: Array) -> Array:
    """As `sums_of_products`, and faster where many points in a row have one owner.

    Here functions are (function, point). Each line of ``spells`` is a start, a stop and an owner.
    """
    if len(spells) == 1 and coefficients.shape[2] > _MANY_CURVES:
        return coefficients[spells[0, 2]].T @ products(functions.T, factors).T
    out, column = np.zeros((coefficients.shape[2], functions.shape[1])), np.empty(_STRIP)
    _by_strips(functions, frozen(factors, np.uint32), frozen(coefficients), spells, column, out)
    return out


@loop
def _by_strips(
    functions: Array, factors: Array, coefficients: Array, spells: Array, column: Array, out: Array
) -> None:
    for spell in range(len(spells)):
        for first in range(spells[spell, 0], spells[spell, 1], _STRIP):
            start, size = np.uint32(first), min(int(spells[spell, 1] - first), _STRIP)
            for j in range(len(factors)):
                a, b, c = factors[j, 0], factors[j, 1], factors[j, 2]
                for i in range(size):
                    at = start + i
                    column[i] = functions[a, at] * functions[b, at] * functions[c, at]
                for curve in range(len(out)):
                    weight = coefficients[spells[spell, 2], j, curve]
                    if weight != 0:
                        for i in range(size):
                            out[curve, start + i] += weight * column[i]
