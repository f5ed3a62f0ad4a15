"""Coarse steps: σ² and b from 100,000 increments with a lag-one autocorrelation of 0.5 to 0.9."""

import numpy as np
from common import errors, repeat, row, table
from models import CAM, CIR, DOUBLE_WELL, OU, simulate

import xdiff


def step_for(model, autocorrelation):
    """The step at which the model has this autocorrelation."""
    x = simulate(model, 1, 1_000_000, 0.02, 0, substeps=4).values[0]
    lags = np.arange(1, 70)
    found = [np.corrcoef(x[:-lag], x[lag:])[0, 1] for lag in lags]
    return 0.02 * np.interp(-autocorrelation, np.negative(found), lags)


def measure(model, dt, random_times, seed):
    substeps = int(dt / 0.002)
    paths = simulate(
        model, 1, 100_000, dt, seed, substeps=substeps, random_times=random_times, burn=20
    )
    plain = xdiff.fit(paths, method=xdiff.Likelihood(finite_step=False))
    return [*errors(xdiff.fit(paths), model, paths), *errors(plain, model, paths)]


if __name__ == "__main__":
    table(
        "Relative RMS error in percent over the central 95% of states, mean (worst) of 6 runs",
        *("Model", "autocorrelation", "times", "σ²", "b", "σ² uncorrected", "b uncorrected"),
    )
    for model in (OU, CIR, DOUBLE_WELL, CAM):
        for autocorrelation in (0.9, 0.75, 0.6, 0.5):
            dt = step_for(model, autocorrelation)
            for uneven in (False, True):
                found = 100 * repeat(lambda seed, a=(model, dt, uneven): measure(*a, seed), 6)
                ours = (f"{column.mean():.1f} ({column.max():.1f})" for column in found.T[:2])
                plain = (f"{column.mean():.0f}" for column in found.T[2:])
                row(model.name, autocorrelation, "random" if uneven else "even", *ours, *plain)
