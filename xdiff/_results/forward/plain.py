"""A fit of one variable without covariates, as a process."""

import numpy as np

from xdiff._arrays import locate
from xdiff._jit import frozen
from xdiff._methods.likelihood.chain import cumulants
from xdiff._methods.likelihood.plain import LEAST_VARIANCE
from xdiff._moments.frame import Frame
from xdiff._moments.inputs import Inputs
from xdiff._results.curves import below
from xdiff._results.dynamics import DRAWS, draws
from xdiff._results.forward.coefficients import Curves
from xdiff._results.forward.process import PROBES, WIDEST_LEVEL, Moments, Process
from xdiff._results.model import Model
from xdiff._results.pull import bin_centres, log_level, log_speed
from xdiff._results.walls import approach, find_walls
from xdiff._types import Array

#: Uneven steps have their moments interpolated between so many lengths.
_LENGTHS = 16


class PlainProcess(Process):
    """dX = b(X) dt + σ(X) dW, with both curves on a mesh."""

    def __init__(self, model: Model, record: Array, x: Array, s: Array, b: Array) -> None:
        self.step = float(record["dt"][0])
        super().__init__(model, record)
        self.finite_step = bool(getattr(model.method, "finite_step", False))
        self.x, self.s, self.b = x, s * self.step, b * self.step
        zero, self.shift = np.zeros((1, 1)), np.zeros(1)
        self.frame = Frame(Inputs(), zero, zero + 1, zero, zero + 1, np.zeros((1, 0, 1)))
        self.sample = self._quantiles((np.arange(PROBES) + 0.5) / PROBES)[:, None]

    def _quantiles(self, shares: Array) -> Array:
        running = below(self.record)[0]
        return np.interp(shares * running[-1], running, self.record["bin_edges"][0])

    def draw_states(self, rng: np.random.Generator, count: int, inputs: Array) -> Array:
        return self._quantiles(rng.random((1, count)))

    def coefficients(self, v: Array) -> tuple[Array, Array]:
        return np.interp(v, self.x, self.b), np.interp(v, self.x, self.s)[..., None]

    def moments(self, v: Array, length: Array) -> Moments:
        if not self.finite_step:
            b, s = self.coefficients(v)
            return Moments(b * length[:, None], s * length[:, None, None], np.ones(s.shape))
        x, states = self.x, v[:, 0]
        even = np.ptp(length) < 1e-3 * length[0]
        shortest = max(length.min(), 0.02 * np.median(length))
        times = length[:1] if even else np.geomspace(shortest, length.max(), _LENGTHS)
        found = cumulants(x[None], self.s[None], self.b[None], times[None], 1 / times[:1]).values[0]
        mean, variance = found[:, 0] / times[:, None], found[:, 1] / times[:, None]
        rates = (mean, np.maximum(variance, LEAST_VARIANCE * self.s), np.gradient(mean, x, axis=1))
        if even:
            (left,), (along,) = locate(x[None], states[None])
            mean, variance, slope = (
                (rate.take(left) + along * np.diff(rate).take(left)) * length for rate in rates
            )
        else:
            from scipy.interpolate import interpn

            points = np.c_[length.clip(times[0], times[-1]), states.clip(x[0], x[-1])]
            mean, variance, slope = interpn((times, x), np.stack(rates, -1), points).T * length
        return Moments(mean[:, None], variance[:, None, None], 1 + slope[:, None, None])

    def skew_and_kurtosis(self) -> tuple[Array, Array]:
        found = _cumulants(self.x, self.s[:, None], self.b[:, None], 1.0)[1:, :, 0]
        variance, third, fourth = (np.interp(self.sample, self.x, each) for each in found)
        return (third / variance**1.5).mean(0), (fourth / variance**2).mean(0)

    def whole_steps(self, curves: Curves, length: float) -> Curves:
        """The curves with which one of Euler's steps has the mean and the variance of the step."""
        mean, variance = _cumulants(self.x, curves.variance, curves.drift, length)[:2] / length
        variance = np.maximum(variance, LEAST_VARIANCE * curves.variance)
        if self.rate:
            variance *= 1 + (self.rate * self.jump_sizes(self.x, self.s)[1] / self.s)[:, None]
        return Curves(curves.nodes, frozen(mean), frozen(variance))

    def _draws(self) -> tuple[Array, Array]:
        """The estimates of σ² and b and their draws, as (node, 1 + draw)."""
        x, record, size = self.x[None], self.record, len(self.x)
        s, b = draws(self.model, record, np.c_[x, bin_centres(record)], ("sigma2", "drift"))
        speed = log_speed(record, s[:, size:], b[:, size:])
        level = log_level(record, s[:, size:])
        s, b = s[:, :size] / np.exp(level), (b - speed * b[..., :1])[:, :size]
        approach(find_walls(self.model, record), x, s, b)
        s, b = s[0], b[0]

        def drifts(v: Array) -> Array:
            return self.step * b[np.searchsorted(self.x[:-1], v)]

        b[:, 1:] = b[:, :1] + (b[:, 1:] - b[:, :1]) * self.credible(drifts)
        of_s, of_b = np.exp(np.clip([level[0], speed[0, 0]], -WIDEST_LEVEL, WIDEST_LEVEL))
        return s * of_s, b * of_b

    def compiled(self, rng: np.random.Generator | None, lanes: int) -> tuple[Curves, None]:
        s, b = self.s[:, None], self.b[:, None]
        if rng is not None:
            s, b = self._draws()
            # Draws come in opposite pairs, which stay together.
            pairs = np.add.outer(1 + rng.permutation(DRAWS // 2), [0, DRAWS // 2])
            s, b = (self.step * each[:, pairs.ravel()[:lanes]] for each in (s, b))
        return Curves(frozen(self.x), frozen(b), frozen(s)), None


def _cumulants(x: Array, s: Array, b: Array, length: float) -> Array:
    """The four of a step, (cumulant, node, draw), from σ² and b as (node, draw)."""
    times = np.full((s.shape[1], 1), length)
    found = cumulants(np.broadcast_to(x, s.T.shape), s.T, b.T, times, 1 / times[:, 0])
    return found.values[:, 0].transpose(1, 2, 0)
