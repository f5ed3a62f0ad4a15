"""The models of the benchmarks, and a compiled simulator for them.

Choices in the estimator were made on ``PAPER`` and ``TUNING`` only. ``HELD_OUT`` is for reporting.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numba
import numpy as np
import xarray as xr


@dataclass(frozen=True)
class Model:
    name: str
    drift: Callable
    sigma: Callable
    x0: float = 0.0
    #: Paths are reflected here, so that Euler steps stay in the model's domain.
    walls: tuple[float, float] = (-math.inf, math.inf)

    def sigma2(self, x):
        return self.sigma(x) ** 2 + 0 * x

    def truth(self, name, x):
        return self.sigma2(x) if name == "sigma2" else self.drift(x) + 0 * x


POSITIVE, UNIT = (0.0, math.inf), (0.0, 1.0)

PAPER = [
    Model("Model 1", lambda x: 1 - x, lambda x: 1.0),
    Model("Model 2", lambda x: 1 - x, lambda x: 1 - x**2),
    Model(
        "Model 3",
        lambda x: 1 - x,
        lambda x: 1 / (3 + np.sin(2 * np.pi * x)) + np.cos(np.pi * x / 2) ** 2,
    ),
]
TUNING = [
    Model("smile", lambda x: -1.5 * x, lambda x: np.sqrt(0.4 + 0.5 * x * x)),
    Model("sharp step", lambda x: -x, lambda x: 1 + 0.4 * np.tanh(12 * (x - 0.2))),
    Model(
        "narrow bump", lambda x: -x, lambda x: np.sqrt(1 + 1.5 * np.exp(-((x - 0.3) ** 2) / 0.02))
    ),
    Model("CIR", lambda x: 2 * (1 - x), lambda x: np.sqrt(x), 1.0, POSITIVE),
    Model("CEV", lambda x: 0.5 * (1 - x), lambda x: 0.5 * x**0.75, 1.0, POSITIVE),
    Model("bounded", lambda x: 2 * (0.4 - x), lambda x: np.sqrt(0.8 * x * (1 - x)), 0.5, UNIT),
    Model("double well", lambda x: 2 * (x - x**3), lambda x: 0.9),
    Model("GBM", lambda x: 0.08 * x, lambda x: 0.3 * x, 1.0, POSITIVE),
    Model("narrow dip", lambda x: -0.7 * x, lambda x: 1 - 0.45 / (1 + ((x + 0.25) / 0.12) ** 2)),
    Model("kink", lambda x: -2 * np.tanh(x), lambda x: 0.6 + 0.4 * np.abs(x - 0.1)),
]
HELD_OUT = [
    Model("skewed smile", lambda x: -x, lambda x: np.sqrt(0.25 + (0.3 + 0.45 * x) ** 2)),
    Model(
        "step down", lambda x: 0.3 - x, lambda x: np.sqrt(0.5 + 1 / (1 + np.exp(20 * (x + 0.3))))
    ),
    Model("broad hump", lambda x: -1.2 * x, lambda x: np.sqrt(0.6 + 1.2 / np.cosh(3 * x - 0.6))),
    Model("plateau", lambda x: -x, lambda x: 0.7 + 0.45 * np.exp(-(((x + 0.1) / 0.45) ** 6))),
    Model(
        "ripple", lambda x: 0.5 - 1.5 * x, lambda x: 0.9 + 0.12 * np.sin(5 * x) + 0.1 * np.tanh(x)
    ),
    Model(
        "logistic", lambda x: x * (2 - x), lambda x: np.sqrt(0.1 * x + 0.15 * x * x), 1.0, POSITIVE
    ),
    Model("3/2", lambda x: 2 * x * (1 - x), lambda x: 0.45 * x**1.5, 1.0, POSITIVE),
    Model("allele", lambda x: 1 - 2 * x + x * (1 - x), lambda x: 1.3 * x * (1 - x), 0.4, UNIT),
    Model("tilted wells", lambda x: 0.2 + x - x**3, lambda x: 0.8 + 0.25 * np.sin(2 * x)),
    Model(
        "exponential",
        lambda x: -x - np.sin(2 * x),
        lambda x: 0.8 * np.exp(0.35 * x),
        0.0,
        (-20.0, 8.0),
    ),
]
OWN = TUNING + HELD_OUT

OU = Model("OU", lambda x: -x, lambda x: 1.0)
CIR = Model("CIR", lambda x: 1 - x, lambda x: 0.7 * np.sqrt(x), 1.0, POSITIVE)
DOUBLE_WELL = Model("double well", lambda x: x - x**3, lambda x: np.sqrt(1 + 0.1 * x * x), 1.0)
CAM = Model("CAM noise", lambda x: -x, lambda x: np.sqrt(0.6 + (0.4 + 0.35 * x) ** 2))
WAVE = Model("wave", lambda x: -x, lambda x: np.sqrt(1 + 0.5 * np.sin(1.5 * x)))


@numba.njit(nogil=True)
def _walk(drift, sigma, walls, steps, substeps, leaps, gamma, volatility, averaged, rng, paths):
    for p in range(paths.shape[0]):
        x = paths[p, 0]
        for i in range(steps.size):
            count = max(int(substeps * steps[i] / steps[0] + 0.5), 1)
            h, total = steps[i] / count, 0.0
            scale = math.sqrt(h) * (volatility[p, i] if volatility.size else 1.0)
            for k in range(count):
                before = x
                x += drift(x) * h + sigma(x) * scale * rng.standard_normal()
                if leaps.size and k == i % count:
                    x += gamma(before) * leaps[p, i]
                x = min(max(x, 2 * walls[0] - x), 2 * walls[1] - x)
                total += (before + x) / 2
            paths[p, i + 1] = total / count if averaged else x


@cache
def _compiled(function):
    return numba.cfunc("float64(float64)")(function)


def one(x):
    return 1.0


def simulate(
    model,
    n_paths,
    n_steps,
    dt,
    rng,
    *,
    substeps=10,
    random_times=False,
    burn=0,
    leaps=None,
    gamma=one,
    volatility=None,
    averaged=False,
):
    """Paths over (path, time). ``leaps`` and ``volatility`` hold one value per path and step."""
    rng = np.random.default_rng(rng)
    steps = np.full(n_steps + burn, float(dt))
    if random_times:
        steps[1:] *= rng.exponential(size=steps.size - 1) + 1e-6
    paths = np.full((n_paths, steps.size + 1), float(model.x0))
    nothing = np.empty((0, 0))
    _walk(
        _compiled(model.drift), _compiled(model.sigma), model.walls, steps, substeps,
        nothing if leaps is None else leaps, _compiled(gamma),
        nothing if volatility is None else volatility, averaged, rng, paths,
    )  # fmt: skip
    time = np.append(0, np.cumsum(steps[burn:])) if random_times else dt * np.arange(n_steps + 1)
    return xr.DataArray(np.ascontiguousarray(paths[:, burn:]), {"time": time}, ("path", "time"))


def log_volatility(shape, memory, spread, rng):
    """A volatility whose square has mean one and a log that is autoregressive."""
    from scipy.signal import lfilter

    decay = math.exp(-1 / memory)
    shocks = rng.standard_normal(shape)
    shocks[:, 1:] *= math.sqrt(1 - decay**2)
    return np.exp((spread * lfilter([1], [1, -decay], shocks) - spread**2 / 2) / 2)
