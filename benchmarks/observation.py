"""Honest answers where the record is hard to read: noise, means, short records and random walks.

Records are exact Ornstein-Uhlenbeck processes with σ² = 1 per step, unless a table names others.
"""

import numpy as np
import xarray as xr
from common import (
    cached,
    inside,
    rejections,
    row,
    run_parts,
    seeds,
    slashed,
    table,
    without_warnings,
)
from models import CAM, CIR, DOUBLE_WELL, OU, simulate
from scipy.signal import lfilter
from scipy.stats import kstest
from statsmodels.tsa.arima.model import ARIMA

import xdiff


def ou(n, rate, seed, *, noise=0.0, mean_of=1):
    """n stationary values, each the mean of ``mean_of`` within its step, plus white noise."""
    rng, decay = np.random.default_rng([seed, n]), np.exp(-rate / mean_of)
    shocks = rng.standard_normal(n * mean_of) / np.sqrt(2 * rate)
    shocks[1:] *= np.sqrt(1 - decay**2)
    values = lfilter([1], [1, -decay], shocks).reshape(n, mean_of).mean(1)
    return xr.DataArray(values + noise * rng.standard_normal(n), dims="time")


def at_zero(series):
    """σ²(0) and the ends of its 95% band."""
    sigma2 = xdiff.fit(series, x=[0.0]).sigma2
    return sigma2.item(), sigma2.lower.item(), sigma2.upper.item()


def coverage():
    table(
        "The band of σ²(0), at 0.1 relaxation times a step and 500 / 3,000 steps",
        *("Values", "sd of the noise", "coverage (target ≥ 0.85)", "median width", "RMS error"),
    )
    cases = [("snapshots", 1, noise) for noise in (0, 0.08, 0.16, 0.24, 0.35, 0.5, 1, 2)]
    for name, mean_of, noise in [*cases, *(("means", 30, noise) for noise in (0, 0.2, 0.5))]:
        found = []
        for n in (500, 3000):
            records = (ou(n, 0.1, seed, noise=noise, mean_of=mean_of) for seed in seeds(60))
            estimate, lower, upper = np.transpose([at_zero(series) for series in records])
            error = np.sqrt(np.mean((estimate - 1) ** 2))
            found.append([inside(1, lower, upper), np.median(upper - lower), error])
        row(name, noise, *map(slashed, np.transpose(found)))


@without_warnings
@cached
def arma_sigma2(values):
    """σ² from ARMA(1,1) by maximum likelihood, read as an autoregression plus white noise."""
    _, phi, theta, variance = ARIMA(values, order=(1, 0, 1)).fit().params
    noise = -theta * variance / phi
    shock = variance * (1 + theta**2) - noise * (1 + phi**2)
    return shock * -2 * np.log(phi) / (1 - phi**2)


def strong_noise():
    table(
        "Strong noise: the RMS error of σ²(0)",
        *("Steps", "rate", "sd of the noise", "ARMA(1,1)", "ours over it (target ≤ 1.4)"),
    )
    for n, rate, noise in ((1400, 0.14, 1.47), (1400, 0.05, 1), (5000, 0.02, 3), (5000, 0.3, 1)):
        records = [ou(n, rate, seed, noise=noise) for seed in seeds(40)]
        found = np.array([(at_zero(each)[0], arma_sigma2(each.values)) for each in records])
        ours, theirs = np.sqrt(np.mean((found - 1) ** 2, axis=0))
        row(n, rate, noise, theirs, ours / theirs)


def relaxation_band(results):
    """The band that spans the stable points' relaxation times, or (0, ∞) if there is none."""
    stable = results.fixed_points().to_dataframe().query("stable")
    if stable.empty:
        return 0, np.inf
    return stable.relaxation_time_lower.min(), stable.relaxation_time_upper.max()


def short_records(n=300):
    table(
        f"The band of the relaxation time, from {n} steps",
        *("Relaxation times of data", "coverage (target ≥ 0.88)", "open above", "from zero"),
    )
    for length in (2, 5, 10, 30, 100):
        bands = [relaxation_band(xdiff.fit(ou(n, length / n, seed))) for seed in seeds(100)]
        lower, upper = np.transpose(bands)
        row(length, inside(n / length, lower, upper), np.isinf(upper).mean(), np.mean(lower == 0))


def has_density(results):
    try:
        return bool(results.stationary_density().notnull().any())
    except ValueError:
        return False


def random_walks():
    table(
        "Random walks that are taken to be stable (target ≤ 0.10)",
        *("Steps", "a finite upper limit of the relaxation time", "a stationary density"),
    )
    for n in (200, 1000, 10_000):
        walks = (
            np.random.default_rng([seed, n]).standard_normal(n).cumsum() for seed in seeds(100)
        )
        fits = (xdiff.fit(xr.DataArray(walk, dims="time")) for walk in walks)
        found = [(np.isfinite(relaxation_band(fit)[1]), has_density(fit)) for fit in fits]
        row(n, *np.mean(found, axis=0))


def diagnostics():
    table(
        "The diagnostics' p-values on four clean diffusions: 2,000 steps of 0.02 or 0.2",
        *("Test", "quartiles", "under 0.05", "Kolmogorov's distance from uniform"),
    )
    found = [
        xdiff.fit(simulate(model, 1, 2000, dt, [seed, k], substeps=50, burn=200)).diagnostics.pvalue
        for k, model in enumerate((OU, CIR, DOUBLE_WELL, CAM))
        for dt in (0.02, 0.2)
        for seed in seeds(25)
    ]
    for test, pvalues in xr.concat(found, "run", join="outer").to_pandas().items():
        if (known := pvalues.dropna()).size:
            quartiles = slashed(known.quantile([0.25, 0.5, 0.75]))
            row(test, quartiles, rejections(known), kstest(known, "uniform").statistic)


if __name__ == "__main__":
    run_parts(coverage, strong_noise, short_records, random_walks, diagnostics)
