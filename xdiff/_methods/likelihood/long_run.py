"""The variance of the drift's errors along a clock, where values are noisy or means.

The weights of the rows suit functions of the state. A function of time or of a cycle sums errors
over many steps, and so sees their spectrum at its own frequency.
"""

import numpy as np

from xdiff._methods.likelihood.batch import Batch
from xdiff._types import Array


def slow_gains(batch: Batch) -> Array:
    """The variance that the weights assume over the true one, (fit, variable, input).

    The values Y have the autocorrelations φ ρᵏ⁻¹, as in ``noise.py``. With the weight w on the
    following increment, an error is (1 − w)(Y₁ − φ Y₀) + w (Y₂ − Y₁ + φ (1 − ρ) Y₀).
    """
    observed, frame, decay = batch.observed, batch.pilot.frame, batch.distortion.decay[..., None]
    phi, rho = np.exp(-decay * batch.distortion.lag[..., None]), np.exp(-decay)
    w = observed.instrument[:, None, None]
    z = np.exp(2j * np.pi * frame.pace * frame.inputs.periodic)[:, None]
    spectrum = 1 + 2 * (phi / (z - rho)).real
    error = (1 - w) * (z - phi) + w * (z * z - z + phi * (1 - rho))
    assumed = (observed.nobs[:, None] / observed.mean_count.sum(1))[..., None] * (1 - phi**2)
    clocks = np.isin(frame.inputs.kinds, ("cycle", "time"))
    return np.where(clocks, assumed / (np.abs(error) ** 2 * spectrum), 1.0)
