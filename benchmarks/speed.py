"""The speed table: each ratio from one run, warm, with default settings, through the accessor.

Needs kramersmoyal, and R with mgcv. ``--plot FILE`` also draws time against size.
Name parts (such as ``series grids``) to run only those.
"""

import argparse
import pickle
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import mgcv
import numpy as np
import pandas as pd
import xarray as xr
from common import hardware, row, table
from corrections import with_noise
from kramersmoyal import km
from models import CAM, WAVE, simulate
from scipy.stats import binned_statistic

import xdiff

ROOT = Path(__file__).parent.parent


def seconds(function, repeats=7):
    """The best of some warm runs."""
    function()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def peak(function):
    """Megabytes allocated at the peak of a call, by NumPy and by compiled code."""
    tracemalloc.start()
    function()
    size = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return size / 1e6


def ms(value):
    return f"{value * 1e3:,.3g} ms" if value < 1 else f"{float(f'{value:.3g}'):,g} s"


def faster(work, ours, peer, theirs, target):
    row(work, ms(ours), f"{peer}: {ms(theirs)}", f"{theirs / ours:.1f}× faster", f"≥ {target}×")


def within(work, ours, other, theirs, target):
    row(work, ms(ours), f"{other}: {ms(theirs)}", f"{ours / theirs:.1f}× its time", f"≤ {target}×")


def series_of(n, model=CAM, **settings):
    return simulate(model, 1, n, 0.01, n, substeps=1, **settings).isel(path=0)


def binned(x):
    return binned_statistic(x[:-1], np.diff(x) ** 2, bins=10)


def series():
    small = [simulate(CAM, 1, 10_000, 0.01, seed) for seed in range(8)]
    ours = np.mean([seconds(paths.diffusion.fit_sigma2) for paths in small])
    faster("10⁴ increments", ours, "mgcv", np.median(mgcv.seconds(small)), 15)
    for model in (CAM, WAVE):
        paths = series_of(10**6, model)
        theirs = seconds(lambda x=paths.values: km(x, powers=[0, 2]))
        faster(
            f"10⁶, {model.name}", seconds(paths.diffusion.fit_sigma2, 20), "kramersmoyal", theirs, 5
        )
    paths = series_of(10**7)
    ours, x = seconds(paths.diffusion.fit_sigma2), paths.values
    faster("10⁷", ours, "binned_statistic", seconds(lambda: binned(x), 3), 8)
    faster("10⁷", ours, "kramersmoyal", seconds(lambda: km(x, powers=[0, 2]), 3), 15)
    within(
        f"10⁷, {peak(paths.diffusion.fit_sigma2):.0f} MB beyond the input",
        ours,
        "np.sum",
        seconds(x.sum),
        15,
    )
    for name, paths in (
        ("one series", series_of(10**8)),
        ("1,000 paths", simulate(CAM, 1000, 10**5, 0.01, 0, substeps=1)),
    ):
        work = f"10⁸, {name}, {peak(paths.diffusion.fit_sigma2):.0f} MB beyond the input"
        within(
            work, seconds(paths.diffusion.fit_sigma2, 3), "np.sum", seconds(paths.values.sum, 3), 4
        )


def ocean():
    """A monthly one-degree grid with 30% land, and the paths that fill it."""
    paths = simulate(CAM, 180 * 360, 479, -np.log(0.8), 1, substeps=5, burn=20)
    values = np.where(
        np.random.default_rng(0).random(len(paths)) < 0.3, np.nan, paths.values.T
    ).astype("f4")
    months = pd.date_range("1980-01-01", periods=480, freq="MS")
    field = xr.DataArray(
        np.ascontiguousarray(values).reshape(480, 180, 360),
        {"time": months},
        ("time", "lat", "lon"),
    )
    return field, paths


def grids():
    paths = simulate(CAM, 2000, 499, 0.05, 0)
    grid, each = (
        paths.rename(path="cell"),
        np.median(mgcv.seconds([paths[i : i + 1] for i in range(20)])),
    )
    faster(
        "2,000 series of 500",
        seconds(grid.diffusion.fit_sigma2, 2),
        "mgcv, from 20",
        2000 * each,
        20,
    )
    theirs = seconds(lambda: [km(x, powers=[0, 2]) for x in paths.values], 1)
    faster(
        "The same, ridge",
        seconds(lambda: grid.diffusion.fit_sigma2(method="ridge"), 3),
        "kramersmoyal",
        theirs,
        2,
    )

    field, paths = ocean()
    start = time.perf_counter()
    field.diffusion.fit_sigma2()
    ours, cells = time.perf_counter() - start, int(field[0].count())
    each = np.median(mgcv.seconds([paths[i : i + 1] for i in range(20)]))
    faster("Ocean grid, 180 × 360 × 480", ours, "mgcv, from 20", cells * each, 10)
    part = field[:, :30]
    results = xdiff.fit(part)
    size = len(pickle.dumps((results, results.sigma2))) / 1e6
    held = f"{peak(part.diffusion.fit_sigma2):.0f} MB"
    row("A sixth of it: peak memory", held, f"the result: {size:.0f} MB", "", "bounded")


def variants():
    paths, rng = simulate(CAM, 100, 10**5, 0.01, 0, substeps=1), np.random.default_rng(0)
    plain, one = seconds(paths.diffusion.fit_sigma2), series_of(10**7)
    dated = one.assign_coords(time=pd.date_range("2000-01-01", periods=one.size, freq="min"))
    leaps = (rng.random((100, 10**5)) < 0.01) * rng.standard_normal((100, 10**5))
    cases = {
        **{
            f"method {name}": (paths, {"method": name})
            for name in ("ridge", "projection", "kernel")
        },
        **{
            f"basis {name}": (paths, {"basis": name})
            for name in ("fourier", "hermite", "laguerre", "legendre", "piecewise")
        },
        "ridge on Hermite": (paths, {"basis": "hermite", "method": "ridge"}),
        "float32": (paths.astype("f4"), {}),
        "time first": (paths.T.copy(data=np.ascontiguousarray(paths.values.T)), {}),
        "10% NaN": (paths.where(rng.random(paths.shape) > 0.1), {}),
        "uneven times": (series_of(10**7, random_times=True), {}),
        "a datetime axis": (dated, {}),
        "by='time.season'": (dated, {"by": "time.season"}),
        "dask, 16 chunks": (paths.chunk(path=25, time=25_001), {}),
        "jumps": (simulate(CAM, 100, 10**5, 0.01, 0, substeps=1, leaps=leaps), {}),
        "noise": (with_noise(paths, 0.5, 0)[0], {}),
        "averaging": (simulate(CAM, 100, 10**5, 0.1, 0, substeps=8, averaged=True), {}),
    }
    for name, (data, options) in cases.items():
        curve = (
            data.diffusion.fit_drift
            if options.get("method") == "projection"
            else data.diffusion.fit_sigma2
        )
        target = 4 if name in ("jumps", "noise", "averaging") else 3
        within(
            f"10⁷, {name}", seconds(lambda c=curve, o=options: c(**o), 4), "plain", plain, target
        )


def startup():
    def process(*command):
        return seconds(
            lambda: subprocess.run(command, check=True, capture_output=True, cwd=ROOT), 5
        )

    python, command, file = (
        sys.executable,
        Path(sys.executable).with_name("xdiff"),
        "datasets/double_well.nc",
    )
    ours, theirs = process(python, "-c", "import xdiff"), process(python, "-c", "import xarray")
    row(
        "import xdiff",
        ms(ours),
        f"import xarray: {ms(theirs)}",
        f"{ours - theirs:.2f} s more",
        "≤ 0.1 s",
    )
    row("xdiff --help", ms(process(command, "--help")), "", "", "≤ 0.3 s")
    theirs = process(python, "-c", f"import xarray; xarray.open_dataarray({file!r})")
    within("xdiff fit", process(command, "fit", file), "opening the file", theirs, 3)
    with tempfile.TemporaryDirectory() as folder:
        outputs = ("-o", f"{folder}/fit.nc", "--plot", f"{folder}/fit.png")
        row("The same, saved and plotted", ms(process(command, "fit", file, *outputs)), "", "", "")


def outputs():
    with tempfile.TemporaryDirectory() as folder:
        found = {}
        for size in (1, 10):
            one, file = series_of(size * 10**6), Path(folder) / "fit.nc"
            results, grid = (
                xdiff.fit(one),
                xdiff.fit(simulate(CAM, size * 500, 499, 0.05, 0).rename(path="cell")),
            )
            works = {
                "predict, 10⁶ states": lambda r=results, x=one: r.predict(x),
                "resid, 10⁶ increments": lambda r=results, x=one: r.resid(x),
                "simulate, 10⁶ values": lambda r=results, n=size: r.simulate(1000 * n, 1000, rng=0),
                "saving 500 cells": lambda g=grid, f=file: g.to_netcdf(f),
                "opening them": lambda f=file: xdiff.open_results(f),
            }
            for name, work in works.items():
                found.setdefault(name, []).append((seconds(work, 2), peak(work)))
        for name, ((small, held), (large, more)) in found.items():
            row(
                name,
                f"{ms(small)}, {held:.0f} MB",
                f"ten times as much: {ms(large)}, {more:.0f} MB",
                f"{large / small:.1f}× the time",
                "linear",
            )


def plot(file):
    import matplotlib.pyplot as plt

    sizes = [10**k for k in range(3, 9)]
    works = {
        "xdiff": (lambda p: seconds(p.diffusion.fit_sigma2, 3), 8, "#0072B2"),
        "mgcv bam": (lambda p: mgcv.seconds([p.expand_dims("path")] * 2).min(), 6, "#D55E00"),
        "kramersmoyal": (lambda p: seconds(lambda: km(p.values, powers=[0, 2]), 2), 7, "#009E73"),
        "binned_statistic": (lambda p: seconds(lambda: binned(p.values), 2), 7, "#CC79A7"),
        "np.sum": (lambda p: seconds(p.values.sum), 8, "0.5"),
    }
    data = [series_of(n) for n in sizes]
    figure, ax = plt.subplots(figsize=(6.4, 4.2), layout="constrained")
    for name, (work, most, colour) in works.items():
        times = [work(paths) for paths in data[: most - 2]]
        ax.loglog(
            sizes[: len(times)],
            times,
            "o-",
            color=colour,
            label=name,
            linewidth=1.5 + (name == "xdiff"),
        )
    ax.set(xlabel="increments", ylabel="time of one fit [s]")
    ax.legend(frameon=False)
    figure.savefig(file, dpi=110)


if __name__ == "__main__":
    from cluster import cluster

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--plot")
    arguments = parser.parse_args()
    table(hardware(), "Work", "xdiff", "Beside", "Result", "Target")
    for part in (series, grids, variants, startup, outputs, cluster):
        if part.__name__ in arguments.parts or not arguments.parts:
            part()
    if arguments.plot:
        plot(arguments.plot)
