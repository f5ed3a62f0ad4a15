"""Forecasts of real data out of sample, beside each field's standard.

It needs arch, XRO, R (for its European stock indices) and the files that ``XDIFF_DATA`` holds. The
tuning series are those that were looked at when memory was designed. The priors for short records
were set on windows of those and on simulations, but after earlier scores of the held-out series had
been seen. El Niño is tuned with training to 2001, and its later years are in both halves.
"""

import io
import subprocess

import forecast_peers
import numpy as np
import pandas as pd
import xarray as xr
from arch.data import nasdaq, sp500, wti
from common import cached, data_file, halves, inside, row, run_parts, slashed, table
from forecast_peers import ensemble_crps

import xdiff

#: The share of each daily series that is fitted, and the longest lead in days and in months.
TRAINING, DAYS, MONTHS = 0.6, 10, 18


@cached
def european_indices():
    command = ["Rscript", "-e", "write.csv(EuStockMarkets)"]
    return pd.read_csv(io.BytesIO(subprocess.check_output(command)))


def column(name, label):
    file = data_file(name)
    return pd.read_csv(file, na_values=".")[label] if file else pd.Series(dtype=float)


MARKETS = (
    {
        "S&P 500": lambda: np.log(sp500.load()["Adj Close"]),
        "NASDAQ": lambda: np.log(nasdaq.load()["Adj Close"]),
        "WTI": lambda: np.log(wti.load()["DCOILWTICO"]),
        "VIX": lambda: np.log(column("vix-daily.csv", "CLOSE")),
        "T-bill": lambda: column("DTB3.csv", "DTB3"),
    },
    {
        "10-year rate": lambda: column("10yrCMrate.csv", "Rate"),
        **{
            name: lambda name=name: np.log(european_indices()[name])
            for name in ("DAX", "SMI", "CAC", "FTSE")
        },
    },
)
#: The files and variables of daily temperature, and the places in each half.
STATIONS = (("ahccd_1950-2013.nc", "tasmax"), ("daily_surface_cancities_1990-1993.nc", "tas"))
PLACES = (
    ("Vancouver", "Amos", "Halifax", "Saskatoon"),
    ("Kugluktuk", "Montréal", "Iqaluit", "Victoria"),
)


def market_cases(half):
    """Names, values by trading day in units of a fitted day's move, the split, and the starts."""
    for name, load in half.items():
        if (x := load().dropna().to_numpy()).size:
            split = int(TRAINING * x.size)
            yield name, x / np.diff(x[:split]).std(), split, np.arange(split, x.size - DAYS, DAYS)


def members(results, history, n_steps, starts, n_paths):
    """Forecasts from the positions ``starts``, over (init, lead, member)."""
    init = history.time.values[starts]
    found = results.forecast(history, n_steps, init=init, n_paths=n_paths, rng=0)
    return found.transpose("init", "lead", "member")


def market_scores(x, split, starts):
    """The scores of `forecast_peers.garch`, for a fit with memory."""
    series = xr.DataArray(x, {"time": np.arange(x.size)})
    results = xdiff.fit(series[: split + 1], covariates="memory")
    density = results.loglikeobs(series).values[split + 1 :]
    # A value falls under the 5th of 499 members with probability 1%.
    next_day = members(results, series, 1, np.arange(split, x.size - 1), 499).values[:, 0]
    crossed = x[split + 1 :] < np.sort(next_day)[:, 4]
    last = members(results, series, DAYS, starts, 500).values[:, -1]
    return density.mean(), crossed.mean(), ensemble_crps(last, x[starts + DAYS]).mean()


def markets():
    for title, half in halves(*MARKETS):
        table(
            f"The {title} series, with memory, beside GJR-GARCH(1,1)-t",
            *("Series", "days scored", "our lead in log density", "under the 1% quantile, %"),
            *("GARCH's, %", "ten-day CRPS over GARCH's"),
        )
        found = []
        for name, x, split, starts in market_cases(half):
            ours = market_scores(x, split, starts)
            theirs = forecast_peers.garch(x, split, starts, DAYS)
            found.append([ours[0] - theirs[0], 100 * ours[1], 100 * theirs[1], ours[2] / theirs[2]])
            row(name, x.size - split - 1, *found[-1])
        row("Mean", "", *np.mean(found, axis=0))
        row("Target", "", "mean > 0, each ≥ −0.02", "0.5 to 2", "", "")


def nino_cases():
    """The last year of training, the indices, the split, and Niño3.4 over (later init, lead)."""
    if file := data_file("XRO_indices_oras5.nc"):
        indices = xr.load_dataset(file).reset_coords(drop=True)
        ahead = [indices.Nino34.shift(time=-lead) for lead in range(1, MONTHS + 1)]
        for _, year in halves(2001, 2011):
            split = int((indices.time.dt.year <= year).sum())
            yield year, indices, split, np.transpose(ahead)[split:]


def lead_errors(forecast, observed):
    """The RMS error at each lead, over the starts whose outcome is known."""
    return np.sqrt(np.mean((forecast - observed) ** 2, axis=0, where=np.isfinite(observed)))


def el_nino():
    table(
        f"Niño3.4 from ten indices with a season: RMS error in K, mean of leads 1 to {MONTHS}",
        *("Trained to", "ours", "XRO", "ratio", "at 3 / 6 / 12 / 18", "90% intervals cover"),
    )
    found = []
    for year, indices, split, observed in nino_cases():
        results = xdiff.fit(indices.isel(time=slice(split)), covariates="season")
        ensemble = members(results, indices, MONTHS, slice(split, None), 400).Nino34.values
        ours = lead_errors(ensemble.mean(-1), observed)
        theirs = lead_errors(forecast_peers.xro(indices, split, MONTHS), observed)
        known = np.isfinite(observed)
        covered = inside(observed[known], *np.quantile(ensemble[known], [0.05, 0.95], axis=-1))
        found.append([ours.mean(), theirs.mean()])
        by_lead = slashed((ours / theirs)[[2, 5, 11, 17]])
        row(year, *found[-1], np.divide(*found[-1]), by_lead, covered)
    if found:
        ours, theirs = np.mean(found, axis=0)
        row("Mean", ours, theirs, f"{ours / theirs:.3f} (target ≤ 0.98)", "", "0.82 to 0.96")


def weather_cases(places):
    """Places, raw temperatures, the split, up to 500 starts, and the AR(1)'s CRPS by lead."""
    for name, variable in STATIONS:
        if not (file := data_file(name)):
            continue
        for series in xr.load_dataset(file)[variable].transpose("location", "time"):
            if (place := series.location.item()) in places:
                x, split = series.values.astype(float), int(TRAINING * series.size)
                whole = np.isfinite(np.lib.stride_tricks.sliding_window_view(x, DAYS + 1)).all(1)
                starts = split + np.flatnonzero(whole[split:])
                starts = starts[:: starts.size // 500 + 1]
                phase = (series.time.dt.dayofyear / series.time.dt.days_in_year).values
                crps = forecast_peers.seasonal_ar1(x, phase, split, starts, DAYS).mean(0)
                yield place, series.reset_coords(drop=True), split, starts, crps


def weather():
    for title, places in halves(*PLACES):
        table(
            f"Raw daily temperature at the {title} places: CRPS over a seasonal AR(1)'s, at "
            "1 / 3 / 10 days / all ten (target < 1)",
            *("Place", "with a season", "with memory too"),
        )
        found = []
        for place, series, split, starts, theirs in weather_cases(places):
            observed, ratios = series.values[starts[:, None] + np.arange(1, DAYS + 1)], []
            for covariates in ("season", ["season", "memory"]):
                results = xdiff.fit(series[:split], covariates=covariates)
                ensemble = members(results, series, DAYS, starts, 300).values
                ours = ensemble_crps(ensemble, observed).mean(0)
                ratios.append([*(ours / theirs)[[0, 2, 9]], ours.sum() / theirs.sum()])
            found.append(ratios)
            row(place, *map(slashed, ratios))
        if found:
            row("Mean", *map(slashed, np.mean(found, axis=0)))


def peers():
    table("GJR-GARCH(1,1)-t", "Series", "log density", "under the 1% quantile", "ten-day CRPS")
    for _, half in halves(*MARKETS):
        for name, x, split, starts in market_cases(half):
            row(name, *forecast_peers.garch(x, split, starts, DAYS))
    table("XRO", "Trained to", "RMS error of Niño3.4 in K")
    for year, indices, split, observed in nino_cases():
        row(year, lead_errors(forecast_peers.xro(indices, split, MONTHS), observed).mean())
    table("A seasonal AR(1)", "Place", "CRPS in K at 1 / 3 / 10 days")
    for _, places in halves(*PLACES):
        for place, *_, crps in weather_cases(places):
            row(place, slashed(crps[[0, 2, 9]]))


if __name__ == "__main__":
    run_parts(peers, markets, el_nino, weather)
