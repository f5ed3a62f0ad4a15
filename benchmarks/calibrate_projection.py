"""The open constants of `Projection`, c_cal and d_T, on jump diffusions that no report uses."""

import itertools

import numpy as np
import xarray as xr
from common import geometric_mean, row, table
from scipy import stats

import xdiff
from xdiff._methods import projection

MODELS = [
    (lambda x: 0.5 - 2 * x, lambda x: 0.8 + 0 * x, 1.0),
    (lambda x: -x + 1.5 * np.sin(3 * x), lambda x: 0.6 + 0.2 * np.cos(x), 0.5),
    (lambda x: -3 * np.arctan(2 * x), lambda x: np.sqrt(0.5 + 0.1 * x * x), lambda x: np.tanh(x)),
    (lambda x: 3 * np.exp(-4 * x * x) - 1.5 * x, lambda x: 1 + 0 * x, 0.0),
]
BASES = {
    "bspline": [1, 2, 4, 8, 16, 32],
    "legendre": list(range(1, 13)),
    "fourier": list(range(1, 22, 2)),
}
KAPPAS, BOUNDS, RUNS = (1, 1.5, 2, 3, 4, 6, 8), 10.0 ** np.arange(0, 16, 2), 30


def sample(model, n_paths, seed):
    jumps = xdiff.Jumps(1.0, stats.norm(0, 0.4), model[2])
    paths = xdiff.simulate(
        *model[:2], n_paths=RUNS * n_paths, n_steps=250, T=5, jumps=jumps, substeps=3, rng=seed
    )
    return paths.drop_vars("path").coarsen(path=n_paths).construct(path=("run", "path"))


def ratios(paths, fresh, drift, basis, sizes):
    """The mean risk of each pair of constants, over the oracle's."""

    def risk(K):
        fitted = xdiff.fit(paths, basis, method="projection", K=K).predict(fresh, extrapolate=True)
        return ((fitted.drift - drift(fresh)) ** 2).mean(["path", "time"])

    risks = xr.concat([risk(K) for K in sizes], "K").assign_coords(K=sizes)
    found = np.empty((len(BOUNDS), len(KAPPAS)))
    for i, bound in enumerate(BOUNDS):
        projection.D_T, projection.C_T = bound, 2 * bound
        selection = xdiff.fit(paths, basis, method=xdiff.Projection(kappa=1), K=sizes).selection
        for j, kappa in enumerate(KAPPAS):
            chosen = (selection.contrast + kappa * selection.penalty).fillna(np.inf).argmin("K")
            found[i, j] = risks.isel(K=chosen).mean() / risks.min("K").mean()
    return found


if __name__ == "__main__":
    found = []
    for model, n_paths in itertools.product(MODELS, (4, 40, 400)):
        paths, fresh = sample(model, n_paths, 0), sample(model, 40, 1)[..., ::5]
        found += [ratios(paths, fresh, model[0], *pair) for pair in BASES.items()]
    table("Risk over the oracle's, geometric mean", "d_T \\ c_cal", *KAPPAS)
    for bound, cases in zip(BOUNDS, np.moveaxis(found, 0, -1), strict=True):
        row(f"{bound:.0e}", *map(geometric_mean, cases))
