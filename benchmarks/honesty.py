"""Whether the bands cover the truth, and whether each method knows its own risk."""

from functools import cache

import numpy as np
from common import central, repeat, risk, row, run_parts, starts, table
from models import CAM, HELD_OUT, PAPER, TUNING, WAVE, log_volatility, simulate

import xdiff

SIZES = ((1000, 80), (10_000, 80), (100_000, 40))


def covered(paths, model, scale=1.0):
    """Pointwise and simultaneous coverage of σ², then of b, over the central 95% of states."""
    x = central(paths, 60)
    results = xdiff.fit(paths, x=x)
    bands = [results.conf_int(simultaneous=flag) for flag in (False, True)]
    found = []
    for name in ("sigma2", "drift"):
        truth = model.truth(name, x) * (scale if name == "sigma2" else 1)
        if name == "sigma2":
            truth = truth - results.sigma2.jump_variance.values
        point, whole = (
            (b[name].values[:, 0] <= truth) & (truth <= b[name].values[:, 1]) for b in bands
        )
        found += [point.mean(), whole.all()]
    return found


def bands():
    for title, models in (("paper's and tuning", PAPER + TUNING), ("held-out", HELD_OUT)):
        table(
            f"Coverage of 95% bands on the {title} models, over 10³, 10⁴ and 10⁵ increments",
            *("Model", "σ², pointwise", "σ², simultaneous", "b, pointwise", "b, simultaneous"),
        )
        found = []
        for model in models:
            by_size = [
                repeat(
                    lambda s, m=model, n=n: covered(simulate(m, n // 200, 200, 0.01, [s, n]), m),
                    runs,
                )
                for n, runs in SIZES
            ]
            found.append(np.mean([each.mean(0) for each in by_size], axis=0))
            row(model.name, *found[-1])
        row("Mean", *np.mean(found, axis=0))


def rough_noise():
    table("Pointwise coverage of the mean variance", "Noise", "10⁴ increments", "10⁵")
    volatilities = {
        "Student's t, 5 degrees": lambda shape, rng: np.sqrt(3 / rng.chisquare(5, shape)),
        "Laplace": lambda shape, rng: np.sqrt(rng.exponential(size=shape)),
        "clustered over 10 steps": lambda shape, rng: log_volatility(shape, 10, 0.8, rng),
        "clustered over 50 steps": lambda shape, rng: log_volatility(shape, 50, 0.5, rng),
    }
    for name, draw in volatilities.items():

        def one(seed, n, draw=draw):
            model, volatility = (
                (CAM, WAVE)[seed % 2],
                draw((1, n), np.random.default_rng([seed, 2])),
            )
            paths = simulate(model, 1, n, 0.01, seed, volatility=volatility)
            # Clustered volatility is higher, on average, in the states that it has led to.
            return covered(paths, model, mean_square(model, draw)(central(paths, 60)))[0]

        row(name, *(repeat(lambda seed, n=n: one(seed, n), 60).mean() for n in (10**4, 10**5)))


@cache
def mean_square(model, draw):
    """The mean squared volatility at each state, from one very long path."""
    volatility = draw((1, 20_000_000), np.random.default_rng(99))
    x = starts(simulate(model, 1, volatility.size, 0.01, 98, substeps=1, volatility=volatility))
    edges = np.quantile(x[::50], np.linspace(0, 1, 61))
    count, total = (np.histogram(x, edges, weights=w)[0] for w in (None, volatility[0] ** 2))
    return lambda states: np.interp(states, (edges[1:] + edges[:-1]) / 2, total / count)


def risks():
    table(
        "Estimated risk over the true mean risk",
        "Method",
        "curve",
        "cases",
        "median",
        "within 2×",
        "least",
        "greatest",
    )
    for method in ("likelihood", "ridge", "projection", "kernel"):
        ratios = []
        for model in PAPER + TUNING + HELD_OUT:
            for n, dt in ((2000, 0.01), (50_000, 0.01), (20_000, 0.1)):

                def one(seed, model=model, n=n, dt=dt, method=method):
                    paths = simulate(model, n // 100, 100, dt, seed, substeps=int(dt / 0.005) + 3)
                    results, states = xdiff.fit(paths, method=method), starts(paths)[::3]
                    said = results.risk_bound()
                    return [
                        (float(said[f"{name}_risk"]), risk(results, model, states, name))
                        if f"{name}_risk" in said
                        else (np.nan, np.nan)
                        for name in ("sigma2", "drift")
                    ]

                said, true = repeat(one, 30).mean(0).T
                ratios.append(said / true)
        for name, found in zip(("σ²", "b"), np.transpose(ratios), strict=True):
            if np.isfinite(found).any():
                near = f"{np.mean(np.abs(np.log2(found)) <= 1):.0%}"
                row(method, name, found.size, np.median(found), near, found.min(), found.max())


if __name__ == "__main__":
    run_parts(bands, rough_noise, risks)
