"""Sums of products of functions: the form of the pilot, and of every fitted curve."""

import numpy as np

from xdiff._jit import frozen, kernel
from xdiff._types import Array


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
        frozen(owner, np.int32), out,
    )  # fmt: skip
    return out


@kernel
def _accumulate(
    functions: Array, factors: Array, coefficients: Array, owner: Array, out: Array
) -> None:
    row = np.empty(len(factors))
    for i in range(len(functions)):
        for j in range(len(factors)):
            row[j] = functions[i, factors[j, 0]] * functions[i, factors[j, 1]]
            row[j] *= functions[i, factors[j, 2]]
        for curve in range(len(out)):
            total = 0.0
            for j in range(len(factors)):
                total += row[j] * coefficients[owner[i], curve, j]
            out[curve, i] = total
