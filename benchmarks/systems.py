"""Systems of several variables, and their simulator.

Coefficients take the components of the state, and give b as a tuple and σ as a tuple of rows.
Choices in the estimator may be made on ``TUNING`` only.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from math import exp, sin, sqrt, tanh

import numba
import numpy as np
import xarray as xr
from common import cached
from numba.np.unsafe.ndarray import to_fixed_tuple
from scipy.linalg import expm, solve_continuous_lyapunov

#: The longest Euler step. Rates are near 1, so it biases the coefficients by about 0.1%.
SUBSTEP = 0.001
#: The time that is dropped at the start.
BURN = 30


@dataclass(frozen=True)
class System:
    name: str
    d: int
    drift: Callable
    sigma: Callable

    def truth(self, points):
        """b (point, d) and σσᵀ (point, d, d)."""
        sigma = np.array([self.sigma(*point) for point in points])
        return np.array([self.drift(*point) for point in points]), sigma @ sigma.mT


# fmt: off
TUNING = [
    System(
        "recharge oscillator", 2,
        lambda x, y: (-0.6 * x + y, -0.9 * x - 0.2 * y),
        lambda x, y: ((0.8, 0.0), (0.2, 0.5)),
    ),
    System(
        "limit cycle", 2,
        lambda x, y: (x * (1 - x * x - y * y) - y, y * (1 - x * x - y * y) + x),
        lambda x, y: ((0.6, 0.0), (0.0, 0.6)),
    ),
    System(
        "leverage", 2,
        lambda x, y: (-x + 0.3 * y, -0.7 * y),
        lambda x, y: ((0.7 * exp(0.5 * y), 0.0), (-0.45, 0.5)),
    ),
    System(
        "neurons", 3,
        lambda x, y, z: (1.5 * tanh(2 * y) - x, -tanh(2 * z) - y, tanh(x - y) - z),
        lambda x, y, z: ((0.8, 0.0, 0.0), (0.2, 0.7 + 0.2 * tanh(x), 0.0), (0.0, 0.3, 0.7)),
    ),
    System(
        "quadratic chain", 4,
        lambda x, y, z, w: (y - x, 0.5 * x * z - y, w - z - 0.5 * x * y, -0.5 * z - 0.7 * w),
        lambda x, y, z, w: (
            (sqrt(0.5 + 0.2 * x * x), 0.0, 0.0, 0.0), (0.0, 0.9, 0.0, 0.0),
            (0.3, 0.0, 0.8, 0.0), (0.0, -0.3, 0.0, 0.7),
        ),
    ),
]
HELD_OUT = [
    System(
        "coupled wells", 2,
        lambda x, y: (x - x**3 + 0.5 * y, -0.4 * x - y),
        lambda x, y: ((0.8, 0.0), (0.0, sqrt(0.3 + 0.3 * x * x))),
    ),
    System(
        "toggle switch", 2,
        lambda x, y: (2.5 / (1 + y * y) - x, 2.5 / (1 + x * x) - y),
        lambda x, y: ((0.5, 0.0), (0.1, 0.45)),
    ),
    System(
        "turning noise", 2,
        lambda x, y: (-1.5 * tanh(x) + 0.6 * sin(y), -y - 0.5 * tanh(x)),
        lambda x, y: ((0.9, 0.0), (0.5 * tanh(x + y), 0.7)),
    ),
    System(
        "triad", 3,
        lambda x, y, z: (y * z - 0.6 * x, -0.6 * x * z - y, -0.4 * x * y - 0.8 * z),
        lambda x, y, z: (
            (0.7, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.3, sqrt(0.4 + (0.3 + 0.3 * z) ** 2)),
        ),
    ),
    System(
        "two linear oscillators", 4,
        lambda x, y, z, w: (y - 0.5 * x, 0.4 * z - x - 0.4 * y, 0.6 * w - z, 0.3 * x - z - 0.5 * w),
        lambda x, y, z, w: (
            (0.8, 0.0, 0.0, 0.0), (0.2, 0.6, 0.0, 0.0), (0.0, 0.0, 1.0, 0.0), (0.2, 0.0, -0.3, 0.6),
        ),
    ),
]
# fmt: on


@cache
def _walker(system):
    drift, sigma, d = numba.njit(system.drift), numba.njit(system.sigma), system.d

    @numba.njit
    def walk(n, dt, rng):
        substeps = math.ceil(dt / SUBSTEP)
        h, x, states = dt / substeps, np.full(d, 0.5), np.empty((n, d))
        for step in range(n):
            for _ in range(substeps):
                state = to_fixed_tuple(x, d)
                b, s = drift(*state), sigma(*state)
                for j in range(d):
                    shock = sqrt(h) * rng.standard_normal()
                    x[j] += b[j] * h
                    for i in range(d):
                        x[i] += s[i][j] * shock
            states[step] = x
        return states

    return walk


@cached
def simulate(system, n, dt, seed):
    """One record of n steps, over (n + 1, d)."""
    rng = np.random.default_rng([seed, n, round(1000 * dt), *system.name.encode()])
    return _walker(system)(n + 1 + math.ceil(BURN / dt), dt, rng)[-n - 1 :]


@cached
def step_for(system, autocorrelation):
    """The step at which the fastest component has this autocorrelation."""
    x = _walker(system)(200_000, 0.02, np.random.default_rng(0))
    x, lags = (x - x.mean(0)) / x.std(0), np.arange(1, 60)
    least = np.array([np.mean(x[:-lag] * x[lag:], axis=0).min() for lag in lags])
    return round(0.02 * float(np.interp(-autocorrelation, -least, lags)), 3)


@cached
def linear(d, n, dt, seed):
    """A dense, stable Jacobian L, and an exact record (n + 1, d) of dX = L X dt + σ dW."""
    rng = np.random.default_rng([seed, d])
    rotation, coupling, mixing = rng.standard_normal((3, d, d)) / np.sqrt(d)
    jacobian = 0.5 * (rotation - rotation.T) + 0.3 * coupling - np.diag(rng.uniform(0.3, 1.2, d))
    jacobian -= max(np.linalg.eigvals(jacobian).real.max() + 0.2, 0) * np.eye(d)
    stationary = solve_continuous_lyapunov(jacobian, -(np.eye(d) + mixing @ mixing.T) / 2)
    step = expm(jacobian * dt)
    x = rng.multivariate_normal(np.zeros(d), stationary - step @ stationary @ step.T, n + 1)
    x[0] = rng.multivariate_normal(np.zeros(d), stationary)
    for k in range(n):
        x[k + 1] += step @ x[k]
    return jacobian, x


def labelled(values, dim="time", dt=1.0):
    """An array (n, d) as a Dataset of x0, x1, ..."""
    components = {f"x{k}": (dim, column) for k, column in enumerate(values.T)}
    return xr.Dataset(components, {dim: dt * np.arange(len(values))})
