"""Reproduce Tables 2 to 6 and Figures 1 and 2 of Ella-Mintsa (arXiv 2307.03960).

Each cell is "ours (printed)", times 1000; a star marks a factor of more than 2. The figures go to
the current folder. The repetitions are a dimension of the data, so one call fits them all.
"""

import argparse
import itertools
import warnings

import matplotlib.pyplot as plt
import numpy as np
import paper_tables as printed
import xarray as xr

import xdiff

MODELS = {
    1: lambda x: 1 + 0 * x,
    2: lambda x: 1 - x**2,
    3: lambda x: 1 / (3 + np.sin(2 * np.pi * x)) + np.cos(np.pi * x / 2) ** 2,
}
CALIBRATION = {
    1: lambda x: 1 + 0 * x,
    2: lambda x: 0.1 + 0.9 / np.sqrt(1 + x**2),
    3: lambda x: 1 / 3 + np.sin(2 * np.pi * x) ** 2 / np.pi + 1 / (np.pi + x**2),
}
RIDGE, SIZES = xdiff.Ridge(standardize=False), (1, 2, 4, 8, 16, 32)
RNG = np.random.default_rng(0)


class Experiment:
    """Repeated samples of N paths, each with 100 fresh paths on which to measure the risk."""

    def __init__(self, sigma, N, n, repetitions):
        self.sigma = sigma
        paths = xdiff.simulate(
            lambda x: 1 - x, sigma, n_paths=repetitions * (N + 100), n_steps=n, rng=RNG
        )
        paths = paths.drop_vars("path").coarsen(path=N + 100).construct(path=("run", "path"))
        self.paths, self.fresh = paths[:, :N], paths[:, N:, :-1]
        # The tables report the estimate capped at √L (eq. 12), on compact intervals too.
        self.cap = np.sqrt(np.log(N * n))
        # For one path, the end of section 5 limits the sizes to √n / log n.
        self.sizes = [K for K in SIZES if N > 1 or np.sqrt(n) / np.log(n) >= K]

    def loss(self, results, states, half):
        """Against σ² on [−half, half], and zero outside."""
        truth = self.sigma(states) ** 2 * (abs(states) <= half)
        estimate = results.predict(states, extrapolate=True).sigma2
        if results.sigma2.method == "ridge":
            estimate = estimate.clip(max=self.cap)
        return ((estimate - truth) ** 2).mean(["path", "time"])

    def risk(self, half=np.inf, **options):
        results = xdiff.fit(self.paths, **{"method": RIDGE} | options)
        return float(self.loss(results, self.fresh, half).mean())

    def oracle(self, half=np.inf, sizes=None, **options):
        """The risk of the size that is best on the sample itself (on its first 100 paths)."""
        fits = [xdiff.fit(self.paths, method=RIDGE, K=K, **options) for K in sizes or self.sizes]
        seen, fresh = (
            xr.concat([self.loss(results, states, half) for results in fits], "K")
            for states in (self.paths[:, :100, :-1], self.fresh)
        )
        return float(fresh.isel(K=seen.argmin("K")).mean())


def heading(title, *columns):
    print(f"\n{title}\n\n| {' | '.join(columns)} |\n|---{'|--:' * (len(columns) - 1)}|")


def line(label, ours, theirs):
    cells = (
        f"{1000 * a:.3g} ({1000 * b:.4g}){'' if 0.5 <= a / b <= 2 else ' *'}"
        for a, b in zip(ours, theirs, strict=True)
    )
    print(f"| {label} | {' | '.join(cells)} |", flush=True)
    return np.divide(ours, theirs)


def tables_2_and_3(repetitions):
    ratios = []
    for number, n in ((2, 100), (3, 250)):
        columns = [f"{kind}, N = {N}" for kind in ("adaptive", "oracle") for N in (10, 100, 1000)]
        heading(f"Table {number}: n = {n}", "Model, interval", *columns)
        for k, sigma in MODELS.items():
            runs = [Experiment(sigma, N, n, repetitions) for N in (10, 100, 1000)]
            for name, table, options in (
                ("[−1, 1]", printed.COMPACT, {"half": 1, "interval": (-1, 1)}),
                ("ℝ", printed.REAL_LINE, {"interval": "real"}),
            ):
                ours = [run.risk(**options) for run in runs] + [
                    run.oracle(**options) for run in runs
                ]
                ratios.append(line(f"{k}, {name}", ours, np.ravel(table[k, n])))
    print(f"\nGeometric mean of ours / printed: {np.exp(np.log(ratios).mean()):.2f}")


def table_4(repetitions):
    shapes = ((10, 100), (100, 100), (100, 250))
    heading("Table 4: the Hermite oracle", "Model", *(f"N = {N}, n = {n}" for N, n in shapes))
    for k, sigma in MODELS.items():
        runs = (Experiment(sigma, N, n, repetitions) for N, n in shapes)
        ours = [run.oracle(sizes=range(1, 21), basis="hermite", interval="real") for run in runs]
        line(k, ours, printed.HERMITE[k])


def tables_5_and_6(repetitions):
    runs = {
        k: [Experiment(sigma, 1, n, repetitions) for n in (100, 1000)]
        for k, sigma in MODELS.items()
    }
    columns = [f"{kind}, n = {n}" for kind in ("adaptive", "oracle") for n in (100, 1000)]
    heading("Table 5: one path, on [−1, 1]", "Model", *columns)
    for k, pair in runs.items():
        ours = [run.risk(1, interval=(-1, 1)) for run in pair]
        ours += [run.oracle(1, interval=(-1, 1)) for run in pair]
        line(k, ours, np.ravel(printed.ONE_PATH[k]))
    heading("Table 6: one path, n = 1000", "Model", "ridge on ±10⁶", "Nadaraya-Watson")
    for k, (_, run) in runs.items():
        line(k, [run.risk(interval=(-1e6, 1e6)), run.risk(method="kernel")], printed.KERNEL[k])


def figure_1():
    figure, axes = plt.subplots(1, 3, figsize=(10, 3.2), layout="constrained")
    for ax, (k, sigma) in zip(axes, MODELS.items(), strict=True):
        fits = Experiment(sigma, 1000, 500, 10).paths.diffusion.fit_sigma2(
            method=RIDGE, interval=(-1, 1)
        )
        bundle = ax.plot(fits.x, fits.T, color="#009E73", linewidth=0.8)
        (truth,) = ax.plot(fits.x, sigma(fits.x) ** 2, color="#D55E00")
        ax.set(title=f"Model {k}", xlabel="x", ylabel="σ²", ylim=(-0.1, 2.1))
    axes[0].legend([bundle[0], truth], ["ten estimates", "truth"], frameon=False)
    figure.savefig("paper_figure1.png", dpi=90)


def figure_2(repetitions):
    kappas = (0.1, 0.5, 1, 2, 4, 5, 7, 10)
    figure, axes = plt.subplots(1, 3, figsize=(10, 3.2), layout="constrained")
    for ax, (k, sigma) in zip(axes, CALIBRATION.items(), strict=True):
        shapes = itertools.product((50, 100), (100, 250))
        for (N, n), colour in zip(
            shapes, ("#0072B2", "#D55E00", "#009E73", "#CC79A7"), strict=True
        ):
            run, half = Experiment(sigma, N, n, repetitions), np.sqrt(np.log(N))
            methods = (xdiff.Ridge(kappa, standardize=False) for kappa in kappas)
            risks = [run.risk(half, method=method, interval="growing") for method in methods]
            ax.semilogy(kappas, risks, "o-", color=colour, markersize=3, label=f"N = {N}, n = {n}")
        ax.set(title=f"Calibration model {k}", xlabel="κ", ylabel="risk")
    axes[0].legend(frameon=False, fontsize="small")
    figure.savefig("paper_figure2.png", dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repetitions", type=int, default=100)
    repetitions = parser.parse_args().repetitions
    warnings.simplefilter("ignore", xdiff.ModelWarning)  # The constraint and the cap often bind.
    for part in (tables_2_and_3, table_4, tables_5_and_6, figure_2):
        part(repetitions)
    figure_1()
