"""Coefficients that follow a season, slow time or a driver, beside mgcv and rolling windows.

Records have 600 or 6,000 steps, of 0.1 or 0.4 relaxation times. Errors are mean squares over the
record's own states and covariates. It needs R with mgcv.
"""

from itertools import product

import driven
import mgcv
import models
import numpy as np
import pandas as pd
import xarray as xr
from common import (
    cached,
    geometric_mean,
    halves,
    inside,
    rejections,
    row,
    run_parts,
    seeds,
    slashed,
    table,
)
from driven import INPUTS
from scipy.ndimage import gaussian_filter1d

import xdiff

CURVES = ("drift", "sigma2")
LENGTHS, STEPS = (600, 6000), (0.1, 0.4)
DESIGNS = list(product(LENGTHS, STEPS))
BY_DESIGN = "600 steps of 0.1 / of 0.4 / 6,000 of 0.1 / of 0.4"
#: Stationary models on which no covariate acts, in a tuning and a held-out half.
STEADY = (
    [models.OU, models.CIR, models.DOUBLE_WELL, models.CAM],
    [models.WAVE, *(models.HELD_OUT[k] for k in (0, 2, 5))],
)
MONTHS = 12
RUNS = 3

simulate_steady = cached(models.simulate)


def fit(sample, dt, names, period=MONTHS):
    series = xr.DataArray(sample[:, 0], {"time": dt * np.arange(len(sample))}, "time")
    covariates = {
        "season": xdiff.Cycle(period * dt),
        "time": "time",
        "driver": series.copy(data=sample[:, 3]).rename("driver"),
    }
    return xdiff.fit(series, covariates=[covariates[name] for name in names] or None)


def scored(sample):
    """The starts of 300 increments, at which errors are measured."""
    return np.random.default_rng(0).choice(sample[:-1], 300, replace=False)


def predict(results, points, duration, names):
    x, phase, time, driver = (xr.DataArray(column, dims="point") for column in points.T)
    known = {"season": ("phase", phase), "time": ("time", duration * time)}
    at = dict(known.get(name, ("driver", driver)) for name in names)
    return results.predict(x, extrapolate=True, at=at or None, bands=True)


def tensor_smooths(model, sample, dt):
    """mgcv's b and σ² at the scored points. It reads the clock at the middle of each step."""
    names = ["x", *model.covariates]
    columns = [INPUTS.index(name) for name in names]
    bases = ", ".join("'cc'" if name == "season" else "'cr'" for name in names)
    terms = f"te({', '.join(names)}, bs = c({bases}), k = {7 if len(names) == 2 else 5})"
    inputs = sample[:-1] + np.array([0, 0.5 / model.period, 0.5 / (len(sample) - 1), 0])
    moves = np.diff(sample[:, :1], axis=0)
    b, sigma2 = mgcv.fields(inputs[:, columns], moves, scored(sample)[:, columns], dt, names, terms)
    return b.ravel(), sigma2.ravel()


def mgcv_errors(model, n, dt):
    """mgcv's squared error and the truth's mean square (rows), of b and σ² (columns)."""
    found = []
    for seed in seeds(RUNS):
        sample = driven.simulate(model, n, dt, seed)
        truths = np.array([model.truth(name, scored(sample)) for name in CURVES])
        found.append([(tensor_smooths(model, sample, dt) - truths) ** 2, truths**2])
    return np.mean(found, axis=(0, -1))


def peers():
    for title, half in halves(driven.TUNING, driven.HELD_OUT):
        table(f"The {title} models: mgcv's relative RMS error, at {BY_DESIGN}", "Model", "b", "σ²")
        found = []
        for model in half:
            found.append(np.sqrt([np.divide(*mgcv_errors(model, *each)) for each in DESIGNS]).T)
            row(model.name, *map(slashed, found[-1]))
        row("Geometric mean", *map(geometric_mean, np.swapaxes(found, 0, 1)))


def curve_scores(model, n, dt):
    """mgcv's squared error over ours, and our coverage (rows), of b and σ² (columns)."""
    found = []
    for seed in seeds(RUNS):
        sample = driven.simulate(model, n, dt, seed)
        points = scored(sample)
        results = fit(sample, dt, model.covariates, model.period)
        ours = predict(results, points, n * dt, model.covariates)
        for name in CURVES:
            truth = model.truth(name, points)
            coverage = inside(truth, ours[f"{name}_lower"], ours[f"{name}_upper"])
            found.append([np.mean((ours[name].values - truth) ** 2), coverage])
    error, coverage = np.reshape(found, (-1, 2, 2)).mean(0).T
    return mgcv_errors(model, n, dt)[0] / error, coverage


def curves():
    for title, half in halves(driven.TUNING, driven.HELD_OUT):
        table(
            f"The {title} models: mgcv's squared error over ours, at {BY_DESIGN}",
            *("Model", "b", "σ²", "our coverage, b / σ²"),
        )
        leads, covered = [], []
        for model in half:
            lead, coverage = np.moveaxis([curve_scores(model, *each) for each in DESIGNS], 0, -1)
            leads.append(lead)
            covered.append(coverage.mean(1))
            row(model.name, *map(slashed, [*lead, covered[-1]]))
        b, sigma2 = map(geometric_mean, np.swapaxes(leads, 0, 1))
        row(
            "Mean (geometric for errors)",
            f"{b:.3g} (target ≥ 2.5)",
            f"{sigma2:.3g} (target ≥ 7)",
            slashed(np.mean(covered, axis=0)),
        )


def rolling_rates(x, dt):
    """−log(lag-one autocorrelation) / Δ in centred windows of a quarter of the record.

    One row for the raw series, and one after Gaussian detrending at ewstools' default width.
    """
    rates = []
    for values in (x, x - gaussian_filter1d(x, 0.2 * x.size * 0.25 / 0.675)):
        series = pd.Series(values)
        correlation = series.rolling(x.size // 4, center=True).corr(series.shift())
        rates.append(-np.log(correlation.to_numpy()) / dt)
    return np.array(rates)


def rate_scores(model, n, dt, seed):
    """Squared errors (ours, then the windows') and our coverage, wherever a window fits."""
    sample = driven.simulate(model, n, dt, seed)
    steps = np.linspace(n // 8 + 2, n - n // 8 - 2, 40).astype(int)
    covariates = sample[steps, 1:].T
    truth = model.drift(0.0, *covariates) - model.drift(1.0, *covariates)
    ours = fit(sample, dt, ["time"]).linearize(at={"time": xr.DataArray(dt * steps, dims="point")})
    rates = [ours.restoring_rate.values, *rolling_rates(sample[:, 0], dt)[:, steps]]
    coverage = inside(truth, ours.restoring_rate_lower, ours.restoring_rate_upper)
    return [*np.mean((rates - truth) ** 2, axis=1), coverage]


def restoring_rate():
    for title, half in halves(driven.RATES_TUNING, driven.RATES_HELD_OUT):
        table(
            f"A changing restoring rate on the {title} models, at {BY_DESIGN}",
            *("Model", "RMS error of the better window", "our squared error over its", "coverage"),
        )
        found = []
        for model in half:
            scores = [[rate_scores(model, *design, k) for k in seeds(8)] for design in DESIGNS]
            ours, raw, detrended, coverage = np.mean(scores, axis=1).T
            theirs = np.minimum(raw, detrended)
            found.append([np.sqrt(theirs), ours / theirs, coverage])
            row(model.name, *map(slashed, found[-1]))
        error, ratio, coverage = np.swapaxes(found, 0, 1)
        row(
            "Mean (geometric for errors)",
            geometric_mean(error),
            f"{geometric_mean(ratio):.3g} (target ≤ 0.5)",
            f"{coverage.mean():.3f} (target ≥ 0.90)",
        )


def steady_sample(model, n, dt, seed, averaged=False):
    rng = [seed, n, *model.name.encode()]
    paths = simulate_steady(model, 1, n, dt, rng, substeps=100, burn=100, averaged=averaged)
    return driven.with_covariates(paths.values[0], MONTHS, [*rng, 0])


def steady_pvalue(model, n, dt, seed, averaged):
    results = fit(steady_sample(model, n, dt, seed, averaged), dt, ["time"])
    return float(results.test("time").pvalue)


def driven_pvalue(model, n, dt, seed):
    results = fit(
        driven.simulate(model, n, dt, seed), dt, [*model.covariates, "time"], model.period
    )
    return float(results.test("time").pvalue)


def in_turn(half, count):
    """``count`` cases (model, n, dt, seed), which go through the models and designs in turn."""
    cases = list(product(DESIGNS, half))
    return [(cases[k % len(cases)][1], *cases[k % len(cases)][0], k) for k in seeds(count)]


def size():
    table('How often test("time") rejects a true null at 5%', "Series", "rejected", "target")
    steady = [model for _, half in halves(*STEADY) for model in half]
    for name, averaged in (("steady", False), ("steady, as time means", True)):
        pvalues = [steady_pvalue(*case, averaged) for case in in_turn(steady, 96)]
        row(name, rejections(pvalues), "3 to 8%")


def size_beside_others():
    table(
        'The same size of test("time"), while other covariates act', "Series", "rejected", "target"
    )
    both = [model for _, half in halves(driven.TUNING, driven.HELD_OUT) for model in half]
    cases = in_turn([model for model in both if "time" not in model.covariates], 132)
    row("a season or a driver", rejections([driven_pvalue(*case) for case in cases]), "3 to 8%")


def idle_errors(model, n, seed, dt=0.2):
    """Squared errors over (no covariate, then each idle one; curve)."""
    sample = steady_sample(model, n, dt, seed)
    points, found = scored(sample), []
    for names in ([], *([name] for name in INPUTS[1:])):
        ours = predict(fit(sample, dt, names), points, n * dt, names)
        found.append(
            [np.mean((ours[c].values - model.truth(c, points[:, 0])) ** 2) for c in CURVES]
        )
    return found


def idle():
    for title, half in halves(*STEADY):
        table(
            f"The {title} models: squared error of b / σ² with an idle covariate over that without",
            *("Model", "steps", *INPUTS[1:]),
        )
        found = []
        for model, n in product(half, LENGTHS):
            errors = np.mean([idle_errors(model, n, seed) for seed in seeds(4)], axis=0)
            found.append(errors[1:] / errors[0])
            row(model.name, n, *map(slashed, found[-1]))
        row("Geometric mean (target ≤ 1.2)", "", *map(slashed, np.exp(np.log(found).mean(0))))


if __name__ == "__main__":
    run_parts(peers, curves, restoring_rate, size, size_beside_others, idle)
