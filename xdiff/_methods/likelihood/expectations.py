"""Expectations of the curves and of their derivatives, for states that are spread about a centre.

A column is a product f(Xᵢ) g(Xⱼ). Let fₚ be the mean of f's p-th derivative over the normal law of
Xᵢ alone. With the covariance V and the third cumulants K, the series of Mehler and Edgeworth give

    E f g = f₀g₀ + Vᵢⱼ f₁g₁ + Vᵢⱼ² f₂g₂ / 2
            + (Kᵢᵢᵢ f₃g₀ + 3 Kᵢᵢⱼ f₂g₁ + 3 Kᵢⱼⱼ f₁g₂ + Kⱼⱼⱼ f₀g₃) / 6,

and a derivative raises p. So four points on each axis serve any number of variables.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.polynomial.hermite_e import hermegauss, hermevander

from xdiff._arrays import diagonal
from xdiff._methods.likelihood.equation import Equation
from xdiff._products import sums_in_spells
from xdiff._types import Array

#: The highest derivative. Gauss and Hermite's rule of one point more is exact for it in a quartic.
_ORDER = 3
_POINTS, _WEIGHTS = hermegauss(_ORDER + 1)
#: (p, point): the weights of fₚ = E f(x + sZ) Heₚ(Z) / sᵖ.
_RULE = hermevander(_POINTS, _ORDER).T * _WEIGHTS / _WEIGHTS.sum()
#: The least deviation at which a derivative is taken, in standard coordinates.
_NEAREST = 1e-3

#: Variables, by their numbers: those that a derivative is taken by, or those of a moment.
Index = tuple[int, ...]


class Spread:
    """States about standard inputs (fit, point, input), with their V and, unless it is 0, K."""

    def __init__(self, equation: Equation, centre: Array, V: Array, K: Array | None) -> None:
        structure, (fits, points), d = equation.structure, centre.shape[:2], V.shape[-1]
        owners = (-1, *(j if j < d else -1 for j, _, _ in structure.functions))
        of_states = slice(1, equation.spans[0][d])
        deviation = np.sqrt(np.maximum(diagonal(V), _NEAREST**2))
        states = centre[:, None, :, :d] + _POINTS[:, None, None] * deviation[:, None]
        there = equation.functions(states.reshape(fits, -1, d))[..., of_states]
        smoothed = (_RULE @ there.reshape(fits, len(_POINTS), -1)).reshape(*states.shape[:3], -1)
        #: (fit, point, function): the mean of each function.
        self.functions = equation.functions(centre)
        self.functions[..., of_states] = smoothed[:, 0]

        columns = tuple(tuple(map(tuple, own)) for own in structure.factors.values())
        self._series = _series(owners, structure.blocks, columns, K is not None)
        size, moments = len(owners), self._series.moments
        table = np.empty((size + _ORDER * there.shape[-1] + len(moments), fits, points))
        table[:size] = np.moveaxis(self.functions, -1, 0)
        inverse = np.moveaxis(1 / deviation, -1, 0)[list(owners[of_states])]
        for p, rows in enumerate(np.split(table[size : len(table) - len(moments)], _ORDER), 1):
            np.multiply(np.moveaxis(smoothed[:, p], -1, 0), inverse**p, out=rows)
        for row, index in zip(table[len(table) - len(moments) :], moments, strict=True):
            i, j, *more = index
            if K is not None and len(more) == 1:
                row[:] = K[..., i, j, more[0]]
            else:
                row[:] = V[..., i, j] ** (len(index) // 2)
        self._table, self._variables = table.reshape(len(table), -1), range(d)
        first = points * np.arange(fits)
        self._spells = np.c_[first, first + points, np.arange(fits)].astype(np.uint32)

    def mean(self, block: str, theta: Array, by: Index = ()) -> Array:
        """E η (fit, point, curve), or the mean of its derivative ``by`` some variables."""
        columns, weights, factors = self._series.terms(block, by)
        coefficients = (theta[..., columns] * weights).mT
        found = sums_in_spells(self._table, factors, coefficients, self._spells)
        return found.T.reshape(*self.functions.shape[:2], -1)

    def gradient(self, block: str, theta: Array) -> Array:
        """E ∂η (fit, point, curve, variable)."""
        return np.stack([self.mean(block, theta, (i,)) for i in self._variables], -1)

    def hessian(self, block: str, theta: Array) -> Array:
        """E ∂²η (fit, point, curve, variable, variable)."""
        d = len(self._variables)
        found = np.empty((*self.functions.shape[:2], theta.shape[1], d, d))
        for i, j in zip(*np.triu_indices(d), strict=True):
            found[..., i, j] = found[..., j, i] = self.mean(block, theta, (int(i), int(j)))
        return found


class _Series:
    """The terms of the series, as products of three rows of a `Spread`'s table.

    Its rows are f₀ of all functions; f₁, f₂ and f₃ of those of the states; and the ``moments``.
    """

    def __init__(self, owners: Index, columns: dict[str, tuple[Index, ...]], skewed: bool) -> None:
        self.owners, self.columns, self.skewed = owners, columns, skewed
        every = (column for own in columns.values() for column in own)
        self.moments = sorted({index for column in every for index, _ in self._parts(column)})[1:]
        self.terms = cache(self._terms)

    def _parts(self, column: Index) -> Iterator[tuple[Index, float]]:
        """The moment and the weight of each term. That of (i, j, i, j) is Vᵢⱼ²."""
        states = [self.owners[k] for k in column if self.owners[k] >= 0]
        yield (), 1.0
        if self.skewed:
            yield from (((i, i, i), 1 / 6) for i in states)
        if len(states) == 2:
            i, j = states
            yield from [((i, j), 1.0), ((i, j, i, j), 1 / 2)]
            if self.skewed:
                yield from [((i, i, j), 1 / 2), ((i, j, j), 1 / 2)]

    def _terms(self, block: str, by: Index) -> tuple[Array, Array, Array]:
        """The column, the weight and the three rows of each term of a derivative."""
        size, of_states = len(self.owners), sum(owner >= 0 for owner in self.owners)
        found = []
        for number, column in enumerate(self.columns[block]):
            for index, weight in self._parts(column):
                orders = [(by + index).count(self.owners[k]) for k in column[:2]]
                if sum(orders) < len(by + index) or max(orders) > _ORDER:
                    continue
                rows = [
                    size + (p - 1) * of_states + k - 1 if p else k
                    for k, p in zip(column, orders, strict=False)
                ]
                moment = size + _ORDER * of_states + self.moments.index(index) if index else 0
                found.append((number, weight, *rows, moment))
        table = np.reshape(found, (-1, 5))
        return table[:, 0].astype(int), table[:, 1], table[:, 2:].astype(np.uint32)


@cache
def _series(
    owners: Index, blocks: tuple[str, ...], columns: tuple[tuple[Index, ...], ...], skewed: bool
) -> _Series:
    return _Series(owners, dict(zip(blocks, columns, strict=True)), skewed)
