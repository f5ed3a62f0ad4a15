"""2,000 random models and sizes, and 600 series that are no diffusion: nothing may break."""

import numba
import numpy as np
import xarray as xr
from common import repeat, row, table
from scipy.signal import lfilter

import xdiff


@numba.njit(nogil=True)
def _drift(x, a):
    return -a[0] * (x - 1) - a[1] * min(max(x, -3), 3) ** 3 + a[5] * np.sin(a[3] * x + a[6])


@numba.njit(nogil=True)
def _sigma(x, a):
    shape = np.exp(0.4 * a[7] * np.sin(a[4] * x + a[8]) + 0.3 * a[9] * np.tanh(8 * x - a[10]))
    return 0.7 * shape * np.minimum(np.abs(x), 20) ** a[2]


@numba.njit(nogil=True)
def _walk(a, dt, rng, paths):
    substeps = 2 + int(dt / 0.004)
    h = dt / substeps
    for path in paths:
        x = path[0]
        for i in range(1, path.size):
            for _ in range(substeps):
                x += _drift(x, a) * h + _sigma(x, a) * np.sqrt(h) * rng.standard_normal()
            path[i] = x


def random_model(rng):
    """Paths of 20 to 10⁶ increments with random curves, step, units and holes; and their σ²."""
    n = int(20 * 50_000 ** (rng.random() ** 1.5))
    steps, dt = min(n, int(rng.choice([5, 100, 1000]))), 10 ** rng.uniform(-4, -0.3)
    kinds = [rng.choice(options) for options in ([0, 0.3, 1, 2], [0, 0.5], [0, 0, 0.5, 1])]
    a, unit = np.r_[kinds, rng.uniform(0.5, 6, 2), rng.standard_normal(6)], 10 ** rng.uniform(-9, 9)
    values = np.ones((n // steps, steps + 1))
    _walk(a, dt, rng, values)
    if steps > 50 and rng.random() < 0.3:
        values[rng.random(values.shape) < rng.uniform(0, 0.6)] = np.nan
    paths = xr.DataArray(unit * values, {"time": dt * np.arange(steps + 1)}, ("path", "time"))
    return paths, lambda x: (unit * _sigma(x / unit, a)) ** 2


def no_diffusion(rng):
    """Rain, cycles, counts, steps, heavy tails and chaos."""
    n = int(10 ** rng.uniform(1.7, 4.7))
    t, noise = np.arange(n), rng.standard_normal(n)
    red = lfilter([1], [1, -rng.uniform(0, 0.98)], noise)
    chaos = np.sin(np.pi * np.cumsum(rng.integers(2, size=n) * 1.0) / 7.3) ** 2
    series = [
        np.maximum(red - rng.uniform(-1, 1), 0) ** rng.uniform(1, 3),
        np.exp(red * rng.uniform(0.3, 1.5)),
        np.sin(2 * np.pi * t / rng.uniform(4, 400)) + 10 ** rng.uniform(-4, 0) * red,
        rng.poisson(np.exp(0.3 * red)).astype(float),
        np.cumsum(rng.standard_t(rng.uniform(1, 3), n)),
        np.cumsum((rng.random(n) < 0.1) * noise) + (t > 20),
        t % rng.integers(5, 40) + 0.01 * red,
        np.cumsum(np.cumsum(noise)),
        np.round(red),
        chaos + 0.01 * noise,
    ]
    return xr.DataArray(series[rng.integers(len(series))], dims="time"), None


def trouble(make, seed):
    """An exception, a NaN, a negative σ², a confident wrong curve, and a clear refusal.

    A confident wrong σ² has no warning, and is off by over 25% and 5 standard errors.
    """
    paths, truth = make(np.random.default_rng(seed))
    try:
        results = xdiff.fit(paths, x="quantiles")
    except Exception as error:
        if truth is None and ("far from any diffusion" in str(error) or "period=" in str(error)):
            return 0, 0, 0, 0, 1
        return 1, 0, 0, 0, 0
    sigma2, drift = results.sigma2, results.drift
    finite = all(np.isfinite(each).all() for each in (sigma2, sigma2.stderr, drift, drift.stderr))
    wrong = False
    if truth and results.diagnostics.passed.all():
        found, true = sigma2[2:-2], truth(sigma2.x.values[2:-2])
        miss = np.mean((found - true) ** 2)
        wrong = miss > 0.25**2 * np.mean(true**2) and miss > 25 * np.mean(found.stderr**2)
    return 0, not finite, bool((sigma2.lower < 0).any()), bool(wrong), 0


if __name__ == "__main__":
    table(
        "Fits with trouble",
        "Data",
        "fits",
        "exception",
        "NaN",
        "negative σ²",
        "confident and wrong",
        "refused",
    )
    for make, count in ((random_model, 2000), (no_diffusion, 600)):
        found = repeat(lambda seed, make=make: trouble(make, seed), count)
        row(make.__name__.replace("_", " "), count, *found.sum(0))
