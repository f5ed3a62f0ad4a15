"""Sample paths with known coefficients, and measures of agreement."""

from functools import cache

import numpy as np
import pandas as pd
import xarray as xr
from scipy.signal import lfilter

import xdiff


def smile_sigma2(x):
    return 0.4 + 0.3 * x**2


@cache
def smile(n_paths, n_steps, dt=0.02, seed=0, substeps=3):
    """Paths with b = −x and σ² = ``smile_sigma2``. They are shared, so they are read-only."""
    rng = np.random.default_rng(seed)
    paths = xdiff.simulate(
        lambda x: -x, lambda x: np.sqrt(smile_sigma2(x)), n_paths=n_paths, n_steps=n_steps,
        T=n_steps * dt, x0=0.48 * rng.standard_normal(n_paths), substeps=substeps, rng=rng,
    )  # fmt: skip
    paths.values.flags.writeable = False
    return paths


def ou(shape, dt=0.05, seed=0):
    """Exact stationary values of dX = −X dt + dW, with time last."""
    shocks = np.random.default_rng(seed).standard_normal(shape) * np.sqrt(0.5)
    shocks[..., 1:] *= np.sqrt(-np.expm1(-2 * dt))
    return lfilter([1], [1, -np.exp(-dt)], shocks)


def labelled(values, dt=0.05, time=None):
    time = dt * np.arange(values.shape[-1]) if time is None else time
    return xr.DataArray(values, {"time": time}, ("path", "time")[-values.ndim :], "X")


def seasonal(n=6000):
    """Days with a mean of 5 sin and a σ² of exp(sin) of the season, and a restoring rate of 0.1."""
    days = pd.date_range("1990-01-01", periods=n)
    wave = np.sin(2 * np.pi * np.arange(n) / 365.25)
    shocks = np.exp(wave / 2) * np.random.default_rng(0).standard_normal(n)
    values = 5 * wave + lfilter([1], [1, -np.exp(-0.1)], shocks)
    return labelled(values, time=days).assign_attrs(units="degC")


def driven_pair(n=20_000, dt=0.02):
    """du = −u dt + dW and dv = (4 u − 2 v) dt + 3 dW′."""
    u = ou((n,), dt)
    shocks = 3 * np.sqrt(dt) * np.random.default_rng(1).standard_normal(n)
    v = lfilter([0, 1], [1, 2 * dt - 1], 2 * dt * (u + np.roll(u, -1)) + shocks)
    return xr.Dataset({"u": labelled(u, dt), "v": labelled(v, dt).assign_attrs(units="m")})


def central(paths):
    """States that stand for the central 95% of the data."""
    return np.nanquantile(paths.values, np.linspace(0.025, 0.975, 101))


def error(estimate, truth):
    """Relative root mean square error."""
    truth = truth + 0 * np.asarray(estimate)
    return np.sqrt(np.mean((np.asarray(estimate) - truth) ** 2) / np.mean(truth**2))


def assert_same(found, expected, tolerance=1e-7):
    """Two estimates agree in their states, values, errors and size."""
    for name in ("x", "stderr", None):
        a, b = (np.asarray(each[name] if name else each) for each in (found, expected))
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance * np.nanmedian(np.abs(b)))
    np.testing.assert_array_equal(found.K_hat, expected.K_hat)
    np.testing.assert_array_equal(found.nobs, expected.nobs)
