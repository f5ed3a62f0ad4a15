"""Parametric families beside exact maximum likelihood, and the size and power of the tests.

The published estimates need pymle and the files that ``XDIFF_DATA`` holds.
"""

import contextlib
import io
from itertools import product

import models
import numpy as np
import pandas as pd
import xarray as xr
from common import (
    cached,
    data_file,
    halves,
    rejections,
    row,
    run_parts,
    seeds,
    slashed,
    table,
    without_warnings,
)
from models import CAM, CIR, DOUBLE_WELL, HELD_OUT, OU, POSITIVE, Model, log_volatility
from observation import ou
from scipy import stats
from scipy.optimize import minimize
from statsmodels.tools.numdiff import approx_hess
from statsmodels.tsa.stattools import adfuller

import xdiff

simulate = cached(models.simulate)


def ou_law(x, dt, kappa, theta, sigma):
    decay = np.exp(-kappa * dt)
    sd = sigma * np.sqrt((1 - decay**2) / (2 * kappa))
    return stats.norm, (theta + (x - theta) * decay, sd)


def cir_law(x, dt, kappa, theta, sigma):
    scale = sigma**2 * -np.expm1(-kappa * dt) / (4 * kappa)
    return stats.ncx2, (4 * kappa * theta / sigma**2, x * np.exp(-kappa * dt) / scale, 0, scale)


def gbm_law(x, dt, mu, sigma):
    return stats.lognorm, (sigma * np.sqrt(dt), 0, x * np.exp((mu - sigma**2 / 2) * dt))


#: The exact law of one step from x, as a distribution of SciPy and its arguments.
LAWS = {"ou": ou_law, "cir": cir_law, "gbm": gbm_law}
OWN_CIR = {
    "drift": lambda x, kappa, theta, sigma: kappa * (theta - x),
    "sigma2": lambda x, kappa, theta, sigma: sigma**2 * x,
    "start": {"kappa": 1.0, "theta": 1.0, "sigma": 1.0},
}
#: Families and their parameters, per year.
PARAMETERS = (
    [
        ("ou", {"kappa": 0.5, "theta": 1.0, "sigma": 0.3}),
        ("cir", {"kappa": 0.5, "theta": 1.0, "sigma": 0.4}),
        ("gbm", {"mu": 0.08, "sigma": 0.2}),
    ],
    [
        ("ou", {"kappa": 4.0, "theta": -2.0, "sigma": 1.5}),
        ("cir", {"kappa": 2.0, "theta": 0.5, "sigma": 0.9}),
        ("gbm", {"mu": 0.05, "sigma": 0.4}),
    ],
)


@cached
def exact_fit(law, truth, n, dt, seed):
    """An exact record, its maximum likelihood estimates, and their standard errors."""
    rng = np.random.default_rng([seed, n, *str(truth).encode()])
    x = np.full(n + 1, truth.get("theta", 1.0))
    for k in range(n):
        distribution, arguments = law(x[k], dt, **truth)
        x[k + 1] = distribution.rvs(*arguments, random_state=rng)

    def cost(params):
        distribution, arguments = law(x[:-1], dt, *params)
        return np.nan_to_num(-distribution.logpdf(x[1:], *arguments).sum(), nan=np.inf)

    best = minimize(cost, list(truth.values()), method="Nelder-Mead").x
    return x, best, np.sqrt(np.diag(np.linalg.inv(approx_hess(best, cost))))


def exact_cases(half):
    """Labels, the family, its true parameters, the step, and the repetitions of `exact_fit`."""
    for (name, truth), (n, per_year) in product(half, ((600, 12), (2600, 52))):
        fits = [exact_fit(LAWS[name], truth, n, 1 / per_year, seed) for seed in seeds(24)]
        yield (
            (f"{name}: {' / '.join(truth)}", f"{n} of 1/{per_year}"),
            name,
            truth,
            1 / per_year,
            fits,
        )


def rms(values):
    return slashed(np.sqrt(np.mean(np.square(values), axis=0)))


def exact():
    for title, half in halves(*PARAMETERS):
        table(
            f"The {title} families, as RMS figures in standard errors",
            *("Family", "steps", "from exact likelihood (target ≤ 0.6)"),
            *("from the truth, in our bse", "the same for exact likelihood"),
        )
        for (label, steps), name, truth, dt, fits in exact_cases(half):
            families, true = {label: name}, np.array(list(truth.values()))
            if name == "cir":
                families["the same, as a Family"] = xdiff.Family(**OWN_CIR)
            for text, family in families.items():
                found = []
                for x, best, stderr in fits:
                    results = xdiff.fit(xr.DataArray(x, dims="time"), dt=dt, model=family)
                    ours, bse = (
                        v.sel(param=list(truth)).values for v in (results.params, results.bse)
                    )
                    found.append(
                        [(ours - best) / stderr, (ours - true) / bse, (best - true) / stderr]
                    )
                row(text, steps, *map(rms, np.swapaxes(found, 0, 1)))


@cached
def pymle_gamma(x, dt):
    """γ of CKLS by pymle, with Aït-Sahalia's density and a tight optimiser."""
    from pymle.core.TransitionDensity import AitSahaliaDensity
    from pymle.fit.AnalyticalMLE import AnalyticalMLE
    from pymle.fit.Minimizer import ScipyMinimizer
    from pymle.models.CKLS import CKLS

    start = [0.2 * x.mean(), -0.2, np.sqrt(np.mean(np.diff(x) ** 2 / x[:-1]) / dt), 0.5]
    bounds = [(0, 50), (-10, 10), (1e-3, 10), (0.01, 2.5)]
    minimizer = ScipyMinimizer("Nelder-Mead", 1e-8, {"maxiter": 4000})
    estimator = AnalyticalMLE(x, bounds, dt, AitSahaliaDensity(CKLS()), minimizer=minimizer)
    with contextlib.redirect_stdout(io.StringIO()):
        return estimator.estimate_params(np.array(start)).params[-1]


def rates():
    """Labels, interest rates and their step in years."""
    if file := data_file("Irates.csv"):
        yields = pd.read_csv(file, index_col="date", parse_dates=True)
        yield "one month, 1964 to 1989", yields.r1["1964-06":"1989-12"].to_numpy(), 1 / 12
    if file := data_file("10yrCMrate.csv"):
        yield "ten years, daily", pd.read_csv(file, na_values=".").Rate.dropna().to_numpy(), 1 / 252


def published():
    table("γ of CKLS on US interest rates", "Rate", "pymle", "ours / bse", "uncorrected")
    for label, x, dt in rates():
        found = []
        for options in ({}, {"jumps": False, "noise": False, "averaged": False}):
            results = xdiff.fit(xr.DataArray(x, dims="time"), dt=dt, model="ckls", **options)
            found.append([float(v.sel(param="gamma")) for v in (results.params, results.bse)])
        row(label, pymle_gamma(x, dt), *map(slashed, found))


def heavy_tails(count=200, n=1000):
    table(
        f"RMS error in bse over {count} records of {n:,} steps (1 is honest)",
        *("Family", *list(VOLATILITIES)[:3]),
    )
    cases = {"ou": (OU, [1, 0, 1]), "ckls": (CKLS, [0.5, 1, 0.4, 1.2])}
    for name, (model, truth) in cases.items():
        found = []
        for noise in list(VOLATILITIES)[:3]:
            results = xdiff.fit(cells(model, count, n, noise), model=name)
            found.append(rms(((results.params - truth) / results.bse).values))
        row(f"{name}: {' / '.join(results.params.param.values)}", *found)


WALK = Model("random walk", lambda x: 0.0, lambda x: 1.0)
CKLS = Model("CKLS", lambda x: 0.5 * (1 - x), lambda x: 0.4 * x**1.2, 1.0, POSITIVE)
WELLS = Model("wells", DOUBLE_WELL.drift, lambda x: 0.9)
#: Hypotheses, and models in which they hold.
NULLS = (
    {"constant_sigma2": WELLS, "linear_drift": CAM, "random_walk": WALK, "ou": OU, "cir": CIR},
    {
        "constant_sigma2": Model("saturating", lambda x: -1.5 * np.tanh(x), lambda x: 1.0),
        "linear_drift": HELD_OUT[2],
        "random_walk": Model("uneven walk", WALK.drift, lambda x: 1 + 0.3 * np.tanh(x / 3)),
        "ou": Model("fast OU", lambda x: 3 * (2 - x), lambda x: 0.5, 2.0),
        "cir": Model(
            "slow CIR", lambda x: 0.4 * (2 - x), lambda x: 0.4 * np.sqrt(x), 2.0, POSITIVE
        ),
    },
)
#: Factors on σ at each step, with a mean square of one.
VOLATILITIES = {
    "normal": lambda shape, rng: None,
    "Student's t, 5 degrees": lambda shape, rng: np.sqrt(3 / rng.chisquare(5, shape)),
    "time means": lambda shape, rng: None,
    "clustered": lambda shape, rng: log_volatility(shape, 30, 0.7, rng),
}


def cells(model, count, n, noise, burn=100):
    """Independent records, as the cells of a grid."""
    rng = [n, *model.name.encode()]
    volatility = VOLATILITIES[noise]((count, n + burn), np.random.default_rng([*rng, 1]))
    options = {"burn": burn, "volatility": volatility, "averaged": noise == "time means"}
    return simulate(model, count, n, 0.1, rng, substeps=30, **options).rename(path="cell")


def null_pvalues(hypothesis, model, n, noise, count):
    paths = cells(model, len(seeds(count)), n, noise)
    results = xdiff.fit(paths, covariates="memory" if noise == "clustered" else None)
    return results.test(hypothesis).pvalue.dropna("cell").values


def report_size(cases, runs, target):
    for title, half in halves(*NULLS):
        table(
            f"True nulls on the {title} models that are rejected at 5% (target {target})",
            *("Hypothesis", *(f"{n:,} steps, {noise}" for n, noise in cases)),
        )
        found = []
        for null in half.items():
            found.append([null_pvalues(*null, *case, runs) for case in cases])
            row(null[0], *map(rejections, found[-1]))
        row("All", *(rejections(np.hstack(column)) for column in zip(*found, strict=True)))


def size():
    report_size(list(product((500, 2000), list(VOLATILITIES)[:3])), 300, "3 to 8%")


def size_with_memory():
    report_size([(2000, "clustered")], 100, "≤ 10%")


def walk_cases():
    """Labels, stationary records, and the p-values of the augmented Dickey-Fuller test."""
    for n, length in product((500, 2000), (8, 14, 20)):
        records = [ou(n, length / n, seed) for seed in seeds(80)]
        pvalues = [dickey_fuller(series.values) for series in records]
        yield f"{n:,} steps, {length} relaxation times", records, pvalues


@without_warnings
@cached
def dickey_fuller(x):
    return adfuller(x)[1]


def power():
    table("False nulls that are rejected at 5%", "Hypothesis", "data", "rejected", "target")
    records = (simulate(CKLS, 1, 1500, 1 / 12, seed, substeps=30) for seed in seeds(60))
    pvalues = [float(xdiff.fit(paths).test("cir").pvalue) for paths in records]
    row("cir", "γ = 1.2, 1,500 months", rejections(pvalues), "≥ 90%")
    for label, records, theirs in walk_cases():
        pvalues = [float(xdiff.fit(series).test("random_walk").pvalue) for series in records]
        row("random_walk", label, rejections(pvalues), f"adfuller: {rejections(theirs)}")


def discoveries(null=320, other=80):
    table(
        f'test("constant_sigma2") on {null + other} cells of 1,000 steps, {other} of them with a '
        "σ² that depends on the state: cells with a q-value under 0.1",
        *("Half", "false discovery rate (target ≤ 0.1)", "share of the others found"),
    )
    for title, half in halves(*NULLS):
        kinds, found = ((half["constant_sigma2"], null), (half["linear_drift"], other)), []
        for seed in seeds(4):
            cells = [simulate(m, count, 1000, 0.1, [seed, count], burn=100) for m, count in kinds]
            results = xdiff.fit(xr.concat(cells, "path").rename(path="cell"))
            chosen = results.test("constant_sigma2").qvalue.values < 0.1
            found.append([chosen[:null].sum() / max(chosen.sum(), 1), chosen[null:].mean()])
        row(title, *np.mean(found, axis=0))


def peers():
    table("Exact likelihood: RMS error in standard errors", "Family", "steps", "error")
    for _, half in halves(*PARAMETERS):
        for labels, _, truth, _, fits in exact_cases(half):
            row(*labels, rms([(best - list(truth.values())) / stderr for _, best, stderr in fits]))
    table("pymle", "Rate", "γ of CKLS")
    for label, x, dt in rates():
        row(label, pymle_gamma(x, dt))
    table("adfuller", "Data", "rejected at 5%")
    for label, _, pvalues in walk_cases():
        row(label, rejections(pvalues))


if __name__ == "__main__":
    run_parts(peers, exact, published, heavy_tails, size, size_with_memory, power, discoveries)
