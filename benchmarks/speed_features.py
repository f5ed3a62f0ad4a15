"""Speed of the first fit, covariates, several variables, forecasts and what follows a fit.

Each ratio is from one run. It needs kramersmoyal and StochasticForceInference, and the part
``beside_release`` needs ``XDIFF_RELEASE``. `speed.py` times the plain fit beside its peers.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import field_peers
import pandas as pd
import systems
import xarray as xr
from cluster import local_cluster, watched
from common import hardware, row, run_parts, table
from kramersmoyal import km
from models import CAM, simulate
from release import release_process
from speed import ROOT, faster, ms, ocean, peak, seconds, series_of, within
from systems import labelled

import xdiff

FIT = "import xarray, xdiff; xarray.open_dataarray('datasets/double_well.nc').diffusion.fit()"
TWO_FITS = """
import time, numpy, scipy.signal, xarray, xdiff
shocks = numpy.random.default_rng(0).standard_normal({shape})
paths = xarray.DataArray(scipy.signal.lfilter([1], [1, -0.9], shocks), dims=("{dim}", "time"))
for _ in range(2):
    start = time.perf_counter()
    xdiff.fit(paths, {options})
    print(time.perf_counter() - start)
"""


def at_most(work, ours, target):
    row(work, ms(ours), "", "", f"≤ {target} s")


def cold(code):
    """The time and the output of a new process that has nothing compiled."""
    with tempfile.TemporaryDirectory() as folder:
        environment, start = {**os.environ, "NUMBA_CACHE_DIR": folder}, time.perf_counter()
        output = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=environment)
        return time.perf_counter() - start, output


def first_fit():
    opening = cold("import xarray; xarray.open_dataarray('datasets/double_well.nc')")[0]
    within("The README's fit, cold (≤ 5 s)", cold(FIT)[0], "opening the file", opening, 15)
    for name, shape, dim, options in (
        ("10⁷ increments", (1, 10**7), "path", ""),
        ("2,000 series of 500", (2000, 500), "cell", ""),
        ("10⁶ with memory", (1, 10**6), "path", "covariates='memory'"),
        ("10⁶ of two variables", (2, 10**6), "mode", "variable_dim='mode'"),
    ):
        output = cold(TWO_FITS.format(shape=shape, dim=dim, options=options))[1]
        first, second = map(float, output.split())
        at_most(f"Waiting for the compiler, {name}", max(first - second, 0), 10)


def plain_seconds(size):
    """The time of a plain fit by the xdiff of this process: of a series, or of the ocean grid."""
    paths = series_of(size) if size else ocean()[0]
    return seconds(paths.diffusion.fit_sigma2, 5 if size else 1)


def beside_release():
    for name, size, target in (("10⁷", 10**7, 1.3), ("10⁸", 10**8, 1), ("Ocean grid", None, 1)):
        theirs = release_process().submit(plain_seconds, size).result()
        within(name, plain_seconds(size), "release 0.1.0", theirs, target)


def hourly(n):
    series = series_of(n)
    return series.assign_coords(time=pd.date_range("1900", periods=series.size, freq="h", unit="s"))


def monthly_grid(cells):
    paths = simulate(CAM, cells, 479, 0.2, 0, burn=20).rename(path="cell")
    return paths.assign_coords(time=pd.date_range("1980", periods=480, freq="MS"))


def covariates():
    long, grid = hourly(10**7), monthly_grid(2000)
    for name, paths, covariate, target in (
        ("10⁷", long, "season", 5),
        ("10⁷", long, "memory", 15),
        ("2,000 cells of 480 months", grid, "season", 10),
    ):
        fit = partial(xdiff.fit, covariates=covariate)
        held = (peak(partial(fit, part)) for part in (paths[: len(paths) // 10], paths))
        ours, plain = seconds(partial(fit, paths), 2), seconds(partial(xdiff.fit, paths), 2)
        work = "{}, {}: {:.0f} MB for a tenth, {:.0f} for all".format(name, covariate, *held)
        within(work, ours, "plain", plain, target)


def variables():
    x = systems.simulate(systems.TUNING[1], 10**7, 0.02, 0)
    pair = labelled(x, dt=0.02)

    def fit(n):
        return partial(xdiff.fit, pair.isel(time=slice(n)))

    # A peer is timed without the cache of its results.
    sfi = getattr(field_peers.sparse_sfi, "__wrapped__", field_peers.sparse_sfi)
    theirs = seconds(partial(sfi, x[: 10**4], 0.02, x[:1]), 2)
    faster("Two variables, 10⁴", seconds(fit(10**4), 3), "SFI", theirs, 2)
    for name, n, target in (("10⁶", 10**6, 2), ("10⁷", 10**7, 15)):
        ours, theirs = seconds(fit(n), 2), seconds(partial(km, x[:n], powers=field_peers.POWERS), 1)
        faster(
            f"Two variables, {name}, {peak(fit(n)):.0f} MB", ours, "kramersmoyal", theirs, target
        )


def many_variables():
    fifteen = labelled(systems.linear(15, 6000, 0.2, 0)[1])
    at_most("15 variables, 6,000 steps", seconds(partial(xdiff.fit, fifteen), 1), 15)
    ten = labelled(systems.linear(10, 549, 0.2, 0)[1])
    ten["time"] = pd.date_range("1979", periods=550, freq="MS")
    ours = seconds(partial(xdiff.fit, ten, covariates="season"), 1)
    at_most("10 variables with a season, 550 months", ours, 5)
    x = systems.linear(30, 10**6, 0.2, 0)[1]
    modes = xr.DataArray(x, dims=("time", "mode"))
    ours = seconds(partial(xdiff.fit, modes, variable_dim="mode", model="linear"), 2)
    theirs = seconds(partial(field_peers.textbook, x, 0.2), 2)
    within("30 variables, 10⁶ steps, linear", ours, "the textbook formula", theirs, 2)


def forecasts():
    series = series_of(10**4)
    for covariate in (None, "memory"):
        forecast = partial(xdiff.fit(series, covariates=covariate).forecast, series, 20, rng=0)
        few, many = (
            seconds(partial(forecast, init=series.time.values[-n:]), 1) for n in (200, 2000)
        )
        at_most(f"2,000 starts × 20 × 1,000, {covariate or 'plain'}", many, 5)
        within("The same", many, "200 starts", few, 10)


def after_the_fit():
    grid = monthly_grid(2000)
    results, fit = xdiff.fit(grid), seconds(partial(xdiff.fit, grid), 2)
    for name, arguments in (
        ("fixed_points", ()),
        ("stationary_density", ()),
        ("mean_exit_time", (-1, 1)),
    ):
        ours = seconds(partial(getattr(results, name), *arguments), 1)
        within(f"{name}, 2,000 cells", ours, "the fit", fit, 3)
    series = series_of(10**7)
    results = xdiff.fit(series)
    for name in ("resid", "loglikeobs"):
        work = partial(getattr(results, name), series)
        held = f"holds {1e6 * peak(work) / series.nbytes:.1f}× its input"
        row(f"{name}, 10⁷", ms(seconds(work, 2)), "", held, "its output")


def scaling():
    for name, make, size, options in (
        ("length, season", hourly, 10**5, {"covariates": "season"}),
        ("length, memory", hourly, 10**5, {"covariates": "memory"}),
        ("cells, season", monthly_grid, 200, {"covariates": "season"}),
        ("paths", lambda n: simulate(CAM, n, 100, 0.05, 0), 10**4, {}),
    ):
        small, large = (
            seconds(partial(xdiff.fit, make(n), **options), 2) for n in (size, 10 * size)
        )
        within(f"Ten times the {name}", large, "a tenth", small, 10)


def distributed():
    x = systems.simulate(systems.TUNING[1], 10**7, 0.02, 0)[1:].reshape(1000, -1, 2)
    ensemble = xr.DataArray(x, dims=("path", "time", "mode"), name="X")
    with local_cluster() as pids, tempfile.TemporaryDirectory() as folder:
        for name, paths, options in (
            ("seasonal grid", monthly_grid(2000).rename("X"), {"covariates": "season"}),
            ("ensemble of two variables", ensemble, {"variable_dim": "mode"}),
        ):
            store = f"{folder}/{paths.dims[0]}.zarr"
            paths.chunk({paths.dims[0]: len(paths) // 20}).to_zarr(store, consolidated=False)
            stored = xr.open_zarr(store, consolidated=False).X
            fit = partial(xdiff.fit, **options)
            small = watched(partial(fit, stored[: len(paths) // 10]), pids)[1]
            elapsed, large = watched(partial(fit, stored), pids)
            gap = float(abs(fit(stored).sigma2 / fit(paths).sigma2 - 1).max())
            held = f"a worker holds {large:.0f} MB ({small:.0f} for a tenth)"
            row(f"Cluster, {name}", ms(elapsed), held, f"{gap:.0e} from in memory", "flat, equal")


if __name__ == "__main__":
    table(hardware(), "Work", "xdiff", "Beside", "Result", "Target")
    run_parts(
        *(first_fit, beside_release, covariates, variables, many_variables),
        *(forecasts, after_the_fit, scaling, distributed),
    )
