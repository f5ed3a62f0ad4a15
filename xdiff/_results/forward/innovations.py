"""A block of data against its fits: what the past said of each next value, and of the state."""

from collections.abc import Iterator, Sequence
from dataclasses import fields, replace

import numpy as np
from scipy import special

from xdiff._arrays import diagonal
from xdiff._errors import CAUSES, Status
from xdiff._methods.likelihood.moment_equations import apply
from xdiff._moments import layout as L
from xdiff._moments.blocks import Block, Context
from xdiff._moments.frame import Frame
from xdiff._moments.increments import Increments
from xdiff._moments.inputs import Inputs
from xdiff._moments.sentinels import sentinels_in
from xdiff._results.forward.fits import processes
from xdiff._results.forward.law import Law, jump_mixture
from xdiff._results.forward.observing import filtered
from xdiff._results.forward.process import Process
from xdiff._results.forward.reading import CLOCK
from xdiff._results.model import Model
from xdiff._types import Array

#: Data whose usual step is within this factor of the fit's have the residuals' law. The median of
#: uneven steps can be that far from their mean.
_ALIKE = 1.9
#: The least share of a step's variance that is not the jumps', and the least eigenvalue of a
#: correlation matrix.
_SMOOTH, _SINGULAR = 1e-3, 1e-8
#: Correlations that are fitted pair by pair can be singular at some states by chance. So from three
#: variables on, no eigenvalue falls under this share of the least of the mean correlation matrix.
_NARROWEST = 0.1


class Innovations:
    """Flat arrays over the observations, as in `Increments`, in the fits' standard coordinates.

    ``error`` and ``covariance`` are those of the next value, where the step is ``used``. The
    ``state`` behind each value has the variance ``doubt``, beyond what averaging always leaves.
    """

    def __init__(
        self,
        model: Model,
        inputs: Inputs,
        context: Context,
        arrays: Sequence[Array],
        clocks: Array,
        fits: Array,
    ) -> None:
        """``clocks`` is (cells..., 4), and ``fits`` (cells..., group)."""
        fits, clocks = fits.reshape(-1, fits.shape[-1]), clocks.reshape(-1, len(CLOCK))
        plans = np.zeros(len(fits), L.PLAN)
        for name, values in zip(CLOCK, clocks.T, strict=True):
            plans[name] = values
        plans["status"] = fits.max(1) < 0
        self.increments = found = Increments(context.block(arrays), plans, inputs, fits.shape[1])
        if not found.size:
            return
        _refuse_sentinels(model, found.block, fits)
        known = np.unique(fits[fits >= 0])
        self._processes = dict(zip(known.tolist(), processes(model, known), strict=True))
        self.fit = fits.ravel()[found.fit]
        if found.block.labels is not None:
            self.fit[found.pack(found.block.labels) < 0] = -1

        # The groups of a series share its frame. Each series' steps become those of that fit.
        leaders = [self._processes[f] for f in np.where(plans["status"], known[0], fits.max(1))]
        frame = _stacked([each.frame for each in leaders], inputs)
        steps = np.array([each.step for each in leaders])
        self._usual = np.broadcast_to(found.spread(plans["dt"]), found.size)
        found.step *= found.spread(np.nan_to_num(plans["dt"] / steps))
        self.memory = found.memory(frame.typical) if inputs.remembers else None
        v, moves = frame.of(found)
        self._time = found.step * found.spread(steps)
        self.used = (self._time > 0) & (self.fit >= 0)
        #: The mean and the mean square of a jump in each step.
        self._jumps = np.zeros((2, found.size))
        self._compare(v.T, moves.T)

    def _shares(self, which: Array) -> Iterator[tuple[Process, Array]]:
        """Each process, with those of the observations ``which`` that are its own."""
        at = np.flatnonzero(which)
        if len(self._processes) > 1:
            at = at[np.argsort(self.fit[at], kind="stable")]
        for own in np.split(at, 1 + np.flatnonzero(np.diff(self.fit[at]))) if at.size else ():
            yield self._processes[self.fit[own[0]]], own

    def _compare(self, v: Array, moves: Array) -> None:
        d = moves.shape[1]
        seen = {process: process.observation() for process in self._processes.values()}
        direct = all(each.direct for each in seen.values())
        # Under noise, the moments are taken again at the states that the filter found.
        rounds, offset = 1 + any(each.noise.any() for each in seen.values()), np.zeros(moves.shape)
        noise, steady, kept = np.zeros((3, *moves.shape))
        for process, at in self._shares(self.fit >= 0):
            noise[at] = seen[process].noise
        for _ in range(rounds):
            self.error = np.zeros(moves.shape)
            self.covariance, propagator = np.zeros((2, *moves.shape, d))
            variance, blur = np.zeros(moves.shape), noise.copy()
            ties = np.zeros(moves.shape, bool)
            for process, at in self._shares(self.used):
                length, start, own = self._time[at] / process.step, v[at], seen[process]
                start[:, :d] += offset[at]
                mean, covariance, propagator[at] = process.moments(start, length)
                if process.rate:
                    covariance = covariance * self._with_jumps(process, at, start)[:, None, None]
                self.error[at] = moves[at] - mean
                self.covariance[at] = covariance
                if not direct:
                    self.error[at] += apply(propagator[at], offset[at]) - offset[at]
                    usual = diagonal(covariance) / np.maximum(length, 1)[:, None]
                    variance[at], kept[at] = own.gain * diagonal(covariance), own.innovation
                    ties[at] = process.character.ties
                    blur[at] += own.smoothing * usual
                    steady[at] = own.smoothing * own.update * usual
            self.doubt = noise
            if not direct:
                self.error, spread, offset, doubt = filtered(
                    self.error, propagator, ties, variance, blur, self.used
                )
                self.doubt = (doubt - np.roll(steady, 1, 0)).clip(0) * (noise > 0)
                root = np.sqrt(np.minimum(kept, spread / (diagonal(self.covariance) + 1e-300)))
                self.covariance *= root[:, None] * root[..., None]
                diagonal(self.covariance)[:] = spread
        self.state = v[:, :d] + offset

    def _with_jumps(self, process: Process, at: Array, start: Array) -> Array:
        """The variance with the jumps over that without. They fade in a step as the noise does."""
        variance = process.coefficients(start)[1][:, 0, 0]
        self._jumps[:, at] = process.jump_sizes(self.increments.x[0][at], variance)
        return 1 + process.rate * self._jumps[1, at] / variance

    def residuals(self) -> Array:
        """Each error over its own deviation, (observation, variable)."""
        z = np.full(self.error.shape, np.nan)
        z[self.used] = self.error[self.used] / np.sqrt(diagonal(self.covariance)[self.used])
        return z

    def log_densities(self) -> Array:
        """That of each observation given those before it, in the user's units."""
        logs = np.full(self.increments.size, np.nan)
        for process, at in self._shares(self.used):
            error, angle = self.error[at], process.frame.inputs.period is not None
            # An angle may have gone either way round.
            ways = [
                self._log_density(process, at, error + turn) for turn in (0, -1, 1)[: 1 + 2 * angle]
            ]
            logs[at + 1] = np.logaddexp.reduce(ways) - np.log(process.scale).sum()
        return logs

    def _log_density(self, process: Process, at: Array, error: Array) -> Array:
        covariance, d = self.covariance[at], process.variables
        own_step = 1 / _ALIKE < np.median(self._usual[at]) / process.step < _ALIKE
        if process.rate and not (own_step and process.departure.any()):
            return self._log_density_with_jumps(process, at, error[:, 0])
        deviations = np.sqrt(diagonal(covariance))
        z, volume = error / deviations, np.log(deviations).sum(1)
        if d > 1:  # The shocks are independent after the symmetric root of their correlation.
            values, vectors = np.linalg.eigh(
                covariance / deviations[:, None] / deviations[..., None]
            )
            least = (d > 2) * _NARROWEST * np.linalg.eigvalsh(process.character.correlation)[0]
            roots = np.sqrt(values.clip(max(least, _SINGULAR)))
            z, volume = apply(vectors, apply(vectors.mT, z) / roots), volume + np.log(roots).sum(1)
        law = Law(process.own_shape + process.departure) if own_step else Law.normal(d)
        return law.log_density(z) - volume

    def _log_density_with_jumps(self, process: Process, at: Array, error: Array) -> Array:
        """Merton's mixture over the count of jumps, each shrunk by the decay that follows it."""
        length, total = self._time[at] / process.step, self.covariance[at, 0, 0]
        count, left = process.rate * length, special.exprel(-2 * process.character.decay * length)
        mean, square = self._jumps[:, at]
        smooth = np.maximum(total - count * left * square, _SMOOTH * total)
        weights, means, variances = jump_mixture(smooth, count, np.sqrt(left) * mean, left * square)
        misfit = (error - means) ** 2 / variances + np.log(2 * np.pi * variances)
        return special.logsumexp(weights - misfit / 2, 0)


def _refuse_sentinels(model: Model, block: Block, fits: Array) -> None:
    """Judge each series that has a fit as `fit` would, together with the range that was fitted."""
    fitted = fits.max(1) >= 0
    seen = model.flat["state_range"] if model.structure else model.flat["data_range"][:, None]
    for values, ends in zip(block.values, seen[fits.max(1)[fitted]].swapaxes(0, 1), strict=False):
        ordered = np.sort(np.c_[values.reshape(len(fits), -1)[fitted], ends])
        found = np.fmax.reduce(sentinels_in(ordered, (~np.isnan(ordered)).sum(1)))
        if not np.isnan(found):
            raise ValueError(CAUSES[Status.UNDECLARED_SENTINEL].format(value=found))


def _stacked(frames: list[Frame], inputs: Inputs) -> Frame:
    names = [field.name for field in fields(Frame) if field.name != "inputs"]
    parts = {name: np.concatenate([getattr(each, name) for each in frames]) for name in names}
    return replace(frames[0], inputs=inputs, **parts)
