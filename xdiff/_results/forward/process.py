"""One fit as a process: the moments of its steps, and its coefficients for the simulator.

States are in the fit's standard coordinates (for a plain fit, the user's), and time in usual steps.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from xdiff._arrays import diagonal, ratio
from xdiff._moments.frame import Frame
from xdiff._moments.ties import pooled
from xdiff._results.curves import jump_variance
from xdiff._results.forward import law
from xdiff._results.forward.coefficients import Curves, Terms
from xdiff._results.forward.observing import Observation
from xdiff._results.model import Model
from xdiff._results.pull import sampling
from xdiff._results.walls import find_walls
from xdiff._types import Array

#: Slopes are taken at so many states, over this share of their deviation on each side.
PROBES, _SECANT = 64, 0.15
#: Substeps of a simulation for each relaxation time, for each unit of (∂σ)² and for each turn of a
#: cycle. They keep the errors of a step's moments under 1%.
_PER_DECAY, _PER_BEND, _PER_TURN, _MOST_SUBSTEPS = 6, 30, 20, 10_000
#: Draws of the drift are tried at this multiple of the data's reach. There they keep this share
#: of the estimate's pull, less a growth of so many e-folds in the length of a path.
_FAR, _LEAST_PULL, _UNSEEN_GROWTH = 4.0, 0.25, 4.0
#: A season may be unstable, so the drift is averaged over so many phases of the cycles.
_PHASES = 6
#: A draw's level of σ², and its speed, are within so many e-folds of the estimate's. A wider doubt
#: changes nothing that is observed: it is about how much is measurement noise, or how fast a
#: process is that forgets within a step.
WIDEST_LEVEL = 0.4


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
    ) -> tuple[Curves | None, Terms | None]:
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

    def _jump_squares(self, x: Array) -> Array:
        return jump_variance(self.record, x[None])[0] * self.step / self.rate / self.scale**2

    @cached_property
    def _states(self) -> Array:
        """The first variable of the `sample`, in the user's units."""
        return self.level(self.sample)[:, 0] + self.scale[0] * self.sample[:, 0]

    @cached_property
    def relative_jump(self) -> float:
        """The mean square of a jump over σ², both averaged over the data."""
        variance = self.coefficients(self.sample)[1][:, 0, 0]
        return float(self._jump_squares(self._states).mean() / variance.mean())

    def jump_sizes(self, x: Array, variance: Array) -> tuple[Array, Array]:
        """The mean and the mean square of a jump in standard units, from the user's states x.

        With memory, jumps were told by their size beside the volatility of the day. They then
        follow σ², the ``variance`` at those points, and not the state.
        """
        remembers = self.frame.inputs.remembers
        square = self.relative_jump * variance if remembers else self._jump_squares(x)
        lean = self.record["jump_size_mean"][0] / self.record["jump_size_std"][0]
        return lean * np.sqrt(square), square

    @cached_property
    def character(self) -> Character:
        d, v = self.variables, self.sample[:: max(len(self.sample) // PROBES, 1)]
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

    def credible(self, drifts: Callable[[Array], Array]) -> Array:
        """The share (draw,) of each draw's error in b that lets no path run away.

        The normal law of the errors has room for drifts that point outward, under which the record
        would have left its range at once. ``drifts`` gives the estimate and then the draws at
        standard inputs, as (point, variable, 1 + draw). With y = x − mean and C its covariance,
        paths grow at the rate yᵀC⁻¹b / yᵀC⁻¹y.
        """
        d, v = self.variables, self.sample.copy()
        y = v[:, :d] - v[:, :d].mean(0)
        dual = np.linalg.pinv(y).T
        radius = np.sqrt((y * dual).sum(1, keepdims=True))
        stretch = ratio(_FAR * radius.max(), radius)
        v[:, :d] += (stretch - 1) * y
        along = ratio(dual, stretch * radius**2)[:, None]
        periodic = self.frame.inputs.periodic
        turns = np.linspace(0, 1, _PHASES if periodic.any() else 1, endpoint=False)
        b = sum(drifts(v + turn * periodic) for turn in turns) / len(turns)
        estimate, growth = np.split((along @ b)[:, 0], [1], 1)
        room = (1 - _LEAST_PULL) * np.maximum(-estimate, 0)
        room += _UNSEEN_GROWTH * self.step / sampling(self.record)[0]
        # Nor may a draw pull so hard that a substep overshoots. An angle has nowhere to run.
        excess = np.maximum((growth - estimate) / room, (estimate - growth) / self.substeps(1.0))
        excess *= self.frame.inputs.period is None
        return 1 / excess.max(0, initial=1)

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
        sizes = self.jump_sizes(self._states, self.character.variance)
        mean, square = (each.mean(keepdims=True) for each in sizes)
        variance = self.character.variance + 2 * self.observation().noise
        mixture = law.jump_mixture(variance, np.array([self.rate]), mean, square)
        return law.shape_of_mixture(*mixture)[None]

    @cached_property
    def departure(self) -> Array:
        """What the residuals add to `own_shape`. It is zero where they agree with the model."""
        if "residual_quantiles" not in (self.record.dtype.names or ()):
            return np.zeros(self.own_shape.shape)
        pairs = zip(self.record["residual_quantiles"][0], self.own_shape, strict=True)
        count, clusters = int(self.record["nobs"][0]), self.frame.inputs.remembers
        return np.array([law.departure(q, count, own, clusters) for q, own in pairs])
