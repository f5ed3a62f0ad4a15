"""Noise and averaging, as a filter that is the same for densities and for simulations.

Values that are means over a step are, to their autocovariances, a process whose step has the
variance g Q in place of Q, seen through noise of the *negative* variance n Q (see ``noise.py``).
So one Kalman filter serves both corrections. Each variable has its own gain, except that nearly
collinear ones share theirs: the drift turns on their small differences, which unlike gains would
swamp.
"""

from dataclasses import dataclass

import numpy as np

from xdiff._arrays import diagonal, ratio
from xdiff._jit import frozen, kernel
from xdiff._moments.ties import pooled
from xdiff._types import Array

#: Corrections under this share of a step's variance are not worth a filter.
_TRIFLE = 0.005
#: The decay in a step is taken within these. Past the second, values say nothing of averaging.
_DECAYS = (1e-3, 3.5)
#: An innovation keeps this share of the process' variance, where σ² changes fast. Means keep 0.62.
_LEAST = 0.3


def _of_means(decay: Array) -> tuple[Array, Array]:
    """g and n for means of an Ornstein-Uhlenbeck process that decays so much in a step."""
    gain = (np.sinh(decay / 2) / (decay / 2)) ** 2
    return gain, (2 * (decay + np.expm1(-decay)) / decay**2 - gain) / -np.expm1(-2 * decay)


@dataclass(frozen=True)
class Observation:
    """How each variable is seen at one step. Variances are in the process' own coordinates."""

    #: The process' autocorrelation over a step.
    persistence: Array
    #: g and n.
    gain: Array
    smoothing: Array
    #: The variance of the measurement noise.
    noise: Array

    @classmethod
    def of(
        cls, record: Array, scale: Array, decay: Array, variance: Array, ties: Array, length: float
    ) -> "Observation":
        """At steps of a ``length``, for a process with this decay and σ² in its usual step."""
        if "observed_factor" not in (record.dtype.names or ()):
            return cls(np.exp(-decay * length), 1 + 0 * decay, 0 * decay, 0 * decay)
        factor, offset, lag, noisy = (
            record[name].reshape(-1)
            for name in ("observed_factor", "observed_offset", "observed_lag", "noise_std")
        )
        usual, asked = decay.clip(*_DECAYS), (decay * length).clip(*_DECAYS)
        # An increment holds the noise of its end, and what is left of that of its start.
        twice = 1 + np.exp(-usual * (1 + lag))
        gain, smoothing = _of_means(usual)
        share = ((1 - factor) / (1 - gain - twice * smoothing)).clip(0, 1)
        noise = offset / scale**2 / twice
        gain, smoothing = _of_means(asked)
        gain, smoothing = 1 + share * (gain - 1), share * smoothing
        # Noise that is too unlikely to report still holds the variance that σ² lacks for it.
        step = variance * -np.expm1(-2 * usual) / (2 * usual)
        smoothing = smoothing + np.where(noisy > 0, 0, noise / step)
        smoothing = np.maximum(smoothing, -0.9 * gain / (1 + np.exp(-asked)) ** 2)
        gain, smoothing = pooled(gain, ties), pooled(smoothing, ties)
        matters = np.abs(smoothing) > _TRIFLE
        return cls(
            np.exp(-asked), np.where(matters, gain, 1), smoothing * matters, (noisy / scale) ** 2
        )

    @property
    def direct(self) -> bool:
        """Whether the values are the states themselves."""
        return not (self.smoothing.any() or self.noise.any())

    @property
    def innovation(self) -> Array:
        """c, the steady variance of an innovation over Q, apart from measurement noise.

        It solves the Riccati equation c = ρ² n (c − n) / c + g + n.
        """
        rho, n = self.persistence, self.smoothing
        half = (self.gain + n * (1 + rho**2)) / 2
        return half + np.sqrt(half**2 - (rho * n) ** 2)

    @property
    def update(self) -> Array:
        """The steady Kalman gain K that goes with c: 1 for snapshots, and 1.27 for means."""
        return 1 - self.smoothing / self.innovation


def filtered(
    residual: Array, propagator: Array, ties: Array, variance: Array, noise: Array, used: Array
) -> tuple[Array, Array, Array, Array]:
    """The Kalman filter along observations, which starts afresh after each that is not ``used``.

    The arguments are, for the step from each observation (observation, variable): its residual if
    the value were the state, Φ, which variables are tied, the process' variance, and the variance
    of the noise. Returns the innovation ε and its variance S, and at each observation
    δ = E[state] − value and the state's variance P:

        ε = residual − Φ δ,    S = Φ² P + variance + noise,    δ′ = −ε noise / S.
    """
    out = np.zeros((4, *residual.shape))
    innovation, spread, offset, doubt = out
    carried = pooled(diagonal(propagator), ties)
    _variances(frozen(carried), frozen(variance), frozen(noise), frozen(used), spread, doubt)
    share = pooled(ratio(noise, spread), ties)
    _means(frozen(residual), frozen(propagator), frozen(share), frozen(used), innovation, offset)
    return innovation, spread, offset, doubt


@kernel
def _variances(
    carried: Array, variance: Array, noise: Array, used: Array, spread: Array, doubt: Array
) -> None:
    count, d = variance.shape
    gain = np.ones(d)
    for t in range(count):
        for i in range(d):
            if t == 0 or not used[t - 1]:
                doubt[t, i], gain[i] = noise[t, i], 1.0
            if not used[t]:
                continue
            # P = K × noise. That of means follows σ², so both ends of a step take the step's own.
            ahead = carried[t, i] ** 2 * gain[i] * noise[t, i] + variance[t, i]
            spread[t, i] = max(ahead + noise[t, i], _LEAST * (variance[t, i] + noise[t, i]))
            gain[i] = 1 - noise[t, i] / spread[t, i]
            doubt[t + 1, i] = gain[i] * noise[t, i]


@kernel
def _means(
    residual: Array, propagator: Array, share: Array, used: Array, innovation: Array, offset: Array
) -> None:
    count, d = residual.shape
    for t in range(count):
        for i in range(d if used[t] else 0):
            error = residual[t, i]
            for j in range(d):
                error -= propagator[t, i, j] * offset[t, j]
            innovation[t, i], offset[t + 1, i] = error, -error * share[t, i]
