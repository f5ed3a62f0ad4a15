"""Sample paths with known coefficients, and measures of agreement."""

from functools import cache

import numpy as np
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
