"""Scalar models whose coefficients follow a season, slow time or a driver, and their simulator.

Coefficients are functions of the state x, the phase s of the season on [0, 1), the share t of the
record that has passed, and a driver u of unit variance. A typical relaxation time is 1. Choices in
the estimator may be made on the tuning halves only.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numba
import numpy as np
from common import cached
from numpy import cos, exp, sin, sqrt, tanh
from scipy.signal import lfilter

TURN = 2 * np.pi
#: The columns of a sample.
INPUTS = ("x", "season", "time", "driver")
#: The driver's correlation time, in steps.
DRIVER_MEMORY = 20
#: The longest Euler step, in relaxation times. It biases the coefficients by about 0.1%.
SUBSTEP = 0.002
#: Steps that are dropped at the start: ten relaxation times at the finest step.
BURN = 100


@dataclass(frozen=True)
class Driven:
    name: str
    covariates: tuple[str, ...]
    drift: Callable
    sigma: Callable
    #: Steps in one cycle of the season.
    period: int = 12

    def truth(self, name, points):
        values = self.sigma(*points.T) ** 2 if name == "sigma2" else self.drift(*points.T)
        return values + np.zeros(len(points))


SEASON, TIME, DRIVER = ("season",), ("time",), ("driver",)

TUNING = [
    Driven(
        "seasonal mean",
        SEASON,
        lambda x, s, t, u: 3 * cos(TURN * s) - x,
        lambda x, s, t, u: 1.0,
        73,
    ),
    Driven(
        "seasonal growth",
        SEASON,
        lambda x, s, t, u: -(1 + 0.9 * sin(TURN * s + 1)) * x,
        lambda x, s, t, u: 1 + 0.2 * cos(TURN * s),
    ),
    Driven(
        "stormy winter",
        SEASON,
        lambda x, s, t, u: -0.7 * x - 0.2 * x**3,
        lambda x, s, t, u: sqrt((0.6 + 0.15 * x * x) * (1 + 2 * exp(3 * cos(TURN * s) - 3))),
        36,
    ),
    Driven(
        "towards a fold",
        TIME,
        lambda x, s, t, u: -(1.5 - 1.1 * t) * x - 0.3 * x**2 - 0.15 * x**3,
        lambda x, s, t, u: 0.7,
    ),
    Driven(
        "warming, with growing noise",
        TIME,
        lambda x, s, t, u: 3 * t * t - x,
        lambda x, s, t, u: 0.7 + 0.5 * t,
    ),
    Driven(
        "saturating response",
        DRIVER,
        lambda x, s, t, u: 1.5 * tanh(u) - x,
        lambda x, s, t, u: 0.8 * exp(0.25 * u),
    ),
    Driven(
        "driver tilts the noise",
        DRIVER,
        lambda x, s, t, u: -1.5 * tanh(x) * (1 + 0.4 * tanh(u)),
        lambda x, s, t, u: sqrt(0.5 + (0.3 * x + 0.3 * u) ** 2 / (1 + 0.1 * x * x)),
    ),
    Driven(
        "raw temperature",
        SEASON + TIME,
        lambda x, s, t, u: 4 * sin(TURN * s) + 0.7 * cos(2 * TURN * s) + t - x,
        lambda x, s, t, u: 1 - 0.3 * sin(TURN * s),
        60,
    ),
]
HELD_OUT = [
    Driven(
        "monsoon",
        SEASON,
        lambda x, s, t, u: 3 * exp(2 * sin(TURN * s) - 2) - x,
        lambda x, s, t, u: sqrt(0.4 + 0.12 * x * x),
        52,
    ),
    Driven(
        "half-yearly damping",
        SEASON,
        lambda x, s, t, u: -(1 + 0.5 * cos(2 * TURN * s) + 0.3 * sin(TURN * s)) * x,
        lambda x, s, t, u: 0.9,
        24,
    ),
    Driven(
        "rocked wells",
        SEASON,
        lambda x, s, t, u: 0.5 * (x - x**3) + 0.4 * cos(TURN * s),
        lambda x, s, t, u: 0.7 * exp(0.2 * sin(TURN * s - 0.5)),
        40,
    ),
    Driven(
        "regime shift",
        TIME,
        lambda x, s, t, u: tanh(12 * (t - 0.6)) - x,
        lambda x, s, t, u: 0.9 - 0.2 * tanh(12 * (t - 0.6)),
    ),
    Driven(
        "fading smile",
        TIME,
        lambda x, s, t, u: -(0.7 + 0.7 * t) * x,
        lambda x, s, t, u: sqrt(0.6 + 0.35 * (1 - t) * x * x),
    ),
    Driven(
        "wind mixing",
        DRIVER,
        lambda x, s, t, u: -(0.7 + 0.3 * u * u) * x,
        lambda x, s, t, u: sqrt(0.6 + 0.3 * u * u),
    ),
    Driven(
        "forced cubic",
        DRIVER,
        lambda x, s, t, u: 0.8 * u - 0.5 * x - 0.2 * x**3,
        lambda x, s, t, u: 0.8 + 0.2 * tanh(x),
    ),
    Driven(
        "seasonal sensitivity",
        SEASON + DRIVER,
        lambda x, s, t, u: (0.6 + 0.5 * cos(TURN * s)) * u - x,
        lambda x, s, t, u: 0.8 + 0.25 * sin(TURN * s + 2),
    ),
]

# These drifts are linear in the state, so the restoring rate is the same at every state.
RATES_TUNING = [
    Driven("steady loss", TIME, lambda x, s, t, u: -(1.6 - 1.3 * t) * x, lambda x, s, t, u: 1.0),
    Driven(
        "late loss, moving mean",
        TIME,
        lambda x, s, t, u: (1.3 - t**3) * (-2 * t * t - x),
        lambda x, s, t, u: 1.0,
    ),
    Driven(
        "dip and recovery",
        TIME,
        lambda x, s, t, u: -(1.3 - 0.8 * exp(-(((t - 0.5) / 0.2) ** 2))) * x,
        lambda x, s, t, u: 0.8 + 0.4 * t,
    ),
]
RATES_HELD_OUT = [
    Driven(
        "square root to a fold",
        TIME,
        lambda x, s, t, u: 1.5 * sqrt(1.05 - t) * (3 * sqrt(1.05 - t) - x),
        lambda x, s, t, u: 1.0,
    ),
    Driven(
        "smooth step",
        TIME,
        lambda x, s, t, u: -(1 + 0.45 * tanh(8 * (t - 0.45))) * x,
        lambda x, s, t, u: 1.0,
    ),
    Driven(
        "slow wave",
        TIME,
        lambda x, s, t, u: -exp(0.45 * sin(7 * t)) * x,
        lambda x, s, t, u: 1.2 - 0.5 * t,
    ),
]


@numba.njit
def _walk(drift, sigma, n, period, driver, dt, rng):
    """The clock runs on within a step, and the driver holds its value."""
    substeps = math.ceil(dt / SUBSTEP)
    h, x, states = dt / substeps, 0.0, np.empty(n + 1)
    for i in range(-BURN, n):
        for k in range(substeps):
            now = i + (k + 0.5) / substeps
            inputs = (x, now / period % 1, max(now / n, 0.0), driver[max(i, 0)])
            x += drift(*inputs) * h + sigma(*inputs) * math.sqrt(h) * rng.standard_normal()
        states[max(i + 1, 0)] = x
    return states


@cache
def _compiled(function):
    return numba.cfunc("float64(float64, float64, float64, float64)")(function)


def with_covariates(states, period, rng):
    """States, with a season, time and a driver, over (n + 1, ``INPUTS``)."""
    steps, decay = np.arange(len(states)), math.exp(-1 / DRIVER_MEMORY)
    shocks = np.random.default_rng(rng).standard_normal(steps.size)
    shocks[1:] *= math.sqrt(1 - decay**2)
    driver = lfilter([1], [1, -decay], shocks)
    return np.column_stack([states, steps % period / period, steps / steps[-1], driver])


@cached
def simulate(model, n, dt, seed):
    """One record of n steps, over (n + 1, ``INPUTS``)."""
    rng = np.random.default_rng([seed, n, round(1000 * dt), *model.name.encode()])
    sample = with_covariates(np.zeros(n + 1), model.period, rng)
    functions = _compiled(model.drift), _compiled(model.sigma)
    sample[:, 0] = _walk(*functions, n, model.period, sample[:, 3].copy(), dt, rng)
    return sample
