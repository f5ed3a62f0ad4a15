"""Jumps, noise, averages and stochastic volatility, under default settings."""

import warnings

import numpy as np
import xarray as xr
from common import central, errors, relative_error, repeat, row, run_parts, table
from models import CAM, CIR, DOUBLE_WELL, HELD_OUT, OU, OWN, WAVE, log_volatility, one, simulate

import xdiff

MODELS = (CAM, WAVE, DOUBLE_WELL)
N, DT, RUNS = 200_000, 0.01, 6
#: Sizes with a mean square of one.
SIZES = {
    "normal": (lambda rng, shape: rng.standard_normal(shape), 0.0),
    "Laplace": (lambda rng, shape: rng.laplace(0, 0.5**0.5, shape), 0.0),
    "exponential": (lambda rng, shape: rng.exponential(0.5**0.5, shape), 0.5**0.5),
    "gamma": (lambda rng, shape: -rng.gamma(4, 20**-0.5, shape), -4 * 20**-0.5),
}


def sloped(x):
    return 1 + 0.3 * np.tanh(x)


def with_jumps(model, law, share, size, gamma, seed):
    """Paths with jumps in ``share`` of the steps, of ``size`` typical diffusion steps."""
    rng, (draw, mean) = np.random.default_rng(seed), SIZES[law]
    scale = size * np.sqrt(DT * model.sigma2(np.array(model.x0)))
    leaps = scale * ((rng.random((1, N)) < share) * draw(rng, (1, N)) - share * mean)
    paths = simulate(model, 1, N, DT, rng, leaps=leaps, gamma=gamma)
    return paths, lambda x: share / DT * (scale * gamma(x)) ** 2 + 0 * x


def with_noise(paths, share, seed):
    """Paths with noise that adds ``share`` to U, and its standard deviation."""
    std = np.sqrt(share * np.mean(np.diff(paths.values) ** 2) / 2)
    return paths + std * np.random.default_rng([seed, 1]).standard_normal(paths.shape), std


def jump_errors(model, law, share, size, gamma, seed):
    paths, variance = with_jumps(model, law, share, size, gamma, seed)
    x = central(paths)
    results = xdiff.fit(paths, x=x)
    rate = abs(float(results.jumps.rate) * DT / share - 1)
    return [
        *errors(results, model, paths),
        rate,
        relative_error(results.sigma2.jump_variance, variance(x)),
    ]


def noise_errors(model, dt, share, seed):
    clean = simulate(model, 1, N, dt, seed)
    paths, std = with_noise(clean, share, seed)
    results = xdiff.fit(paths)
    return [*errors(results, model, clean), abs(results.noise_std / std - 1)]


def average_errors(model, dt, seed):
    paths = simulate(model, 1, N, dt, seed, substeps=60, averaged=True, burn=10)
    return errors(xdiff.fit(paths), model, paths)


def mixed_errors(model, law, seed):
    clean, _ = with_jumps(model, law, 0.01, 8, one, seed)
    std = np.sqrt(DT * model.sigma2(np.array(model.x0)) / 4)
    paths = clean + std * np.random.default_rng([seed, 1]).standard_normal(clean.shape)
    return errors(xdiff.fit(paths), model, clean)[:1]


def volatility_errors(model, memory, spread, seed):
    volatility = log_volatility((1, N), memory, spread, np.random.default_rng([seed, 2]))
    paths = simulate(model, 1, N, DT, seed, volatility=volatility)
    fitted = xdiff.fit(paths).predict(paths.values[0, :-1], extrapolate=True).sigma2
    return [abs(float(fitted.mean()) / np.mean(np.diff(paths.values) ** 2 / DT) - 1)]


def report(labels, function, *arguments):
    found = 100 * repeat(lambda seed: function(*arguments, seed), RUNS)
    row(*labels, *(f"{column.mean():.1f} ({column.max():.1f})" for column in found.T))


def caught(paths):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        results = xdiff.fit(paths)
    return results, " ".join(str(warning.message) for warning in said)


def jumps():
    table(
        "Jumps: errors in percent, mean (worst)",
        "Model",
        "sizes",
        "steps",
        "size",
        "γ",
        "σ²",
        "b",
        "rate",
        "jump_variance",
    )
    for k, law in enumerate(SIZES):
        for j, (share, size) in enumerate(((0.02, 5), (0.02, 10), (0.005, 7), (0.002, 20))):
            model, gamma = MODELS[(k + j) % 3], (one, sloped)[(k + j // 2) % 2]
            labels = (
                model.name,
                law,
                f"{share:.1%}",
                size,
                "constant" if gamma is one else "sloped",
            )
            report(labels, jump_errors, model, law, share, size, gamma)
    table("Jumps and noise together", "Model", "sizes", "σ²")
    for model, law in zip(MODELS, SIZES, strict=False):
        report((model.name, law), mixed_errors, model, law)


def noise():
    table("Noise", "Model", "step", "added to U", "σ²", "b", "noise_std")
    for model in (*MODELS, CIR):
        for dt, share in ((0.01, 0.1), (0.01, 1.0), (0.1, 0.3), (0.1, 1.0)):
            report((model.name, dt, f"{share:.0%}"), noise_errors, model, dt, share)


def averages():
    table("Means over each step", "Model", "step", "σ²", "b")
    for model in (*MODELS, CIR):
        for dt in (0.02, 0.1, 0.3):
            report((model.name, dt), average_errors, model, dt)
    table(
        "A grid of 400 identical cells, each 120 monthly means",
        "step",
        "averaged",
        "mean σ² / truth",
    )
    for dt in (0.1, 0.3):
        grid = simulate(OU, 400, 119, dt, 0, substeps=60, averaged=True, burn=40).rename(
            path="cell"
        )
        results = xdiff.fit(grid)
        row(dt, results.averaged, float(results.predict(np.linspace(-0.5, 0.5, 11)).sigma2.mean()))


def volatility():
    table(
        "Stochastic volatility: error against the realised variance",
        "Model",
        "memory",
        "sd of log variance",
        "σ²",
    )
    for model, memory, spread in zip(
        MODELS * 2, (10, 50, 500, 50, 500, 10), (0.5,) * 3 + (1.0,) * 3, strict=True
    ):
        report((model.name, memory, spread), volatility_errors, model, memory, spread)


def false_alarms():
    table(
        "Clean diffusions: fits with a correction or a warning",
        "step",
        "increments",
        "fits",
        "share",
        "which",
    )
    for dt, models in ((0.01, OWN), (0.3, (OU, CIR, DOUBLE_WELL, CAM, WAVE, *HELD_OUT[5:]))):
        for n, runs in ((1000, 20), (10_000, 10), (100_000, 3), (10_000_000, 1)):
            alarms = []
            for model in models[:: 1 if n < 1e7 else 3]:
                for seed in range(runs):
                    count = max(n // 1000, 1) if seed % 2 == 0 else max(n // 250, 1)
                    paths = simulate(
                        model, count, n // count, dt, [seed, n], substeps=int(dt / 0.004) + 2
                    )
                    results, said = caught(paths)
                    failed = results.diagnostics.test[~results.diagnostics.passed].values
                    found = [
                        *results.sigma2.attrs["corrections"].replace("none", "").split(),
                        *failed,
                    ]
                    alarms.append(f"{model.name}: {' '.join(found)}" if found or said else "")
            which = "; ".join(sorted(set(alarms) - {""}))
            row(dt, f"{n:,}", len(alarms), f"{np.mean([bool(a) for a in alarms]):.1%}", which)


def causes():
    table("Warnings", "Data", "first sentence")
    base = simulate(OU, 1, 20_000, 0.1, 0).isel(path=0)
    days = base.assign_coords(time=xr.date_range("1960-01-01", periods=base.size))
    cases = {
        "a 5-step running mean": base.rolling(time=5).mean(),
        "a seasonal cycle": days + 2 * np.sin(2 * np.pi * days.time.dt.dayofyear / 365.25),
        "stochastic volatility": simulate(
            OU,
            1,
            20_000,
            0.1,
            0,
            volatility=log_volatility((1, 20_000), 50, 0.7, np.random.default_rng(0)),
        ),
    }
    for name, paths in cases.items():
        row(name, caught(paths)[1].split(". ")[0])


if __name__ == "__main__":
    run_parts(jumps, noise, averages, volatility, false_alarms, causes)
