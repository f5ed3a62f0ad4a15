"""The problem of one variable without covariates: an equation on nodes, and the chain."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from xdiff._arrays import locate, ratio, sum_by
from xdiff._methods.likelihood.averaging import System, Terms
from xdiff._methods.likelihood.balance import Balance
from xdiff._methods.likelihood.chain import Cumulants, cumulants, frozen_cumulants
from xdiff._methods.likelihood.hidden import blurring
from xdiff._methods.likelihood.observation import Observed
from xdiff._methods.likelihood.working import Working
from xdiff._types import Array

#: A step keeps at least this share of the variance σ² Δ, whatever the chain's rounding.
LEAST_VARIANCE = 1e-3
#: The weights allow for a skewness up to this, and for an excess kurtosis of twice these.
_MOST_SKEW, _HALF_KURTOSES = 1.5, (-0.3, 20)


class NodeEquation(Protocol):
    """From coefficients θ (fit, coefficient) to σ² and b at the nodes, per usual step."""

    @property
    def terms(self) -> list[Terms]: ...

    def curves(self, theta: Array) -> tuple[Array, Array]:
        """σ² and b, each (fit, node)."""

    def derivatives(self, theta: Array) -> tuple[Array, Array]:
        """Theirs by θ, each (fit, node, coefficient)."""

    def excess(self, step: Array) -> Array:
        """A step of θ as a multiple of the longest that is safe."""


class Comparison(NamedTuple):
    """The rows beside the cumulants of their increments."""

    information: Array
    score: Array
    working: Working


@dataclass(frozen=True)
class Layout:
    """Where the rows lie among the nodes and the classes of step."""

    nodes: Array
    #: (fit, class): the typical step of each class. Then, if needed, the same a usual step later.
    times: Array
    #: (fit, row): the node below each row among those of all classes, and how far beyond it.
    left: Array
    along: Array
    #: (fit, interval): the share of the increments between each pair of nodes.
    share: Array
    #: (fit, node): the variance of the states that a noisy or averaged value may stand for.
    doubt: Array

    @classmethod
    def of(cls, nodes: Array, observed: Observed) -> "Layout":
        rows = observed.rows
        kinds, kind = np.unique(rows.step_class, return_inverse=True)
        time, square = (sum_by(kind, rows.time * each, len(kinds)) for each in (1, rows.length))
        left, along = locate(nodes, rows.inputs[..., 0])
        times = ratio(square, time)
        # A class that a fit lacks repeats a time that it has, which costs the chain nothing.
        times = np.where(times > 0, times, times.max(1, keepdims=True))
        return cls(
            nodes,
            times,
            left + kind * nodes.shape[1],
            along,
            sum_by(left, rows.share(), nodes.shape[1] - 1),
            observed.doubt.at(nodes),
        )

    def at_rows(self, values: Array) -> Array:
        """From (fit, class, node) to (fit, row), along a straight line between nodes."""
        below = self.below(values)
        return below + self.along * (self.below(values, 1) - below)

    def on_nodes(self, values: Array) -> Array:
        """The same from (fit, node), for values that all classes share."""
        return self.at_rows(np.tile(values, self.times.shape[1]))

    def smoothly_at_rows(self, values: Array) -> Array:
        """The same along a parabola, which a long record can tell from the line."""
        gaps = np.diff(self.nodes)[:, None]
        bends = np.diff(np.diff(values) / gaps) / (gaps[..., 1:] + gaps[..., :-1])
        bends = np.concatenate([bends[..., :1], bends, bends[..., -1:]], -1)
        sag = np.zeros(values.shape)
        sag[..., :-1] = gaps**2 * (bends[..., 1:] + bends[..., :-1]) / 2
        return self.at_rows(values) - self.along * (1 - self.along) * self.below(sag)

    def below(self, values: Array, ahead: int = 0) -> Array:
        return values.reshape(-1)[ahead:].take(self._through_fits)

    @cached_property
    def _through_fits(self) -> Array:
        size = self.times.shape[1] * self.nodes.shape[1]
        return self.left + size * np.arange(len(self.left))[:, None]

    def blur(self, *curves: Array) -> None:
        """Average curves (fit, time, moment, node, column) over those states, in place."""
        some, matrices = self._blurring
        for each in curves if some.size else ():
            each[some] = matrices[:, None, None] @ each[some]

    @cached_property
    def _blurring(self) -> tuple[Array, Array]:
        some = np.flatnonzero(self.doubt.any(1))
        return some, blurring(self.nodes[some], self.doubt[some]) if some.size else some

    def fastest(self, b: Array) -> Array:
        """The rate at which a drift relaxes where it is steep, among the rows' states."""
        slopes = np.diff(b) / np.diff(self.nodes)
        return (self.share * np.square(slopes * slopes)).sum(1) ** 0.25

    def at_nodes(self, values: Array) -> Array:
        """The transpose of `at_rows`, as (fit, class × node)."""
        size, upper = self.times.shape[1] * self.nodes.shape[1], values * self.along
        return sum_by(self.left, values - upper, size) + sum_by(self.left + 1, upper, size)


@dataclass(frozen=True)
class PlainProblem:
    observed: Observed
    layout: Layout
    equation: NodeEquation
    #: (fit,): the typical decay in a usual step.
    rate: Array
    #: Whether the chain gives the transition. If not, every state relaxes at ``rate``.
    exact: bool
    balance: Balance
    #: (fit,): a factor on the steps, for a process that forgets even faster than ``rate`` says.
    haste: Array

    @cached_property
    def terms(self) -> list[list[Terms]]:
        return [self.equation.terms]

    @property
    def nobs(self) -> Array:
        return self.observed.nobs

    def excess(self, steps: list[Array]) -> list[Array]:
        return [self.equation.excess(steps[0][:, 0])[:, None]]

    def linearise(self, theta: list[Array]) -> list[System]:
        own = theta[0][:, 0]
        found = self.compare(*self.equation.curves(own), *self.equation.derivatives(own))
        return [System.about(theta[0], found.information[:, None], found.score[:, None])]

    def working(self, s: Array, b: Array) -> Working:
        none = np.empty((*s.shape, 0))
        return self.compare(np.maximum(s, 1e-9 * s.max(1, keepdims=True)), b, none, none).working

    def deviance(self, s: Array, b: Array) -> Array:
        """−2 × the log quasi-likelihood of curves at the nodes, up to a constant."""
        observed, working = self.observed, self.working(s, b)
        V, square = (each[..., 0] + observed.floor for each in (working.covariance, working.square))
        return (observed.variance_count * (np.log(V) + square / V)).sum((1, 2))

    def _cumulants(self, s: Array, b: Array, times: Array, ds: Array, db: Array) -> Cumulants:
        if self.exact:
            return cumulants(self.layout.nodes, s, b, times, self.layout.fastest(b), ds, db)
        return frozen_cumulants(s, b, times * self.haste[:, None], self.rate, ds, db)

    def compare(self, s: Array, b: Array, ds: Array, db: Array) -> Comparison:
        """The quasi-likelihood's information and score, for any derivatives of the curves.

        A row has two errors: e₁ of its mean, and e₂ = (mean square − V) − (κ₃ / V) e₁ of its
        variance. They are uncorrelated, with the variances V and 2V² + κ₄ − κ₃² / V.
        """
        observed, layout, rows = self.observed, self.layout, self.observed.rows
        times, weight = layout.times, observed.instrument[:, None, None, None]
        classes, pause = times.shape[1], ratio(rows.time.sum(1), self.nobs)[:, None]
        later = np.where(weight[..., 0, 0] > 0, times + pause, times)
        values, changes = self._cumulants(
            s, b, np.c_[times, later] if weight.any() else times, ds, db
        )
        layout.blur(values[:, :, :2, :, None], changes)
        # From here on they are rates, which vary little within a class of step.
        mean, process, third, fourth = np.moveaxis(
            values[:, :classes] / times[..., None, None], 2, 0
        )
        of_mean, of_variance = np.moveaxis(
            changes[:, :classes] / times[..., None, None, None], 2, 0
        )
        following = (values[:, -classes:, 0] - values[:, :classes, 0]) / pause[..., None]
        process = np.maximum(process, LEAST_VARIANCE * s[:, None])
        # Noise and jumps drown the process' own skew.
        own = (1 - weight[..., 0]) / (
            1 + ratio(observed.jumps, 200 * observed.floor).max(1)[:, None]
        )
        widest = _MOST_SKEW * np.sqrt(process * times[..., None])
        skew = own * np.clip(third / process, -widest, widest)
        excess = (own * fourth - skew**2 * process) / (2 * process**2 * times[..., None])
        of_variance = of_variance - skew[..., None] * of_mean
        if weight.any():
            of_move = changes[:, classes:, 0] - changes[:, :classes, 0]
            of_following = of_move / pause[..., None, None]
            of_mean = (1 - weight) * of_mean + weight * of_following

        step, factor = rows.step, observed.factor[..., 0]
        variance = np.maximum(layout.smoothly_at_rows(process), layout.at_rows(process) / 2)
        slopes = np.zeros(mean.shape)
        slopes[..., :-1] = np.diff(mean) / np.diff(layout.nodes)[:, None]
        persistence = 1 + layout.below(slopes) * step
        as_matrices = (each[..., None, None] for each in (variance * step, persistence))
        V = observed.variance(*as_matrices)[..., 0, 0]
        predicted = (
            (layout.smoothly_at_rows(mean) * step)[..., None],
            layout.smoothly_at_rows(following)[..., None],
        )
        first, square = (error.reshape(V.shape) for error in observed.errors(*predicted))
        second = square - V - factor * layout.at_rows(skew) * first
        spread, shape = V + observed.floor[..., 0], 1 + layout.at_rows(excess.clip(*_HALF_KURTOSES))
        dispersion = np.maximum(
            observed.dispersion / (rows.share(rows.count) * shape).sum(1)[:, None], 1
        )
        weights = (
            observed.mean_count[..., 0] / (spread + observed.jumps[..., 0]),
            observed.variance_count[..., 0] / (2 * spread**2 * shape * dispersion),
        )
        information, score = (
            self.balance.compare(s, b, ds, db)
            if self.exact and self.balance.count.any()
            else (0.0, 0.0)
        )
        channels = zip(
            (of_mean, of_variance), (step, step * factor), weights, (first, second), strict=True
        )
        for jacobian, gain, own_weight, error in channels:
            jacobian = jacobian.reshape(len(s), classes * s.shape[1], ds.shape[-1])
            information += (
                jacobian * layout.at_nodes(own_weight * gain**2)[..., None]
            ).mT @ jacobian
            score += (layout.at_nodes(own_weight * gain * error)[:, None] @ jacobian)[:, 0]

        # How much of a change in b, and in log σ², a row sees if the model is about linear.
        sees_b = step * np.exp(-np.minimum(self.rate[:, None] * step, 2) * self.exact)
        sees_s = factor * step * variance
        working = Working(
            (first / sees_b)[..., None], (weights[0] * sees_b**2)[..., None],
            (second / sees_s)[..., None], (weights[1] * sees_s**2)[..., None],
            V[..., None, None], square[..., None, None],
        )  # fmt: skip
        return Comparison(np.asarray(information), np.asarray(score), working)
