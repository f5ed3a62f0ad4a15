"""Write the example files of this folder: ``python datasets/make.py``."""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

import xdiff


def double_well() -> xr.DataArray:
    paths = xdiff.simulate(
        lambda x: x - x**3, lambda x: np.sqrt(0.4 + 0.15 * x**2),
        n_paths=50, n_steps=2000, T=100, x0=np.resize([-1.0, 1.0], 50), substeps=25, rng=1,
    )  # fmt: skip
    paths.time.attrs["units"] = "day"
    return paths.rename("anomaly").assign_attrs(
        long_name="temperature anomaly",
        units="K",
        true_drift="x - x**3",
        true_sigma2="0.4 + 0.15 * x**2",
    )


def short_rate() -> xr.DataArray:
    days = pd.bdate_range("1985-01-01", periods=40 * 252 + 1, name="time")
    paths = xdiff.simulate(
        lambda x: 0.8 * (4 - x), lambda x: 0.6 * np.sqrt(np.abs(x)),
        n_paths=1, n_steps=len(days) - 1, T=40, x0=4,
        jumps=xdiff.Jumps(2, stats.norm(0, 0.3), lambda x: np.sqrt(np.abs(x))), rng=2,
    )  # fmt: skip
    return xr.DataArray(paths.values[0], [days], name="rate").assign_attrs(
        long_name="short rate",
        units="percent",
        true_drift="0.8 * (4 - x) per trading year",
        true_sigma2="0.36 * x per trading year",
        true_jumps="2 per trading year, normal with standard deviation 0.3 * sqrt(x)",
    )


def sst_grid() -> xr.DataArray:
    lat, lon = np.arange(-25.0, 26, 10), np.arange(165.0, 280, 15)
    strength = 0.04 + 0.16 * np.exp(-((lat[:, None] / 15) ** 2) - ((lon - 240) / 50) ** 2)
    fine = xdiff.simulate(
        lambda x: -0.2 * x, lambda x: np.sqrt(strength.ravel()),
        n_paths=strength.size, n_steps=30 * 624, T=624, substeps=1, rng=3,
    )  # fmt: skip
    means = fine.values[:, 1:].reshape(*strength.shape, 624, 30).mean(-1)[..., 24:]
    means[-2:, -2:] = np.nan  # Land.
    coords = {
        "lat": ("lat", lat, {"standard_name": "latitude", "units": "degrees_north"}),
        "lon": ("lon", lon, {"standard_name": "longitude", "units": "degrees_east"}),
        "time": pd.date_range("1971-01-01", periods=600, freq="MS"),
    }
    grid = xr.DataArray(means, coords, name="sst").transpose("time", ...)
    return grid.assign_attrs(
        long_name="sea surface temperature anomaly",
        units="K",
        cell_methods="time: mean",
        true_drift="-0.2 * x per month",
        true_sigma2="0.04 + 0.16 * exp(-(lat / 15)**2 - ((lon - 240) / 50)**2) per month",
    )


def recharge() -> xr.Dataset:
    """El Niño as a recharge oscillator, whose damping is weakest on 1 October."""
    months, substeps, rng = 1200, 30, np.random.default_rng(4)
    state, values = np.zeros(2), np.empty((months, 2))
    for month in range(months):
        values[month] = state
        for season in (month + np.arange(substeps) / substeps) / 12:
            growth = -0.12 + 0.15 * np.cos(2 * np.pi * (season - 0.75))
            drift = np.array([[growth, 0.02], [-1.0, -0.02]]) @ state
            state = state + drift / substeps + rng.normal(0, [0.25, 1.5]) / np.sqrt(substeps)
    T = {
        "long_name": "east Pacific temperature anomaly",
        "units": "K",
        "true_drift": "(-0.12 + 0.15 * cos(2 * pi * (season - 0.75))) * T + 0.02 * h per month",
        "true_sigma2": "0.0625 per month",
    }
    h = {
        "long_name": "thermocline depth anomaly",
        "units": "m",
        "true_drift": "-T - 0.02 * h per month",
        "true_sigma2": "2.25 per month",
    }
    return xr.Dataset(
        {"T": ("time", values[:, 0], T), "h": ("time", values[:, 1], h)},
        {"time": pd.date_range("1921-01-01", periods=months, freq="MS")},
    )


def stock() -> xr.DataArray:
    days = pd.bdate_range("2005-01-03", periods=20 * 252 + 1, name="time")
    variance, returns = 1.2e-4, np.zeros(len(days))
    for day, shock in enumerate(np.random.default_rng(5).standard_normal(len(days) - 1), 1):
        returns[day] = np.sqrt(variance) * shock
        variance = 2.4e-6 + (0.02 + 0.12 * (shock < 0)) * returns[day] ** 2 + 0.9 * variance
    return xr.DataArray(100 * np.exp(returns.cumsum()), [days], name="price").assign_attrs(
        long_name="closing price",
        true_model="GJR-GARCH(1,1) log returns: omega 2.4e-6, alpha 0.02, gamma 0.12, beta 0.9",
    )


if __name__ == "__main__":
    for make in (double_well, short_rate, sst_grid, recharge, stock):
        data = make().astype("f4")
        dataset = data.to_dataset() if isinstance(data, xr.DataArray) else data
        dataset.attrs = {"Conventions": "CF-1.11", "source": "simulated by datasets/make.py"}
        encoding = {name: {"_FillValue": None} for name in dataset.coords}
        dataset.to_netcdf(Path(__file__).with_name(f"{make.__name__}.nc"), encoding=encoding)
