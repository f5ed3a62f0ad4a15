"""One fit as a process: the moments of its steps, and its coefficients for the simulator.

States are in the fit's standard coordinates (for a plain fit, the user's), and time in usual steps.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from xdiff._arrays import diagonal
from xdiff._jit import frozen
from xdiff._methods.likelihood.chain import cumulants
from xdiff._methods.likelihood.equation import valid
from xdiff._methods.likelihood.moment_equations import advance, euler
from xdiff._moments.frame import Frame
from xdiff._moments.inputs import MEMORY_KINDS, Inputs
from xdiff._moments.ties import pooled
from xdiff._results.covariance import square_root
from xdiff._results.curves import below, jump_variance
from xdiff._results.dynamics import DRAWS, coefficients, domain, draws
from xdiff._results.fitted import Fitted
from xdiff._results.forward import law, stepping
from xdiff._results.forward.observing import Observation
from xdiff._results.model import Model
from xdiff._results.walls import approach, find_walls
from xdiff._types import Array

#: Slopes are taken at so many states, over this share of their deviation on each side.
_PROBES, _SECANT = 64, 0.15
#: Substeps of a simulation for each relaxation time, for each unit of (∂σ)² and for each turn of a
#: cycle. They keep the errors of a step's moments under 1%.
_PER_DECAY, _PER_BEND, _PER_TURN, _MOST_SUBSTEPS = 6, 30, 20, 10_000
#: A step keeps at least this share of the variance σ² Δ, whatever the chain's rounding.
_LEAST = 1e-3
#: Uneven steps have their moments interpolated between so many lengths.
_LENGTHS = 16
#: The moment equations hold about this many numbers at a time.
_BATCH = 1 << 19
#: The data say little of the level of volatility beyond these quantiles of it. There the process is
#: nearly a scaled copy: σ² goes as the level to this power, which is under 2 so that it comes back.
_KNOWN_LEVELS, _ELASTICITY = (0.0, 0.97), 1.9


class Moments(NamedTuple):
    """Of the process' move in a step, jumps aside, for each start."""

    mean: Array
    covariance: Array
    #: The derivative of the expected end by the start, (start, variable, variable).
    propagator: Array


class Character(NamedTuple):
    """A process in a few numbers, over the states of its data."""

    #: The mean of −∂bᵢ/∂xᵢ and of σᵢ², (variable,), and the mean correlation of the noise.
    decay: Array
    variance: Array
    correlation: Array
    #: Which variables are `tied`. They share a decay, since only the sum of theirs has a meaning.
    ties: Array
    #: The largest eigenvalue of ∂b at any state.
    fastest: float
    #: ∂σᵢ/∂xᵢ as (state, variable).
    bends: Array


class Process(ABC):
    frame: Frame
    #: The usual step in the time unit.
    step: float
    #: Standard inputs that stand for the data's, (point, input).
    sample: Array
    #: As in `Fitted`, (input,).
    shift: Array

    def __init__(self, model: Model, record: Array) -> None:
        self.model, self.record = model, record
        self.rate = 0.0
        if "jump_rate" in (record.dtype.names or ()) and record["jump_rate"][0] > 0:
            self.rate = float(record["jump_rate"][0]) * self.step

    @abstractmethod
    def coefficients(self, v: Array) -> tuple[Array, Array]:
        """b (point, variable) and σσᵀ at standard inputs (point, input)."""

    @abstractmethod
    def moments(self, v: Array, length: Array) -> Moments:
        """After steps of a ``length`` from standard inputs (point, input)."""

    @abstractmethod
    def compiled(
        self, rng: np.random.Generator | None, lanes: int
    ) -> tuple[stepping.Curves | None, stepping.Terms | None]:
        """The estimate in each lane, or with ``rng`` a draw of the posterior in each."""

    @abstractmethod
    def draw_states(self, rng: np.random.Generator, count: int, inputs: Array) -> Array:
        """States (variable, count) like the data's, near these standard inputs (NaN for any)."""

    @property
    def variables(self) -> int:
        return self.frame.inputs.variables

    @property
    def scale(self) -> Array:
        return self.frame.scale[0, : self.variables]

    def level(self, v: Array) -> Array:
        """The moving mean (..., variable) in the user's units, at standard inputs (..., input)."""
        mean = self.frame.mean(v.reshape(1, -1, v.shape[-1])).reshape(*v.shape[:-1], -1)
        return self.frame.centre[0, : self.variables] + self.scale * mean

    @cached_property
    def walls(self) -> Array:
        """The walls below and above the data, and the one that absorbs them or NaN."""
        if self.variables > 1 or self.frame.inputs.period is not None:
            return np.array([-np.inf, np.inf, np.nan])
        absorbing = self.record["wall"][0] if "wall" in (self.record.dtype.names or ()) else np.nan
        return np.append(find_walls(self.model, self.record).place[0], absorbing)

    def jump_sizes(self, x: Array) -> tuple[Array, Array]:
        """The mean and the mean square of a jump in standard units, from the user's states x."""
        square = jump_variance(self.record, x[None])[0] * self.step / self.rate / self.scale**2
        lean = self.record["jump_size_mean"][0] / self.record["jump_size_std"][0]
        return lean * np.sqrt(square), square

    @cached_property
    def character(self) -> Character:
        d, v = self.variables, self.sample[:: max(len(self.sample) // _PROBES, 1)]
        reach = _SECANT * v[:, :d].std(0) + 1e-300
        moves = np.eye(d, v.shape[1]) * reach[:, None]
        points = v + np.stack([moves, -moves])[:, :, None]
        b, noise = self.coefficients(points.reshape(-1, v.shape[1]))
        deviations = np.sqrt(diagonal(noise))
        # Each is (point, of, by).
        jacobian, bends = (
            np.subtract(*each.reshape(2, d, -1, d)).transpose(1, 2, 0) / (2 * reach)
            for each in (b, deviations)
        )
        correlation = (noise / deviations[..., None] / deviations[:, None]).mean(0)
        rates = jacobian if d == 1 else np.linalg.eigvals(jacobian)
        ties = self.record["observed_tied"][0] > 0 if d > 1 else np.zeros(1, bool)
        return Character(
            pooled(-diagonal(jacobian).mean(0), ties), (deviations**2).mean(0), correlation, ties,
            float(np.abs(rates).max()), diagonal(bends),
        )  # fmt: skip

    def substeps(self, length: float) -> int:
        """How many a simulated step needs: they are short against any change of b or σ."""
        own, turns = self.character, (self.frame.pace * self.frame.inputs.periodic).max()
        needed = _PER_DECAY * own.fastest + _PER_BEND * (own.bends**2).mean(0).max()
        return 1 + int(min(length * max(needed, _PER_TURN * turns), _MOST_SUBSTEPS))

    def observation(self, length: float = 1.0) -> Observation:
        own = self.character
        return Observation.of(self.record, self.scale, own.decay, own.variance, own.ties, length)

    def skew_and_kurtosis(self) -> tuple[Array, Array]:
        """Those of the diffusion's standardised steps, pooled over the data, to first order."""
        bends = self.character.bends
        return 3 * bends.mean(0), 16 * (bends**2).mean(0)

    @cached_property
    def own_shape(self) -> Array:
        """log T′ (variable, score) of a usual step, as the model and its simulator have it."""
        if not self.rate:
            share = 1 - 1 / self.substeps(1.0)  # One of Euler's steps alone is normal.
            return law.shape_of_cumulants(*(share * each for each in self.skew_and_kurtosis()))
        x = self.level(self.sample)[:, 0] + self.scale * self.sample[:, 0]
        mean, square = (each.mean(keepdims=True) for each in self.jump_sizes(x))
        variance = self.character.variance + 2 * self.observation().noise
        mixture = law.jump_mixture(variance, np.array([self.rate]), mean, square)
        return law.shape_of_mixture(*mixture)[None]

    @cached_property
    def departure(self) -> Array:
        """What the residuals add to `own_shape`. It is zero where they agree with the model."""
        if "residual_quantiles" not in (self.record.dtype.names or ()):
            return np.zeros(self.own_shape.shape)
        pairs = zip(self.record["residual_quantiles"][0], self.own_shape, strict=True)
        return np.array([law.departure(q, int(self.record["nobs"][0]), own) for q, own in pairs])


class PlainProcess(Process):
    """dX = b(X) dt + σ(X) dW, with both curves on a mesh."""

    def __init__(self, model: Model, record: Array, x: Array, s: Array, b: Array) -> None:
        self.step = float(record["dt"][0])
        super().__init__(model, record)
        self.finite_step = bool(getattr(model.method, "finite_step", False))
        self.x, self.s, self.b = x, s * self.step, b * self.step
        zero, self.shift = np.zeros((1, 1)), np.zeros(1)
        self.frame = Frame(Inputs(), zero, zero + 1, zero, zero + 1, np.zeros((1, 0, 1)))
        self.sample = self._quantiles((np.arange(_PROBES) + 0.5) / _PROBES)[:, None]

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
        rates = (mean, np.maximum(variance, _LEAST * self.s), np.gradient(mean, x, axis=1))
        if even:
            mean, variance, slope = (np.interp(states, x, rate[0]) * length for rate in rates)
        else:
            from scipy.interpolate import interpn

            points = np.c_[length.clip(times[0], times[-1]), states.clip(x[0], x[-1])]
            mean, variance, slope = interpn((times, x), np.stack(rates, -1), points).T * length
        return Moments(mean[:, None], variance[:, None, None], 1 + slope[:, None, None])

    def skew_and_kurtosis(self) -> tuple[Array, Array]:
        found = _cumulants(self.x, self.s[:, None], self.b[:, None], 1.0)[1:, :, 0]
        variance, third, fourth = (np.interp(self.sample, self.x, each) for each in found)
        return (third / variance**1.5).mean(0), (fourth / variance**2).mean(0)

    def whole_steps(self, curves: stepping.Curves, length: float) -> stepping.Curves:
        """The curves with which one of Euler's steps has the mean and the variance of the step."""
        mean, variance = _cumulants(self.x, curves.variance, curves.drift, length)[:2] / length
        variance = np.maximum(variance, _LEAST * curves.variance)
        if self.rate:
            variance *= 1 + (self.rate * self.jump_sizes(self.x)[1] / self.s)[:, None]
        return stepping.Curves(curves.nodes, frozen(mean), frozen(variance))

    def compiled(self, rng: np.random.Generator | None, lanes: int) -> tuple[stepping.Curves, None]:
        s, b = self.s[:, None], self.b[:, None]
        if rng is not None:
            x = self.x[None]
            s, b = draws(self.model, self.record, x, ("sigma2", "drift"))
            approach(find_walls(self.model, self.record), x, s, b)
            # Draws come in opposite pairs, which stay together.
            pairs = 1 + rng.permutation(DRAWS // 2)[:, None] + [0, DRAWS // 2]
            s, b = (self.step * each[0][:, pairs.ravel()[:lanes]] for each in (s, b))
        return stepping.Curves(frozen(self.x), frozen(b), frozen(s)), None


def _cumulants(x: Array, s: Array, b: Array, length: float) -> Array:
    """The four of a step, (cumulant, node, draw), from σ² and b as (node, draw)."""
    times = np.full((s.shape[1], 1), length)
    found = cumulants(np.broadcast_to(x, s.T.shape), s.T, b.T, times, 1 / times[:, 0])
    return found.values[:, 0].transpose(1, 2, 0)


class GeneralProcess(Process):
    """A fit of several inputs. Its states are the anomalies from the moving mean."""

    def __init__(self, model: Model, record: Array) -> None:
        self.fitted = Fitted.of(model, record)
        self.frame, self.step = self.fitted.frame, float(self.fitted.step[0])
        super().__init__(model, record)
        self.sample = record["sample"][0]
        self.shift = self.fitted.shift[0]
        #: The input of each variable's level of volatility, and its known range (2, variable).
        self._levels = np.flatnonzero(np.equal(self.frame.inputs.kinds, "level"))
        self._known = np.quantile(self.sample, _KNOWN_LEVELS, axis=0)[:, self._levels]

    def draw_states(self, rng: np.random.Generator, count: int, inputs: Array) -> Array:
        apart = np.nan_to_num(self.sample - inputs)
        apart = np.where(self.frame.inputs.periodic, 2 * np.sin(np.pi * apart), apart)
        distance = (apart**2).sum(1)
        near = np.flatnonzero(distance <= np.quantile(distance, 0.25))
        return self.sample[rng.choice(near, count), : self.variables].T

    def coefficients(self, v: Array) -> tuple[Array, Array]:
        b, noise = self.fitted.equation.coefficients(v[None], self.fitted.theta)
        return b[0], noise[0]

    def moments(self, v: Array, length: Array) -> Moments:
        equation, theta, d = self.fitted.equation, self.fitted.theta, self.variables
        beyond, v = v[:, self._levels], v.copy()
        v[:, self._levels] = beyond.clip(*self._known)
        beyond = (beyond - v[:, self._levels]) * self.frame.scale[0, self._levels]
        # The fit's substeps suit its own steps. Longer ones get more.
        longer = np.clip(np.quantile(length, 0.99) / 1.5, 1, 16)
        substeps = int(np.ceil(self.record["substeps"][0] * longer))
        size, parts = max(_BATCH // (equation.table.shape[-1] + 4 * d * d), 1), []
        for first in range(0, len(v), size):
            own = v[None, first : first + size], length[None, first : first + size]
            course: list[Any] = [self.frame.pace, self.record["frame_directions"], substeps]
            step = (
                advance(equation, theta, own[0], own[1], *course)
                if substeps
                else euler(equation, theta, *own)
            )
            parts.append((step.mean[0], valid(step.covariance[0]), step.propagator[0]))
        mean, covariance, propagator = map(np.concatenate, zip(*parts, strict=True))
        if beyond.size:
            covariance *= np.exp(_ELASTICITY / 2 * (beyond[:, None] + beyond[..., None]))
        return Moments(mean, covariance, propagator)

    def compiled(self, rng: np.random.Generator | None, lanes: int) -> tuple[None, stepping.Terms]:
        fitted, frame, equation = self.fitted, self.frame, self.fitted.equation
        blocks, kinds = [], frame.inputs.kinds
        for name, mean, covariance in zip(
            equation.structure.blocks, fitted.theta, fitted.covariance, strict=True
        ):
            theta = np.repeat(mean[0, ..., None], lanes, -1)
            # Correlations that were drawn one by one would not fit together.
            if rng is not None and name != "correlation":
                half = rng.standard_normal((*mean.shape[1:], -(-lanes // 2)))
                errors = square_root(covariance[0])[0] @ half
                theta[..., ::2] += errors
                theta[..., 1::2] -= errors[..., : lanes // 2]
            factors = frozen(equation.structure.columns[name], np.uint32)
            blocks.append(stepping.Block(factors, frozen(theta)))
        correlation = self.character.correlation + 1e-9 * np.eye(self.variables)
        rotation = square_root(correlation)[0]
        if len(blocks[-1].factors) > 1:
            rotation = np.linalg.solve(np.linalg.cholesky(correlation), rotation)
        first, lasting = map(frozen, equation.spans)
        return None, stepping.Terms(
            nodes=frozen(equation.nodes[0]),
            table=frozen(equation.table[0].T),
            first=first,
            lasting=lasting,
            periodic=frozen(frame.inputs.periodic),
            drift=blocks[0],
            variance=blocks[1],
            correlation=blocks[-1],  # One variable never reads it.
            unit=frozen(equation.unit[0]),
            level=frozen(equation.level[0]),
            link=frozen(equation.link[0]),
            rotation=frozen(rotation),
            centre=frozen(frame.centre[0]),
            scale=frozen(frame.scale[0]),
            typical=frozen(frame.typical[0]),
            memory=kinds.index(MEMORY_KINDS[0]) if frame.inputs.remembers else -1,
            known=frozen(self._known),
            elasticity=_ELASTICITY,
        )


def processes(model: Model, fits: Array) -> list[Process]:
    """Those of the fits at these flat indices, which succeeded."""
    records = model.flat[fits]
    each = [records[k : k + 1] for k in range(len(records))]
    if model.structure is not None or not each:
        return [GeneralProcess(model, record) for record in each]
    x = domain(model, records).x
    curves = zip(each, x, *coefficients(model, records, x), strict=True)
    return [PlainProcess(model, *own) for own in curves]
