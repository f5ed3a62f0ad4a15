"""The observation: how the moments of the process become those of the rows.

Noise and averaging (``noise.py``), jumps (``jumps.py``) and steps whose variance is not
proportional to their length all act here, so that equations and transitions know none of them.
"""

from dataclasses import dataclass, replace

import numpy as np

from xdiff._arrays import diagonal, ratio, sum_by, take
from xdiff._methods.likelihood.hidden import Doubt, Values
from xdiff._methods.likelihood.jumps import JumpLaw
from xdiff._methods.likelihood.linear import offset_of
from xdiff._methods.likelihood.noise import Excess, autocorrelations, lag_one_of_means, persistence
from xdiff._methods.residual_moments import ResidualMoments
from xdiff._moments import layout as L
from xdiff._moments.pilot import Pilot
from xdiff._moments.rows import Rows
from xdiff._moments.ties import pooled, tied
from xdiff._types import Array

#: The drift is read from the following increment once the excess passes about _FAINT, as that one
#: is free of the noise on the start. Past a decay of _FAST a step, it hardly depends on the drift.
_FAINT, _FAST = 0.1, 0.25
#: Up to this weight the following increment is left out, so that clean data need no second step.
_SLIGHT = 0.02
#: Weights allow for this share of the pilot's variance, where σ² itself vanishes.
_FLOOR = 0.005
#: An increment's variance goes as Δ^(1 − δ). δ is 0 with this chance, and otherwise about ±_SLAB.
#: A nonlinear drift makes δ seem to be ±_BLUR at fine steps, and ±_COARSE_BLUR more at coarse ones.
_PROPORTIONAL, _SLAB, _BLUR, _COARSE_BLUR = 0.95, 0.6, 0.04, 0.15
#: Chance in the pilot's variance, of five degrees of freedom, lowers the variance that pairs of
#: residuals see by this over their number. Strong noise magnifies that in σ².
_RAGGED = 7
#: A nonlinear model leaves up to this much of lag one unexplained, for each unit of decay.
_UNEXPLAINED = 0.1
#: The shares of the noise that are tried, and the growth in a step that chance may give a state.
_SHARES, _GROWTH = np.linspace(0, 1, 21), 0.02


@dataclass(frozen=True)
class Distortion:
    """What noise and averaging do to each (fit, variable), exactly so if the model is linear."""

    #: The process' decay in a usual step.
    decay: Array
    #: The variance of the noise, and the negative one that averaging amounts to.
    noise: Array
    smoothing: Array
    #: An observed increment has the variance factor × (that of the process) + offset, and the mean
    #: that the process reaches in ``lag`` steps.
    factor: Array
    offset: Array
    lag: Array
    #: Whether it is `tied`, and so shares its smoothing and its factor.
    ties: Array

    @classmethod
    def of(
        cls, excess: Excess, moments: ResidualMoments, covariance: Array, shown: Array
    ) -> "Distortion":
        phi, variance = moments.memory, diagonal(covariance)
        rho = persistence(phi, excess.mean).clip(0.03)
        decay, room = -np.log(rho), 1 - phi**2
        # Both as shares of the residuals' variance.
        smoothing = excess.smoothed * (rho / lag_one_of_means(decay) - 1) * phi / rho / room
        rest = (1 - phi / rho) / room - smoothing
        # Noise is independent among variables, and tied ones have little variance of their own. So
        # they share whatever is not likely to be noise.
        ties = tied(covariance)
        shared = rest * (ties & ((rest < 0) | (excess.noisy <= 0.5)))
        paired = moments.variance * (1 + _RAGGED / moments.n)
        smoothing, noise = smoothing + shared, (rest - shared) * paired / shown
        gain = (np.sinh(decay / 2) / (decay / 2)) ** (2 * excess.smoothed)
        signal = phi / rho * (1 - rho**2) / room
        factor = gain * (1 + smoothing * (1 + phi * rho) / signal)
        lag = np.minimum(-np.log(phi) / decay, 5)
        # Unlike corrections would swamp the small differences between tied variables.
        smoothing, factor = pooled(smoothing, ties), pooled(factor, ties)
        return cls(decay, noise, smoothing * variance, factor, noise * (1 + phi * rho), lag, ties)


@dataclass(frozen=True)
class Observed:
    """Rows, and how to compare them with a transition. Arrays are (fit, row, ...)."""

    #: With the expected state behind each value as its input, and the move from there as its mean.
    rows: Rows
    #: (fit,): the weight of the following increment in the mean that is matched.
    instrument: Array
    #: (..., variable): the observed variance is factor × (that of the process) + offset.
    factor: Array
    offset: Array
    distortion: Distortion
    #: What the jumps add to the variance of an increment, and the least that weights assume.
    jumps: Array
    #: What they add to its mean. The other increments lie that much below the model's.
    jump_mean: Array
    floor: Array
    #: The effective numbers of increments behind the mean and behind the variance.
    mean_count: Array
    variance_count: Array
    #: (fit, variable): the variance of z² over that of a normal z, which variance_count leaves out.
    dispersion: Array
    #: (..., variable): the variance of the state given the value, over that of the value's error.
    kept: Array
    #: That variance itself, where one variable is corrected for more than a linear model.
    doubt: Doubt

    @property
    def nobs(self) -> Array:
        return self.rows.count.sum(1)

    def variance(self, process: Array, propagator: Array) -> Array:
        """The covariance (..., variable, variable) of an observed increment.

        The doubt on the starting state lasts through the step as far as a change of that state
        would, by the ``propagator`` 1 + ∂μ. So noise adds less in a well than on a barrier.
        """
        lasting = 1 + self.kept * diagonal(propagator).clip(0, 1.5) ** 2
        lasting /= (self.rows.share(self.rows.count)[..., None] * lasting).sum(1, keepdims=True)
        root = np.sqrt(self.factor)
        observed = process * root[..., None] * root[..., None, :]
        own, added = diagonal(observed), self.offset * lasting
        if process.shape[-1] == 1 or not self.offset.any():
            own[:] = np.maximum(own + added, own / 4)
            return observed
        # Smoothing keeps the correlations, and noise also passes to the other variables. Either
        # way the matrix stays positive.
        kept = np.sqrt(np.maximum(1 + ratio(added.clip(max=0), own), 1 / 4))
        observed *= kept[..., None] * kept[..., None, :]
        carried = propagator * np.sqrt(self.offset.clip(0) / 2)[..., None, :]
        observed += carried @ carried.mT
        own += np.maximum(added - diagonal(carried) ** 2, 0)
        return observed

    def errors(self, mean: Array, following: Array) -> tuple[Array, Array]:
        """The rows' mean less the model's, and their mean square about it.

        ``mean`` is the process' mean move, and ``following`` its mean rate over the next step.
        """
        rows, weight = self.rows, self.instrument[:, None, None]
        error = rows.mean - mean
        apart = error + self.jump_mean
        square = rows.scatter + (1 - weight[..., None]) * apart[..., None] * apart[..., None, :]
        pause = ratio(rows.time.sum(1), self.nobs)[:, None]
        later = (rows.following - following) * (rows.followed * rows.step / pause)[..., None]
        return (1 - weight) * error + weight * later, square


def observe(
    rows: Rows,
    pilot: Pilot,
    moments: ResidualMoments,
    excess: Excess,
    jumps: JumpLaw,
    inflation: Array,
) -> Observed:
    d, count = rows.mean.shape[-1], rows.count[..., None]
    variance = pilot.moments(rows)[1]
    set_aside = jumps.set_aside(rows)[..., None]
    squares = rows.scatter + rows.residual[..., None] * rows.residual[..., None, :]
    covariance = np.einsum(
        "fr,frij->fij", rows.share(rows.count * (1 - set_aside[..., 0])), squares
    )
    x, share = rows.inputs[..., :d], rows.share()[..., None]
    centred = x - (share * x).sum(1, keepdims=True)
    spread = (share * centred).mT @ centred + 1e-9 * np.eye(d)
    # Among several variables, noise shows in lag one by (Γ⁻¹ΦΓΦᵀ)ᵢᵢ = 1 − (Γ⁻¹V)ᵢᵢ in place of φ².
    shown = (
        (1 - diagonal(np.linalg.solve(spread, covariance))) / moments.memory**2 if d > 1 else 1.0
    )
    distortion = Distortion.of(excess, moments, covariance, np.clip(shown, 0.5, 2))
    if d > 1 and (distortion.noise > 0).any():
        moved = (share * rows.mean / rows.step[..., None]).mT @ centred
        distortion = _without_explosion(distortion, spread, moved)

    strength, decay = (excess.mean**2).max(1), distortion.decay.max(1)
    instrument = strength / (strength + _FAINT**2) / (1 + (decay / _FAST) ** 4)
    instrument = np.maximum(instrument - _SLIGHT, 0) / (1 - _SLIGHT)
    # The next step says next to nothing of a fast mode, which tied variables may hide.
    instrument *= ~distortion.ties.any(1) | (excess.noisy > 0.5).any(1)
    shift = np.zeros(rows.inputs.shape)
    kept = np.exp(distortion.decay * (1 - distortion.lag))[:, None] + np.zeros(x.shape)
    doubt = Doubt.none(len(x))
    if pilot.frame.inputs.period is None:
        shift[..., :d] = -centred @ _hidden_pull(distortion, spread, covariance).mT
    if pilot.frame.inputs.plain and (at := excess.marked & ~moments.smooth).any():
        values = Values.of(*take((rows, pilot), at))
        error = values.error(distortion.noise[at], distortion.smoothing[at])
        moved = values.shift(error)
        stretch = 1 + values.slope(moved)
        shift[at, :, 0], kept[at, :, 0] = values.at(x[at, :, 0], np.array([moved, stretch]))
        doubt.states[at], doubt.variance[at] = values.axis.nodes + moved, error * stretch
    seen = replace(rows, inputs=rows.inputs + shift, mean=rows.mean - shift[..., :d])
    if instrument.any():
        # The model's mean is then not the centre of the moves, but the pilot's is.
        overfit = instrument * (1 + moments.spent.max(1))
        scatter = rows.scatter + overfit[:, None, None, None] * (squares - rows.scatter)
        seen = replace(seen, scatter=scatter)
        if pilot.frame.inputs.plain:
            slope = _chance_in_following(moments, excess, distortion) / spread[..., 0]
            seen = replace(seen, following=rows.following - slope[:, None] * centred)

    factor = distortion.factor[:, None] * jumps.hidden_at(rows, pilot)[..., None]
    if pilot.uneven:
        factor = factor * _by_step(rows, diagonal(squares), count * (1 - set_aside), distortion)
    lag1 = moments.autocorrelation[..., 1]
    long_run = 1 + instrument[:, None] * np.clip(lag1 + np.maximum(lag1, 0), -0.5, 0.5)
    dispersion, inflation = moments.dispersion(
        1 - jumps.weights[:, 1:].max(1, keepdims=True), inflation
    )
    jumped = (rows.share(rows.count)[..., None] * set_aside * diagonal(squares) / variance).sum(1)
    leaning = (
        rows.share(rows.count)[..., None] * set_aside * rows.residual / np.sqrt(variance)
    ).sum(1)
    return Observed(
        seen,
        instrument,
        factor,
        distortion.offset[:, None] + 0 * factor,
        distortion,
        jumped[:, None] * variance,
        leaning[:, None] * np.sqrt(variance),
        _FLOOR * variance,
        count / long_run[:, None],
        count * (1 - set_aside) * (rows.step / rows.length)[..., None] / inflation[:, None],
        dispersion,
        kept,
        doubt,
    )


def lag_one_bend(
    rows: Rows, pilot: Pilot, moments: ResidualMoments, excess: Excess
) -> tuple[Array, Array]:
    """The leak and the bend of `Values.lag_one`, for errors as large as a linear model finds."""
    values, phi = Values.of(rows, pilot), moments.memory
    own = Distortion.of(excess, moments, values.mean(values.variance)[..., None], np.ones(1))
    return values.lag_one(values.error(own.noise, own.smoothing), phi**2 * np.exp(-own.decay))


def _chance_in_following(moments: ResidualMoments, excess: Excess, own: Distortion) -> Array:
    """How much of the covariance of a value and the following move is chance, (fit, 1).

    Strong noise makes it large enough to turn the sign of the drift's slope. The residuals' lag one
    holds the same error times −φ, and shows it by departing from what all lags together imply.
    """
    phi = moments.memory
    surprise = moments.autocorrelation[..., 1] - autocorrelations(phi, excess.mean)[1]
    by_chance = 1 / (1 + moments.pairs * (_UNEXPLAINED * own.decay) ** 2)
    return -by_chance * surprise * moments.variance / phi


def _hidden_pull(distortion: Distortion, spread: Array, covariance: Array) -> Array:
    """N Γ⁻¹ in E[state | y] = y − N Γ⁻¹ (y − mean), where Γ is the ``spread`` of the values y."""
    share = np.sqrt(ratio(-distortion.smoothing, diagonal(covariance)).clip(0))
    N = -covariance * share[..., None] * share[..., None, :]
    diagonal(N)[:] += distortion.noise
    root = np.linalg.cholesky(spread)
    white = np.linalg.inv(root)
    # In no direction can noise, or what a step adds, be more than all of the variance.
    least = np.where(distortion.ties.any(1), -(share**2).max(1), -1)[:, None]
    lost, directions = np.linalg.eigh(white @ N @ white.mT)
    return root @ (directions * lost.clip(least, 0.9)[:, None]) @ directions.mT @ white


def _without_explosion(distortion: Distortion, spread: Array, moved: Array) -> Distortion:
    """Less noise, where the states behind so much of it would have to explode.

    Noise is weighed variable by variable, which overrates it where they are strongly coupled. With
    ``moved`` the covariance of the moves with the values, the states have the propagator
    (Γ + moved) (Γ − N)⁻¹.
    """
    noise = distortion.noise.clip(0)
    hidden = _SHARES[:, None, None] * (noise[..., None] * np.eye(noise.shape[-1]))[:, None]
    left = spread[:, None] - hidden
    growth = np.abs(np.linalg.eigvals((spread + moved)[:, None] @ np.linalg.pinv(left))).max(-1)
    stable = growth <= np.maximum(growth[:, :1], 1) + _GROWTH
    stable &= np.linalg.eigvalsh(left)[..., 0] > 0
    most = np.logical_and.accumulate(stable, 1) * _SHARES
    share = np.where(noise > 0, most.max(1, keepdims=True), 1)
    offset = np.where(noise > 0, offset_of(share * noise, spread, moved), distortion.offset)
    return replace(distortion, noise=share * distortion.noise, offset=offset)


def _by_step(rows: Rows, squares: Array, count: Array, distortion: Distortion) -> Array:
    """The factor of each row's variance for its step, where variance is not earned in time.

    Prices that move once a trade, or values that are logged when they change, have increments of
    one size whatever their length. The factors keep Σ ΔX² / Σ Δ, and are 1 unless the data insist.
    """
    factors = np.ones(squares.shape)
    fits = np.arange(len(squares))[:, None]
    for i in range(squares.shape[-1]):
        decay = 2 * distortion.decay[:, [i]]
        exposure = -np.expm1(-decay * rows.step) / decay
        n, seen, time = (
            sum_by(rows.step_class, count[..., 0] * each, L.CLASSES)
            for each in (1, squares[..., i], exposure)
        )
        noise = n * distortion.offset[:, [i]]
        rate = ratio((seen - noise).sum(1), time.sum(1)).clip(1e-300)[:, None]
        # A regression of the log of (seen / expected) on the log of the step.
        logs = np.log(ratio(seen, (rate * time + noise).clip(0), 1.0).clip(1e-3, 1e3))
        x = np.log(ratio(time, n, 1.0))
        x -= ratio((n * x).sum(1), n.sum(1))[:, None]
        blur = _BLUR + _COARSE_BLUR * np.minimum(decay[:, 0], 1)
        information = (n * x * x).sum(1) / 2 + 1e-9
        delta, error = (n * x * logs).sum(1) / 2 / information, 3 / information + blur**2
        if squares.shape[-1] > 1:  # Variables that drive each other gain it faster anyway.
            delta = delta.clip(max=0)
        log_ratio = (
            delta**2 / error * _SLAB**2 / (error + _SLAB**2) - np.log1p(_SLAB**2 / error)
        ) / 2
        chance = 1 / (1 + _PROPORTIONAL / (1 - _PROPORTIONAL) * np.exp(-log_ratio))
        own = ratio(seen - noise + rate * ratio(time, n), rate * (time + ratio(time, n)), 1.0).clip(
            0.02
        )
        # Within a class, the variance is then taken to be the same for all.
        alike = (own * ratio(time, n))[fits, rows.step_class] / exposure
        factors[..., i] = 1 + chance[:, None] * (np.where(alike > 0, alike, 1) - 1)
    return factors
