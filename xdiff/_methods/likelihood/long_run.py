"""The variance of the drift's errors as a test sums them, where values are noisy or means.

The values Y have the autocorrelations φ ρᵏ⁻¹, as in ``noise.py``. With the weight w on the
following increment, an error is

    e = (1 − w)(Y₁ − φ Y₀) + w (Y₂ − Y₁ + φ (1 − ρ) Y₀).

Such errors are correlated, so the variance of Σ f e depends on how long the function f lasts. Each
gain here is the variance that the rows' weights assume over the true one.
"""

import numpy as np

from xdiff._methods.likelihood.batch import Batch
from xdiff._types import Array

#: A polynomial of order k in Y has the autocorrelations of Y to the power k. The test of a bend
#: looks at orders 2 and 3.
_BEND_ORDER = 2.5
#: Errors are correlated over two steps, and but faintly beyond.
_LAGS = np.arange(-8, 9)


def _errors(batch: Batch) -> tuple[Array, Array, Array, Array]:
    """φ, ρ and the variance of e that is assumed, each (fit, variable, 1), and the factors
    (fit, variable, 3) of Y₀, Y₁ and Y₂ in e. The variance of Y is 1."""
    observed, decay = batch.observed, batch.distortion.decay[..., None]
    phi, rho = np.exp(-decay * batch.distortion.lag[..., None]), np.exp(-decay)
    w = observed.instrument[:, None, None] + 0 * phi
    assumed = (observed.nobs[:, None] / observed.mean_count.sum(1))[..., None] * (1 - phi**2)
    factors = np.concatenate([phi * (w * (2 - rho) - 1), 1 - 2 * w, w], -1)
    return phi, rho, assumed, factors


def slow_gains(batch: Batch) -> Array:
    """For each input (fit, variable, input). A clock sees the errors' spectrum at its frequency."""
    (phi, rho, assumed, factors), frame = _errors(batch), batch.pilot.frame
    z = np.exp(2j * np.pi * frame.pace * frame.inputs.periodic)[:, None]
    spectrum = 1 + 2 * (phi / (z - rho)).real
    error = (factors[..., None, :] * z[..., None] ** np.arange(3)).sum(-1)
    clocks = np.isin(frame.inputs.kinds, ("cycle", "time"))
    return np.where(clocks, assumed / (np.abs(error) ** 2 * spectrum), 1.0)


def bend_gains(batch: Batch) -> Array:
    """For a bend of the drift, (fit, variable).

    For normal values with the autocorrelations r, and Hermite's polynomial f of order k,

        Cov(f(Y₀) e₀, f(Yⱼ) eⱼ) = rⱼᵏ Cov(e₀, eⱼ) + k rⱼᵏ⁻¹ Cov(e₀, Yⱼ) Cov(Y₀, eⱼ).
    """
    phi, rho, assumed, factors = _errors(batch)

    def r(lags: Array) -> Array:
        return np.where(lags == 0, 1, phi * rho ** (np.abs(lags) - 1))

    def with_value(lags: Array) -> Array:
        return np.sum([factors[..., [a]] * r(lags - a) for a in range(3)], 0)

    with_error = np.sum([factors[..., [a]] * with_value(_LAGS + a) for a in range(3)], 0)
    crossed = _BEND_ORDER * with_value(_LAGS) * with_value(-_LAGS)
    true = r(_LAGS) ** (_BEND_ORDER - 1) * (r(_LAGS) * with_error + crossed)
    return assumed[..., 0] / true.sum(-1)
