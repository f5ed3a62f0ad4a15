"""The pilot of several inputs: low polynomials and harmonics, for the mean and the log variance."""

import itertools
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np

from xdiff._arrays import diagonal, ratio, take
from xdiff._moments.frame import harmonics
from xdiff._moments.increments import Increments
from xdiff._moments.inputs import Inputs
from xdiff._moments.pilot import Pilot, Residuals
from xdiff._moments.rows import Rows
from xdiff._moments.ties import tied
from xdiff._products import products, sums_in_spells
from xdiff._types import Array

#: Increments for each column of the mean beyond the linear ones, and the most such columns.
_PER_COLUMN, _MOST_COLUMNS = 25, 40
#: Powers, and the log variance, are of inputs held within this many standard deviations.
_HELD = 3.5
#: The variance is within a factor exp(±_WIDEST) of the frame's, which has deviation 1.
_WIDEST = 40.0
#: Values are collinear where the others explain this share of their variance.
_ALIKE = 0.5


def _functions(v: Array, inputs: Inputs) -> Array:
    """1, then for each input: itself and itself held, or three harmonics. These axes come first."""
    functions, k = np.empty((1 + 2 * len(v) + 4 * inputs.periodic.sum(), *v.shape[1:])), 1
    functions[0] = 1
    for values, periodic in zip(v, inputs.periodic, strict=True):
        if periodic:
            np.stack(harmonics(values, 3), out=functions[k : k + 6])
        else:
            functions[k] = values
            values.clip(-_HELD, _HELD, out=functions[k + 1])
        k += 6 if periodic else 2
    return functions


@cache
def _columns(kinds: tuple[str, ...], linear: bool, direct: bool) -> tuple[Array, Array, Array]:
    """The factors of each column, the most useful first; then the increments from which the mean,
    and the variance, use it."""
    first, lines, held, states = 1, [], [], []
    waves: list[int] = []
    for kind in kinds:
        periodic = kind in ("cycle", "angle")
        own = [first, first + 1] if periodic else [first + 1]
        lines += own if periodic else [first] * (direct or kind not in ("momentum", "last"))
        held += [(k, kind) for k in own]
        states += own if kind in ("state", "angle") else []
        waves += range(first + 2, first + 6) if periodic else ()
        first += 6 if periodic else 2
    others = [k for k, kind in held if k not in states and kind != "last"]
    curved = [k for k, kind in held if kind in ("time", "driver")]
    powers = [] if linear else [k for k, kind in held if kind == "state"]

    mean = [(), *((k,) for k in lines + waves), *((k, k) for k in curved)]
    mean += itertools.product(states, [k for k, kind in held if k in others and kind != "momentum"])
    for degree in (2, 3):
        mean += itertools.combinations_with_replacement(powers, degree)
    mean += [(k, k, k) for k in curved]
    variance = [
        (),
        *((k,) for k in others + waves + (powers if powers else [] if linear else states)),
    ]
    variance += [(k, k) for k in curved + powers]
    mean = mean[: len(lines) + 1 + _MOST_COLUMNS]
    columns = list(dict.fromkeys(mean + variance))
    factors = np.array([(*column, 0, 0, 0)[:3] for column in columns])
    need = np.full((2, len(columns)), np.inf)
    for row, used, free in zip(need, (mean, variance), (len(lines), 0), strict=True):
        row[[columns.index(c) for c in used]] = _PER_COLUMN * (np.arange(len(used)) - free)
    return factors, need[0], need[1]


@dataclass(frozen=True)
class PolynomialPilot(Pilot):
    #: (fit, column, 2 × variable): of the mean, and then of the log variance.
    coefficients: Array
    #: (fit, variable): the greatest log variance among the rows. Far from them the polynomial may
    #: rise so high that no bad value would stand out.
    ceiling: Array

    @staticmethod
    def flat(variance: Array, inputs: Inputs) -> tuple[Array, Array]:
        """The coefficients and ceiling of no drift and constant variances (fit, variable)."""
        columns = len(_columns(inputs.kinds, inputs.linear, inputs.direct)[0])
        coefficients = np.zeros((len(variance), columns, 2 * inputs.variables))
        coefficients[:, 0, inputs.variables :] = np.log(variance)
        return coefficients, np.log(variance)

    def _design(self, v: Array) -> Array:
        inputs = self.frame.inputs
        functions = np.moveaxis(_functions(np.moveaxis(v, -1, 0), inputs), 0, -1)
        return products(functions, _columns(inputs.kinds, inputs.linear, inputs.direct)[0])

    def rates(self, v: Array) -> tuple[Array, Array]:
        mean, logged = np.split(self._design(v) @ self.coefficients, 2, axis=-1)
        return mean, np.exp(logged.clip(-_WIDEST, self.ceiling[:, None]))

    def _residuals(self, increments: Increments, exposure: Array) -> Residuals:
        inputs, spells = self.frame.inputs, increments.spells
        v, moves = take(self.frame, slice(None, None, increments.groups)).of(increments)
        owner = increments.fit if len(self.slope) > 1 else np.zeros(1, int)
        for j in np.flatnonzero(inputs.periodic).tolist():
            v[j] = self.cells.wrapped(v[j], owner, j)
        factors = _columns(inputs.kinds, inputs.linear, inputs.direct)[0]
        sums = sums_in_spells(_functions(v, inputs), factors, self.coefficients, spells)
        r, precision = sums[: len(moves)], sums[len(moves) :]  # So far, the mean and log variance.
        r *= exposure
        np.subtract(moves, r, out=r)
        precision.clip(-_WIDEST, self.ceiling[owner].T, out=precision)
        precision *= -0.5
        np.exp(precision, out=precision)
        return Residuals(v, moves, r, precision, self._bins(v, increments))

    def _bins(self, v: Array, increments: Increments) -> Array:
        if not self.frame.inputs.binned:
            return np.zeros(0, np.uint32)
        if self.cells.turned:
            axes = increments.spread(self.cells.axes[:: increments.groups])
            d = axes.shape[-1]
            v = np.concatenate([np.einsum("...ij,j...->i...", axes, v[:d]), v[d:]])
        return self.cells.bins(v, increments.spells)

    def _fitted(self, rows: Rows, exposure: Array, weight: Array, squares: Array) -> Self:
        inputs, design = self.frame.inputs, self._design(rows.inputs)
        _, of_mean, of_variance = _columns(inputs.kinds, inputs.linear, inputs.direct)
        n, d = rows.count.sum(1, keepdims=True), inputs.variables
        in_mean = design * (n >= of_mean)[:, None]
        slopes = _regress(in_mean, rows.mean / exposure, weight * exposure**2)
        mean = in_mean @ slopes

        # A Gamma regression of the squares, by Fisher scoring from their mean.
        used = np.isfinite(of_variance)
        in_variance = design[..., used] * (n >= of_variance[used])[:, None]
        square, share = self._squares(rows, squares, mean), rows.share(rows.count)[..., None]
        logs = np.zeros((len(n), used.sum(), d))
        logs[:, 0] = np.log(np.maximum((share * square).sum(1), np.exp(-_WIDEST)))
        for _ in range(5):
            variance = np.exp((in_variance @ logs).clip(-_WIDEST, _WIDEST))
            change = _regress(in_variance, square / variance - 1, share)
            logs += change / np.maximum(np.abs(in_variance @ change).max(1, keepdims=True) / 3, 1)

        coefficients = np.concatenate([slopes, 0 * slopes], -1)
        coefficients[:, used, d:] = logs
        nudge, slope = 1e-4, np.empty((len(n), d))
        errors = rows.mean - mean * exposure
        shocks = np.einsum(
            "fr,frij->fij", share[..., 0], rows.scatter + errors[..., None] * errors[..., None, :]
        )
        directions = _directions(shocks, len(inputs))
        for i in range(d):
            moved = self._design(rows.inputs + nudge * directions[:, None, i])
            slope[:, i] = (share * ((moved - design) @ slopes[..., [i]])).sum((1, 2)) / nudge
        spread = (mean - (share * mean).sum(1, keepdims=True)) ** 2
        highest = (in_variance @ logs).max(1, initial=-_WIDEST, where=share > 0).clip(max=_WIDEST)
        known = n > 2 * len(inputs)
        return replace(
            self,
            coefficients=np.where(known[..., None], coefficients, self.coefficients),
            ceiling=np.where(known, highest, self.ceiling),
            slope=slope if d == 1 else _with_shared_memory(slope, rows, shocks),
            pull=(share * spread / variance).sum(1),
            spent=np.repeat((n >= of_mean).sum(1, keepdims=True), d, 1).astype(float),
        )


def _directions(shocks: Array, width: int) -> Array:
    """How the inputs move with each variable, (fit, variable, input). Tied ones take the others
    along, as the covariance of their ``shocks`` says."""
    together, d = ratio(shocks, diagonal(shocks)[..., None]), shocks.shape[-1]
    return np.where(tied(shocks)[..., None], together, np.eye(d)) @ np.eye(d, width)


def _with_shared_memory(slope: Array, rows: Rows, shocks: Array) -> Array:
    """Slopes φ − 1 that allow for variables whose values are collinear, but whose moves are not.

    Strong noise makes them so. Each is then foretold by all alike, and its slope in itself misses
    most of its memory. With the covariances Γ of the values and V of the shocks, φ² = 1 − (Γ⁻¹V)ᵢᵢ.
    """
    d, share = slope.shape[-1], rows.share()[..., None]
    centred = rows.inputs[..., :d] - (share * rows.inputs[..., :d]).sum(1, keepdims=True)
    spread = (share * centred).mT @ centred + 1e-9 * np.eye(d)
    shared = np.sqrt((1 - diagonal(np.linalg.solve(spread, shocks))).clip(0, 1)) - 1
    return np.where(tied(spread, _ALIKE) & ~tied(shocks), np.maximum(slope, shared), slope)


def _regress(design: Array, responses: Array, weights: Array) -> Array:
    """Weighted least squares of each response (fit, row, variable), with a trace of a ridge."""
    solved = []
    for i in range(responses.shape[-1]):
        if i < weights.shape[-1]:
            weighted = (design * weights[..., [i]]).mT
            gram = weighted @ design
            diagonal(gram)[:] += 1e-8 * gram[:, :1, 0] + (gram[:, :1, 0] == 0)
        solved.append(np.linalg.solve(gram, weighted @ responses[..., [i]]))
    return np.concatenate(solved, -1)
